//! The planner's MCP tools, served by the MCP project's own mcp-server-git, and by `mcp_server.py`.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{CommandOutput, TestDirectory};
use crate::work_fixtures::*;

const AGENT: &str = "agent job/task.toml a.txt --json";

const TASK: &str = r#"
goal = "Look at the repository."
contract = "../quoting.json"
private.base = "hunter-7391"
servers.git.command = ["mcp-server-git"]

[tools.git_log]
server = "git"
description = "The operator's words for the log."
parameters = { type = "object", properties = { repo_path = { type = "string" } } }
allow = { repo_path = ["repo"] }
returns = "../bill.json"

[tools.git_create_branch]
server = "git"
description = "Make a branch."
parameters = { type = "object", properties = { repo_path = {}, branch_name = {}, base_branch = {} } }
destination = "repo_path"
allow = { repo_path = ["repo", "other"] }
quotes = ["branch_name"]
grants = [{ private = "base", argument = "base_branch", destination = "repo" }]
"#;

fn run_git(directory: &TestDirectory, arguments: &[&str]) -> String {
    let mut command = Command::new("git");
    command.current_dir(directory.path("job")).env("GIT_CONFIG_GLOBAL", "/dev/null");
    CommandOutput::capture(command.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]).args(arguments))
        .assert_exit_code(0)
        .stdout
}

/// Creates two repositories next to the task file, each with one commit whose message makes a worker reply `message`.
fn create_repositories(task: &str, message: &Value) -> TestDirectory {
    let directory = create_contract_directory();
    directory.write("a.txt", create_document_replying(&json!({"number": "QP-1"})));
    directory.write("job/task.toml", task);
    for name in ["repo", "other"] {
        run_git(&directory, &["init", "-b", "main", name]);
        run_git(&directory, &["-C", name, "commit", "--allow-empty", "-m", &create_document_replying(message)]);
    }
    directory
}

#[test]
fn the_planner_receives_the_tasks_tool_description_and_a_record_as_output() {
    let directory = create_repositories(TASK, &create_due_record(42));
    let calls = [
        ("git_log", json!({"repo_path": "repo"})),
        ("git_log", json!({"repo_path": "other"})),
        ("git_log", json!({})),
        ("git_log", json!({"repo_path": "repo", "max_count": 1})),
        ("git_status", json!({"repo_path": "repo"})),
    ];
    let model = start_scripted_planner(&calls, "Done.");
    let result = directory.run_with_model(&model, AGENT).assert_exit_code(0).parse_json();
    assert_eq!(list_call_statuses(&result), ["completed", "refused", "refused", "refused", "refused"]);
    assert_eq!(list_tool_replies(model.received().last().unwrap())[0], create_due_record(42).to_string());

    let [_, planner, worker, _] = &model.received()[..] else {
        panic!("expected two worker requests and two planner requests")
    };
    assert!(worker.raw.contains(HOSTILE) && worker.raw.contains("Commit:") && !worker.has_tools());
    let offered_tools = Vec::from_iter(planner.body["tools"].as_array().unwrap().iter().map(|tool| &tool["function"]));
    assert_eq!(
        collect_strings(offered_tools.clone(), "description"),
        ["Make a branch.", "The operator's words for the log."]
    );
    assert_eq!(
        offered_tools[1]["parameters"],
        json!({"type": "object", "properties": {"repo_path": {"type": "string"}}})
    );
    let prompts = collect_planner_prompts(&model);
    assert!([HOSTILE, "Commit:", "commit logs"].iter().all(|substring| !prompts.contains(substring)), "{prompts}");
}

#[test]
fn without_a_record_tool_replies_are_constant_and_errors_contain_no_private_value() {
    let directory = create_repositories(TASK, &json!({"status": HOSTILE}));
    let build_branch_call = |arguments| ("git_create_branch", arguments);
    let calls = [
        build_branch_call(json!({"repo_path": "repo", "branch_name": "fix-{{quote:0}}"})),
        build_branch_call(json!({"repo_path": "repo", "branch_name": "b", "base_branch": "{{base}}"})),
        build_branch_call(json!({"repo_path": "other", "branch_name": "b", "base_branch": "{{base}}"})),
        build_branch_call(json!({"repo_path": "repo", "branch_name": "{{base}}"})),
        build_branch_call(json!({"repo_path": "{{quote:0}}", "branch_name": "b"})),
        ("git_log", json!({"repo_path": "repo"})),
    ];
    let model = start_scripted_planner(&calls, "Done.");
    let output = directory
        .run_with_model(&model, AGENT)
        .assert_exit_code(4)
        .assert_stderr_contains("the output of git_log was rejected");
    let result = output.parse_json();
    assert_eq!(list_call_statuses(&result), ["completed", "failed", "refused", "refused", "refused", "completed"]);
    assert_eq!(run_git(&directory, &["-C", "repo", "branch", "--format=%(refname:short)"]), "fix-QP-1\nmain\n");
    let replies = list_tool_replies(model.received().last().unwrap());
    assert_eq!(replies[..3], ["The call succeeded.", "The call failed.", "The call was refused."]);
    assert_eq!(replies[5], "The call succeeded, but its output could not be read.");
    assert!(result["calls"][1]["error"].as_str().unwrap().contains("{{base}}"), "{result}");
    for text in [collect_planner_prompts(&model), output.stdout, output.stderr, directory.read("runs/audit.jsonl")] {
        assert!(!text.contains("hunter"), "{text}");
    }
}

#[test]
fn a_server_receives_only_the_environment_variables_in_its_env_list() {
    let (directory, model) = (create_contract_directory(), start_scripted_planner(&[], "Done."));
    directory.write("a.txt", "text");
    let server = "command = ['sh', '-c', 'env > seen']\nenv = ['NAMED']";
    directory.write("job/task.toml", format!("goal = 'Look.'\ncontract = '../bill.json'\n[servers.probe]\n{server}"));
    directory
        .run_with_model(&model, AGENT)
        .assert_exit_code(2)
        .assert_stderr_contains("servers.probe.env names NAMED, which is not set");
    let mut command = directory.command(&format!("{AGENT} {}", crate::harness::format_model_flags(&model)));
    CommandOutput::capture(command.env("NAMED", "1").env("ARROWSLIT_API_KEY", "k"))
        .assert_exit_code(3)
        .assert_stderr_contains("did not answer as an MCP server");
    let text = directory.read("job/seen");
    assert!(text.contains("NAMED=1") && !text.contains("ARROWSLIT_API_KEY"), "{text}");
}

#[test]
fn a_missing_server_or_tool_is_reported_before_any_document_is_read() {
    let model = start_scripted_planner(&[], "Done.");
    for (old, new, expected_error) in
        [("mcp-server-git", "./absent", "did not start"), ("git_log", "git_lag", "no tool named git_lag")]
    {
        create_repositories(&TASK.replace(old, new), &create_due_record(1))
            .run_with_model(&model, AGENT)
            .assert_exit_code(3)
            .assert_stderr_contains(expected_error);
    }
    assert!(model.received().is_empty());
}

#[test]
fn a_server_may_omit_the_handshake_return_a_resource_and_exit_only_on_sigterm() {
    let (directory, model) = (create_contract_directory(), start_scripted_planner(&[("fetch", json!({}))], "Done."));
    directory.write("a.txt", "text");
    directory.write("job/bill.txt", create_document_replying(&create_due_record(42)));
    directory.write("job/server.py", include_str!("mcp_server.py"));
    let server = "servers.files.command = ['python3', 'server.py', 'bill.txt']";
    let tool = "tools.fetch = { server = 'files', description = 'Fetch the bill.', returns = '../bill.json' }";
    directory.write("job/task.toml", format!("goal = 'Look.'\ncontract = '../bill.json'\n{server}\n{tool}"));
    directory.run_with_model(&model, AGENT).assert_exit_code(0);
    assert_eq!(list_tool_replies(model.received().last().unwrap()), [create_due_record(42).to_string()]);
    assert!(directory.path("job/terminated").exists());
}
