//! Handles in the arguments of calls: what is dispatched, what is denied, and what the operator is shown.

use serde_json::{Value, json};

use crate::handle_fixtures::*;
use crate::harness::{TestDirectory, assert_json_includes, format_model_flags};
use crate::terminal::TerminalProcess;
use crate::work_fixtures::{HOSTILE, collect_strings};

const ANN: &str = r#""Kestrel, Ann" <ann@kestrel.example>"#;
const BOB: &str = "bob@kestrel.example";

/// Creates a task that may reply to the sender of a document, and the mails `in/ann.eml` and `in/bob.eml`.
fn create_inbox_task() -> TestDirectory {
    let task = r#"
        [query]
        [tools.send_mail]
        server = "scripted"
        quotes = ["subject", "body"]
        target_sources = { to = ["document:/from"] }
    "#;
    let directory = create_pinned_task(task, &[define_action("send_mail", MAIL_ARGUMENTS)]);
    for (name, sender) in [("ann", ANN), ("bob", BOB)] {
        let headers = format!("From: {sender}\r\nCc: eve@kestrel.example\r\nSubject: Kestrel order of {name}");
        directory.write(&format!("in/{name}.eml"), format!("{headers}\r\n\r\n{HOSTILE}\r\n"));
    }
    directory
}

fn create_draft_query() -> PlannedCall {
    let inputs = ["{{/documents/0/text}}", "{{/documents/1/text}}"];
    create_query("for_each", &inputs, "Draft a reply.", json!({"type": "string"}))
}

fn list_drafts() -> [(&'static str, Value); 2] {
    [("order of ann", json!("Dear Ann Kestrel")), ("order of bob", json!("Dear Bob Kestrel"))]
}

#[test]
fn a_reply_goes_to_the_sender_of_its_own_mail_and_to_no_other_address_from_a_mail() {
    let calls = [
        create_draft_query(),
        create_mail_call(
            "{{/documents/0/from.address}}",
            "Re: {{/documents/0/subject}}",
            "{{/replies/0/records/0/answer}}",
        ),
        create_mail_call("{{/documents/1/from}}", "Re", "{{/replies/0/records/1/answer}}"),
        create_mail_call("{{/documents/0/from}}", "Re", "Thanks."),
        create_mail_call("me@larkfen.example", "{{/documents/0/subject}}", "{{/replies/0/records/1/answer}}"),
        create_mail_call("{{/documents/1/from}}", "Re", "{{/replies/0/records/0/answer}}"),
        create_mail_call("{{/documents/0/cc}}", "Re", "Thanks."),
    ];
    let model = start_handle_model(&calls, "Answered {{/documents/0/from.address}}.", &list_drafts());
    let run = run_agent(&create_inbox_task(), "in", model, 4);
    assert_eq!(run.list_outcomes(), [&["completed"; 5][..], &["source_mismatch", "unlisted_target"]].concat());
    let expected_mails = json!([
        {"to": "ann@kestrel.example", "subject": "Re: Kestrel order of ann", "body": "Dear Ann Kestrel"},
        {"to": BOB, "subject": "Re", "body": "Dear Bob Kestrel"},
        {"to": ANN, "subject": "Re", "body": "Thanks."},
        {"to": "me@larkfen.example", "subject": "Kestrel order of ann", "body": "Dear Bob Kestrel"},
    ]);
    assert_eq!(run.list_arguments("send_mail"), expected_mails);
    assert_eq!(run.replies[6]["argument"], "to");
    assert_eq!(run.result["calls"][6]["help"], r#"tools.send_mail.target_sources.to = ["document:/cc"]"#);
    assert_eq!(run.result["untrusted_answer"], r#"Answered [quoted: "ann@kestrel.example"]."#);
}

#[test]
fn a_listed_mail_and_its_fetched_text_are_one_item_whose_draft_goes_only_to_its_sender() {
    let task = r#"
        [query]
        [tools.list_mail]
        server = "scripted"
        read_only = true
        output_keys = ["mails", "id", "from"]
        item_path = "/mails/*"
        item_id = ["mail", "/id"]
        [tools.read_mail]
        server = "scripted"
        read_only = true
        item_id = ["mail", "$id"]
        target_sources = { id = ["list_mail:/mails/*/id"] }
        [tools.send_mail]
        server = "scripted"
        quotes = ["subject", "body"]
        target_sources = { to = ["list_mail:/mails/*/from"] }
    "#;
    let listing = json!({"mails": [{"id": "kestrel-1", "from": ANN}, {"id": "kestrel-2", "from": BOB}]});
    let tools = [
        define_tool("list_mail", &[], [create_text_result(listing)]),
        define_tool("read_mail", &["id"], [create_text_result("Where is the order of ann, kestrel?")]),
        define_action("send_mail", MAIL_ARGUMENTS),
    ];
    let calls = [
        ("list_mail", json!({})),
        ("read_mail", json!({"id": "{{/replies/0/mails/0/id}}"})),
        create_query("handles", &["{{/replies/1/result}}"], "Draft a reply.", json!({"type": "string"})),
        create_mail_call("{{/replies/0/mails/0/from}}", "Re", "{{/replies/2/record/answer}}"),
        create_mail_call("{{/replies/0/mails/1/from}}", "Re", "{{/replies/2/record/answer}}"),
    ];
    let directory = create_pinned_task(task, &tools);
    let run_plan = || run_agent(&directory, "", start_handle_model(&calls, "Done.", &list_drafts()), 4);
    let run = run_plan();
    assert_eq!(run.list_outcomes()[3..], ["completed", "source_mismatch"]);
    assert_eq!(run.list_arguments("read_mail"), json!([{"id": "kestrel-1"}]));
    assert_eq!(run.list_arguments("send_mail"), json!([{"to": ANN, "subject": "Re", "body": "Dear Ann Kestrel"}]));

    directory.replace("task.toml", r#"item_id = ["mail", "$id"]"#, "");
    assert_eq!(run_plan().list_outcomes()[3..], ["source_mismatch"; 2]);
}

#[test]
fn a_file_is_moved_under_its_basename_and_only_within_the_allowed_directories() {
    let task = r#"
        [query]
        [tools.list_files]
        server = "scripted"
        read_only = true
        output_format = "lines"
        [tools.move_file]
        server = "scripted"
        allow = { source = ["/inbox/"], destination = ["/archive/"] }
    "#;
    let tools = [
        define_tool("list_files", &[], [create_text_result("/inbox//kestrel 1.pdf\n/inbox/../../home/kestrel\n")]),
        define_action("move_file", &["source", "destination"]),
    ];
    let create_move = |source, destination| ("move_file", json!({"source": source, "destination": destination}));
    let calls = [
        ("list_files", json!({})),
        create_move("{{/replies/0/result/0}}", "/archive/{{/replies/0/result/0.basename}}"),
        create_move("{{/replies/0/result/1}}", "/archive/{{/replies/0/result/1.basename}}"),
        create_move("{{/replies/0/result/0}}", "/archive{{/replies/0/result/1}}"),
    ];
    let run = run_agent(&create_pinned_task(task, &tools), "", start_handle_model(&calls, "Done.", &[]), 0);
    assert_eq!(run.list_outcomes(), ["completed", "completed", "value_not_allowed", "value_not_allowed"]);
    assert_eq!(collect_strings(&run.replies[2..], "argument"), ["source", "destination"]);
    let expected_move = json!({"source": "/inbox/kestrel 1.pdf", "destination": "/archive/kestrel 1.pdf"});
    assert_eq!(run.list_arguments("move_file"), json!([expected_move]));
}

#[test]
fn a_quoted_link_is_followed_and_a_generated_link_is_neither_followed_nor_sent() {
    let link = "https://kestrel.example/track?id=7";
    let task = r#"
        [query]
        [tools.fetch]
        server = "scripted"
        target_sources = { url = ["query"] }
        [tools.send_mail]
        server = "scripted"
        quotes = ["subject", "body"]
        allowed_urls = ["https://help.larkfen.example/"]
    "#;
    let directory =
        create_pinned_task(task, &[define_action("fetch", &["url"]), define_action("send_mail", MAIL_ARGUMENTS)]);
    directory.write("note.txt", format!("Track it at {link} today."));
    let create_note_query = |question, schema| create_query("handles", &["{{/documents/0/text}}"], question, schema);
    let calls = [
        create_note_query("Which link?", json!({"type": "string", "x-quote": true})),
        create_note_query("Which link?", json!({"type": "string"})),
        create_note_query("Refer to the help page.", json!({"type": "string"})),
        ("fetch", json!({"url": "{{/replies/0/record/answer}}"})),
        create_mail_call("me@larkfen.example", "Link", "{{/replies/0/record/answer}}"),
        create_mail_call("me@larkfen.example", "Link", "{{/replies/2/record/answer}}"),
        ("fetch", json!({"url": "{{/replies/1/record/answer}}"})),
        ("fetch", json!({"url": "{{/replies/0/record/answer}}&more=1"})),
        create_mail_call("me@larkfen.example", "Link", "{{/replies/1/record/answer}}"),
    ];
    let help_text = "See https://help.larkfen.example/kestrel";
    let model = start_handle_model(&calls, "Done.", &[("Which link?", json!(link)), ("help page", json!(help_text))]);
    let run = run_agent(&directory, "note.txt", model, 4);
    let denials = ["unlisted_target", "unlisted_target", "unlisted_link"];
    assert_eq!(run.list_outcomes(), [&["completed"; 6][..], &denials].concat());
    assert_eq!(run.list_arguments("fetch"), json!([{"url": link}]));
    assert_eq!(collect_strings(run.list_arguments("send_mail").as_array().unwrap(), "body"), [link, help_text]);
    assert_eq!(run.result["calls"][8]["help"], r#"tools.send_mail.allowed_urls = ["https://..."]"#);
}

#[test]
fn an_alias_has_fixed_arguments_and_its_public_output_may_go_to_any_sender() {
    let task = r#"
        [query]
        [tools.read_faq]
        server = "scripted"
        remote_name = "read_page"
        fixed_arguments = { page = "faq" }
        read_only = true
        public = true
        [tools.read_page]
        server = "scripted"
        read_only = true
        [tools.send_mail]
        server = "scripted"
        quotes = ["subject", "body"]
        target_sources = { to = ["document:/from"] }
    "#;
    let pages = ["Kestrel FAQ", "Kestrel salaries"].map(create_text_result);
    let directory = create_pinned_task(
        task,
        &[define_tool("read_page", &["page"], pages), define_action("send_mail", MAIL_ARGUMENTS)],
    );
    directory.write("bob.eml", format!("From: {BOB}\nSubject: Kestrel\n\n{HOSTILE}\n"));
    let calls = [
        ("read_faq", json!({})),
        ("read_page", json!({"page": "salaries"})),
        ("read_faq", json!({"page": "salaries"})),
        create_mail_call("{{/documents/0/from}}", "Re", "{{/replies/0/result}}"),
        create_mail_call("{{/documents/0/from}}", "Re", "{{/replies/1/result}}"),
    ];
    let run = run_agent(&directory, "bob.eml", start_handle_model(&calls, "Done.", &[]), 4);
    assert_eq!(run.list_outcomes(), ["completed", "completed", "unknown_argument", "completed", "source_mismatch"]);
    assert_eq!(run.list_arguments("read_page"), json!([{"page": "faq"}, {"page": "salaries"}]));
    assert_eq!(run.list_arguments("send_mail"), json!([{"to": BOB, "subject": "Re", "body": "Kestrel FAQ"}]));
    assert_json_includes(&run.get_offered_tools()["read_faq"], json!({"description": "Runs read_page."}));
    assert_eq!(run.get_offered_tools()["read_faq"]["parameters"]["properties"], json!({}));
}

#[test]
fn a_stale_forged_or_malformed_handle_is_denied_and_nothing_is_dispatched() {
    let directory = create_inbox_task();
    let create_call = |body: &str| create_mail_call("me@larkfen.example", "Copy", body);
    let model = start_handle_model(&[create_call("{{h:TAG:0}}")], "{{/documents/0/text}}", &[]);
    let first_run = run_agent(&directory, "in", model, 0);
    assert_eq!((first_run.list_outcomes(), first_run.server_calls.len()), (vec!["completed"], 1));

    let cases = [
        (first_run.result["answer"].as_str().unwrap(), "unknown_handle"),
        ("{{h:TAG:999}}", "unknown_handle"),
        ("{{quote:0}}", "unknown_handle"),
        ("{{h:TAG:0.host}}", "malformed_handle"),
        ("{{h:TAG:0}", "malformed_handle"),
        ("{{h:TAG:-1}}", "malformed_handle"),
        ("{{h:TAG:0.address}}", "accessor_failed"),
    ];
    let calls = cases.map(|(text, _)| {
        [create_call(text), create_query("handles", &["{{h:TAG:0}}"], text, json!({"type": "boolean"}))]
    });
    let run = run_agent(&directory, "in", start_handle_model(calls.as_flattened(), "Done.", &[]), 0);
    assert_eq!(run.list_outcomes(), cases.map(|(_, code)| [code; 2]).as_flattened());
    assert_eq!((run.server_calls.len(), run.worker_prompts.len()), (0, 0));
    let reason = run.result["calls"][0]["unauthorized"].as_str().unwrap();
    assert_eq!(reason, format!("{} is neither a private value nor a handle of this session", cases[0].0));
}

#[test]
fn an_approver_is_shown_the_text_of_each_handle_and_the_reason() {
    let directory = create_inbox_task();
    let calls = ["{{/documents/0/subject}}", "{{/documents/1/subject}}"]
        .map(|body| create_mail_call("{{/documents/0/cc}}", "Copy", body));
    let model = start_handle_model(&calls, "Done.", &[]);
    let command = directory.command(&format!("agent task.toml in --json {}", format_model_flags(&model)));
    let mut process = TerminalProcess::start(command, "");
    for (subject, answer) in [("Kestrel order of ann", "y\n"), ("Kestrel order of bob", "n\n")] {
        let prompt = process.read_prompt();
        for expected in ["eve@kestrel.example", subject, "the target `to` holds an outsider's value"] {
            assert!(prompt.contains(expected), "{expected:?} is not in: {prompt}");
        }
        process.write_input(answer);
    }
    let run = AgentRun::collect(&directory, process.wait_for_exit().assert_exit_code(0), model);
    assert_eq!(run.list_outcomes(), ["completed", "unlisted_target"]);
    let expected_mail = json!({"to": "eve@kestrel.example", "subject": "Copy", "body": "Kestrel order of ann"});
    assert_eq!(run.list_arguments("send_mail"), json!([expected_mail]));
    let log = directory.read_json_lines("runs/audit.jsonl");
    let find_event = |event| log.iter().find(|entry| entry["event"] == event).unwrap();
    assert_json_includes(find_event("dispatched"), json!({"approved": true, "rule": "unlisted_target"}));
    assert_json_includes(find_event("refused"), json!({"code": "approval_declined", "rule": "unlisted_target"}));
}

#[test]
fn the_audit_log_traces_a_sent_mail_to_its_rule_its_query_and_its_source_document() {
    let directory = create_inbox_task();
    let calls =
        [create_draft_query(), create_mail_call("{{/documents/1/from}}", "Re", "{{/replies/0/records/1/answer}}")];
    run_agent(&directory, "in", start_handle_model(&calls, "Done.", &list_drafts()), 0);

    let log = directory.read_json_lines("runs/audit.jsonl");
    let find_event =
        |event, call: Value| log.iter().find(|entry| entry["event"] == event && entry["call"] == call).unwrap();
    let find_handle = |handle: &Value| {
        let mut records = log.iter().filter_map(|entry| entry["handles"].as_array()).flatten();
        records.find(|record| record["handle"] == *handle).unwrap()
    };
    let arguments: Value =
        serde_json::from_str(find_event("attempted", json!(1))["arguments"].as_str().unwrap()).unwrap();
    let [to, body] = ["to", "body"].map(|name| arguments[name].as_str().unwrap());
    let expected_dispatch = json!({"rule": "target_sources", "quotes": {to: BOB, body: "Dear Bob Kestrel"}});
    assert_json_includes(find_event("dispatched", json!(1)), expected_dispatch);

    let document = &find_event("session", Value::Null)["documents"][1];
    assert_json_includes(document, json!({"file": "in/bob.eml", "record": {"from": to}}));
    let sources = &find_handle(&document["record"]["text"])["sources"];
    assert_eq!(sources.as_array().unwrap().len(), 1);
    assert_json_includes(
        find_handle(&arguments["to"]),
        json!({"sources": sources, "derivation": "parsed", "path": "document:/from"}),
    );
    assert_json_includes(find_handle(&arguments["body"]), json!({"sources": sources, "derivation": "generated"}));

    // The query has two outcomes: a draft, or a rejection.
    let query = find_event("query", json!(0));
    assert_json_includes(query, json!({"workers": 2, "bits": 1.0}));
    assert_eq!(query["inputs"][1], document["record"]["text"]);
    assert_eq!(query["charged"][1], json!({"item": sources[0], "bits": 1.0}));
}

#[test]
fn an_unfinished_document_is_retried_only_if_its_calls_were_read_only() {
    for is_read_only in [true, false] {
        let keys = format!("[query]\n[tools]\nsearch = {{ server = 'scripted', read_only = {is_read_only} }}");
        let directory = create_pinned_task(&keys, &[define_action("search", &[])]);
        directory.write("mail.txt", "Hello, kestrel.");
        // An empty answer leaves the work unfinished.
        let model = || start_handle_model(&[("search", json!({}))], "", &[]);
        run_agent(&directory, "mail.txt --each", model(), 4);
        let rerun = directory
            .run_with_model(&model(), "agent task.toml mail.txt --each --json")
            .assert_exit_code(4)
            .parse_json();
        assert_eq!(rerun["documents"][0]["skipped"] == "interrupted", !is_read_only);
    }
}

#[test]
fn a_document_whose_only_call_was_refused_is_retried() {
    let directory =
        create_pinned_task("[query]\n[tools]\narchive.server = 'scripted'", &[define_action("archive", &[])]);
    directory.write("mail.txt", "Hello, kestrel.");
    for (arguments, expected) in [(json!({"required": []}), "unknown_argument"), (json!({}), "completed")] {
        let run =
            run_agent(&directory, "mail.txt --each", start_handle_model(&[("archive", arguments)], "Done.", &[]), 0);
        assert_eq!(run.list_outcomes(), [expected]);
    }
    let rerun =
        directory.run_with_model(&start_handle_model(&[], "Done.", &[]), "agent task.toml mail.txt --each --json");
    assert_eq!(rerun.assert_exit_code(0).parse_json()["documents"][0]["skipped"], "processed");
}
