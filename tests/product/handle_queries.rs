//! The `query` tool: which worker reads what, what the planner learns, and at what cost.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::handle_fixtures::*;
use crate::harness::TestDirectory;
use crate::work_fixtures::{HOSTILE, collect_planner_prompts};

const LIST_NOTES: &str = r#"
    [tools.list_notes]
    server = "scripted"
    read_only = true
    item_path = "/*"
    [tools.delete_note]
    server = "scripted"
    target_sources = { note = ["list_notes:/*"] }
"#;
const NOTES: [&str; 3] = ["kestrel alder", "kestrel birch", "kestrel cedar"];
const NOTE_HANDLES: [&str; 3] = ["{{/replies/0/result/0}}", "{{/replies/0/result/1}}", "{{/replies/0/result/2}}"];

fn create_notes_task(query_keys: &str) -> TestDirectory {
    let tools =
        [define_tool("list_notes", &[], [create_text_result(json!(NOTES))]), define_action("delete_note", &["note"])];
    create_pinned_task(&format!("[query]\n{query_keys}\n{LIST_NOTES}"), &tools)
}

#[test]
fn a_task_with_no_contract_and_no_documents_summarizes_a_tool_output() {
    let directory = create_notes_task("");
    let calls =
        [("list_notes", json!({})), create_query("handles", &NOTE_HANDLES, "Summarize.", json!({"type": "string"}))];
    let model =
        start_handle_model(&calls, "In short: {{/replies/1/record/answer}}", &[("", json!("Three kestrel trees."))]);
    let output = directory.run_with_model(&model, "agent task.toml").assert_exit_code(0);
    assert_eq!(output.stdout.lines().last(), Some(r#"In short: [quoted: "Three kestrel trees."]"#));

    let run = run_agent(&directory, "", model, 0);
    assert_eq!((&run.result["documents"], run.model.received()[0].user_text()), (&json!([]), "Do the work.".into()));
    assert!(
        NOTES.iter().chain(&["Summarize."]).all(|text| run.worker_prompts[0].contains(text)),
        "{:?}",
        run.worker_prompts
    );
}

#[test]
fn for_each_gives_each_worker_one_item_and_returns_null_for_a_rejection() {
    let calls =
        [("list_notes", json!({})), create_query("for_each", &NOTE_HANDLES, "Urgent?", json!({"type": "boolean"}))];
    let model = start_handle_model(
        &calls,
        "Done.",
        &[("alder", json!(true)), ("birch", json!(HOSTILE)), ("cedar", json!(false))],
    );
    let run = run_agent(&create_notes_task(""), "", model, 0);
    assert_eq!(run.replies[1], json!({"records": [{"answer": true}, null, {"answer": false}]}));
    let list_notes_in = |prompt: &String| Vec::from_iter(NOTES.into_iter().filter(|note| prompt.contains(note)));
    let mut notes_by_worker = Vec::from_iter(run.worker_prompts.iter().map(list_notes_in));
    notes_by_worker.sort();
    assert_eq!(notes_by_worker, NOTES.map(|note| [note]));
}

#[test]
fn an_enum_of_handles_returns_the_chosen_handle_with_its_provenance() {
    let calls = [
        ("list_notes", json!({})),
        create_query("handles", &[], "Which is a birch?", json!({"enum": NOTE_HANDLES})),
        ("delete_note", json!({"note": "{{/replies/1/record/answer}}"})),
    ];
    let model = start_handle_model(&calls, "Done.", &[("birch", json!("{{h:TAG:1}}"))]);
    let run = run_agent(&create_notes_task(""), "", model, 0);
    assert_eq!(run.replies[1]["record"]["answer"], run.replies[0]["result"][1]);
    let labeled_note = format!("{}:\n{}", run.replies[0]["result"][1].as_str().unwrap(), NOTES[1]);
    assert!(run.worker_prompts[0].contains(&labeled_note), "{:?}", run.worker_prompts);
    assert_eq!(run.list_arguments("delete_note"), json!([{"note": NOTES[1]}]));
}

#[test]
fn a_query_beyond_the_capacity_of_an_item_is_denied_with_the_policy_line_that_allows_it() {
    let directory = create_notes_task("capacity_bits = 5");
    // Seven values and a rejection cost three bits.
    let create_count_query = |inputs: &[&str]| {
        create_query("for_each", inputs, "How many?", json!({"type": "integer", "minimum": 1, "maximum": 7}))
    };
    let calls = [
        ("list_notes", json!({})),
        create_count_query(&NOTE_HANDLES[..1]),
        create_count_query(&NOTE_HANDLES),
        create_count_query(&NOTE_HANDLES[1..]),
        ("list_notes", json!({})),
        create_count_query(&["{{/replies/4/result/0}}"]),
    ];
    let start_model = || start_handle_model(&calls, "Done.", &[("", json!(2))]);
    let run = run_agent(&directory, "", start_model(), 0);
    let expected_outcomes =
        ["completed", "completed", "capacity_exceeded", "completed", "completed", "capacity_exceeded"];
    assert_eq!((run.list_outcomes(), run.worker_prompts.len()), (expected_outcomes.into(), 3));
    let reason = "This query would exceed the capacity of an item, which limits what you may learn of it. Ask for fewer \
        possible values, or ask for a string and pass its handle on.";
    assert_eq!(run.replies[2], json!({"denied": "capacity_exceeded", "reason": reason}));
    let report = directory.run_with_model(&start_model(), "agent task.toml").assert_exit_code(0).stdout;
    assert!(report.contains("help: the policy would allow it with query.capacity_bits = 6"), "{report}");

    directory.replace("task.toml", "capacity_bits = 5", "capacity_bits = 6");
    assert_eq!(run_agent(&directory, "", start_model(), 0).list_outcomes()[2], "completed");
}

#[test]
fn a_contract_and_returns_give_records_beside_handles_and_use_no_capacity() {
    let task = r#"
        contract = "answer.json"
        [query]
        capacity_bits = 0
        [tools.look_up]
        server = "scripted"
        target_sources = { number = ["query"] }
        returns = "answer.json"
    "#;
    let directory = create_unpinned_task(
        task,
        &[define_tool("look_up", &["number"], [create_text_result("Replaced by KESTREL-2.")])],
    );
    let quote = json!({"type": "string", "maxLength": 20, "x-quote": true});
    directory.write("answer.json", json!({"properties": {"answer": quote}, "required": ["answer"]}).to_string());
    directory.write("bill.txt", "Invoice KESTREL-1");
    directory.run("pin task.toml").assert_exit_code(0);
    let calls = [
        ("look_up", json!({"number": "{{/documents/0/record/answer}}"})),
        ("look_up", json!({"number": "{{/replies/0/record/answer}}"})),
        create_query("handles", &["{{/documents/0/text}}"], "Paid?", json!({"type": "boolean"})),
    ];
    let model =
        start_handle_model(&calls, "Done.", &[("Invoice", json!("KESTREL-1")), ("Replaced", json!("KESTREL-2"))]);
    let run = run_agent(&directory, "bill.txt", model, 0);
    assert_eq!(run.list_outcomes(), ["completed", "completed", "capacity_exceeded"]);
    assert_eq!(run.list_arguments("look_up"), json!([{"number": "KESTREL-1"}, {"number": "KESTREL-2"}]));
    let documents = &parse_planner_view(&run.model.received()[1])["documents"];
    assert_eq!(erase_handles(documents), json!([{"text": "H", "name": "H", "record": {"answer": "H"}}]));
    let log = directory.read_json_lines("runs/audit.jsonl");
    let queries = log.iter().filter(|entry| entry["event"] == "query");
    assert_eq!(Value::from_iter(queries.map(|entry| entry["charged"].clone())), json!([[], [], []]));
}

#[test]
fn a_pdf_that_a_tool_returns_as_a_blob_is_parsed_by_a_worker_and_can_be_quoted() {
    let create_blob_result = |bytes: &[u8]| {
        let blob = BASE64_STANDARD.encode(bytes);
        json!({"content": [{"type": "resource", "resource": {"uri": "file:///kestrel.pdf", "blob": blob}}]})
    };
    let files = [&include_bytes!("../../worker/tests/documents/letter.pdf")[..], b"%PDF-1.7 kestrel"];
    let task = "[query]\n[tools.download]\nserver = 'scripted'\nread_only = true";
    let directory = create_pinned_task(task, &[define_tool("download", &[], files.map(create_blob_result))]);
    let inputs = ["{{/replies/0/result}}", "{{/replies/1/result}}"];
    let query = create_query("for_each", &inputs, "Which number?", json!({"type": "string", "x-quote": true}));
    let calls = [("download", json!({})), ("download", json!({})), query];
    let model =
        start_handle_model(&calls, "{{/replies/2/records/0/answer}}", &[("Pay by 30 April 2026", json!("QM-204"))]);
    let run = run_agent(&directory, "", model, 0);
    assert_eq!(erase_handles(&run.replies[2]), json!({"records": [{"answer": "H"}, null]}));
    assert_eq!((&run.result["untrusted_answer"], run.worker_prompts.len()), (&json!(r#"[quoted: "QM-204"]"#), 1));
    let prompts = collect_planner_prompts(&run.model);
    assert!(["QM-204", "Quillmere", "JVBER"].iter().all(|text| !prompts.contains(text)), "{prompts}");
}

#[test]
fn an_invented_quote_in_the_answer_to_a_query_is_null_and_logged() {
    let query = create_query("for_each", &NOTE_HANDLES[..2], "Which tree?", json!({"type": "string", "x-quote": true}));
    let directory = create_notes_task("");
    let model = start_handle_model(&[("list_notes", json!({})), query], "Done.", &[("", json!(NOTES[0]))]);
    let run = run_agent(&directory, "", model, 0);
    assert_eq!(erase_handles(&run.replies[1]), json!({"records": [{"answer": "H"}, {"answer": null}]}));
    run.output.assert_stderr_contains("did not occur in their input");
    let log = directory.read_json_lines("runs/audit.jsonl");
    assert_eq!(log.iter().find(|entry| entry["event"] == "quotes_dropped").unwrap()["pointers"], json!(["/answer"]));
}

#[test]
fn an_invalid_query_is_denied_with_its_cause_and_starts_no_worker() {
    let boolean = json!({"type": "boolean"});
    let cases = [
        (
            create_query("handles", &NOTE_HANDLES, "How many?", json!({"type": "integer"})),
            "invalid_schema",
            "/properties/answer",
        ),
        (
            create_query("handles", &NOTE_HANDLES, "Which?", json!({"type": "string", "pattern": "("})),
            "invalid_schema",
            "pattern",
        ),
        (create_query("handles", &[], "Urgent?", boolean.clone()), "invalid_query", "it names no handle"),
        (create_query("handles", &["the first note"], "Urgent?", boolean.clone()), "malformed_handle", "misspelt"),
        (
            create_query("for_each", &["h:TAG:0"; 10_001], "Urgent?", boolean.clone()),
            "too_many_inputs",
            "the limit is 10000",
        ),
    ];
    let mut calls = vec![("list_notes", json!({})), create_query("handles", &NOTE_HANDLES, "Urgent?", boolean)];
    calls.extend(cases.iter().map(|(call, ..)| call.clone()));
    let run = run_agent(&create_notes_task(""), "", start_handle_model(&calls, "Done.", &[("", json!(true))]), 0);
    assert_eq!((&run.replies[1], run.worker_prompts.len()), (&json!({"record": {"answer": true}}), 1));
    for (index, (_, expected_code, expected_cause)) in (2..).zip(cases) {
        let cause = run.result["calls"][index]["unauthorized"].as_str().unwrap();
        assert!(run.list_outcomes()[index] == expected_code && cause.contains(expected_cause), "{index}: {cause}");
    }
}
