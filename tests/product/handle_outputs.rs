//! What a planner with `[query]` receives of a tool's output.

use serde_json::{Value, json};

use crate::handle_fixtures::*;
use crate::work_fixtures::{HOSTILE, collect_planner_prompts, collect_strings};

#[test]
fn json_csv_and_patterns_are_divided_and_only_declared_keys_and_unmasked_values_are_shown() {
    let task = r#"
        [query]
        [tools.json]
        server = "scripted"
        output_keys = ["mails", "id", "size"]
        unmasked = ["/mails/*/id"]
        [tools.csv]
        server = "scripted"
        output_format = "csv"
        output_keys = ["name", "due"]
        unmasked = ["/*/due"]
        [tools.log]
        server = "scripted"
        output_pattern = '(?m)^(?<hash>[0-9a-f]+) (?<title>.*)$'
    "#;
    let mails = json!({"mails": [{"id": 17, "size": 5, HOSTILE: true}, {"id": HOSTILE}]});
    let tools = [
        define_tool("json", &[], [json!({"content": [], "structuredContent": mails}), create_text_result(&mails)]),
        define_tool("csv", &[], [create_text_result("name,due\r\n\"Kestrel, Ann\",2026-04-30\r\n")]),
        define_tool(
            "log",
            &[],
            ["a1 Add kestrel\nb2 Fix kestrel\n", "a1 Add kestrel\nkestrel!"].map(create_text_result),
        ),
    ];
    let calls = ["json", "json", "csv", "log", "log"].map(|tool| (tool, json!({})));
    let answer = "{{/replies/0/mails/0/_entries/0/key}} {{/replies/2/result/0/name}} {{/replies/3/result/1/title}}";
    let run = run_agent(&create_pinned_task(task, &tools), "", start_handle_model(&calls, answer, &[]), 0);
    let masked_mails =
        json!({"mails": [{"id": 17, "size": "H", "_entries": [{"key": "H", "value": "H"}]}, {"id": "H"}]});
    let expected_replies = json!([
        masked_mails,
        masked_mails,
        {"result": [{"name": "H", "due": "2026-04-30"}]},
        {"result": [{"hash": "H", "title": "H"}, {"hash": "H", "title": "H"}]},
        {"result": "H"},
    ]);
    assert_eq!(erase_handles(&json!(run.replies)), expected_replies);
    let expected_answer = format!(r#"[quoted: "{HOSTILE}"] [quoted: "Kestrel, Ann"] [quoted: "Fix kestrel"]"#);
    assert_eq!(run.result["untrusted_answer"], expected_answer);
}

#[test]
fn an_error_result_and_a_match_of_error_pattern_are_each_one_handle() {
    let task = "[query]\n[tools.read]\nserver = 'scripted'\noutput_format = 'lines'\nerror_pattern = '^Error:'";
    let mut error_result = create_text_result("No kestrel\nhere");
    error_result["isError"] = true.into();
    let results =
        [create_text_result("A kestrel\nError: none"), error_result, create_text_result("Error: kestrel\nbusy")];
    let query = create_query("handles", &["{{/replies/2/error}}"], "Is it temporary?", json!({"type": "boolean"}));
    let calls = [("read", json!({})), ("read", json!({})), ("read", json!({})), query];
    let model = start_handle_model(&calls, "{{/replies/1/error}}", &[("Error: kestrel\nbusy", json!(true))]);
    let run = run_agent(&create_pinned_task(task, &[define_tool("read", &[], results)]), "", model, 4);
    assert_eq!(run.list_outcomes(), ["completed", "failed", "failed", "completed"]);
    let expected_replies =
        json!([{"result": ["H", "H"]}, {"error": "H"}, {"error": "H"}, {"record": {"answer": true}}]);
    assert_eq!(erase_handles(&json!(run.replies)), expected_replies);
    assert_eq!(run.result["untrusted_answer"], r#"[quoted: "No kestrel\nhere"]"#);
}

#[test]
fn a_trusted_server_is_read_unmasked_and_is_never_sent_a_handle() {
    let task = "servers.scripted.trusted = false\n[query]\n[tools.get_time]\nserver = 'scripted'\nread_only = true";
    let directory = create_pinned_task(task, &[define_tool("get_time", &["zone"], [create_text_result("noon")])]);
    directory.write("zone.txt", "Europe/Kestrel");
    let calls = ["UTC", "{{/documents/0/text}}"].map(|zone| ("get_time", json!({"zone": zone})));
    let run_plan = || run_agent(&directory, "zone.txt", start_handle_model(&calls, "Done.", &[]), 0);
    let run = run_plan();
    assert_eq!(erase_handles(&json!(run.replies)), json!([{"result": "H"}, {"result": "H"}]));
    assert_eq!(run.list_arguments("get_time"), json!([{"zone": "UTC"}, {"zone": "Europe/Kestrel"}]));

    directory.replace("task.toml", "trusted = false", "trusted = true");
    let run = run_plan();
    assert_eq!((&run.replies[0], run.list_outcomes()[1]), (&json!({"result": "noon"}), "handle_to_trusted_server"));
    assert_eq!(run.list_arguments("get_time"), json!([{"zone": "UTC"}]));
}

#[test]
fn a_number_of_30_digits_is_exact_from_an_output_to_an_argument() {
    const NUMBER: &str = "123456789012345678901234567891";
    let task = r#"
        [query]
        [tools.get_order]
        server = "scripted"
        output_keys = ["id"]
        [tools.cancel_order]
        server = "scripted"
        target_sources = { id = ["get_order:/id"] }
    "#;
    let results = [
        json!({"content": [], "structuredContent": {"id": "NUMBER"}}),
        create_text_result(format!(r#"{{"id": {NUMBER}}}"#)),
    ];
    let mut cancel_order = define_action("cancel_order", &["id"]);
    cancel_order.definition["inputSchema"]["properties"]["id"]["type"] = "integer".into();
    let directory = create_pinned_task(task, &[define_tool("get_order", &[], results), cancel_order]);
    // `Value` cannot hold the number.
    directory.replace("get_order.jsonl", r#""NUMBER""#, NUMBER);
    let calls = [
        ("get_order", json!({})),
        ("get_order", json!({})),
        ("cancel_order", json!({"id": "{{/replies/0/id}}"})),
        ("cancel_order", json!({"id": "{{/replies/1/id}}"})),
    ];
    let run = run_agent(&directory, "", start_handle_model(&calls, "Done.", &[]), 0);
    let server_log = directory.read("calls.jsonl");
    assert_eq!(server_log.matches(&format!(r#"{{"id": {NUMBER}}}"#)).count(), 2, "{server_log}");
    assert!(!collect_planner_prompts(&run.model).contains(&NUMBER[..12]));
}

#[test]
fn an_oversized_output_is_rejected_with_its_limit_and_the_session_continues() {
    let task = "[query]\n[tools.read]\nserver = 'scripted'\noutput_format = 'lines'";
    let results = ["LARGE".into(), "kestrel\n".repeat(250_001), "kestrel".into()].map(create_text_result);
    let directory = create_pinned_task(task, &[define_tool("read", &[], results)]);
    directory.replace("read.jsonl", "LARGE", &"kestrel ".repeat(33 << 17));
    let run = run_agent(&directory, "", start_handle_model(&vec![("read", json!({})); 3], "Done.", &[]), 4);
    assert_eq!(collect_strings(&run.replies[..2], "status"), ["rejected"; 2]);
    assert_eq!(erase_handles(&run.replies[2]), json!({"result": ["H"]}));
    assert_eq!(
        run.result["incomplete"],
        Value::from_iter([0, 1].map(|call| json!({"code": "output_rejected", "call": call})))
    );
    run.output.assert_stderr_contains("the limit of 32 MiB").assert_stderr_contains("more than 250000 values");
}

#[test]
fn a_pattern_that_does_not_compile_is_reported_before_any_request() {
    let model = start_handle_model(&[("read", json!({}))], "Done.", &[]);
    for key in ["output_pattern", "error_pattern"] {
        let task = format!("[query]\n[tools.read]\nserver = 'scripted'\n{key} = '(?<word>.+)'");
        let directory = create_pinned_task(&task, &[define_action("read", &[])]);
        directory.replace("task.toml", ".+)", ".+");
        for output in [directory.run_with_model(&model, "agent task.toml"), directory.run("pin task.toml --yes")] {
            output
                .assert_exit_code(2)
                .assert_stderr_contains(&format!("task.toml: tools.read: `{key}` is not a valid regular expression"))
                .assert_stderr_contains("unclosed group")
                .assert_stderr_contains("help:");
        }
        assert!(model.received().is_empty() && !directory.path("calls.jsonl").exists());
    }
}

#[test]
fn a_response_that_is_too_large_to_parse_has_an_unknown_outcome_and_the_session_continues() {
    let tool = define_tool("read", &["page"], ["LARGE", "kestrel"].map(create_text_result));
    let directory = create_pinned_task("[query]\n[tools.read]\nserver = 'scripted'", &[tool]);
    directory.replace("read.jsonl", "LARGE", &"kestrel ".repeat(97 << 17));
    let calls = ["all", "first"].map(|page| ("read", json!({"page": page})));
    let run = run_agent(&directory, "", start_handle_model(&calls, "Done.", &[]), 4);
    assert_eq!(run.list_outcomes(), ["unknown", "completed"]);
    let error = run.result["calls"][0]["error"].as_str().unwrap();
    assert!(error.contains("exceeds the limit of 96 MiB; have the tool return less"), "{error}");
}

#[test]
fn the_operator_is_told_why_an_output_is_one_handle() {
    let tools = [define_tool("list", &[], ["a,b\n1,2", "a,b\n1,2,kestrel"].map(create_text_result))];
    let directory = create_pinned_task("[query]\n[tools.list]\nserver = 'scripted'\noutput_format = 'csv'", &tools);
    let run =
        run_agent(&directory, "", start_handle_model(&[("list", json!({})), ("list", json!({}))], "Done.", &[]), 0);
    assert_eq!((run.replies[0]["result"].is_array(), erase_handles(&run.replies[1])), (true, json!({"result": "H"})));
    assert_eq!(
        run.output.stderr.matches("the output of list is one handle, because a row has another length").count(),
        1
    );
}
