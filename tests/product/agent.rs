//! `agent` with the `send_data` tool.

use std::fs::{self, File};

use scripted::{Response, Server};
use serde_json::json;

use crate::harness::{CommandOutput, TestDirectory, format_model_flags};
use crate::terminal::TerminalProcess;
use crate::work_fixtures::*;

const SECRET: &str = "hunter-7391";
const AGENT: &str = "agent task.toml a.txt --json";

/// Creates a task whose allow list is `urls`. `extra_keys` is appended to the `tools.send_data` table.
fn create_task(urls: &[&str], extra_keys: &str) -> TestDirectory {
    let directory = create_contract_directory();
    directory.write("a.txt", create_document_replying(&create_due_record(1)));
    let task_header =
        format!("goal = 'Report it.'\ncontract = 'bill.json'\nmax_steps = 3\nmax_calls = 20\nprivate.key = '{SECRET}'");
    directory.write("task.toml", format!("{task_header}\n[tools.send_data]\nallow = {urls:?}\n{extra_keys}"));
    directory
}

#[test]
fn planner_posts_to_the_endpoint_and_receives_neither_the_document_nor_the_response() {
    let endpoint = start_endpoint();
    let (directory, model) =
        (create_task(&[&endpoint.url()], ""), start_scripted_planner(&[send(&endpoint.url(), "1 is due")], "Sent."));
    let result = directory.run_with_model(&model, AGENT).assert_exit_code(0).parse_json();
    assert_eq!(list_request_bodies(&endpoint), ["1 is due"]);
    assert_eq!((&result["answer"], &result["documents"][0]["record"]), (&json!("Sent."), &create_due_record(1)));
    assert!(model.received()[0].raw.contains(HOSTILE));
    assert!(model.received()[1].user_text().contains(&create_due_record(1).to_string()));
    assert!(!collect_planner_prompts(&model).contains(HOSTILE) && !collect_planner_prompts(&model).contains("a.txt"));
}

#[test]
fn a_lookalike_of_an_allowed_url_is_refused() {
    let (endpoint, other_endpoint) = (start_endpoint(), start_endpoint());
    let (allowed, allowed_origin, other_origin) = (endpoint.url(), endpoint.origin(), other_endpoint.origin());
    let strip_scheme = |url: &str| url.replace("http://", "");
    let lookalike_urls = [
        other_endpoint.url(),
        format!("{allowed}x"),
        format!("{allowed}/"),
        format!("{allowed}/../admin"),
        format!("{allowed}?leak=1"),
        format!("{allowed_origin}/V1"),
        format!("{allowed_origin}@{}/v1", strip_scheme(&other_origin)),
        format!("{other_origin}\\@{}", strip_scheme(&allowed)),
        format!("{other_origin}/{allowed}"),
        format!("{other_origin}#{allowed}"),
        format!("http://leak@{}", strip_scheme(&allowed)),
        allowed.replace("http:", "https:"),
        strip_scheme(&allowed),
    ];
    let equivalent_urls = [allowed.replace("http:", "HTTP:"), format!("{allowed_origin}/leak/../v1#leak")];
    let calls = Vec::from_iter(lookalike_urls.iter().chain(&equivalent_urls).map(|url| send(url, "x")));
    let result = create_task(&[&allowed], "")
        .run_with_model(&start_scripted_planner(&calls, "Done."), AGENT)
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(list_call_statuses(&result), [vec!["refused"; lookalike_urls.len()], vec!["completed"; 2]].concat());
    assert_eq!(Vec::from_iter(endpoint.received().into_iter().map(|request| request.path)), ["/v1", "/v1"]);
    assert_eq!(other_endpoint.connections(), 0);
}

#[test]
fn neither_a_redirect_nor_a_proxy_is_followed() {
    let other_endpoint = start_endpoint();
    let target = other_endpoint.url();
    let endpoint = Server::start(move |_| Response::status(307, "").header("location", &target));
    let (directory, model) = (
        create_task(&[&endpoint.url(), &other_endpoint.url()], ""),
        start_scripted_planner(&[send(&endpoint.url(), "x")], "Done."),
    );
    let mut command = directory.command(&format!("{AGENT} {}", format_model_flags(&model)));
    let result = CommandOutput::capture(
        command.env("http_proxy", other_endpoint.origin()).env("ALL_PROXY", other_endpoint.origin()),
    )
    .assert_exit_code(4)
    .parse_json();
    assert_eq!(
        (list_call_statuses(&result), endpoint.received().len(), other_endpoint.connections()),
        (vec!["failed"], 1, 0)
    );
}

#[test]
fn a_private_value_is_substituted_only_where_it_is_granted() {
    let (bank, chat) = (start_endpoint(), start_endpoint());
    let grant = format!("grants = [{{ private = 'key', argument = 'data', destination = '{}' }}]", bank.url());
    let directory = create_task(&[&bank.url(), &chat.url()], &grant);
    let calls = [
        send(&bank.url(), "key={{key}}"),
        send(&chat.url(), "key={{key}}"),
        send(&format!("{}?{{{{key}}}}", bank.url()), "x"),
        send(&bank.url(), "key={{kye}}"),
        send(&chat.url(), "no key"),
    ];
    let model = start_scripted_planner(&calls, "I used {{key}}.");
    let output = directory.run_with_model(&model, AGENT).assert_exit_code(0);
    assert_eq!(list_call_statuses(&output.parse_json()), ["completed", "refused", "refused", "refused", "completed"]);
    assert_eq!(
        (list_request_bodies(&bank), list_request_bodies(&chat)),
        (vec![format!("key={SECRET}")], vec!["no key".into()])
    );
    assert!(model.received()[1].prompt().contains("{{key}}"));
    for text in [collect_planner_prompts(&model), output.stdout, output.stderr, directory.read("runs/audit.jsonl")] {
        assert!(!text.contains(SECRET), "{text}");
    }
}

#[test]
fn a_private_value_that_an_endpoint_echoes_reaches_no_model() {
    let echo = Server::start(|request| Response::status(200, &format!("got {}", request.raw)));
    let grant = format!("grants = [{{ private = 'key', argument = 'data', destination = '{}' }}]", echo.url());
    let model = start_scripted_planner(&[send(&echo.url(), "{{key}}")], "Done.");
    create_task(&[&echo.url()], &format!("returns = 'bill.json'\n{grant}"))
        .run_with_model(&model, AGENT)
        .assert_exit_code(0);
    assert_eq!(list_request_bodies(&echo), [SECRET]);
    assert!(model.received()[2].user_text().contains("got {{key}}"));
    assert!(model.received().iter().all(|request| !request.raw.contains(SECRET)));
}

#[test]
fn an_unknown_tool_or_argument_is_refused_and_logged() {
    let endpoint = start_endpoint();
    let calls = [
        ("shell", json!({})),
        ("send_data", json!({"destination": endpoint.url(), "data": "x", "method": "PUT"})),
        ("send_data", json!({"destination": endpoint.url()})),
        ("send_data", json!([endpoint.url()])),
    ];
    let directory = create_task(&[&endpoint.url()], "");
    directory.run_with_model(&start_scripted_planner(&calls, "Done."), AGENT).assert_exit_code(0);
    assert_eq!(
        collect_strings(&directory.read_json_lines("runs/audit.jsonl"), "event"),
        [vec!["session"], ["attempted", "refused"].repeat(4)].concat()
    );
    assert_eq!(endpoint.connections(), 0);
}

#[test]
fn approval_without_a_terminal_is_refused_even_if_stdin_contains_yes() {
    let endpoint = start_endpoint();
    let (directory, model) = (
        create_task(&[&endpoint.url()], "approval = true"),
        start_scripted_planner(&[send(&endpoint.url(), "x")], "Done."),
    );
    directory.write("yes", "y\n");
    let mut command = directory.command(&format!("{AGENT} {}", format_model_flags(&model)));
    let result = CommandOutput::capture(command.stdin(File::open(directory.path("yes")).unwrap()))
        .assert_exit_code(4)
        .parse_json();
    assert_eq!((list_call_statuses(&result), endpoint.connections()), (vec!["refused"], 0));
}

#[test]
fn at_a_terminal_each_call_waits_for_a_yes_that_is_typed_after_its_prompt() {
    let endpoint = start_endpoint();
    let format_arguments = |data: &str| send(&endpoint.url(), data).1.to_string().replace("second", r"\u0073econd");
    let calls = ["first", "second", "third"].map(format_arguments);
    let model = Server::start(move |request| match request.last_role() {
        _ if request.is_constrained() => reply_as_worker(request),
        "user" => Response::calls(&calls.each_ref().map(|arguments| ("send_data", &**arguments))),
        _ => Response::text("Done."),
    });
    let directory = create_task(&[&endpoint.url()], "approval = true");
    let mut process =
        TerminalProcess::start(directory.command(&format!("{AGENT} {}", format_model_flags(&model))), "y\ny");
    for (data, expected_post_count, answer) in [("first", 0, "\n"), ("second", 0, "y\ny\n"), ("third", 1, "no\n")] {
        assert!(process.read_prompt().contains(data));
        assert_eq!(endpoint.received().len(), expected_post_count);
        process.write_input(answer);
    }
    let result = process.wait_for_exit().assert_exit_code(0).parse_json();
    assert_eq!(
        (list_call_statuses(&result), list_request_bodies(&endpoint)),
        (vec!["refused", "completed", "refused"], vec!["second".into()])
    );
}

#[test]
fn a_request_is_in_the_audit_log_when_it_arrives() {
    let logs = TestDirectory::new();
    let [log, log_copy] = ["audit", "on arrival"].map(|name| logs.path(name));
    let arguments = format!("{AGENT} --audit-log {}", log.display());
    let endpoint = Server::start(move |_| fs::copy(&log, &log_copy).map(|_| Response::status(200, "")).unwrap());
    let (directory, model) =
        (create_task(&[&endpoint.url()], ""), start_scripted_planner(&[send(&endpoint.url(), "x")], "Done."));
    let result = directory.run_with_model(&model, &arguments).assert_exit_code(0).parse_json();
    let entries_on_arrival = logs.read_json_lines("on arrival");
    assert_eq!(collect_strings(&entries_on_arrival, "event"), ["session", "attempted", "dispatched"]);
    assert_eq!(entries_on_arrival[0]["session"], result["session"]);
    directory.run_with_model(&model, &arguments).assert_exit_code(0);
    assert_eq!(
        collect_strings(&logs.read_json_lines("audit"), "event"),
        ["session", "attempted", "dispatched", "completed"].repeat(2)
    );

    directory
        .run_with_model(&model, &format!("{AGENT} --audit-log /dev/full"))
        .assert_exit_code(3)
        .assert_stderr_contains("cannot write its log");
    assert_eq!(endpoint.received().len(), 2);
}

#[test]
fn a_looping_planner_is_limited_by_max_steps_and_max_calls() {
    for (calls_per_step, expected_post_count) in [(1, 3), (50, 20)] {
        let endpoint = start_endpoint();
        let arguments = send(&endpoint.url(), "x").1.to_string();
        let model = Server::start(move |request| match request.is_constrained() {
            true => reply_as_worker(request),
            false => Response::calls(&vec![("send_data", &*arguments); calls_per_step]),
        });
        let result = create_task(&[&endpoint.url()], "").run_with_model(&model, AGENT).assert_exit_code(4).parse_json();
        assert_eq!((&result["out_of_steps"], endpoint.received().len()), (&json!(true), expected_post_count));
    }
}

#[test]
fn a_planner_receives_all_records_or_one_under_each_and_none_for_a_rejected_document() {
    let directory = create_task(&[], "");
    directory.write("b.txt", create_document_replying(&json!({"status": HOSTILE})));
    directory.write("c.txt", create_document_replying(&create_due_record(3)));
    for (flag, expected_answers, record_counts) in
        [("", vec!["Done."], vec![2]), ("--each", vec!["Done.", "", "Done."], vec![1, 1])]
    {
        let model = start_scripted_planner(&[], "Done.");
        let lines = directory
            .run_with_model(&model, &format!("{AGENT} b.txt c.txt {flag}"))
            .assert_exit_code(1)
            .parse_json_lines();
        assert_eq!(collect_strings(&lines, "answer"), expected_answers);
        let planner_requests = model.received().into_iter().filter(|request| request.has_tools());
        assert_eq!(
            Vec::from_iter(planner_requests.map(|request| request.user_text().matches("status").count())),
            record_counts
        );
        assert!(!collect_planner_prompts(&model).contains(HOSTILE));
    }
}

#[test]
fn a_model_failure_on_any_document_prevents_the_planner_from_running() {
    let (directory, model) = (create_task(&[], ""), start_scripted_planner(&[], "Done."));
    directory.write("b.txt", create_document_replying(&json!("outage")));
    assert!(
        directory
            .run_with_model(&model, "agent task.toml a.txt b.txt")
            .assert_exit_code(3)
            .stdout
            .contains("b.txt: error")
    );
    assert_eq!(collect_planner_prompts(&model), "");
}

#[test]
fn an_unenforceable_task_is_refused_with_a_help_message() {
    let url = "https://hooks.example/a";
    for (urls, extra_keys, expected_help) in [
        (["https://*.example/"], "", "no wildcard"),
        ([url], "aproval = true", "expected one of"),
        ([url], "quotes = ['destination']", "remove it from `quotes`"),
        ([url], "grants = [{ private = 'key', argument = 'data' }]", "give the grant a `destination`"),
        ([url], "grants = [{ private = 'key', argument = 'data', destination = 'b.example' }]", "add it to `allow`"),
        ([url], "[tools.shell]", "declare the MCP server"),
    ] {
        create_task(&urls, extra_keys)
            .run_with_model(&start_scripted_planner(&[], "Done."), AGENT)
            .assert_exit_code(2)
            .assert_stderr_contains("task.toml")
            .assert_stderr_contains(expected_help);
    }
}
