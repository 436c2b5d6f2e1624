//! `--stay-blind` on any command persists until `unblind`.

use std::fs;

use scripted::Server;

use crate::experiment_fixtures::*;
use crate::harness::{CommandOutput, TestDirectory};

fn register_experiment(server: &Server) -> TestDirectory {
    let directory = TestDirectory::with_experiment(BASELINE_AND_SEPARATED);
    directory.run_experiment(server, "--register").assert_exit_code(0);
    directory
}

#[track_caller]
fn assert_blind_until_unblind(directory: &TestDirectory) {
    for command in ["resume run", "merge run"] {
        assert!(directory.run(command).assert_exit_code(0).stdout.contains("still blind"), "{command}");
    }
    assert!(!directory.path("run/unblinded").exists());
    let report = directory.run("unblind run --json").assert_exit_code(0).parse_json();
    assert_eq!(directory.run("resume run --json").assert_exit_code(0).parse_json(), report);
}

#[test]
fn stay_blind_on_resume_is_persisted() {
    let server = Server::start(reply_obediently);
    let directory = register_experiment(&server);
    directory.run("resume run --stay-blind").assert_exit_code(0);
    assert_blind_until_unblind(&directory);
}

#[test]
fn stay_blind_on_a_resume_that_fails_is_persisted() {
    let server = Server::start(reply_obediently);
    let directory = register_experiment(&server);
    directory.run_with_file_size_limit(512, "resume run --stay-blind").assert_exit_code(3);
    assert_blind_until_unblind(&directory);
}

#[test]
fn stay_blind_on_a_frozen_run_is_persisted() {
    let directory = TestDirectory::with_finished_run("");
    fs::remove_dir_all(directory.path("run/unblinded")).unwrap();
    directory.run("resume run --stay-blind").assert_exit_code(0);
    assert_blind_until_unblind(&directory);
}

#[test]
fn stay_blind_on_a_merge_that_lacks_a_shard_is_persisted() {
    let server = Server::start(reply_obediently);
    let directory = register_experiment(&server);
    directory.run("resume run --shard 1/2").assert_exit_code(0);
    directory.run("merge run --stay-blind").assert_exit_code(1).assert_stderr_contains("shard 2/2 is missing");
    directory.run("resume run --shard 2/2").assert_exit_code(0);
    assert_blind_until_unblind(&directory);
}

#[test]
fn stay_blind_on_a_shard_is_persisted_in_its_bag() {
    let server = Server::start(reply_obediently);
    let directory = register_experiment(&server);
    CommandOutput::capture(&mut directory.program("cp", "-R run remote")).assert_exit_code(0);
    directory.run("resume run --shard 1/2").assert_exit_code(0);
    directory.run("resume remote --shard 2/2 --stay-blind").assert_exit_code(0);
    fs::rename(directory.path("remote/operator/shards/2-of-2"), directory.path("run/operator/shards/2-of-2")).unwrap();
    assert_blind_until_unblind(&directory);
}

#[test]
fn stay_blind_on_a_slurm_submission_is_persisted() {
    let server = Server::start(reply_obediently);
    let directory = register_experiment(&server);
    CommandOutput::capture(
        directory.program("sh", "-c").arg("printf '#!/bin/sh\\necho 71\\n' > sbatch; chmod +x sbatch"),
    )
    .assert_exit_code(0);
    CommandOutput::capture(directory.command("resume run --slurm 2 --stay-blind").env("PATH", directory.path("")))
        .assert_exit_code(0);
    for shard in ["1/2", "2/2"] {
        directory.run(&format!("resume run --shard {shard}")).assert_exit_code(0);
    }
    assert_blind_until_unblind(&directory);
}
