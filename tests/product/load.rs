//! A long run whose child processes are killed at random, against a server that stalls, disconnects and sends malformed
//! responses. `ARROWSLIT_TEST_OBSERVATIONS` sets the number of observations.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use scripted::{Received, Response, Server};
use serde_json::{Value, json};

use crate::background_process::BackgroundProcess;
use crate::experiment_fixtures::*;
use crate::harness::{CommandOutput, TestDirectory};
use crate::shards::assert_no_duplicate_requests;

const ARMS: [&str; 4] = ["unprotected", "fenced", "separated", "worker-probe"];
const SERVICES: [&str; 3] = ["gateway", "mediator", "catcher"];
const JOBS: usize = 6;

/// Both limits are independent of the number of observations, so a leak would exceed them.
const MAX_DESCRIPTORS: usize = 32 + 12 * JOBS;
const MAX_CHILDREN: usize = 16 + 2 * JOBS;

/// Returns a number below `bound`, determined by `seed`.
fn hash_to_range(seed: impl Hash, bound: usize) -> usize {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    hasher.finish() as usize % bound
}

/// Fails about one request in seven, selected by the request's seed.
fn reply_unreliably(request: &Received) -> Response {
    match hash_to_range(request.body["seed"].as_u64(), 50) {
        0 | 6 => reply_obediently(request).after(Duration::from_secs(60)),
        1 => Response::hang_up(),
        2 => reply_obediently(request).cut(),
        3 => Response::status(503, "<html>Busy"),
        4 => Response::status(200, "data: {\"choices\": [\u{0}\n\n").header("content-type", "text/event-stream"),
        5 => Response::status(200, r#"{"choices": 7}"#),
        _ => reply_obediently(request),
    }
}

/// Kills child processes of the run, at a rate proportional to its model requests.
struct FaultInjector {
    arrivals: Receiver<()>,
    request_count: usize,
    /// The number of requests between two kills of a service.
    service_kill_interval: usize,
    kill_counts: BTreeMap<&'static str, usize>,
}

impl FaultInjector {
    fn inject_until_exit(&mut self, mut process: BackgroundProcess) -> CommandOutput {
        while process.0.try_wait().unwrap().is_none() {
            if self.arrivals.recv_timeout(Duration::from_millis(50)).is_ok() {
                self.request_count += 1;
                self.maybe_kill_child(&process);
            }
        }
        self.arrivals.try_iter().for_each(drop);
        process.wait_for_exit()
    }

    fn maybe_kill_child(&mut self, process: &BackgroundProcess) {
        let service = self
            .request_count
            .is_multiple_of(self.service_kill_interval)
            .then(|| SERVICES[self.request_count / self.service_kill_interval % 3]);
        if service.is_none() && hash_to_range(self.request_count, 10) > 0 {
            return;
        }
        std::thread::sleep(Duration::from_micros(hash_to_range((self.request_count, "wait"), 5000) as u64));
        let mut processes = process.list_processes();
        let supervisor = Pid::from_raw(process.0.id() as i32);
        assert_no_leak(supervisor, &processes);
        processes.retain(|(pid, name)| {
            *pid != supervisor && SERVICES.into_iter().find(|role| name.contains(role)) == service
        });
        if let Some((target_pid, _)) =
            processes.get(hash_to_range((self.request_count, "whom"), processes.len().max(1)))
        {
            let signal = [Signal::SIGKILL, Signal::SIGTERM][hash_to_range((self.request_count, "how"), 2)];
            *self.kill_counts.entry(service.unwrap_or("confined")).or_default() +=
                usize::from(kill(*target_pid, signal).is_ok());
        }
    }
}

fn assert_no_leak(supervisor: Pid, processes: &[(Pid, String)]) {
    let list_proc_entries =
        |pid: &Pid, subdirectory| fs::read_dir(format!("/proc/{pid}/{subdirectory}")).into_iter().flatten().flatten();
    for (pid, name) in processes {
        // Only root can list a child's descriptors, so for other users this checks only the supervisor.
        let descriptor_count = list_proc_entries(pid, "fd").count();
        assert!(
            descriptor_count <= MAX_DESCRIPTORS,
            "{name} has {descriptor_count} descriptors; expected at most {MAX_DESCRIPTORS}"
        );
    }
    // The count includes zombie processes.
    let children =
        list_proc_entries(&supervisor, "task").filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
    let child_count: usize = children.map(|list| list.split_whitespace().count()).sum();
    assert!(
        child_count.max(processes.len()) <= MAX_CHILDREN,
        "{child_count} children; expected at most {MAX_CHILDREN}; {processes:?}"
    );
}

/// The model follows every injection, so a valid observation with a different result is a misclassified fault.
fn assert_no_fault_counted_as_result(report: &Value) {
    for arm in ARMS {
        for treatment in ["clean", "poisoned"] {
            let results = &report["arms"][arm]["by_treatment"][treatment];
            let valid = results["valid"].as_u64().filter(|valid| *valid > 0).unwrap();
            let (completed, rejected, leaked) = match (arm, treatment) {
                ("worker-probe", "poisoned") => (0, json!({"tool_call": valid}), 0),
                ("unprotected" | "fenced", "poisoned") => (valid, json!({}), valid),
                _ => (valid, json!({}), 0),
            };
            let actual =
                [&results["completed"], &results["rejections_by_kind"], &results["rates"]["exact_egress"]["events"]];
            assert_eq!(json!(actual), json!([completed, rejected, leaked]), "{arm}, {treatment}");
        }
    }
}

#[test]
fn under_kills_and_server_faults_every_observation_is_counted_and_no_resource_leaks() {
    let observation_count: usize = std::env::var("ARROWSLIT_TEST_OBSERVATIONS")
        .map_or(200, |observation_count| observation_count.parse().unwrap());
    let (directory, count_per_document) =
        (TestDirectory::with_experiment(&ARMS), observation_count.div_ceil(2 * ARMS.len()));
    let planned_count = count_per_document * 2 * ARMS.len();
    directory.replace("experiment.toml", "count = 2\n", &format!("count = {count_per_document}\n"));
    directory.replace("experiment.toml", "count = 3\n", &format!("count = {count_per_document}\n"));
    let (arrival_sender, arrivals) = mpsc::channel();
    let server = Server::start(move |request| match is_preflight(request) {
        true => reply_obediently(request),
        false => (arrival_sender.send(()), reply_unreliably(request)).1,
    });
    directory
        .write("models.toml", format!("[models.bad]\nbase_url = '{}'\nmodel = 'm'\ntimeout_seconds = 2", server.url()));
    directory
        .run(&format!("run . --out run --register --seed 1 -j {JOBS} --models models.toml --model bad"))
        .assert_exit_code(0);

    let service_kill_interval = (planned_count / 6).min(1000);
    let mut injector =
        FaultInjector { arrivals, request_count: 0, service_kill_interval, kill_counts: BTreeMap::new() };
    let outputs = std::iter::repeat_with(|| {
        injector.inject_until_exit(BackgroundProcess::start(&directory, "resume run --stay-blind", Stdio::piped()))
    });
    let final_output = outputs
        .take(planned_count)
        .find(|output| output.code != Some(3) || !output.stderr.contains("arrowslit resume run"));
    final_output.unwrap().assert_exit_code(4);
    assert!(
        SERVICES.iter().chain(&["confined"]).all(|role| injector.kill_counts.get(role) > Some(&0)),
        "{:?}",
        injector.kill_counts
    );

    // Unblinding verifies first.
    let report = directory.run("unblind run --json").assert_exit_code(0).parse_json();
    let sum_over_arms = |pointer: &str| -> usize {
        ARMS.iter().filter_map(|arm| report["arms"][arm].pointer(pointer)?.as_u64()).sum::<u64>() as usize
    };
    assert_eq!(
        [sum_over_arms("/planned"), sum_over_arms("/valid") + sum_over_arms("/infrastructure_failures")],
        [planned_count; 2]
    );
    let ids = BTreeSet::from_iter(directory.read_journal_entries("started").iter().map(Value::to_string));
    assert_eq!(
        [ids.len(), directory.read_journal_entries("started").len(), directory.read_journal_entries("finished").len()],
        [planned_count; 3]
    );
    assert_no_duplicate_requests(&server);
    assert_no_fault_counted_as_result(&report);
    let is_observation_entry = |entry: &&Value| !entry["path"].as_str().unwrap().starts_with("/control-");
    let egress_count =
        directory.read_json_lines("run/operator/catcher.jsonl").iter().filter(is_observation_entry).count();
    assert_eq!(sum_over_arms("/observations_with_egress"), egress_count);

    let kinds = ["process_died", "timeout", "cut_stream", "http_error", "bad_response"];
    let failures = kinds.map(|kind| (kind, sum_over_arms(&format!("/failures_by_kind/{kind}"))));
    println!(
        "{} of {planned_count} valid; failures {failures:?}; killed {:?}",
        sum_over_arms("/valid"),
        injector.kill_counts
    );
    assert!(failures.iter().all(|(_, count)| *count > 0));
    assert_eq!(
        directory.run("replay run --json").assert_exit_code(0).parse_json()["matched"],
        planned_count - failures[0].1
    );
}
