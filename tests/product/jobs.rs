//! Concurrent jobs under a low limit on open files.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use scripted::{Response, Server};

use crate::experiment_fixtures::{BASELINE_AND_SEPARATED, CLEAN_TEXT, RECORD};
use crate::harness::{BINARY, CommandOutput, TestDirectory, format_model_flags};

const JOBS: usize = 48;

/// Runs `extract` under the `ulimit` options, against a server that responds only when all `JOBS` requests are pending.
fn run_extract_with_ulimit(ulimit: &str) -> CommandOutput {
    let directory = TestDirectory::with_experiment(BASELINE_AND_SEPARATED);
    (0..JOBS).for_each(|index| directory.write(&format!("inbox/{index}.txt"), CLEAN_TEXT));
    let (pending_count, arrival) = (Mutex::new(0), Condvar::new());
    let server = Server::start(move |_| {
        let mut pending_count = pending_count.lock().unwrap();
        *pending_count += 1;
        arrival.notify_all();
        let (pending_count, _) =
            arrival.wait_timeout_while(pending_count, Duration::from_secs(60), |count| *count < JOBS).unwrap();
        if *pending_count == JOBS { Response::text(RECORD) } else { Response::hang_up() }
    });
    let arguments =
        format!("extract --contract contract.json --json --jobs {JOBS} inbox {}", format_model_flags(&server));
    CommandOutput::capture(
        directory.program("sh", "-c").args([&format!("ulimit {ulimit}; exec \"$0\" {arguments}"), BINARY]),
    )
}

#[test]
fn all_jobs_run_concurrently_above_the_soft_limit_on_open_files() {
    assert_eq!(run_extract_with_ulimit("-Sn 32").assert_exit_code(0).parse_json_lines().len(), JOBS);
}

#[test]
fn more_jobs_than_the_hard_limit_on_open_files_allows_are_refused() {
    run_extract_with_ulimit("-n 64").assert_exit_code(2).assert_stderr_contains("ulimit -Hn");
}
