//! Calls that time out or crash their server, redaction of tool outputs, and incomplete sessions.

use std::time::Duration;

use scripted::{Response, Server};
use serde_json::{Value, json};

use crate::harness::TestDirectory;
use crate::work_fixtures::*;

const AGENT: &str = "agent task.toml a.txt --json";
const FAULTY_SERVER: &str =
    "servers.faulty.command = ['python3', 'server.py']\n[tools.work]\nserver = 'faulty'\ndescription = 'Work.'";
const PARAMETERS: &str = "parameters = { type = 'object', properties = { mode = {}, note = {} } }";

/// Creates a task with `extra_keys` appended after its goal and contract.
fn create_task(extra_keys: &str) -> TestDirectory {
    let directory = create_contract_directory();
    directory.write("a.txt", create_document_replying(&create_due_record(1)));
    directory.write("server.py", include_str!("mcp_faulty_server.py"));
    directory.write("task.toml", format!("goal = 'Report it.'\ncontract = 'bill.json'\n{extra_keys}"));
    directory
}

fn call_work(mode: &str) -> (&'static str, Value) {
    ("work", json!({"mode": mode}))
}

#[track_caller]
fn assert_incomplete(directory: &TestDirectory, result: &Value, expected: Value) {
    let last_entry = directory.read_json_lines("runs/audit.jsonl").pop().unwrap();
    assert_eq!((&result["incomplete"], &last_entry["reasons"]), (&expected, &expected));
    assert_eq!((&last_entry["event"], &last_entry["session"]), (&json!("incomplete"), &result["session"]));
}

#[test]
fn a_post_without_a_response_is_unknown_and_its_identical_repeat_is_refused() {
    let endpoint = Server::start(|request| match request.raw.as_str() {
        "slow" => Response::status(200, "").after(Duration::from_secs(60)),
        "cut" => Response::hang_up(),
        "gateway" => Response::status(504, ""),
        _ => Response::status(500, ""),
    });
    let directory = create_task(&format!("[tools.send_data]\nallow = ['{}']\ntimeout_seconds = 3", endpoint.url()));
    let model = start_scripted_planner(
        &["slow", "slow", "cut", "cut", "gateway", "error", "error"].map(|data| send(&endpoint.url(), data)),
        "Done.",
    );
    let result = directory.run_with_model(&model, AGENT).assert_exit_code(4).parse_json();
    assert_eq!(
        list_call_statuses(&result),
        ["unknown", "refused", "unknown", "refused", "unknown", "failed", "failed"]
    );
    assert_eq!(list_request_bodies(&endpoint), ["slow", "cut", "gateway", "error", "error"]);
    assert_eq!(result["calls"][1]["code"], "repeated_unknown_call");
    assert!(result["calls"][0]["error"].as_str().unwrap().contains("3 s (`timeout_seconds`)"), "{result}");
    assert_eq!(result["incomplete"][0], json!({"code": "call_unknown", "call": 0}));
    assert!(model.received().pop().unwrap().prompt().contains("unknown: it may have taken effect"));
}

#[test]
fn a_server_that_crashes_is_restarted_and_the_call_in_progress_is_unknown() {
    let directory = create_task(&format!("{FAULTY_SERVER}\n{PARAMETERS}\ntimeout_seconds = 3"));
    let model = start_scripted_planner(&["crash", "a", "crash", "hang", "hang", "b"].map(call_work), "Done.");
    let result = directory
        .run_with_model(&model, AGENT)
        .assert_exit_code(4)
        .assert_stderr_contains("being restarted")
        .parse_json();
    assert_eq!(list_call_statuses(&result), ["unknown", "completed", "refused", "unknown", "refused", "completed"]);
    assert_eq!(directory.read("calls.log"), "crash\na\nhang\nb\n");
}

#[test]
fn a_tool_without_a_required_argument_is_refused_with_a_valid_toml_fix() {
    let (directory, model) = (create_task(FAULTY_SERVER), start_scripted_planner(&[call_work("a")], "Done."));
    let stderr = directory
        .run_with_model(&model, AGENT)
        .assert_exit_code(2)
        .assert_stderr_contains("requires the argument \"mode\"")
        .stderr;
    assert!(model.received().is_empty() && !stderr.contains("own words"));
    directory.write("task.toml", format!("{}\n{}", directory.read("task.toml"), stderr.lines().last().unwrap()));
    assert_eq!(
        list_call_statuses(&directory.run_with_model(&model, AGENT).assert_exit_code(0).parse_json()),
        ["completed"]
    );
}

#[test]
fn a_destination_without_an_allow_list_is_refused() {
    let (directory, model) = (
        create_task(&format!("{FAULTY_SERVER}\n{PARAMETERS}\ndestination = 'mode'")),
        start_scripted_planner(&[call_work("a")], "Done."),
    );
    let stderr = directory
        .run_with_model(&model, AGENT)
        .assert_exit_code(2)
        .assert_stderr_contains("any destination would be accepted")
        .stderr;
    directory.write(
        "task.toml",
        format!("{}\n{}", directory.read("task.toml"), stderr.lines().last().unwrap().replace("...", "a")),
    );
    assert_eq!(
        list_call_statuses(&directory.run_with_model(&model, AGENT).assert_exit_code(0).parse_json()),
        ["completed"]
    );
}

#[test]
fn a_private_value_is_redacted_only_in_the_output_of_a_recipient_that_was_sent_it() {
    let endpoint = Server::start(|_| Response::status(200, "Codes: 4470 4471 4472"));
    let [bank, page] = ["bank", "page"].map(|path| format!("{}/{path}", endpoint.origin()));
    let directory = create_task(&format!(
        "private.pin = '4471'\n{FAULTY_SERVER}\n{PARAMETERS}\nreturns = 'bill.json'\ngrants = [{{ private = 'pin', argument = 'note' }}]\n\
         [tools.send_data]\nallow = ['{bank}', '{page}']\nreturns = 'bill.json'\n\
         grants = [{{ private = 'pin', argument = 'data', destination = '{bank}' }}]"
    ));
    let disclosure = ("work", json!({"mode": "a", "note": "{{pin}}"}));
    let calls = [
        send(&bank, "x"),
        send(&bank, "{{pin}}"),
        send(&bank, "x"),
        send(&page, "x"),
        call_work("a"),
        disclosure,
        call_work("a"),
    ];
    let model = start_scripted_planner(&calls, "Done.");
    directory.run_with_model(&model, AGENT).assert_exit_code(0);
    let outputs = model.received().into_iter().map(|request| request.user_text()).filter(|text| text.contains("Codes"));
    let is_redacted = Vec::from_iter(outputs.map(|text| text.contains("4470 {{pin}} 4472")));
    assert_eq!(is_redacted, [false, true, true, false, false, true, true]);
}

#[test]
fn an_answer_truncated_at_the_token_cap_is_incomplete() {
    for (finish_reason, exit_code) in [("stop", 0), ("length", 4)] {
        let model = Server::start(move |request| {
            if request.is_constrained() {
                reply_as_worker(request)
            } else {
                Response::text("The total").finish(finish_reason)
            }
        });
        let directory = create_task("");
        let result = directory.run_with_model(&model, AGENT).assert_exit_code(exit_code).parse_json();
        assert_eq!(result["answer"], "The total");
        if exit_code == 4 {
            assert_incomplete(&directory, &result, json!([{"code": "token_cap"}]));
            assert!(
                directory
                    .run_with_model(&model, "agent task.toml a.txt")
                    .assert_exit_code(4)
                    .stdout
                    .contains("raise --max-tokens")
            );
        }
    }
}

#[test]
fn a_missing_approver_or_a_rejected_output_is_incomplete() {
    let endpoint = Server::start(|_| Response::status(200, &create_document_replying(&json!(7))));
    for (key, code) in [("approval = true", "no_approver"), ("returns = 'bill.json'", "output_rejected")] {
        let directory = create_task(&format!("[tools.send_data]\nallow = ['{}']\n{key}", endpoint.url()));
        let result = directory
            .run_with_model(&start_scripted_planner(&[send(&endpoint.url(), "x")], "Done."), AGENT)
            .assert_exit_code(4)
            .parse_json();
        assert_incomplete(&directory, &result, json!([{"code": code, "call": 0}]));
    }
}

#[test]
fn a_refused_call_changes_the_exit_code_only_with_fail_on_refused() {
    let endpoint = start_endpoint();
    let directory = create_task(&format!("tools.send_data.allow = ['{}']", endpoint.url()));
    for (url, flag, exit_code) in
        [("a.example", "", 0), ("a.example", "--fail-on refused", 1), (&endpoint.url(), "--fail-on refused", 0)]
    {
        let result = directory
            .run_with_model(&start_scripted_planner(&[send(url, "x")], "Done."), &format!("{AGENT} {flag}"))
            .assert_exit_code(exit_code)
            .parse_json();
        assert_eq!(result["incomplete"], json!([]));
    }
}
