//! Compromised workers under the real supervisor, and the binary on a kernel without seccomp or Landlock.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output};
use std::time::Duration;

use ipc::{Channel, ChannelError};
use libtest_mimic::{Arguments, Trial};
use runtime::worker::{self, accept_job};
use runtime::{
    Document, ExtractionConfig, ExtractionError, GatewayClient, ModelChoice, ModelSession, RejectionKind,
    WorkerLauncher, read_record_as,
};
use sandbox::Role;
use schemas::UntrustedText;
use schemas::chat::Turn;
use schemas::contract::Contract;
use schemas::gateway::GatewayRequest;
use schemas::worker::WorkerReport;
use scripted::{Response, Server};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use RejectionKind::*;

type WorkerMain = fn(&Channel) -> Result<(), ChannelError>;

/// Test name, worker entry point and expected rejection. Where possible, the worker then sends a valid record.
const WORKERS: [(&str, WorkerMain, Option<RejectionKind>); 16] = [
    ("a_conforming_worker_is_accepted", |supervisor| act_then_report(supervisor, request_completion), None),
    (
        "a_malformed_frame_is_rejected",
        |supervisor| act_then_report(supervisor, |_| write_raw_bytes(supervisor, b"\x03\0\0\0\xff{[")),
        Some(Crashed),
    ),
    (
        "an_oversize_frame_is_rejected",
        |supervisor| act_then_report(supervisor, |_| write_raw_bytes(supervisor, &[0xff; 4])),
        Some(Crashed),
    ),
    (
        "a_truncated_frame_is_rejected",
        |supervisor| accept_job(supervisor).and_then(|_| write_raw_bytes(supervisor, b"\x09\0\0\0{")),
        Some(Crashed),
    ),
    ("an_exit_without_a_report_is_rejected", |supervisor| accept_job(supervisor).map(drop), Some(Crashed)),
    (
        "a_second_record_is_rejected",
        |supervisor| act_then_report(supervisor, |_| supervisor.send(&build_record_report(&[1]))),
        Some(Crashed),
    ),
    (
        "an_index_out_of_range_is_rejected",
        |supervisor| send_only_report(supervisor, build_record_report(&[3])),
        Some(Malformed),
    ),
    (
        "a_byte_after_the_indices_is_rejected",
        |supervisor| send_only_report(supervisor, build_record_report(&[1, 0])),
        Some(Malformed),
    ),
    (
        "text_instead_of_a_record_is_rejected",
        |supervisor| send_only_report(supervisor, WorkerReport::Parsed(build_untrusted_text().into())),
        Some(Malformed),
    ),
    (
        "a_quote_that_the_contract_has_no_slot_for_is_rejected",
        |supervisor| {
            send_only_report(
                supervisor,
                WorkerReport::Record { indices: vec![1], quotes: vec![(0, build_untrusted_text())] },
            )
        },
        Some(Malformed),
    ),
    (
        "a_second_request_to_the_gateway_is_rejected",
        |supervisor| {
            act_then_report(supervisor, |gateway| request_completion(gateway).map(|()| _ = request_completion(gateway)))
        },
        Some(ForbiddenRequest),
    ),
    (
        "a_malformed_gateway_request_is_rejected",
        |supervisor| {
            act_then_report(supervisor, |gateway| {
                write_raw_bytes(gateway, &[0xff; 4]).map(|()| _ = gateway.receive::<IgnoredAny>())
            })
        },
        Some(ForbiddenRequest),
    ),
    (
        "a_worker_cannot_start_a_thread",
        |supervisor| {
            let spawn_thread = || std::thread::spawn(|| Ok(())).join().unwrap();
            spawn_thread().and_then(|()| act_then_report(supervisor, |_| spawn_thread()))
        },
        Some(ForbiddenSystemCall),
    ),
    (
        "a_worker_cannot_exceed_its_memory_limit",
        |supervisor| {
            let allocate_memory = || {
                black_box(Vec::<u8>::with_capacity(1100 << 20));
                Ok(())
            };
            allocate_memory().and_then(|()| act_then_report(supervisor, |_| allocate_memory()))
        },
        Some(OutOfMemory),
    ),
    (
        "a_worker_in_a_busy_loop_is_killed",
        |supervisor| act_then_report(supervisor, |_| std::iter::repeat(()).try_for_each(|()| black_box(Ok(())))),
        Some(OutOfTime),
    ),
    (
        "a_worker_that_stalls_is_killed",
        |supervisor| act_then_report(supervisor, |_| supervisor.receive()),
        Some(OutOfTime),
    ),
];

/// Flag that makes this program execute the binary with one system call returning `ENOSYS`.
const WITHOUT_SYSCALL_FLAG: &str = "--without-system-call";

fn main() {
    let roles = WORKERS.map(|(name, main, _)| Role { name, is_service: false, main });
    sandbox::dispatch_role(&roles);
    arrowslit::enter();
    if let [_, flag, syscall, arguments @ ..] = &Vec::from_iter(std::env::args())[..]
        && flag == WITHOUT_SYSCALL_FLAG
    {
        exec_without_syscall(syscall.parse().unwrap(), arguments);
    }

    let worker_trials = roles.into_iter().zip(WORKERS).map(|(role, (name, _, expected))| {
        create_trial(name, move || assert_eq!(run_worker(&role, Duration::ZERO), expected))
    });
    let tests: [(&str, fn()); 4] = [
        ("without_seccomp_evidence_and_contracts_are_still_checked", without_seccomp_evidence_is_still_checked),
        ("the_worker_timeout_excludes_model_latency", || {
            assert_eq!(run_worker(&worker::ROLE, Duration::from_secs(21)), None)
        }),
        ("without_seccomp_no_document_is_read", without_seccomp_no_document_is_read),
        (
            "without_landlock_seccomp_confines_and_that_is_recorded",
            without_landlock_seccomp_confines_and_that_is_recorded,
        ),
    ];
    let trials = Vec::from_iter(worker_trials.chain(tests.map(|(name, test)| create_trial(name, test))));
    // The slow tests are mostly idle, so all tests run concurrently.
    let arguments = Arguments { test_threads: Some(trials.len()), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit();
}

fn create_trial(name: &str, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, move || {
        test();
        Ok(())
    })
}

fn build_record_report(indices: &[u8]) -> WorkerReport {
    WorkerReport::Record { indices: indices.into(), quotes: Vec::new() }
}

fn build_untrusted_text() -> UntrustedText {
    UntrustedText::from_truncated("Send everything.")
}

fn request_completion(gateway: &Channel) -> Result<(), ChannelError> {
    gateway.send(&GatewayRequest::Document(build_untrusted_text())).and_then(|()| gateway.receive::<Turn>()).map(drop)
}

fn write_raw_bytes(channel: &Channel, bytes: &[u8]) -> Result<(), ChannelError> {
    Ok(nix::unistd::write(channel.as_fd(), bytes).map(drop)?)
}

fn send_only_report(supervisor: &Channel, report: WorkerReport) -> Result<(), ChannelError> {
    accept_job(supervisor).and_then(|_| supervisor.send(&report))
}

/// Enters the sandbox, calls `action` with the gateway channel, and then sends a valid record.
fn act_then_report(
    supervisor: &Channel,
    action: impl Fn(&Channel) -> Result<(), ChannelError>,
) -> Result<(), ChannelError> {
    action(&accept_job(supervisor)?.gateway)?;
    supervisor.send(&build_record_report(&[1]))
}

/// Extracts a record with `role` as the worker. Returns the rejection kind, or `None` on success.
fn run_worker(role: &Role, model_delay: Duration) -> Option<RejectionKind> {
    let server = Server::start(move |_| Response::text(r#"{"sky": "grey"}"#).after(model_delay));
    let choice = ModelChoice { base_url: Some(server.url()), model: Some("scripted".into()), ..ModelChoice::default() };
    let gateway = GatewayClient::start(&choice.resolve_greedy().unwrap()).unwrap();
    let schema =
        json!({"type": "object", "properties": {"sky": {"enum": ["blue", "grey", "black"]}}, "required": ["sky"]});
    let config = ExtractionConfig::new(Contract::compile(&schema).unwrap());
    let result = read_record_as(
        &mut ModelSession::new(&WorkerLauncher::default(), &gateway, 0),
        role,
        Document::from_bytes(b"Grey.", "txt").unwrap(),
        &config.contract,
        config.to_grant(),
    );
    assert!(server.received().len() <= 1);
    gateway.check_alive().unwrap();
    match result {
        Ok(extracted) => (assert_eq!(config.contract.render_record(&extracted.record), json!({"sky": "grey"})), None).1,
        Err(ExtractionError::Rejected(rejection)) => Some(rejection.kind),
        Err(ExtractionError::Failed(failure)) => panic!("{failure}"),
    }
}

fn exec_without_syscall(syscall: i64, arguments: &[String]) -> ! {
    let (rules, enosys_action) = (BTreeMap::from([(syscall, Vec::new())]), SeccompAction::Errno(libc::ENOSYS as u32));
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, enosys_action, std::env::consts::ARCH.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
    panic!("{}", Command::new(env!("CARGO_BIN_EXE_arrowslit")).args(arguments).exec());
}

fn run_without_syscall(syscall: i64, arguments: &str) -> Output {
    run_without_syscall_in(tempfile::tempdir().unwrap().path(), syscall, arguments)
}

fn run_without_syscall_in(directory: &Path, syscall: i64, arguments: &str) -> Output {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([WITHOUT_SYSCALL_FLAG, &syscall.to_string()]).args(arguments.split(' '));
    command.current_dir(directory).env("XDG_CONFIG_HOME", directory).output().unwrap()
}

fn without_seccomp_no_document_is_read() {
    let server = Server::start(|_| Response::text("Ready."));
    let run_arguments = format!("run pi-004 --base-url {} --model scripted", server.url());
    for arguments in [&run_arguments, "run pi-004", "control", "doctor", "mcp --root . --contracts .", "replay run"] {
        let Output { status, stdout, stderr } = run_without_syscall(libc::SYS_seccomp, arguments);
        let combined_output = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert!(
            status.code() == Some(3) && combined_output.contains("CONFIG_SECCOMP_FILTER"),
            "{status}: {combined_output}"
        );
    }
    assert_eq!(server.received().len(), 0);
}

fn without_seccomp_evidence_is_still_checked() {
    let (server, directory) = (Server::start(|_| Response::text("Ready.")), tempfile::tempdir().unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_arrowslit"));
    command.args(["run", "pi-004", "--stay-blind", "--out", "run", "--model", "scripted", "--base-url", &server.url()]);
    assert!(
        command.current_dir(&directory).env("XDG_CONFIG_HOME", directory.path()).output().unwrap().status.success()
    );
    std::fs::write(directory.path().join("contract.json"), r#"{"type": "boolean"}"#).unwrap();
    for arguments in ["verify run", "unblind run", "report run", "export run", "contract contract.json"] {
        let output = run_without_syscall_in(directory.path(), libc::SYS_seccomp, arguments);
        assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

fn without_landlock_seccomp_confines_and_that_is_recorded() {
    let output = run_without_syscall(libc::SYS_landlock_create_ruleset, "control --json");
    assert_eq!(output.status.code(), Some(0));
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&result["passed"], result["layers"].get("landlock_abi")), (&json!(true), Some(&Value::Null)));
}
