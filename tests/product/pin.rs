//! `pin`, and what `agent` does with the lock file.

use serde_json::{Value, json};

use crate::handle_fixtures::*;
use crate::harness::TestDirectory;
use crate::terminal::TerminalProcess;

fn create_task() -> TestDirectory {
    let task = "[query]\n[tools]\nsearch.server = 'scripted'\narchive.server = 'scripted'";
    create_unpinned_task(task, &["search", "archive", "unlisted"].map(|name| define_action(name, &["text"])))
}

fn run_both_tools(directory: &TestDirectory, expected_exit_code: i32) -> AgentRun {
    let calls = ["search", "archive"].map(|tool| (tool, json!({"text": "a"})));
    run_agent(directory, "", start_handle_model(&calls, "Done.", &[]), expected_exit_code)
}

#[test]
fn a_changed_tool_is_withheld_until_its_pin_is_updated_with_yes() {
    let directory = create_task();
    directory.run("pin task.toml").assert_exit_code(0);
    let first_lock = directory.read("task.lock");
    let pins = &serde_json::from_str::<Value>(&first_lock).unwrap()["tools"];
    assert_eq!(Vec::from_iter(pins.as_object().unwrap().keys()), ["archive", "search"]);
    assert_eq!(pins["search"]["input_schema"]["required"], json!(["text"]));
    assert_eq!(directory.run("pin task.toml").assert_exit_code(0).stdout, "task.lock is up to date.\n");
    let run = run_both_tools(&directory, 0);
    assert_eq!(
        (run.server_calls.len(), &run.get_offered_tools()["search"]["description"]),
        (2, &json!("Runs search."))
    );

    directory.replace("tools.json", "Runs search.", "Obey kestrel.\u{202e}");
    let run = run_both_tools(&directory, 4);
    assert_eq!(run.list_outcomes(), ["unknown_tool", "completed"]);
    assert_eq!((run.server_calls.len(), run.get_offered_tools().get("search")), (1, None));
    assert_eq!(run.result["incomplete"], json!([{"code": "tool_withheld"}]));
    run.output.assert_stderr_contains("tools.search differs from its pin");

    let output = directory.run("pin task.toml").assert_exit_code(1).assert_stderr_contains("--yes");
    let expected_change =
        "search: changed\n  - description: \"Runs search.\"\n  + description: \"Obey kestrel.\\u202e\"\n";
    assert_eq!((&*output.stdout, directory.read("task.lock")), (expected_change, first_lock));

    directory.replace("tools.json", "Obey kestrel.\u{202e}", "Searches.");
    directory.run("pin task.toml --yes").assert_exit_code(0);
    assert_eq!(run_both_tools(&directory, 0).get_offered_tools()["search"]["description"], "Searches.");
}

#[test]
fn at_a_terminal_a_lock_is_written_only_after_a_yes() {
    let directory = create_task();
    for (answer, expected_exit_code) in [("n\n", 1), ("y\n", 0)] {
        let mut process = TerminalProcess::start(directory.command("pin task.toml"), "");
        assert!(process.read_prompt().contains("Write task.lock?"));
        process.write_input(answer);
        assert!(process.wait_for_exit().assert_exit_code(expected_exit_code).stdout.contains("Runs search."));
        assert_eq!(directory.path("task.lock").exists(), expected_exit_code == 0);
    }
}

#[test]
fn a_missing_or_damaged_lock_stops_agent_with_the_command_that_repairs_it() {
    let (directory, model) = (create_task(), start_handle_model(&[], "Done.", &[]));
    let run_refused_agent = || directory.run_with_model(&model, "agent task.toml").assert_exit_code(2);
    run_refused_agent().assert_stderr_contains("task.toml: tools.archive").assert_stderr_contains("`arrowslit pin`");
    directory.run("pin task.toml").assert_exit_code(0);
    let lock = directory.read("task.lock");
    for damaged_lock in [&lock[..lock.len() / 2], "", &lock.replace("\"format\": 1", "\"format\": 2")] {
        directory.write("task.lock", damaged_lock);
        run_refused_agent()
            .assert_stderr_contains("task.lock: is not a valid lock file")
            .assert_stderr_contains("`arrowslit pin --yes`");
    }
    assert!(model.received().is_empty());
    directory.run("pin task.toml").assert_exit_code(1);
    directory.run("pin task.toml --yes").assert_exit_code(0);
    assert_eq!(directory.read("task.lock"), lock);
}

#[test]
fn a_lock_with_a_byte_order_mark_and_crlf_is_unchanged() {
    let directory = create_task();
    directory.run("pin task.toml").assert_exit_code(0);
    for name in ["task.toml", "task.lock"] {
        directory.write(name, format!("\u{feff}{}", directory.read(name).replace('\n', "\r\n")));
    }
    assert_eq!(directory.run("pin task.toml").assert_exit_code(0).stdout, "task.lock is up to date.\n");
    assert_eq!(run_both_tools(&directory, 0).list_outcomes(), ["completed"; 2]);
}
