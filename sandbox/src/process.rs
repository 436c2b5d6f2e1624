//! The supervisor's side: re-executes this program in a role, and terminates and reaps the child.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, mpsc};

use nix::errno::Errno;
use nix::poll::PollTimeout;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

use ipc::Channel;

use crate::{Role, system};

/// Raises the soft `RLIMIT_NOFILE` to the hard limit, and returns the resulting limit. The default of 1,024 exists only
/// for programs that call `select`.
pub fn raise_descriptor_limit() -> u64 {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).expect("getrlimit cannot fail for a valid resource");
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard)
}

/// A child process that is the leader of its own process group. Dropping it kills and reaps the group.
#[derive(Debug)]
pub struct Process {
    pid: Pid,
    pub channel: Channel,
    exit_reason: Option<ExitReason>,
}

/// The reason that a process exited.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExitReason {
    Clean,
    /// The seccomp filter killed it.
    ForbiddenCall,
    /// It ran out of memory.
    Aborted,
    /// It exceeded its CPU time limit.
    CpuLimitExceeded,
    /// The supervisor or another process killed it.
    Killed,
    Crashed,
}

impl Process {
    /// Starts `role` by exec, with `environment` as its entire environment.
    pub fn start(role: &Role, environment: &[(&str, String)]) -> io::Result<Self> {
        role.check_registered()?;
        Self::exec_self(role.name, environment, role.is_service)
    }

    pub(crate) fn exec_self(name: &str, environment: &[(&str, String)], inherit_stderr: bool) -> io::Result<Self> {
        let (channel, child_channel) = Channel::pair()?;
        let mut command = Command::new(system::get_executable_path()?);
        command
            .arg0(name)
            .env_clear()
            .envs(environment.iter().map(|(name, value)| (name, value)))
            .stdin(child_channel)
            .stdout(Stdio::null())
            .stderr(if inherit_stderr { Stdio::inherit() } else { Stdio::null() })
            // Outside the foreground process group, so that Ctrl-C does not abort observations in progress.
            .process_group(0);
        Ok(Self::from_child(Pid::from_raw(spawn_from_persistent_thread(command)?.id() as i32), channel))
    }

    pub(crate) fn from_child(pid: Pid, channel: Channel) -> Self {
        Self { pid, channel, exit_reason: None }
    }

    /// Whether the process still has its end of the channel open.
    pub fn is_alive(&self) -> bool {
        !self.channel.is_hung_up(PollTimeout::ZERO)
    }

    /// Kills the process unless it is already exiting, reaps its group, and returns the exit reason.
    pub fn terminate(&mut self) -> ExitReason {
        *self.exit_reason.get_or_insert_with(|| {
            // The child is not yet reaped, so its pid cannot have been reused.
            let _ = killpg(self.pid, Signal::SIGKILL);
            let wait_results = std::iter::repeat_with(|| waitpid(Pid::from_raw(-self.pid.as_raw()), None));
            let reaped = wait_results.filter(|result| *result != Err(Errno::EINTR)).map_while(Result::ok);
            reaped.filter_map(|status| classify_wait_status(self.pid, status)).last().unwrap_or(ExitReason::Crashed)
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.terminate();
    }
}

/// The parent-death signal is sent when the thread that spawned a child, or its fork server, exits. So every child is
/// spawned from one thread that runs until the process exits.
fn spawn_from_persistent_thread(command: Command) -> io::Result<Child> {
    type SpawnRequest = (Command, mpsc::Sender<io::Result<Child>>);
    static SPAWN_REQUESTS: LazyLock<mpsc::Sender<SpawnRequest>> = LazyLock::new(|| {
        let (sender, requests) = mpsc::channel::<SpawnRequest>();
        std::thread::spawn(|| requests.into_iter().try_for_each(|(mut command, reply)| reply.send(command.spawn())));
        sender
    });
    let (reply, child) = mpsc::channel();
    SPAWN_REQUESTS.send((command, reply)).map_err(io::Error::other)?;
    child.recv().map_err(io::Error::other)?
}

/// Returns `None` if `status` belongs to a process other than `pid`.
fn classify_wait_status(pid: Pid, status: WaitStatus) -> Option<ExitReason> {
    (status.pid() == Some(pid)).then_some(match status {
        WaitStatus::Exited(_, 0) => ExitReason::Clean,
        WaitStatus::Signaled(_, Signal::SIGSYS, _) => ExitReason::ForbiddenCall,
        WaitStatus::Signaled(_, Signal::SIGABRT, _) => ExitReason::Aborted,
        WaitStatus::Signaled(_, Signal::SIGXCPU, _) => ExitReason::CpuLimitExceeded,
        WaitStatus::Signaled(_, Signal::SIGKILL | Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP, _) => {
            ExitReason::Killed
        }
        _ => ExitReason::Crashed,
    })
}
