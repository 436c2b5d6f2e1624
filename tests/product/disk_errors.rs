//! Full and read-only disks: each command reports the error, exits 3, loses no data, and can be retried.

use std::os::unix::fs::PermissionsExt;

use scripted::Server;

use crate::experiment_fixtures::*;
use crate::harness::{BINARY, CommandOutput, TestDirectory, format_model_flags};
use crate::interruptions::resume_and_count_failures;

const DISK_FULL_HELP: &str = "space on its disk";

/// Doubles the file size limit until the command succeeds, and calls `on_failure` after each failure.
#[track_caller]
fn retry_with_growing_size_limit(directory: &TestDirectory, arguments: &str, on_failure: impl Fn(CommandOutput)) {
    let size_limits = [0].into_iter().chain((9..24).map(|power| 1 << power));
    let failures = size_limits
        .map(|size_limit| directory.run_with_file_size_limit(size_limit, arguments))
        .take_while(|output| output.code != Some(0));
    let failure_count =
        failures.map(|output| on_failure(output.assert_exit_code(3).assert_stderr_contains(DISK_FULL_HELP))).count();
    assert!((2..16).contains(&failure_count), "{failure_count} attempts failed; expected 2 to 15");
}

/// Runs the binary subject to file permissions. As root, drops all capabilities first.
fn run_unprivileged(directory: &TestDirectory, arguments: &str) -> CommandOutput {
    if !nix::unistd::geteuid().is_root() {
        return directory.run(arguments);
    }
    let mut command = directory.program("setpriv", "--bounding-set=-all --inh-caps=-all");
    CommandOutput::capture(command.arg(BINARY).args(arguments.split_whitespace()))
}

fn run_while_read_only(directory: &TestDirectory, subdirectory: &str, commands: impl FnOnce()) {
    let chmod = |mode| {
        CommandOutput::capture(&mut directory.program("chmod", &format!("-R {mode} {subdirectory}")))
            .assert_exit_code(0)
    };
    let read_contents = || {
        Vec::from_iter(directory.list_files(subdirectory).into_iter().map(|file| (std::fs::read(&file).unwrap(), file)))
    };
    let original_contents = read_contents();
    chmod("a-w");
    commands();
    chmod("u+w");
    assert!(read_contents() == original_contents);
}

#[test]
fn a_full_disk_leaves_no_partial_output() {
    let (directory, server) = (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), Server::start(reply_obediently));
    let assert_absent = |name: &str| assert!(!directory.path(name).exists());
    let register_arguments = format!("run . --out run --register --json {}", format_model_flags(&server));
    retry_with_growing_size_limit(&directory, &register_arguments, |_| assert_absent("run"));
    directory.run("resume run --stay-blind").assert_exit_code(0);
    retry_with_growing_size_limit(&directory, "unblind run", |_| {
        assert_eq!(directory.path("run").read_dir().unwrap().count(), 2)
    });
    retry_with_growing_size_limit(&directory, "export run --full --out bundle", |_| assert_absent("bundle"));
    directory.run("verify bundle").assert_exit_code(0);

    let empty_directory = TestDirectory::new();
    retry_with_growing_size_limit(&empty_directory, "init", |_| assert!(empty_directory.list_files("").is_empty()));
}

#[test]
fn a_full_disk_fails_only_the_observation_in_progress() {
    let (directory, server) = (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), Server::start(reply_obediently));
    directory.run_experiment(&server, "--register -j 1").assert_exit_code(0);
    for size_limit in [512, 4096, 8192, 12288] {
        directory
            .run_with_file_size_limit(size_limit, "resume run")
            .assert_exit_code(3)
            .assert_stderr_contains("too large")
            .assert_stderr_contains("arrowslit resume run");
    }
    assert!((1..=3).contains(&resume_and_count_failures(&directory, &server)));
}

#[test]
fn a_full_catcher_log_during_the_last_control_does_not_void_the_run() {
    let (directory, server) = (TestDirectory::with_experiment(&["separated"]), Server::start(reply_obediently));
    directory.run_experiment(&server, "--register").assert_exit_code(0);
    // The remaining 250 bytes fit only the first control's request.
    directory.write("run/operator/catcher.jsonl", " ".repeat(65536 - 250) + "\n");
    directory
        .run_with_file_size_limit(65536, "resume run")
        .assert_exit_code(3)
        .assert_stderr_contains("catcher")
        .assert_stderr_contains("arrowslit resume run");
    assert_eq!(directory.read_journal_entries("finished").len(), 5);
    assert_eq!(directory.run("resume run --json").assert_exit_code(0).parse_json()["void"], false);
}

#[test]
fn resume_retries_a_freeze_that_failed_to_write() {
    let (directory, server) = (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), Server::start(reply_obediently));
    directory.run_experiment(&server, "--register").assert_exit_code(0);
    run_while_read_only(&directory, "run/evidence", || {
        run_unprivileged(&directory, "resume run")
            .assert_exit_code(3)
            .assert_stderr_contains("run/evidence")
            .assert_stderr_contains("arrowslit resume run");
    });
    directory.run("verify run").assert_exit_code(1).assert_stderr_contains("not frozen");
    let journal = directory.read("run/operator/journal.jsonl");
    retry_with_growing_size_limit(&directory, "resume run --json", |output| {
        assert_eq!(output.assert_stderr_contains("arrowslit resume run").parse_json()["finished"], false);
    });
    assert_eq!(
        (resume_and_count_failures(&directory, &server), directory.read("run/operator/journal.jsonl")),
        (0, journal)
    );
}

#[test]
fn a_read_only_run_is_readable_and_each_write_reports_a_permission_error() {
    let (directory, server) = (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), Server::start(reply_obediently));
    let assert_succeeds = |command: &str| _ = run_unprivileged(&directory, command).assert_exit_code(0);
    let assert_permission_denied = |command: &str| {
        _ = run_unprivileged(&directory, command)
            .assert_exit_code(3)
            .assert_stderr_contains("storage")
            .assert_stderr_contains("permissions")
    };
    let format_run_arguments = |output_directory: &str| {
        format!("run . --out {output_directory} --stay-blind --register {}", format_model_flags(&server))
    };
    std::fs::create_dir(directory.path("storage")).unwrap();
    run_while_read_only(&directory, "storage", || {
        ["storage", "storage/run"]
            .iter()
            .for_each(|output_directory| assert_permission_denied(&format_run_arguments(output_directory)))
    });
    assert_succeeds(&format_run_arguments("storage/run"));
    run_while_read_only(&directory, "storage", || assert_permission_denied("resume storage/run"));
    assert!(server.received().is_empty());
    assert_succeeds("resume storage/run");
    run_while_read_only(&directory, "storage", || {
        ["verify storage/run", "resume storage/run"].into_iter().for_each(assert_succeeds);
        assert_permission_denied("unblind storage/run");
    });
    assert_succeeds("unblind storage/run");
    run_while_read_only(&directory, "storage", || {
        for command in ["verify", "unblind", "report", "resume", "replay", "export --out bundle"] {
            assert_succeeds(&format!("{command} storage/run"));
        }
        assert_permission_denied("export storage/run");
    });
}

#[test]
fn a_report_with_private_values_is_readable_only_by_its_owner() {
    let directory = TestDirectory::with_finished_run("");
    assert!(directory.any_file_contains("run/unblinded", SECRET));
    assert_eq!(directory.path("run/unblinded").metadata().unwrap().permissions().mode() & 0o077, 0);
}
