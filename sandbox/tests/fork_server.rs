//! A child of the fork server inherits no more state than an exec, and its parent is the supervisor.

use std::fs;
use std::sync::atomic::{AtomicU32, Ordering};

use arrowslit_sandbox::{ExitReason, ForkServer, Process, Role};
use ipc::{Channel, ChannelError};
use libtest_mimic::{Arguments, Trial};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid, getppid};
use serde::{Deserialize, Serialize};

const REPORTER: Role = Role { name: "reporter", is_service: false, main: report_state };

/// Incremented by the supervisor and by each fork, to detect inherited memory.
static INCREMENT_COUNT: AtomicU32 = AtomicU32::new(0);

#[derive(Debug, Serialize, Deserialize)]
struct ProcessState {
    pid: i32,
    parent_pid: i32,
    title: String,
    increment_count: u32,
    address: usize,
    environment_size: usize,
    descriptors: Vec<i32>,
}

fn report_state(supervisor: &Channel) -> Result<(), ChannelError> {
    supervisor.send(&ProcessState {
        pid: getpid().as_raw(),
        parent_pid: getppid().as_raw(),
        title: fs::read_to_string("/proc/self/cmdline")?.trim_end_matches('\0').into(),
        increment_count: INCREMENT_COUNT.fetch_add(1, Ordering::Relaxed),
        address: (&raw const INCREMENT_COUNT).addr(),
        environment_size: std::env::vars_os().count(),
        // SAFETY: F_GETFD has no side effects.
        descriptors: (0..256).filter(|descriptor| unsafe { libc::fcntl(*descriptor, libc::F_GETFD) } >= 0).collect(),
    })?;
    supervisor.receive()
}

fn main() {
    // A fork must also dispatch a role that only a later call registers.
    arrowslit_sandbox::dispatch_role(&[]);
    arrowslit_sandbox::dispatch_role(&[REPORTER]);
    let tests: [(&str, fn()); 5] = [
        (
            "a_fork_inherits_no_state_from_the_supervisor_or_other_forks",
            a_fork_inherits_no_state_from_the_supervisor_or_other_forks,
        ),
        ("a_restart_changes_addresses_and_keeps_forks_alive", a_restart_changes_addresses_and_keeps_forks_alive),
        ("a_killed_server_is_replaced_and_reaped", a_killed_server_is_replaced_and_reaped),
        ("a_fork_outlives_the_thread_that_started_its_server", a_fork_outlives_the_thread_that_started_its_server),
        ("an_unregistered_role_cannot_be_started", an_unregistered_role_cannot_be_started),
    ];
    let trials = tests.map(|(name, test)| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    });
    // Single-threaded, because one test counts this process's children.
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials.into()).exit();
}

fn fork_reporter(server: &ForkServer) -> (Process, ProcessState) {
    let process = server.fork_process(&REPORTER).unwrap();
    let state = process.channel.receive().unwrap();
    (process, state)
}

fn shut_down_child(mut process: Process) -> ExitReason {
    process.channel.send(&()).unwrap();
    assert!(matches!(process.channel.receive::<()>(), Err(ChannelError::Closed)) && !process.is_alive());
    process.terminate()
}

/// Includes zombie processes.
fn list_child_pids() -> Vec<i32> {
    let parent_line = format!("PPid:\t{}\n", getpid());
    let parse_child_pid = |entry: fs::DirEntry| {
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        entry.file_name().to_str()?.parse().ok().filter(|_| status.contains(&parent_line))
    };
    fs::read_dir("/proc").unwrap().filter_map(|entry| parse_child_pid(entry.ok()?)).collect()
}

fn a_fork_inherits_no_state_from_the_supervisor_or_other_forks() {
    INCREMENT_COUNT.fetch_add(1, Ordering::Relaxed);
    let _not_closed_on_exec = nix::unistd::pipe().unwrap();
    let server = ForkServer::default();
    let forks = [fork_reporter(&server), fork_reporter(&server)];
    assert_ne!(forks[0].1.pid, forks[1].1.pid);
    for (_, ProcessState { parent_pid, title, increment_count, environment_size, descriptors, .. }) in forks {
        assert_eq!(
            (parent_pid, title.as_str(), increment_count, environment_size),
            (getpid().as_raw(), "reporter", 0, 0)
        );
        assert_eq!(descriptors, [0, 1, 2]);
    }
}

fn a_restart_changes_addresses_and_keeps_forks_alive() {
    let server = ForkServer::default();
    let (earlier, ProcessState { address, .. }) = fork_reporter(&server);
    assert_eq!(fork_reporter(&server).1.address, address);
    server.discard_process();
    assert_ne!(fork_reporter(&server).1.address, address);
    assert!(earlier.is_alive());
    assert_eq!(shut_down_child(earlier), ExitReason::Clean);
}

fn a_killed_server_is_replaced_and_reaped() {
    let server = ForkServer::default();
    assert_eq!(fork_reporter(&server).0.terminate(), ExitReason::Killed);
    let [server_pid] = list_child_pids()[..] else { panic!("{:?}", list_child_pids()) };
    kill(Pid::from_raw(server_pid), Signal::SIGKILL).unwrap();
    assert_eq!(shut_down_child(fork_reporter(&server).0), ExitReason::Clean);
    assert!(matches!(list_child_pids()[..], [other] if other != server_pid));
    drop(server);
    assert_eq!(list_child_pids(), [0; 0]);
}

fn a_fork_outlives_the_thread_that_started_its_server() {
    let server = ForkServer::default();
    let (process, _) = std::thread::scope(|scope| scope.spawn(|| fork_reporter(&server)).join().unwrap());
    assert_eq!(shut_down_child(fork_reporter(&server).0), ExitReason::Clean);
    assert_eq!(shut_down_child(process), ExitReason::Clean);
}

fn an_unregistered_role_cannot_be_started() {
    let unknown = Role { name: "unknown", ..REPORTER };
    assert!(Process::start(&REPORTER, &[]).is_ok());
    assert!(Process::start(&unknown, &[]).unwrap_err().to_string().contains("enter()"));
    assert!(ForkServer::default().fork_process(&unknown).unwrap_err().to_string().contains("enter()"));
}
