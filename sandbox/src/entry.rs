//! The child's side: selects the role from `argv[0]`, and runs it.

use std::os::fd::{FromRawFd, OwnedFd};

use nix::poll::PollTimeout;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use ipc::{Channel, ChannelError};

use crate::{Role, fork_server, system};

/// If this process was started in one of `roles`, runs that role and never returns. Call it first in `main`, once for
/// each set of roles.
pub fn dispatch_role(roles: &[Role]) {
    // In the fork server, only the forked children return from this call, each with its role's name as `argv[0]`.
    if has_process_title(fork_server::PROCESS_TITLE)
        && fork_server::serve_fork_requests(open_supervisor_channel()).is_err()
    {
        exit_immediately(true);
    }
    if let Some(role) = roles.iter().find(|role| has_process_title(role.name)) {
        exit_immediately(run_role(role).is_err());
    }
    roles.iter().for_each(Role::register_name);
}

/// If this process is the fork server, calls `initialize` once, so that every fork inherits the result. Call it before
/// [`dispatch_role`]. `initialize` must not open descriptors or start threads.
pub fn prepare_fork_server(initialize: fn()) {
    if has_process_title(fork_server::PROCESS_TITLE) {
        initialize();
    }
}

fn has_process_title(name: &str) -> bool {
    std::env::args_os().next().is_some_and(|title| title == name)
}

fn run_role(role: &Role) -> Result<(), ChannelError> {
    system::isolate_process()?;
    let supervisor = open_supervisor_channel();
    if role.is_service {
        std::thread::spawn(|| kill_group_on_hangup(supervisor));
    } else {
        // If the supervisor exited before this call, the role finds its channel closed.
        system::set_parent_death_signal()?;
    }
    (role.main)(supervisor)
}

fn open_supervisor_channel() -> &'static Channel {
    // SAFETY: a child's connection is at descriptor 0, no role reads standard input, and this owner is never dropped.
    Box::leak(Box::new(unsafe { OwnedFd::from_raw_fd(0) }.into()))
}

fn exit_immediately(has_failed: bool) -> ! {
    // SAFETY: `_exit` has no preconditions. It skips the exit handlers, whose system calls are not allowed.
    unsafe { libc::_exit(has_failed.into()) }
}

/// Kills a service and its process group when the supervisor closes the channel, even if the service is busy.
fn kill_group_on_hangup(supervisor: &Channel) {
    while !supervisor.is_hung_up(PollTimeout::NONE) {}
    let _ = kill(Pid::from_raw(0), Signal::SIGKILL);
}
