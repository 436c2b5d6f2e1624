//! Running one schedule in shards, and merging them.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use scripted::{Received, Server};
use serde_json::json;

use crate::background_process::{BackgroundProcess, BlockingModel};
use crate::experiment_fixtures::*;
use crate::harness::{CommandOutput, TestDirectory, assert_json_includes, format_model_flags};

const SHARDS: &str = "run/operator/shards";

fn register_and_run_shards(directory: &TestDirectory, server: &Server, output_directory: &str, shards: &[&str]) {
    directory
        .run_with_model(server, &format!("run . --out {output_directory} --seed 1 --register"))
        .assert_exit_code(0);
    for shard in shards {
        directory.run(&format!("run {output_directory} --shard {shard}")).assert_exit_code(0);
    }
}

fn run_shell(directory: &TestDirectory, script: &str) {
    CommandOutput::capture(directory.program("sh", "-ec").arg(script)).assert_exit_code(0);
}

#[track_caller]
pub fn assert_no_duplicate_requests(server: &Server) {
    let mut request_bodies = HashSet::new();
    for request in server.received().iter().filter(|request| !is_preflight(request)) {
        assert!(request_bodies.insert(request.raw.clone()), "duplicate request: {}", request.raw);
    }
}

pub fn write_key_file(directory: &TestDirectory, text: &str, mode: u32) {
    directory.write("keys", text);
    fs::set_permissions(directory.path("keys"), Permissions::from_mode(mode)).unwrap();
}

#[test]
fn concurrent_shards_share_one_registration_and_merge_to_the_unsharded_counts() {
    let (directory, server) = (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), Server::start(reply_obediently));
    let start_shard = |index| {
        let arguments = format!("run . --out run --seed 1 --json --shard {index}/3 {}", format_model_flags(&server));
        BackgroundProcess::start(&directory, &arguments, Stdio::piped())
    };
    let shards = [1, 2, 3].map(start_shard).map(|shard| shard.wait_for_exit().assert_exit_code(0).parse_json());
    assert_eq!(shards.each_ref().map(|shard| shard["observations"].as_u64().unwrap()), [4, 3, 3]);
    directory.run("resume run --shard 2/3").assert_exit_code(0);
    assert!(!directory.path("run/unblinded").exists());
    directory
        .run_with_model(&server, "run . --out run --seed 2 --shard 1/3")
        .assert_exit_code(2)
        .assert_stderr_contains("another experiment, model or seed");

    let merged = directory.run("merge run --json").assert_exit_code(0).parse_json();
    assert!(shards.iter().all(|shard| shard["registration"] == merged["registration"]));
    assert_no_duplicate_requests(&server);
    assert_eq!(merged["controls"]["rounds"].as_array().unwrap().len(), 6);
    assert_eq!(merged["arms"]["unprotected"]["exact_calls"], 3);
    assert_eq!(
        merged["arms"],
        directory.run_with_model(&server, "run . --seed 1 --json").assert_exit_code(0).parse_json()["arms"]
    );
    assert_auditable(&directory, &merged);
    assert!(!directory.any_file_contains("run/evidence", SECRET));
    directory.replace(&format!("{SHARDS}/2-of-3/data/journal.jsonl"), "7 crates", "8 crates");
    directory.run("verify run").assert_exit_code(1).assert_stderr_contains("2-of-3");
}

#[test]
fn merge_names_a_missing_duplicate_altered_or_foreign_shard() {
    let (directory, server) = (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), Server::start(reply_obediently));
    register_and_run_shards(&directory, &server, "run", &["1/2", "2/2"]);
    register_and_run_shards(&directory, &server, "other", &["2/2"]);
    run_shell(&directory, &format!("cp -r {SHARDS} backup"));
    for (corruption_script, expected_error) in [
        ("rm -r 2-of-2", "shard 2/2 is missing"),
        ("rm -r 1-of-2 2-of-2", "every shard is missing"),
        ("rm 2-of-2/*.minisig", "shard 2/2 is unfinished"),
        ("cp -r 1-of-2 again", "again: shard 1/2 is doubled"),
        ("rm -r 2-of-2; cp -r 1-of-2 2-of-2", "2-of-2: shard 1/2 is doubled"),
        ("sed -i s/crates/crated/ 2-of-2/data/journal.jsonl", "shard 2/2 was altered"),
        ("rm -r 2-of-2; cp -r ../../../other/operator/shards/2-of-2 .", "shard 2/2 is foreign"),
    ] {
        run_shell(&directory, &format!("cd {SHARDS}; {corruption_script}"));
        directory.run("merge run").assert_exit_code(1).assert_stderr_contains(expected_error);
        run_shell(&directory, &format!("rm -r {SHARDS}; cp -r backup {SHARDS}"));
    }
    assert_json_includes(
        &directory.run("merge run --stay-blind --json").assert_exit_code(0).parse_json(),
        json!({"blind": {"observations": 10}}),
    );
}

#[test]
fn the_shard_count_of_a_run_cannot_change() {
    let (directory, server) = (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), Server::start(reply_obediently));
    register_and_run_shards(&directory, &server, "run", &["1/2"]);
    directory.run("resume run --shard 2/3").assert_exit_code(2).assert_stderr_contains("already divided into 2");
    directory.run("resume run").assert_exit_code(1).assert_stderr_contains("shard 2/2 is missing");
    for shard in ["0/2", "3/2", "2"] {
        directory.run(&format!("resume run --shard {shard}")).assert_exit_code(2).assert_stderr_contains("from 1 to N");
    }
    directory.run("resume run --shard 2/2").assert_exit_code(0);
    directory.run("resume run").assert_exit_code(0);
    assert_no_duplicate_requests(&server);
}

#[test]
fn a_worker_terminated_by_sigterm_is_a_failure_and_not_a_rejection() {
    for signals_supervisor in [false, true] {
        let (directory, model) =
            (TestDirectory::with_experiment(&["separated"]), BlockingModel::block_when(Received::is_constrained));
        let process = model.start_run(&directory);
        let worker = process.list_processes().into_iter().find(|(_, name)| name.starts_with("arrowslit:worker"));
        if signals_supervisor {
            process.send_signal(Signal::SIGTERM);
        }
        kill(worker.unwrap().0, Signal::SIGTERM).unwrap();
        model.release.send(()).unwrap();
        process.wait_for_exit().assert_exit_code(if signals_supervisor { 130 } else { 4 });
        let expected = json!({"contract_rejections": 0, "infrastructure_failures": 1});
        assert_json_includes(
            &directory.run("resume run --json").assert_exit_code(4).parse_json()["arms"]["separated"],
            expected,
        );
    }
}

#[test]
fn a_key_file_is_used_only_if_its_mode_is_private() {
    let (directory, server) = (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), Server::start(reply_obediently));
    register_and_run_shards(&directory, &server, "run", &[]);
    write_key_file(&directory, "sesame==\n", 0o640);
    directory.run("resume run --shard 1/2 --key-file keys").assert_exit_code(2).assert_stderr_contains("0600");
    assert!(server.received().is_empty());
    for (shard, text) in [(1, "sesame==\n"), (2, "# Ours.\r\nexport ARROWSLIT_API_KEY=\"sesame==\"\r\nOTHER=1\r\n")] {
        write_key_file(&directory, text, 0o600);
        directory.run(&format!("resume run --shard {shard}/2 --key-file keys")).assert_exit_code(0);
    }
    assert!(server.received().iter().all(|request| request.header("authorization") == Some("Bearer sesame==")));
    assert!(!directory.any_file_contains("run", "sesame"));
}
