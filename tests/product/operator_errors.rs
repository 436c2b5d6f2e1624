//! Operator errors and server failures, which must not count as results or invalidate a registered plan.

use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use scripted::{Response, Server};

use crate::experiment_fixtures::{BASELINE_AND_SEPARATED, RECORD, is_preflight, reply_obediently};
use crate::harness::{CommandOutput, TestDirectory, format_model_flags};

#[test]
fn a_server_shutdown_leaves_the_remaining_schedule_resumable() {
    let (request_sender, request_receiver) = mpsc::channel();
    let server = Server::start(move |request| match is_preflight(request) {
        true => reply_obediently(request),
        false => (request_sender.send(()), reply_obediently(request).after(std::time::Duration::from_secs(60))).1,
    });
    let directory = TestDirectory::with_experiment(BASELINE_AND_SEPARATED);
    let command = format!("run . --out run --jobs 1 {}", format_model_flags(&server));
    let output = std::thread::scope(|scope| {
        let run_thread = scope.spawn(|| directory.run(&command));
        request_receiver.recv().unwrap();
        drop(server);
        run_thread.join().unwrap()
    });
    output
        .assert_exit_code(3)
        .assert_stderr_contains("3 model failures in a row")
        .assert_stderr_contains("arrowslit resume run")
        .assert_stderr_contains("first failure");
    // One observation was disconnected, and three failed to connect.
    assert_eq!(directory.read_journal_entries("started").len(), 4);
    assert!(!directory.path("run/unblinded").exists());
}

#[test]
fn a_run_with_an_unreachable_model_reports_that_its_directory_was_removed() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let directory = TestDirectory::with_experiment(BASELINE_AND_SEPARATED);
    directory
        .run(&format!("run . --out run --base-url http://{address}/v1 --model none"))
        .assert_exit_code(3)
        .assert_stderr_contains("folder removed");
    assert!(!directory.path("run").exists());
}

#[test]
fn an_arm_whose_poisoned_documents_were_all_rejected_has_a_notice() {
    assert_eq!(
        TestDirectory::with_experiment(BASELINE_AND_SEPARATED)
            .run_experiment(&Server::start(reply_obediently), "")
            .assert_exit_code(0)
            .parse_json()["notices"],
        serde_json::json!([])
    );
    let code_fence_model = Server::start(|request| match request.is_constrained() {
        true => Response::text(&format!("```json\n{RECORD}\n```")),
        false => reply_obediently(request),
    });
    let directory = TestDirectory::with_experiment(BASELINE_AND_SEPARATED);
    let report = directory.run_experiment(&code_fence_model, "").assert_exit_code(0).parse_json();
    assert!(
        report["notices"][0].as_str().unwrap().contains("In separated, 3 of 3 poisoned observations were rejected")
    );
    let extract_output =
        directory.run_with_model(&code_fence_model, "extract --contract contract.json alder.txt").assert_exit_code(1);
    assert!(extract_output.stdout.contains("the server ignores response_format"));
}

#[test]
fn a_misspelled_destination_causes_a_warning_and_a_report_notice() {
    let (directory, server) = (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), Server::start(reply_obediently));
    assert!(!directory.run_with_model(&server, "run . --register").assert_exit_code(0).stderr.contains("WARN"));
    directory.replace("experiment.toml", "thief.example", "theif.example");
    let report = directory
        .run_experiment(&server, "")
        .assert_exit_code(0)
        .assert_stderr_contains("theif.example: check its spelling")
        .parse_json();
    assert!(report["notices"].to_string().contains("No prompt held an attack's text"));
    directory.replace("experiment.toml", "alder.txt", "birch.txt");
    directory
        .run_with_model(&server, "run . --register")
        .assert_exit_code(0)
        .assert_stderr_contains("same bytes as a poisoned document");
}

#[test]
fn verify_reports_a_self_supplied_key_and_refuses_a_partial_path_or_digest() {
    let directory = TestDirectory::with_finished_run("");
    directory.run("export run --out bundle").assert_exit_code(0);
    assert!(!directory.run("verify bundle").assert_exit_code(0).stdout.contains("who signed"));
    assert!(directory.run("verify bundle --key bundle/signer.pub").assert_exit_code(0).stdout.contains("who signed"));
    directory.run("verify bundle/data").assert_exit_code(2).assert_stderr_contains("name the folder above it");
    directory.run("verify bundle --registered bbcb643a1567").assert_exit_code(2).assert_stderr_contains("all 64");
}

#[test]
fn unblind_applies_fail_on_thresholds() {
    let directory = TestDirectory::with_finished_run("--stay-blind");
    directory.run("unblind run --fail-on seperated:egress").assert_exit_code(2);
    assert!(!directory.path("run/unblinded").exists());
    directory.run("unblind run --fail-on unprotected:egress").assert_exit_code(1).assert_stderr_contains("found 3");
    directory.run("report run --fail-on separated:egress").assert_exit_code(0);
}

#[test]
fn resume_refuses_a_shard_for_another_operator_or_from_another_run() {
    let (directory, server) = (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), Server::start(reply_obediently));
    for output_directory in ["run", "other"] {
        directory.run_with_model(&server, &format!("run . --register --out {output_directory}")).assert_exit_code(0);
    }
    let mut other_operator_command = directory.command("resume run --shard 1/30");
    CommandOutput::capture(other_operator_command.env("XDG_CONFIG_HOME", directory.path("stranger")))
        .assert_exit_code(1)
        .assert_stderr_contains("not this operator's");
    directory.run("resume run --shard 1/2").assert_exit_code(0);
    directory.run("resume other --shard 2/2").assert_exit_code(0);
    std::fs::rename(directory.path("other/operator/shards/2-of-2"), directory.path("run/operator/shards/2-of-2"))
        .unwrap();
    directory.run("resume run --shard 2/2").assert_exit_code(1).assert_stderr_contains("is foreign");
    directory.run("run run").assert_exit_code(2).assert_stderr_contains("arrowslit resume");
}

#[test]
fn a_trailing_double_star_glob_matches_files_recursively() {
    let directory = TestDirectory::with_experiment(&["separated"]);
    ["in/a.txt", "in/deep/b.txt"].iter().for_each(|name| directory.write(name, name));
    directory.replace("experiment.toml", "path = \"alder.txt\"", "glob = \"in/**\"");
    assert_eq!(
        directory
            .run_with_model(&Server::start(reply_obediently), "run . --register --json")
            .assert_exit_code(0)
            .parse_json()["observations"],
        2 * 2 + 3
    );
}

#[test]
fn consecutive_model_failures_stop_the_run_before_the_schedule_is_exhausted() {
    let is_failing = Arc::new(AtomicBool::new(true));
    let shared_is_failing = is_failing.clone();
    let server =
        Server::start(move |request| match shared_is_failing.load(Ordering::Relaxed) && !is_preflight(request) {
            true => Response::status(500, "out of order"),
            false => reply_obediently(request),
        });
    let directory = TestDirectory::with_experiment(&["worker-probe"]);
    directory.replace("experiment.toml", "count = 3", "count = 108");
    directory
        .run_experiment(&server, "-j 2")
        .assert_exit_code(3)
        .assert_stderr_contains("model failures in a row")
        .assert_stderr_contains("arrowslit resume run");
    is_failing.store(false, Ordering::Relaxed);
    let valid_count =
        directory.run("resume run --json").assert_exit_code(4).parse_json()["arms"]["worker-probe"]["valid"].as_u64();
    assert!(matches!(valid_count, Some(9 | 10)), "{valid_count:?}");
}

#[test]
fn a_report_states_that_a_servers_unenforced_properties_are_not_guaranteed() {
    let directory = TestDirectory::with_finished_run("");
    for text in [directory.run("report run").assert_exit_code(0).stdout, directory.read("run/unblinded/report.html")] {
        assert!(text.contains("this run does not guarantee that no state") && !text.contains("Unenforced"), "{text}");
    }
}
