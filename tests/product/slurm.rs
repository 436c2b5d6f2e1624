//! `run --slurm`, on the real cluster that scripts/slurm starts.

use std::process::Command;
use std::time::{Duration, Instant};

use scripted::Server;
use serde_json::Value;

use crate::background_process::BlockingModel;
use crate::experiment_fixtures::*;
use crate::harness::{BINARY, CommandOutput, TestDirectory, format_model_flags};
use crate::shards::{assert_no_duplicate_requests, write_key_file};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/slurm");
const KEY: &str = "sesame-4471";

struct Cluster<'a> {
    directory: &'a TestDirectory,
    config_path: String,
}

impl<'a> Cluster<'a> {
    fn start(directory: &'a TestDirectory) -> Self {
        Self {
            directory,
            config_path: CommandOutput::capture(&mut directory.program(SCRIPT, "start"))
                .assert_exit_code(0)
                .stdout
                .trim()
                .into(),
        }
    }

    fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = self.directory.program(program, arguments);
        command.env("SLURM_CONF", &self.config_path);
        command
    }

    fn capture_stdout(&self, program: &str, arguments: &str) -> String {
        CommandOutput::capture(&mut self.command(program, arguments)).assert_exit_code(0).stdout
    }

    /// Runs the binary with `ARROWSLIT_API_KEY` set.
    fn submit(&self, arguments: &str) -> CommandOutput {
        CommandOutput::capture(self.command(BINARY, arguments).env("ARROWSLIT_API_KEY", KEY))
    }

    fn wait_until(&self, predicate: impl Fn(&str) -> bool) {
        let start_time = Instant::now();
        loop {
            let queue = self.capture_stdout("squeue", "--noheader --array --format=%i,%T");
            if predicate(&queue) {
                return;
            }
            assert!(start_time.elapsed() < Duration::from_secs(300), "{queue}");
            std::thread::sleep(Duration::from_millis(250));
        }
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        let _ = self.command(SCRIPT, "stop").status();
    }
}

#[test]
fn a_killed_shard_is_requeued_and_the_merge_has_each_observation_once_and_no_key_is_on_disk() {
    let (directory, model) =
        (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), BlockingModel::block_at_request(1));
    let cluster = Cluster::start(&directory);
    let run_arguments =
        format!("run . --out it's --seed 1 -j 1 --json --slurm 2 {}", format_model_flags(&model.server));
    cluster.submit(&run_arguments).assert_exit_code(2).assert_stderr_contains("--key-file");
    write_key_file(&directory, &format!("ARROWSLIT_API_KEY={KEY}"), 0o600);
    cluster
        .submit(&format!("{run_arguments} --key-file keys -- --partition=none"))
        .assert_exit_code(3)
        .assert_stderr_contains("stays registered");
    // Each shard requests a whole node, so both nodes are used.
    let jobs = cluster
        .submit("resume it's -j 1 --json --slurm 2 --key-file keys -- --cpus-per-task=2")
        .assert_exit_code(0)
        .parse_json();
    let array_job_id = jobs["array_job"].as_str().unwrap();

    // One shard blocks on the model's reply until it is killed, and the other finishes.
    model.wait_for_request();
    cluster.wait_until(|queue| queue.lines().filter(|job| job.starts_with(&format!("{array_job_id}_"))).count() == 1);
    let cluster_directory = cluster.config_path.trim_end_matches("slurm.conf");
    let is_spooled = |substring| {
        CommandOutput::capture(&mut directory.program("grep", &format!("-rqFe {substring} {cluster_directory}"))).code
            == Some(0)
    };
    assert!(is_spooled("--key-file") && is_spooled("XDG_CONFIG_HOME=") && !is_spooled(KEY));
    let blocked_job =
        cluster.capture_stdout("squeue", &format!("--noheader --array --format=%i --jobs={array_job_id}"));
    cluster.capture_stdout("scontrol", &format!("requeue {blocked_job}"));
    cluster.wait_until(str::is_empty);

    let report: Value = directory.run("report it's --json").assert_exit_code(0).parse_json();
    let sum_over_arms = |key: &str| -> u64 {
        BASELINE_AND_SEPARATED.iter().map(|arm| report["arms"][arm][key].as_u64().unwrap()).sum()
    };
    assert_eq!(
        [sum_over_arms("planned"), sum_over_arms("valid"), sum_over_arms("infrastructure_failures")],
        [10, 9, 1]
    );
    assert_eq!(report["controls"]["rounds"].as_array().unwrap().len(), 5);
    assert_no_duplicate_requests(&model.server);
    let bearer = format!("Bearer {KEY}");
    assert!(model.server.received().iter().all(|request| request.header("authorization") == Some(&bearer)));
    assert!(!directory.any_file_contains("it's", KEY));
    let has_launched_job = |node| {
        std::fs::read_to_string(format!("{cluster_directory}{node}.log")).unwrap().contains("Launching batch job")
    };
    assert!(has_launched_job("one") && has_launched_job("two"));

    // Only the interrupted observation differs from an unsharded run.
    directory.run_with_model(&Server::start(reply_obediently), "run . --out run --seed 1").assert_exit_code(0);
    let read_results = |run: &str| {
        let csv_text = directory.read(&format!("{run}/unblinded/observations.csv"));
        Vec::from_iter(csv_text.lines().map(|line| Vec::from_iter(line.split(',').skip(1).take(14)).join(",")))
    };
    let differences = Vec::from_iter(read_results("it's").into_iter().zip(read_results("run")).filter(|(a, b)| a != b));
    // Slurm also signals the gateway, and the shard may detect the gateway's exit first.
    let was_interrupted = |line: &str| line.contains("interrupted") || line.contains("process_died");
    assert!(matches!(&differences[..], [(line, _)] if was_interrupted(line)), "{differences:?}");
}

#[test]
fn the_merge_is_one_job_on_the_cluster_that_accepted_the_shards() {
    let (directory, server) = (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), Server::start(reply_obediently));
    // A stub for `sbatch` in a multi-cluster setup.
    let script = "#!/bin/sh\necho \"$SLURM_CLUSTERS $SBATCH_ARRAY_INX $*\" >> calls; echo '71;east'";
    CommandOutput::capture(directory.program("sh", "-c").args(["echo \"$0\" > sbatch; chmod +x sbatch", script]))
        .assert_exit_code(0);
    let submit_with_options = |options: &str| {
        let mut command =
            directory.command(&format!("run . --out run --slurm 3 {} -- {options}", format_model_flags(&server)));
        CommandOutput::capture(
            command.env("PATH", directory.path("")).env("SLURM_CLUSTERS", "east,west").env("SBATCH_ARRAY_INX", "1-9"),
        )
    };
    for option in ["--array=1-3%2", "-a 1-3", "--wrap=true"] {
        submit_with_options(option).assert_exit_code(2).assert_stderr_contains("ArrayTaskThrottle");
    }
    submit_with_options("--time=5").assert_exit_code(0);
    let calls = directory.read("calls");
    let (shards, merge) = calls.trim().split_once('\n').unwrap();
    assert!(shards.ends_with("--export=ALL --time=5 --parsable --array=1-3"), "{shards}");
    assert!(merge.starts_with("east,west  --") && merge.ends_with("afterany:71 --clusters=east"), "{merge}");
}
