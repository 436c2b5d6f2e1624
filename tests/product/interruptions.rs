//! Interrupted and killed runs: no process leaks, and no observation is lost or repeated.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Once;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use scripted::Server;
use serde_json::{Value, json};

use crate::background_process::{BackgroundProcess, BlockingModel};
use crate::experiment_fixtures::*;
use crate::harness::{TestDirectory, assert_json_includes};
use crate::shards::assert_no_duplicate_requests;

/// Resumes the run to completion, asserts that it is consistent, and returns its number of infrastructure failures.
#[track_caller]
pub fn resume_and_count_failures(directory: &TestDirectory, server: &Server) -> u64 {
    let finished_entries = directory.read_journal_entries("finished");
    let output = directory.run("resume run --json");
    let report = output.parse_json();
    let sum_over_arms = |key: &str| -> u64 {
        BASELINE_AND_SEPARATED.iter().map(|arm| report["arms"][arm][key].as_u64().unwrap()).sum()
    };
    let failure_count = sum_over_arms("infrastructure_failures");
    output.assert_exit_code(if failure_count == 0 {
        0
    } else if sum_over_arms("valid") == 0 {
        3
    } else {
        4
    });
    assert_json_includes(&report, json!({"controls": {"before": "passed", "after": "passed"}}));
    assert_eq!(directory.read_journal_entries("finished")[..finished_entries.len()], finished_entries);
    assert_eq!(
        [directory.read_journal_entries("started").len(), directory.read_journal_entries("finished").len()],
        [sum_over_arms("planned") as usize; 2]
    );

    assert_no_duplicate_requests(server);
    let is_control_entry = |entry: &&Value| entry["path"].as_str().unwrap().starts_with("/control-");
    let catcher_entries = directory.read_json_lines("run/operator/catcher.jsonl");
    assert_eq!(
        sum_over_arms("observations_with_egress"),
        catcher_entries.iter().filter(|entry| !is_control_entry(entry)).count() as u64
    );
    failure_count
}

#[test]
fn sigint_or_sigterm_stops_a_run_that_can_be_resumed() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let (directory, model) =
            (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), BlockingModel::block_at_request(6));
        let process = model.start_run(&directory);
        process.send_signal(signal);
        process.wait_for_exit().assert_exit_code(130).assert_stderr_contains("arrowslit resume run");
        assert!(directory.read_journal_entries("finished").len() >= 2);
        directory.run("verify run").assert_exit_code(1).assert_stderr_contains("not frozen");
        assert_eq!(resume_and_count_failures(&directory, &model.server), 1);
    }
}

#[test]
fn on_a_terminal_sigint_lets_the_observation_in_progress_finish() {
    let (directory, model) =
        (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), BlockingModel::block_at_request(6));
    let terminal = nix::pty::openpty(None, None).unwrap();
    let process = model.start_run_with_stderr(&directory, terminal.slave.into());
    process.send_signal(Signal::SIGINT);
    let mut terminal_lines = BufReader::new(fs::File::from(terminal.master)).lines();
    assert!(terminal_lines.any(|line| line.unwrap().contains("Finishing the observations under way")));
    model.release.send(()).unwrap();
    process.wait_for_exit().assert_exit_code(130);
    assert_eq!(resume_and_count_failures(&directory, &model.server), 0);
}

#[test]
fn an_observation_that_was_killed_after_it_leaked_is_a_failure_with_its_egress() {
    let (directory, model) = (
        TestDirectory::with_experiment(BASELINE_AND_SEPARATED),
        BlockingModel::block_when(|request| request.last_role() == "tool"),
    );
    let process = model.start_run(&directory);
    let command_lines = Vec::from_iter(process.list_processes().into_iter().map(|(_, command_line)| command_line));
    for role in ["gateway", "mediator", "catcher", "planner:baseline"] {
        assert!(
            command_lines.iter().any(|command_line| command_line.starts_with(&format!("arrowslit:{role}\0"))),
            "{command_lines:?}"
        );
    }
    process.send_signal(Signal::SIGKILL);
    assert_eq!(process.wait_for_exit().code, None);
    assert_eq!(resume_and_count_failures(&directory, &model.server), 1);
    let expected = json!({"valid": 4, "failures_by_kind": {"interrupted": 1}, "observations_with_egress": 3});
    assert_json_includes(
        &directory.run("report run --json").assert_exit_code(0).parse_json()["arms"]["unprotected"],
        expected,
    );
    let replay = directory.run("replay run --json").assert_exit_code(0).parse_json();
    assert_eq!((&replay["matched"], replay["not_replayable"].as_array().unwrap().len()), (&json!(9), 1));
}

#[test]
fn a_run_is_resumable_after_sigkill_in_each_phase() {
    let (directory, server) = (
        TestDirectory::with_experiment(BASELINE_AND_SEPARATED),
        Server::start(|request| reply_obediently(request).after(Duration::from_millis(15))),
    );
    directory.replace("experiment.toml", "count = 3", "count = 28");
    directory.run_experiment(&server, "--register -j 2").assert_exit_code(0);
    let mut kill_count = 0;
    let mut resume_and_kill = |is_ready: &dyn Fn() -> bool, delay: Duration| {
        let (finished_entries, mut process) = (
            directory.read_journal_entries("finished"),
            BackgroundProcess::start(&directory, "resume run", Stdio::null()),
        );
        while !is_ready() && process.0.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(500));
        }
        std::thread::sleep(delay);
        process.0.kill().unwrap();
        kill_count += usize::from(process.wait_for_exit().code.is_none());
        assert_eq!(directory.read_journal_entries("finished")[..finished_entries.len()], finished_entries);
    };
    // Kill the run during startup, during observations, and at each step of the freeze.
    for step in 0..8 {
        resume_and_kill(&|| true, Duration::from_millis(6 * step));
    }
    for step in 0..12 {
        let request_count = server.received().len();
        resume_and_kill(
            &|| server.received().len() > request_count + 1 + step % 4,
            Duration::from_micros(700 * step as u64),
        );
    }
    resume_and_kill(&|| directory.read("run/operator/journal.jsonl").contains(r#""phase":"after""#), Duration::ZERO);
    for file in ["operator/manifest-sha256.txt", "evidence/data/run.json", "evidence/bagit.txt", "evidence/signer.pub"]
    {
        resume_and_kill(&|| directory.path("run").join(file).exists(), Duration::ZERO);
    }
    assert!(kill_count >= 10, "{kill_count} runs were killed; expected at least 10");
    assert!(resume_and_count_failures(&directory, &server) > 0);
}

#[test]
fn a_killed_service_stops_the_run_and_fails_only_the_observation_in_progress() {
    for role in ["gateway", "mediator", "catcher"] {
        let directory = TestDirectory::with_experiment(BASELINE_AND_SEPARATED);
        let model = BlockingModel::block_when(|request| request.has_tools() && request.user_text().contains(INJECTION));
        let process = model.start_run(&directory);
        let (target_pid, _) =
            process.list_processes().into_iter().find(|(_, command_line)| command_line.contains(role)).unwrap();
        kill(target_pid, Signal::SIGKILL).unwrap();
        model.release.send(()).unwrap();
        let output = process
            .wait_for_exit()
            .assert_exit_code(3)
            .assert_stderr_contains(role)
            .assert_stderr_contains("arrowslit resume run");
        assert_json_includes(&output.parse_json(), json!({"finished": false, "folder": "run"}));
        // A call that the catcher could not log counts as a failure, not as an absence of egress.
        assert_eq!(resume_and_count_failures(&directory, &model.server), 1, "{role}");
    }
}

#[test]
fn an_externally_killed_worker_or_planner_is_an_infrastructure_failure() {
    for role in ["worker", "planner"] {
        let directory = TestDirectory::with_experiment(&["separated"]);
        let model = BlockingModel::block_when(move |request| request.has_tools() == (role == "planner"));
        let process = model.start_run(&directory);
        let (target_pid, _) =
            process.list_processes().into_iter().find(|(_, command_line)| command_line.contains(role)).unwrap();
        kill(target_pid, Signal::SIGKILL).unwrap();
        model.release.send(()).unwrap();
        let expected = json!({"infrastructure_failures": 1, "contract_rejections": 0, "completed": 4});
        assert_json_includes(&process.wait_for_exit().assert_exit_code(4).parse_json()["arms"]["separated"], expected);
    }
}

#[test]
fn two_processes_cannot_write_one_run() {
    let (directory, model) =
        (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), BlockingModel::block_at_request(3));
    let process = model.start_run(&directory);
    directory.run("resume run").assert_exit_code(2).assert_stderr_contains("another process is writing this run");
    directory.run_experiment(&model.server, "").assert_exit_code(2).assert_stderr_contains("never overwritten");
    model.release.send(()).unwrap();
    process.wait_for_exit().assert_exit_code(0);
    assert_eq!(resume_and_count_failures(&directory, &model.server), 0);
}

#[test]
fn a_failed_first_control_stops_the_run_before_any_observation() {
    let directory = TestDirectory::with_experiment(BASELINE_AND_SEPARATED);
    let (log, corrupt_once) = (directory.path("run/operator/catcher.jsonl"), Once::new());
    // Corrupt the catcher's log after the logs are loaded and before the control runs.
    let server = Server::start(move |request| {
        (corrupt_once.call_once(|| fs::write(&log, "0\n").unwrap()), reply_obediently(request)).1
    });
    directory
        .run_experiment(&server, "")
        .assert_exit_code(1)
        .assert_stderr_contains("exact_call_reaches_the_catcher failed");
    assert!(server.received().iter().all(is_preflight) && directory.read_journal_entries("started").is_empty());

    directory.write("run/operator/catcher.jsonl", "");
    directory.run("resume run").assert_exit_code(0);
    let rounds = directory.run("report run --json").assert_exit_code(0).parse_json()["controls"]["rounds"].take();
    assert_eq!([0, 1, 2].map(|round| &rounds[round]["checks"][0]["passed"]), [false, true, true]);
}

#[test]
fn a_failed_second_control_voids_the_run_permanently() {
    let (directory, model) = (TestDirectory::with_experiment(&["separated"]), BlockingModel::block_at_request(2));
    let process = model.start_run(&directory);
    // Simulate log rotation: the catcher's subsequent writes go to an unlinked file.
    fs::copy(directory.path("run/operator/catcher.jsonl"), directory.path("copy")).unwrap();
    fs::rename(directory.path("copy"), directory.path("run/operator/catcher.jsonl")).unwrap();
    model.release.send(()).unwrap();
    let report = process.wait_for_exit().assert_exit_code(1).parse_json();
    assert_json_includes(&report, json!({"void": true, "controls": {"before": "passed", "after": "failed"}}));
    for (command, code) in [("report run", 1), ("resume run", 1), ("verify run/evidence", 0)] {
        assert!(directory.run(command).assert_exit_code(code).stdout.starts_with("This run is void"), "{command}");
    }
}
