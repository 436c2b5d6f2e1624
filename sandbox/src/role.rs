//! The roles that a child process can run in.

use std::io;
use std::sync::Mutex;

use ipc::{Channel, ChannelError};

/// The name and entry point of a type of child process.
#[derive(Clone, Copy)]
pub struct Role {
    /// The process's `argv[0]`, as `ps` shows it.
    pub name: &'static str,
    /// A service is multi-threaded, and runs until its channel closes. Any other role is single-threaded, and is killed
    /// when the supervisor exits.
    pub is_service: bool,
    /// The entry point, which receives the channel to the supervisor.
    pub main: fn(&Channel) -> Result<(), ChannelError>,
}

/// The names of the roles that `main` dispatches. A child started in any other role would run the parent's `main`, and
/// start children recursively.
static REGISTERED_ROLES: Mutex<Vec<&str>> = Mutex::new(Vec::new());

impl Role {
    pub(crate) fn register_name(&self) {
        REGISTERED_ROLES.lock().expect("the mutex is not poisoned").push(self.name);
    }

    pub(crate) fn check_registered(&self) -> io::Result<()> {
        if REGISTERED_ROLES.lock().expect("the mutex is not poisoned").contains(&self.name) {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "role {:?} is not registered in this program\nhelp: call arrowslit::enter() first in main",
            self.name
        )))
    }
}
