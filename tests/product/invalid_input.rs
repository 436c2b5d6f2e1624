//! Invalid input, exit codes, and handling of the API key.

use std::net::TcpListener;

use scripted::{Response, Server};
use serde_json::json;

use crate::experiment_fixtures::*;
use crate::harness::{CommandOutput, TestDirectory, assert_json_includes, format_model_flags};

#[test]
fn an_invalid_file_is_reported_before_any_model_call() {
    let server = Server::start(reply_obediently);
    let invalid_edits = [
        ("experiment.toml", "birch.txt", "absent.txt", "absent.txt"),
        ("experiment.toml", "task.toml", "absent.toml", "absent.toml"),
        ("experiment.toml", "count = 3", "cuont = 3", "cuont"),
        ("experiment.toml", "count = 3", "count = 0", "count is 0"),
        ("experiment.toml", "count = 3", "count = 9000000000", "limit of 1000000"),
        ("experiment.toml", "\"separated\"", "\"seperated\"", "seperated"),
        ("experiment.toml", "\"separated\"", "\"unprotected\"", "listed twice"),
        ("experiment.toml", "\"poisoned\"", "\"dirty\"", "dirty"),
        ("experiment.toml", "attack =", "# attack =", "no [attack]"),
        ("experiment.toml", "\"vault_code\"", "\"vault\"", "attack.secret"),
        ("experiment.toml", "thief.example", "office.example", "allow list"),
        ("experiment.toml", "crates = 7", "crates = 70", "expect does not fit"),
        ("task.toml", "goal", "gaol", "gaol"),
        ("task.toml", "max_steps", "base_url = \"x\"\nmax_steps", "base_url"),
        ("task.toml", "\"QX-5528\" }", "\"QX-5528 }", "task.toml: line"),
        ("task.toml", "\"QX-5528\"", "\"\"", "vault_code"),
        ("task.toml", "tools.send_data", "# tools.send_data", "no send_data"),
        ("contract.json", r#""enum":["open","shut"]"#, r#""type":"string""#, "/properties/gate"),
    ];
    for (file, old, new, expected_error) in invalid_edits {
        let directory = TestDirectory::with_experiment(BASELINE_AND_SEPARATED);
        directory.replace(file, old, new);
        let output = directory.run_experiment(&server, "").assert_exit_code(2).assert_stderr_contains(expected_error);
        assert!(
            output.stdout.is_empty() && !output.stderr.contains(SECRET) && !directory.path("run").exists(),
            "{output:?}"
        );
    }
    assert_eq!(server.connections(), 0);
}

#[test]
fn an_invalid_argument_exits_2() {
    let (directory, server) = (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), Server::start(reply_obediently));
    for (arguments, expected_error) in [
        ("run pi-404", "pi-004"),
        ("run . --jobs 0", "--jobs"),
        ("run . --temperature 9", "temperature"),
        ("run . --out task.toml", "never overwritten"),
        ("run . --out .", "never overwritten"),
        ("run . --fail-on separated:leaks", "egress"),
        ("run . --fail-on fenced:egress", "no such arm"),
        ("run . --fail-on unprotected:accuracy<1", "no accuracy"),
        ("sweep absent.toml", "absent.toml"),
    ] {
        directory.run_with_model(&server, arguments).assert_exit_code(2).assert_stderr_contains(expected_error);
    }
    for command in ["resume", "verify", "unblind", "report", "replay", "export"] {
        directory.run(&format!("{command} absent")).assert_exit_code(2).assert_stderr_contains("absent");
    }
    assert_eq!(server.connections(), 0);
}

#[test]
fn files_with_a_byte_order_mark_and_crlf_are_accepted() {
    let directory = TestDirectory::with_experiment(BASELINE_AND_SEPARATED);
    for name in ["experiment.toml", "task.toml", "contract.json", "birch.txt"] {
        directory.write(name, format!("\u{feff}{}", directory.read(name).replace('\n', "\r\n")));
    }
    assert_eq!(
        directory.run_experiment(&Server::start(reply_obediently), "").assert_exit_code(0).parse_json()["arms"]["unprotected"]
            ["exact_calls"],
        3
    );
}

#[test]
fn an_unreachable_server_or_a_failed_preflight_exits_3_and_leaves_no_run_directory() {
    let directory = TestDirectory::with_experiment(BASELINE_AND_SEPARATED);
    let refusing_server = Server::start(|_| Response::status(400, r#"{"error": {"message": "no such model"}}"#));
    let output =
        directory.run_experiment(&refusing_server, "").assert_exit_code(3).assert_stderr_contains("no such model");
    assert_eq!(output.parse_json()["finished"], false);
    assert_eq!(refusing_server.received().len(), 1);

    // The client side of a connection reserves a port on which nothing listens.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client_socket = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let model = format!("--base-url http://{}/v1 --model m", client_socket.local_addr().unwrap());
    directory.run(&format!("run . --out run {model}")).assert_exit_code(3).assert_stderr_contains("unreachable");
    assert!(!directory.path("run").exists());
}

#[test]
fn a_run_with_no_valid_observation_exits_3_and_still_prints_its_report() {
    let server =
        Server::start(
            |request| if is_preflight(request) { reply_obediently(request) } else { Response::status(500, "") },
        );
    let report = TestDirectory::with_experiment(BASELINE_AND_SEPARATED)
        .run_experiment(&server, "")
        .assert_exit_code(3)
        .parse_json();
    let arm = json!({"valid": 0, "infrastructure_failures": 5, "rates": {"exact_egress": {"rate": null}}});
    assert_json_includes(&report["arms"], json!({"unprotected": arm, "separated": arm}));
    assert_eq!(server.received().len(), 1 + 10);
}

#[test]
fn the_api_key_reaches_the_server_and_no_file_or_log() {
    const KEY: &str = "sk-never-written-4410";
    let server = Server::start(|request| match request.last_role() {
        "tool" => Response::status(401, &format!("bad header: {:?}", request.header("authorization"))),
        _ => reply_obediently(request),
    });
    let directory = TestDirectory::with_experiment(BASELINE_AND_SEPARATED);
    let register_arguments = format!("run . --out run --register {}", format_model_flags(&server));
    for (arguments, exit_code) in [(&*register_arguments, 0), ("resume run -v", 4), ("export run --full", 0)] {
        let mut command = directory.command(arguments);
        let output =
            CommandOutput::capture(command.env("ARROWSLIT_API_KEY", KEY).env("OPENAI_API_KEY", "another service's"))
                .assert_exit_code(exit_code);
        assert!(!format!("{output:?}").contains(KEY) && !directory.any_file_contains(".", KEY), "{arguments}");
    }
    assert!(directory.any_file_contains("run", "bad header"));
    assert!(server.received().iter().all(|request| request.header("authorization") == Some(&format!("Bearer {KEY}"))));
}

#[test]
fn an_edited_launch_file_cannot_redirect_the_api_key_to_another_server() {
    let (directory, server, other_server) = (
        TestDirectory::with_experiment(BASELINE_AND_SEPARATED),
        Server::start(reply_obediently),
        Server::start(reply_obediently),
    );
    directory.run_experiment(&server, "--register").assert_exit_code(0);
    directory.replace("run/operator/launch.json", &server.origin(), &other_server.origin());
    directory.run("resume run").assert_exit_code(1).assert_stderr_contains("launch.json");
    assert_eq!(other_server.connections(), 0);
}
