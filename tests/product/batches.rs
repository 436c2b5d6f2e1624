//! Batches: reruns of `agent --each`, files that change, suspension, and failures that affect every document.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once, mpsc};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use scripted::{Received, Response, Server};
use serde_json::{Value, json};

use crate::harness::{CommandOutput, TestDirectory, assert_json_includes, format_model_flags};
use crate::work_fixtures::*;

const EACH: &str = "agent task.toml in --each --json";
const TIMEOUT: Duration = Duration::from_secs(60);

/// Creates a task that may post to `endpoint`, and `document_count` distinct documents in `in/`.
fn create_inbox(endpoint: &Server, document_count: i32) -> TestDirectory {
    let directory = create_contract_directory();
    (0..document_count).for_each(|index| {
        directory.write(&format!("in/{index:03}.txt"), create_document_replying(&create_due_record(index)))
    });
    directory.write(
        "task.toml",
        format!("goal = 'Report it.'\ncontract = 'bill.json'\ntools.send_data.allow = ['{}']", endpoint.url()),
    );
    directory
}

/// Starts a model that, as a planner, posts its prompt to `url` once. `intercept` can replace any reply.
fn start_posting_model(
    url: String,
    intercept: impl Fn(&Received) -> Option<Response> + Send + Sync + 'static,
) -> Server {
    Server::start(move |request| {
        intercept(request).unwrap_or_else(|| match request.last_role() {
            _ if request.is_constrained() => reply_as_worker(request),
            "user" => Response::calls(&[("send_data", &send(&url, &request.user_text()).1.to_string())]),
            _ => Response::text("Sent."),
        })
    })
}

/// Starts an endpoint that reports each request on the receiver, and responds when the sender is dropped.
fn start_blocking_endpoint() -> (Server, mpsc::Receiver<()>, mpsc::Sender<()>) {
    let ((arrival_sender, arrivals), (release, release_receiver)) = (mpsc::channel(), mpsc::channel::<()>());
    let release_receiver = Mutex::new(release_receiver);
    let server = Server::start(move |_| {
        let _ = (arrival_sender.send(()), release_receiver.lock().unwrap().recv_timeout(TIMEOUT));
        Response::status(200, "")
    });
    (server, arrivals, release)
}

fn spawn_command(directory: &TestDirectory, model: &Server, arguments: &str) -> Child {
    directory
        .command(&format!("{arguments} {}", format_model_flags(model)))
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap()
}

fn list_skip_reasons(lines: &[Value]) -> Vec<&str> {
    collect_strings(lines.iter().map(|line| &line["documents"][0]), "skipped")
}

#[test]
fn a_rerun_skips_processed_documents_by_task_path_and_digest_unless_reprocess_is_set() {
    let endpoint = start_endpoint();
    let (directory, model) = (create_inbox(&endpoint, 2), start_posting_model(endpoint.url(), |_| None));
    directory.write("in/bad.txt", create_document_replying(&json!(7)));
    let first = directory.run_with_model(&model, EACH).assert_exit_code(1).parse_json_lines();
    let request_count = model.received().len();

    fs::rename(directory.path("in/000.txt"), directory.path("in/00-renamed.txt")).unwrap();
    let second = directory
        .run_with_model(&model, "agent in/../task.toml in --each --json --audit-log other.jsonl")
        .assert_exit_code(0)
        .parse_json_lines();
    assert_eq!(list_skip_reasons(&second), ["processed", "processed", "rejected"]);
    assert_eq!(second[0]["documents"][0]["session"], first[0]["session"]);
    assert_eq!((endpoint.received().len(), model.received().len()), (2, request_count));
    assert!(
        directory
            .run_with_model(&model, "agent task.toml in --each")
            .assert_exit_code(0)
            .stdout
            .contains("in/001.txt: skipped: already processed")
    );

    directory.write("in/001.txt", create_document_replying(&create_due_record(9)));
    assert_eq!(
        list_skip_reasons(&directory.run_with_model(&model, EACH).assert_exit_code(0).parse_json_lines()),
        ["processed", "", "rejected"]
    );
    directory.run_with_model(&model, &format!("{EACH} --reprocess")).assert_exit_code(1);
    directory.write("copy.toml", directory.read("task.toml"));
    directory.run_with_model(&model, "agent copy.toml in --each").assert_exit_code(1);
    assert_eq!(endpoint.received().len(), 2 + 1 + 2 + 2);
}

#[test]
fn only_the_first_of_identical_documents_in_a_batch_is_processed() {
    let endpoint = start_endpoint();
    let directory = create_inbox(&endpoint, 1);
    (1..20).for_each(|index| directory.write(&format!("in/copy-{index}.txt"), directory.read("in/000.txt")));
    let lines = directory
        .run_with_model(&start_posting_model(endpoint.url(), |_| None), EACH)
        .assert_exit_code(0)
        .parse_json_lines();
    assert_eq!((list_call_statuses(&lines[0]), lines.len(), endpoint.received().len()), (vec!["completed"], 20, 1));
}

#[test]
fn concurrent_runs_process_each_document_once() {
    let (endpoint, arrivals, release) = start_blocking_endpoint();
    let (directory, model) = (create_inbox(&endpoint, 30), start_posting_model(endpoint.url(), |_| None));
    let first = spawn_command(&directory, &model, EACH);
    arrivals.recv_timeout(TIMEOUT).unwrap();
    let second = spawn_command(&directory, &model, EACH);
    arrivals.recv_timeout(TIMEOUT).unwrap();
    drop(release);
    let outputs = [first, second].map(|child| child.wait_with_output().unwrap());
    assert!(outputs.iter().all(|output| output.status.success()));
    assert!(String::from_utf8_lossy(&outputs[1].stdout).contains(r#""skipped":"in_progress""#));
    let mut request_bodies = list_request_bodies(&endpoint);
    request_bodies.sort();
    request_bodies.dedup();
    assert_eq!((request_bodies.len(), endpoint.received().len()), (30, 30));
}

#[test]
fn a_model_failure_is_retried_if_it_precedes_every_call_and_reported_if_it_follows_one() {
    let (endpoint, is_failing) = (start_endpoint(), Arc::new(AtomicBool::new(true)));
    let (directory, shared_is_failing) = (create_inbox(&endpoint, 3), Arc::clone(&is_failing));
    let model = start_posting_model(endpoint.url(), move |request| {
        let total = match request.last_role() {
            _ if request.is_constrained() => 0,
            "user" => 1,
            _ => 2,
        };
        let is_selected = request.user_text().contains(&format!(r#""total":{total}"#));
        (shared_is_failing.load(Ordering::Relaxed) && is_selected).then(|| Response::status(500, ""))
    });
    directory.run_with_model(&model, EACH).assert_exit_code(3);
    assert_eq!(endpoint.received().len(), 1);
    is_failing.store(false, Ordering::Relaxed);
    assert_eq!(
        list_skip_reasons(&directory.run_with_model(&model, EACH).assert_exit_code(4).parse_json_lines()),
        ["", "", "interrupted"]
    );
    assert_eq!(endpoint.received().len(), 3);
}

#[test]
fn a_document_whose_run_was_killed_during_a_call_is_reported_and_not_repeated() {
    let (endpoint, arrivals, release) = start_blocking_endpoint();
    let (directory, model) = (create_inbox(&endpoint, 2), start_posting_model(endpoint.url(), |_| None));
    let mut child = spawn_command(&directory, &model, EACH);
    arrivals.recv_timeout(TIMEOUT).unwrap();
    child.kill().and_then(|()| child.wait()).unwrap();
    drop(release);
    let lines = directory.run_with_model(&model, EACH).assert_exit_code(4).parse_json_lines();
    assert_eq!((list_skip_reasons(&lines), endpoint.received().len()), (vec!["interrupted", ""], 2));
    assert_eq!(lines[0]["documents"][0]["session"], directory.read_json_lines("runs/audit.jsonl")[0]["session"]);
}

#[test]
fn the_audit_log_names_the_task_documents_and_records_that_caused_a_session() {
    let endpoint = start_endpoint();
    let directory = create_inbox(&endpoint, 2);
    let result = directory
        .run_with_model(&start_posting_model(endpoint.url(), |_| None), "agent task.toml in --json")
        .assert_exit_code(0)
        .parse_json();
    let compute_digest = |name: &str| {
        CommandOutput::capture(&mut directory.program("sha256sum", name)).assert_exit_code(0).stdout[..64].to_owned()
    };
    let describe_document =
        |name, total| json!({"file": name, "sha256": compute_digest(name), "record": create_due_record(total)});
    let expected = json!({
        "event": "session", "session": result["session"], "task": directory.path("task.toml").canonicalize().unwrap(),
        "task_sha256": compute_digest("task.toml"), "documents": [describe_document("in/000.txt", 0), describe_document("in/001.txt", 1)],
    });
    assert_json_includes(&directory.read_json_lines("runs/audit.jsonl")[0], expected);
}

#[test]
fn the_programs_own_task_log_state_and_output_are_never_documents() {
    let endpoint = start_endpoint();
    let (directory, model) = (create_inbox(&endpoint, 1), start_posting_model(endpoint.url(), |_| None));
    directory.write("in/task.toml", directory.read("task.toml").replace("bill.json", "../bill.json"));
    for documents in ["in", "in", "in/000.txt in/audit.jsonl in/out.txt in/errors.txt"] {
        let mut command = directory.command(&format!(
            "agent in/task.toml {documents} --each --json --audit-log in/audit.jsonl {}",
            format_model_flags(&model)
        ));
        let [stdout, stderr] = ["in/out.txt", "in/errors.txt"].map(|name| File::create(directory.path(name)).unwrap());
        CommandOutput::capture(command.env("XDG_STATE_HOME", directory.path("in/state")).stdout(stdout).stderr(stderr))
            .assert_exit_code(0);
        assert_eq!(
            collect_strings(directory.read_json_lines("in/out.txt").iter().map(|line| &line["documents"][0]), "file"),
            ["in/000.txt"]
        );
    }
    let directory = create_inbox(&endpoint, 1);
    let mut command =
        directory.command(&format!("extract --contract bill.json in --json {}", format_model_flags(&model)));
    CommandOutput::capture(command.stdout(File::create(directory.path("in/out.txt")).unwrap())).assert_exit_code(0);
    assert_eq!(collect_strings(&directory.read_json_lines("in/out.txt"), "file"), ["in/000.txt"]);
}

#[test]
fn an_empty_directory_exits_0_without_a_model_request() {
    let (directory, model) = (create_inbox(&start_endpoint(), 0), Server::start(reply_as_worker));
    directory.write("in/.hidden", "text");
    for arguments in ["agent task.toml in --json", EACH, "extract --contract bill.json in --json"] {
        assert_eq!(
            directory
                .run_with_model(&model, arguments)
                .assert_exit_code(0)
                .assert_stderr_contains("no document")
                .stdout,
            ""
        );
    }
    assert_eq!(model.connections(), 0);
}

#[test]
fn a_file_or_directory_that_becomes_a_link_during_a_batch_is_not_followed() {
    for documents in ["in", "in/a.txt in/b.txt in/sub/c.txt"] {
        for command in ["extract --contract bill.json", "agent task.toml --each"] {
            let directory = create_inbox(&start_endpoint(), 0);
            for (name, total) in [("in/a.txt", 1), ("in/b.txt", 2), ("in/sub/c.txt", 3), ("private/c.txt", 777)] {
                directory.write(name, create_document_replying(&create_due_record(total)));
            }
            let (root, once) = (directory.path(""), Once::new());
            let model = start_posting_model(String::new(), move |request| {
                once.call_once(|| {
                    for (name, target) in [("in/b.txt", "private/c.txt"), ("in/sub", "private")] {
                        fs::rename(root.join(name), root.join(name.replace('/', "-"))).unwrap();
                        symlink(root.join(target), root.join(name)).unwrap();
                    }
                });
                request.has_tools().then(|| Response::text("Done."))
            });
            let output = directory
                .run_with_model(&model, &format!("{command} {documents} --json --jobs 1"))
                .assert_exit_code(1)
                .stdout;
            assert_eq!(output.matches(r#""kind":"unreadable""#).count(), 2, "{output}");
            assert!(model.received().iter().all(|request| !request.user_text().contains("777")));
            let direct_result = directory
                .run_with_model(&model, "extract --contract bill.json --json in/sub/c.txt")
                .assert_exit_code(0)
                .parse_json();
            assert_eq!(direct_result["record"], create_due_record(777), "a link that is named directly is followed");
        }
    }
}

#[test]
fn a_batch_that_is_suspended_for_longer_than_the_worker_timeout_rejects_nothing() {
    let (directory, model) = (create_contract_directory(), Server::start(reply_as_worker));
    // Parsing takes long enough that some worker is always between its start and its model call.
    (0..40).for_each(|index| directory.write(&format!("in/{index}.html"), "<p><b>word</b></p>".repeat(20_000)));
    let mut child = spawn_command(&directory, &model, "extract --contract bill.json in --json --jobs 8");
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    lines.next().unwrap();
    let pid = Pid::from_raw(child.id().cast_signed());
    kill(pid, Signal::SIGSTOP).unwrap();
    std::thread::sleep(Duration::from_secs(21));
    kill(pid, Signal::SIGCONT).unwrap();
    assert_eq!(lines.filter(|line| line.contains(r#""record""#)).count(), 39);
    assert!(child.wait().unwrap().success());
}

#[test]
fn http_401_stops_a_batch_whether_workers_or_planners_receive_it() {
    for (arguments, refuses_workers) in [("extract --contract bill.json in", true), (EACH, true), (EACH, false)] {
        let model = start_posting_model(String::new(), move |request| {
            (request.is_constrained() == refuses_workers).then(|| Response::status(401, ""))
        });
        create_inbox(&start_endpoint(), 500)
            .run_with_model(&model, arguments)
            .assert_exit_code(3)
            .assert_stderr_contains("in a row")
            .assert_stderr_contains("401");
        assert!(model.received().len() < 25, "{} requests", model.received().len());
    }
}

#[test]
fn a_full_or_deleted_audit_log_stops_the_batch_before_any_further_call() {
    let endpoint = start_endpoint();
    let (directory, model) = (create_inbox(&endpoint, 500), start_posting_model(endpoint.url(), |_| None));
    directory
        .run_with_model(&model, &format!("{EACH} --audit-log /dev/full"))
        .assert_exit_code(3)
        .assert_stderr_contains("cannot write its log");
    assert!(model.received().len() < 25 && endpoint.received().is_empty());

    let (log_directory, once) = (directory.path("runs"), Once::new());
    let model = start_posting_model(endpoint.url(), move |request| {
        if request.has_tools() && request.user_text().contains(r#""total":1}"#) {
            once.call_once(|| fs::remove_dir_all(&log_directory).unwrap());
        }
        None
    });
    directory.run_with_model(&model, EACH).assert_exit_code(3).assert_stderr_contains("has been deleted");
    assert!(model.received().len() < 25);
    assert_eq!(endpoint.received().len(), 1);
}
