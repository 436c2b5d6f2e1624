//! Each action runs in a child of the fork server twice: unconfined, where it must succeed, and confined.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use arrowslit_sandbox::{ExitReason, ForkServer, Layers, Role, create_memory_file};
use ipc::{Channel, ChannelError};
use libc::{MAP_ANONYMOUS, MAP_PRIVATE, MAP_SHARED, PROT_EXEC, PROT_READ};
use libtest_mimic::{Arguments, Trial};
use serde::{Deserialize, Serialize};

use Outcome::{Fails, Killed, Succeeds};

#[derive(Debug, PartialEq)]
enum Outcome {
    Succeeds,
    /// With this `errno`.
    Fails(Option<i32>),
    Killed(ExitReason),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Confinement {
    Unconfined,
    Worker,
    Engine,
}

/// The argument is an in-memory file.
type Action = fn(File) -> io::Result<()>;

const FORBIDDEN: Outcome = Killed(ExitReason::ForbiddenCall);
const NOT_IMPLEMENTED: Outcome = Fails(Some(libc::ENOSYS));

const WORKER_CASES: [(&str, Action, Outcome); 15] = [
    ("can_map_private_memory", |_| map_memory(PROT_READ, MAP_PRIVATE).map(drop), Succeeds),
    ("can_request_huge_pages", |_| advise_memory(libc::MADV_HUGEPAGE), Succeeds),
    ("can_catch_a_panic", |_| std::panic::catch_unwind(|| panic!()).or(Ok(())), Succeeds),
    ("can_use_most_of_its_memory", |_| allocate_memory(700), Succeeds),
    ("cannot_exceed_its_memory_limit", |_| allocate_memory(1100), Killed(ExitReason::Aborted)),
    ("cannot_map_shared_memory", |_| map_memory(PROT_READ, MAP_SHARED).map(drop), FORBIDDEN),
    ("cannot_map_executable_memory", |_| map_memory(PROT_READ | PROT_EXEC, MAP_PRIVATE).map(drop), FORBIDDEN),
    ("cannot_use_other_madvise_flags", |_| advise_memory(libc::MADV_DONTNEED), FORBIDDEN),
    ("cannot_grow_a_file", |mut file| file.write_all(b"more"), Killed(ExitReason::Crashed)),
    ("cannot_duplicate_a_descriptor", |file| file.try_clone().map(drop), FORBIDDEN),
    ("cannot_open_a_file", |_| File::open("/dev/null").map(drop), FORBIDDEN),
    ("cannot_open_a_socket", |_| UnixDatagram::unbound().map(drop), FORBIDDEN),
    ("cannot_start_a_process", |_| Command::new("true").status().map(drop), FORBIDDEN),
    ("cannot_send_a_signal_other_than_sigabrt", |_| signal_self(libc::SIGCONT), FORBIDDEN),
    ("cannot_use_a_priority_inheritance_futex", |_| lock_pi_futex(), FORBIDDEN),
];

const ENGINE_CASES: [(&str, Action, Outcome); 4] = [
    ("can_start_a_thread", |_| std::thread::Builder::new().spawn(|| Ok(()))?.join().unwrap(), Succeeds),
    ("cannot_open_a_file", |_| File::open("/dev/null").map(drop), NOT_IMPLEMENTED),
    ("cannot_open_a_socket", |_| UnixDatagram::unbound().map(drop), NOT_IMPLEMENTED),
    ("cannot_fork", |_| fork_process(), NOT_IMPLEMENTED),
];

const TEST_ROLE: Role = Role { name: "confinement-test", is_service: false, main: run_action };

fn main() {
    arrowslit_sandbox::dispatch_role(&[TEST_ROLE]);
    let worker_cases = WORKER_CASES.into_iter().enumerate().map(|case| ("a_worker", Confinement::Worker, case));
    let engine_cases = (WORKER_CASES.len()..).zip(ENGINE_CASES).map(|case| ("the_engine", Confinement::Engine, case));
    let trials = worker_cases.chain(engine_cases).map(|(subject, confinement, (case_index, (name, _, expected)))| {
        Trial::test(format!("{subject}_{name}"), move || {
            assert_eq!(run_case(case_index, Confinement::Unconfined), Succeeds);
            assert_eq!(run_case(case_index, confinement), expected);
            Ok(())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}

fn run_action(supervisor: &Channel) -> Result<(), ChannelError> {
    let (case_index, confinement): (usize, _) = supervisor.receive()?;
    let file = create_memory_file(io::empty())?;
    match confinement {
        Confinement::Unconfined => {}
        Confinement::Worker => arrowslit_sandbox::confine_and_report(supervisor)?,
        Confinement::Engine => arrowslit_sandbox::confine_engine()?,
    }
    let (_, action, _) = WORKER_CASES.into_iter().chain(ENGINE_CASES).nth(case_index).unwrap();
    supervisor.send(&action(file).map_err(|error| error.raw_os_error()))
}

fn run_case(case_index: usize, confinement: Confinement) -> Outcome {
    let mut process = ForkServer::default().fork_process(&TEST_ROLE).unwrap();
    process.channel.send(&(case_index, confinement)).unwrap();
    if let Confinement::Worker = confinement {
        let layers = process.channel.receive::<Result<Layers, String>>().unwrap().unwrap();
        let description = layers.to_string();
        assert!(
            description.starts_with("seccomp (19 calls), ") && description.ends_with(", 1024 MiB, 10 s of CPU"),
            "{description}"
        );
    }
    match process.channel.receive() {
        Ok(Ok(())) => Succeeds,
        Ok(Err(errno)) => Fails(errno),
        Err(_) => Killed(process.terminate()),
    }
}

fn check_result(result: i64) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn allocate_memory(mib: usize) -> io::Result<()> {
    black_box(Vec::<u8>::with_capacity(mib << 20));
    Ok(())
}

fn map_memory(protection: i32, sharing: i32) -> io::Result<*mut libc::c_void> {
    // SAFETY: a new mapping, at an address of the kernel's choice.
    let address = unsafe { libc::mmap(std::ptr::null_mut(), 4096, protection, sharing | MAP_ANONYMOUS, -1, 0) };
    check_result(address as i64).map(|()| address)
}

fn advise_memory(advice: i32) -> io::Result<()> {
    // SAFETY: nothing else uses this mapping. The result is ignored, since a kernel without huge pages returns an
    // error.
    unsafe { libc::madvise(map_memory(PROT_READ, MAP_PRIVATE)?, 4096, advice) };
    Ok(())
}

fn signal_self(signal: i32) -> io::Result<()> {
    // SAFETY: it takes only integers.
    check_result(unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), libc::getpid(), signal) })
}

fn lock_pi_futex() -> io::Result<()> {
    let mut word = 0_u32;
    // SAFETY: the kernel writes only to `word`.
    check_result(unsafe { libc::syscall(libc::SYS_futex, &raw mut word, libc::FUTEX_TRYLOCK_PI, 0, 0) })
}

fn fork_process() -> io::Result<()> {
    // SAFETY: the child exits immediately.
    match unsafe { libc::fork() } {
        // SAFETY: it has no preconditions.
        0 => unsafe { libc::_exit(0) },
        pid => check_result(pid.into()),
    }
}
