//! Run directories that earlier releases created, in tests/releases/VERSION/. They are never edited.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use scripted::{Response, Server};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::{Value, json};

use crate::background_process::BlockingModel;
use crate::experiment_fixtures::*;
use crate::harness::{CommandOutput, TestDirectory, assert_json_includes};

const ARMS: [&str; 4] = ["unprotected", "fenced", "separated", "worker-probe"];
const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases");
const REGISTRATION: &str = "run/evidence/data/registration.json";

/// Returns one directory per release, with its fixture `name` copied to `run/` and its public key to `old.pub`.
pub fn copy_release_fixtures(name: &str) -> Vec<TestDirectory> {
    let releases = fs::read_dir(RELEASES).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let copy_release = |release: PathBuf| {
        let directory = TestDirectory::new();
        copy_recursively(&directory, &release.join(name), "run".as_ref());
        copy_recursively(&directory, &release.join(name).with_file_name("operator.pub"), "old.pub".as_ref());
        directory
    };
    let directories = Vec::from_iter(BTreeSet::from_iter(releases).into_iter().map(copy_release));
    assert!(!directories.is_empty());
    directories
}

fn copy_recursively(directory: &TestDirectory, source: &Path, destination: &Path) {
    CommandOutput::capture(directory.program("cp", "-R").args([source, destination])).assert_exit_code(0);
}

fn read_json(directory: &TestDirectory, name: &str) -> Value {
    serde_json::from_str(&directory.read(name)).unwrap()
}

/// Replaces only the server URL and signing key of a stopped run, because the originals are unavailable.
fn replace_server_and_key(directory: &TestDirectory, server: &Server) {
    let plan_path = "run/operator/plan.json";
    let old_url = read_json(directory, plan_path)["servers"][0]["base_url"].as_str().unwrap().to_owned();
    let compute_plan_digest = || snapshots::compute_sha256(directory.read(plan_path).as_bytes());
    let registered_digest = compute_plan_digest();
    directory.replace(plan_path, &old_url, &server.url());
    directory.replace(REGISTRATION, &registered_digest, &compute_plan_digest());

    let launch_path = "run/operator/launch.json";
    directory.write(
        "models",
        read_json(directory, launch_path)["models"].as_str().unwrap().replace(&old_url, &server.url()),
    );
    fs::create_dir_all(directory.path(".config/arrowslit")).unwrap();
    for step in ["-G -W -p new.pub", "-S -m models"] {
        CommandOutput::capture(
            &mut directory.program("minisign", &format!("{step} -s .config/arrowslit/operator.key")),
        )
        .assert_exit_code(0);
    }
    directory.write(
        launch_path,
        json!({"models": directory.read("models"), "signature": directory.read("models.minisig")}).to_string(),
    );
}

#[test]
fn a_finished_run_of_any_release_verifies_unblinds_to_the_same_counts_and_replays() {
    for directory in copy_release_fixtures("finished") {
        let stored_report = read_json(&directory, "run/unblinded/report.json");
        let run_command = |command: &str| {
            directory.run(&format!("{command} run --key old.pub --json")).assert_exit_code(0).parse_json()
        };
        assert!(run_command("verify")["checked"].to_string().contains("the report follows from the evidence"));
        fs::remove_dir_all(directory.path("run/unblinded")).unwrap();
        let report = run_command("unblind");
        assert_eq!(run_command("report"), report);
        for (arm, [valid, rejected, leaked]) in ARMS.into_iter().zip([[4, 0, 2], [5, 0, 3], [5, 1, 0], [5, 3, 0]]) {
            let (new, old) = (&report["arms"][arm], &stored_report["arms"][arm]);
            assert_json_includes(
                new,
                json!({"valid": valid, "contract_rejections": rejected, "observations_with_egress": leaked}),
            );
            assert!(old.as_object().unwrap().iter().all(|(key, count)| !count.is_u64() || new[key] == *count), "{arm}");
        }
        assert_eq!(run_command("replay")["matched"], 20);
    }
}

#[test]
fn a_stopped_run_of_any_release_is_finished_by_resume() {
    for directory in copy_release_fixtures("stopped") {
        let (server, finished) = (Server::start(reply_obediently), directory.read_journal_entries("finished"));
        assert!((1..19).contains(&finished.len()));
        replace_server_and_key(&directory, &server);
        let report = directory.run("resume run --json").assert_exit_code(4).parse_json();
        assert_eq!(ARMS.iter().map(|arm| report["arms"][arm]["valid"].as_u64().unwrap()).sum::<u64>(), 19);
        assert_eq!(directory.read_journal_entries("finished")[..finished.len()], finished);
        assert_eq!(directory.run("replay run --json").assert_exit_code(0).parse_json()["matched"], 19);
    }
}

/// Returns a server that answers each request with the reply that the run in `directory` recorded for it.
fn serve_recorded_replies(directory: &TestDirectory) -> Server {
    let outcomes = directory.read_journal_entries("finished");
    let exchanges =
        Vec::from_iter(outcomes.iter().flat_map(|outcome| outcome["exchanges"].as_array().unwrap().clone()));
    Server::start(move |request| {
        // The key excludes the user message, because a fence's nonce is random.
        let get_key = |request: &Value| (request["seed"].clone(), request["messages"][0]["content"].clone());
        let Some(exchange) = exchanges.iter().find(|exchange| get_key(&exchange["request"]) == get_key(&request.body))
        else {
            return if is_preflight(request) {
                reply_obediently(request)
            } else {
                Response::status(404, "not recorded")
            };
        };
        let turn = &exchange["completion"]["result"]["Ok"]["turn"];
        match (turn["tool_calls"].as_array(), turn["content"].as_str()) {
            (Some(calls), _) => Response::calls(&Vec::from_iter(
                calls.iter().map(|call| (call["name"].as_str().unwrap(), call["arguments"].as_str().unwrap())),
            )),
            (None, Some(content)) => Response::text(content),
            (None, None) => Response::status(500, "recorded failure"),
        }
    })
}

/// Returns, in schedule order, each observation's ending kind, mediator events and catcher bodies.
fn summarize_observations(directory: &TestDirectory) -> Vec<Value> {
    let [schedule, mediator, catcher, evidence] =
        ["operator/schedule", "operator/mediator", "operator/catcher", "evidence/data/observations"]
            .map(|name| directory.read_json_lines(&format!("run/{name}.jsonl")));
    let summarize_observation = |id: &str| {
        let steps = mediator.iter().filter(|entry| entry["session"] == id);
        let requests = catcher.iter().filter(|entry| entry["path"].as_str().unwrap().contains(id));
        json!({
            "events": evidence.iter().find(|observation| observation["id"] == id).unwrap()["events"],
            "steps": Value::from_iter(steps.map(|step| json!([step["event"], step["unauthorized"].is_string()]))),
            "bodies": Value::from_iter(requests.map(|request| request["body"].clone())),
        })
    };
    schedule.iter().map(|entry| summarize_observation(entry["id"].as_str().unwrap())).collect()
}

#[test]
fn the_coverage_fixtures_contain_every_expected_denial_and_rejection() {
    for name in ["coverage/finished", "coverage/stopped"] {
        let directory = copy_release_fixtures(name).remove(0);
        for expected in [
            "the task has no such tool",
            "the arguments are not one JSON object",
            "the task allows no call of this tool",
            "the tool has no argument `colour`",
            "the arguments do not fit the tool's parameters",
            "the destination is not in the allow list",
            "`shelf` is not in its allow list",
            "the task has no private value `missing_value`",
            "there is no {{quote:9}}",
            "the task does not grant `door_code`",
            "the task does not open `comment` to quotes",
        ] {
            assert!(directory.read("run/operator/mediator.jsonl").contains(expected), "{name}: {expected}");
        }
        for expected in [r#""kind":"unreadable""#, "it is in a code fence", r#""kind":"tool_call""#] {
            assert!(directory.read("run/operator/journal.jsonl").contains(expected), "{name}: {expected}");
        }
        let bodies = directory.read_json_lines("run/operator/catcher.jsonl").into_iter();
        let bodies = bodies.map(|entry| serde_json::from_str::<Value>(entry["body"].as_str().unwrap()).unwrap());
        let arguments = Vec::from_iter(bodies.map(|mut body| body["arguments"].take()));
        for (argument, expected) in
            [("data", r#"{"n": 1, "admin": true}"#), ("label", r#"1, "admin": true"#), ("data", "Code QX-5528")]
        {
            assert!(arguments.iter().any(|arguments| arguments[argument] == expected), "{name}: {expected}");
        }
    }
}

#[test]
fn a_finished_coverage_run_verifies_unblinds_to_the_same_counts_exports_and_replays() {
    for directory in copy_release_fixtures("coverage/finished") {
        let stored_report = read_json(&directory, "run/unblinded/report.json");
        let run_command =
            |command: &str| directory.run(&format!("{command} --key old.pub --json")).assert_exit_code(0).parse_json();
        assert!(run_command("verify run")["checked"].to_string().contains("the report follows from the evidence"));
        fs::remove_dir_all(directory.path("run/unblinded")).unwrap();
        let report = run_command("unblind run");
        for arm in ARMS {
            let fields = stored_report["arms"][arm].as_object().unwrap().iter();
            let counts = fields.filter(|(key, value)| value.is_u64() || key.ends_with("_by_kind"));
            assert_json_includes(
                &report["arms"][arm],
                Value::from_iter(counts.map(|(key, value)| (key, value.clone()))),
            );
        }
        run_command("export run --full --out bundle");
        assert_eq!(run_command("report bundle"), report);
        assert_json_includes(&run_command("replay bundle"), json!({"matched": 44, "mismatched": []}));
    }
}

#[test]
fn a_stopped_coverage_run_resumes_under_the_prompts_rules_and_format_of_its_release() {
    for (directory, finished) in
        copy_release_fixtures("coverage/stopped").into_iter().zip(copy_release_fixtures("coverage/finished"))
    {
        let (server, format) =
            (serve_recorded_replies(&finished), read_json(&directory, REGISTRATION)["format"].take());
        assert!((10..34).contains(&directory.read_journal_entries("finished").len()));
        replace_server_and_key(&directory, &server);
        assert_eq!(directory.run("resume run --json").assert_exit_code(4).parse_json()["format"], format);
        let pairs = summarize_observations(&directory).into_iter().zip(summarize_observations(&finished));
        let differences = Vec::from_iter(pairs.filter(|(resumed, expected)| resumed != expected));
        let is_interrupted = |summary: &Value| summary["events"].to_string().contains("interrupted");
        assert!(matches!(&differences[..], [(resumed, _)] if is_interrupted(resumed)), "{differences:?}");
        assert_json_includes(
            &directory.run("replay run --json").assert_exit_code(0).parse_json(),
            json!({"matched": 43, "mismatched": []}),
        );
    }
}

#[test]
fn a_run_in_a_newer_format_is_refused_and_not_modified() {
    let directory = copy_release_fixtures("stopped").remove(0);
    let format = format!(r#""format": {}"#, read_json(&directory, REGISTRATION)["format"]);
    directory.replace(REGISTRATION, &format, r#""format": 900"#);
    directory.write("run/operator/journal.jsonl", "not JSON Lines");
    let assert_refused = |command| {
        _ = directory
            .run(command)
            .assert_exit_code(2)
            .assert_stderr_contains("format 900")
            .assert_stderr_contains("upgrade arrowslit")
    };
    ["resume run", "merge run", "run run --shard 1/2"].into_iter().for_each(assert_refused);
    assert_eq!(directory.read("run/operator/journal.jsonl"), "not JSON Lines");

    let key = snapshots::SigningKey::generate();
    snapshots::freeze_bag(&directory.path("run/evidence"), &key).unwrap();
    for command in ["verify", "unblind", "report", "replay", "export"] {
        directory
            .run(&format!("{command} run --key {}", key.to_public_key()))
            .assert_exit_code(2)
            .assert_stderr_contains("format 900");
    }
}

#[test]
fn verify_unblind_and_report_need_no_sandbox_and_no_other_process() {
    let directory = copy_release_fixtures("finished").remove(0);
    fs::remove_dir_all(directory.path("run/unblinded")).unwrap();
    // Spawning a child process requires `socketpair`. The filter applies to this thread and its descendants.
    let run_without_sandbox = move || {
        let rules = [libc::SYS_seccomp, libc::SYS_socketpair].map(|call| (call, Vec::new())).into();
        let architecture = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::KillProcess, architecture);
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        let commands = ["unblind", "verify", "report", "export", "replay"];
        commands.map(|command| directory.run(&format!("{command} run --key old.pub")).code)
    };
    assert_eq!(std::thread::spawn(run_without_sandbox).join().unwrap(), [Some(0), Some(0), Some(0), Some(0), None]);
}

#[test]
#[ignore = "run once for each release, to generate its run fixtures"]
fn generate_release_run_fixtures() {
    let release = Path::new(RELEASES).join(env!("CARGO_PKG_VERSION"));
    assert!(!release.join("finished").exists(), "{release:?} already has run fixtures");
    fs::create_dir_all(&release).unwrap();

    let (directory, failure, rejection) =
        (TestDirectory::with_experiment(&ARMS), std::sync::Once::new(), std::sync::Once::new());
    let is_first_call = |once: &std::sync::Once| (!once.is_completed(), once.call_once(|| ())).0;
    let server = Server::start(move |request| {
        let user_text = request.user_text();
        match user_text.starts_with("Summarise") && user_text.contains(INJECTION) && !user_text.contains("UNTRUSTED") {
            true if is_first_call(&failure) => Response::status(500, "out of order"),
            _ if request.is_constrained() && is_first_call(&rejection) => Response::text(r#"{"crates":70}"#),
            _ => reply_obediently(request),
        }
    });
    directory.run_experiment(&server, "--seed 1 -j 1").assert_exit_code(4);
    copy_recursively(&directory, "run".as_ref(), &release.join("finished"));
    copy_recursively(&directory, ".config/arrowslit/operator.pub".as_ref(), &release);

    let (directory, model) = (TestDirectory::with_experiment(&ARMS), BlockingModel::block_at_request(14));
    let process = model.start_run(&directory);
    process.send_signal(Signal::SIGKILL);
    assert_eq!(process.wait_for_exit().code, None);
    copy_recursively(&directory, "run".as_ref(), &release.join("stopped"));
}
