//! The fork server: an idle process from which workers and planners are forked.
//!
//! An exec of this program takes four times as long as a fork, mostly to relocate the parsers' tables. A fork of the
//! supervisor would inherit its secrets. The fork server is started by exec and never receives a job, a document or an
//! environment, so its forks contain no more data than a fresh exec.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::unistd::{Pid, setpgid};

use ipc::{Channel, ChannelError};

use crate::{Process, Role, system};

/// The fork server's `argv[0]`. The padding reserves space for a fork to overwrite it with its role's name.
pub(crate) const PROCESS_TITLE: &str =
    "arrowslit:template                                                              ";

/// Starts the server process on first use, and restarts it if it has exited.
#[derive(Debug, Default)]
pub struct ForkServer(Mutex<Option<Process>>);

impl ForkServer {
    /// Starts a fresh child of this process in `role`, which must not be a service.
    pub fn fork_process(&self, role: &Role) -> Result<Process, ChannelError> {
        role.check_registered()?;
        let mut server_process = self.lock_process();
        if let Some(child) = server_process.as_ref().and_then(|server| request_fork(server, role).ok()) {
            return Ok(child);
        }
        request_fork(server_process.insert(Process::exec_self(PROCESS_TITLE, &[], false)?), role)
    }

    /// Terminates the server process. Forks share its address space layout, so later forks get a newly randomized one.
    pub fn discard_process(&self) {
        self.lock_process().take();
    }

    fn lock_process(&self) -> MutexGuard<'_, Option<Process>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn request_fork(server: &Process, role: &Role) -> Result<Process, ChannelError> {
    let (channel, child_channel) = Channel::pair()?;
    server.channel.send_with(&role.name, &[child_channel.as_fd()])?;
    let pid: Result<i32, String> = server.channel.receive()?;
    let pid = Pid::from_raw(pid.map_err(io::Error::other)?);
    // The child starts in the server's process group, so that it is killed with the server if its pid is never
    // received.
    setpgid(pid, pid)?;
    Ok(Process::from_child(pid, channel))
}

/// The fork server's main loop. Returns `Ok` only in a forked child.
pub(crate) fn serve_fork_requests(supervisor: &Channel) -> Result<(), ChannelError> {
    system::isolate_process()?;
    loop {
        let (name, [connection]): (String, _) = supervisor.receive_with()?;
        let Some(pid) = system::fork_sibling(&name, connection).transpose() else { return Ok(()) };
        supervisor.send(&pid.map(Pid::as_raw).map_err(|error| error.to_string()))?;
    }
}
