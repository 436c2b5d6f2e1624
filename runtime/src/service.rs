//! A trusted process that outlives a document, such as the gateway or the mediator.

use std::fmt::Display;
use std::os::fd::BorrowedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ipc::Timeout;
use sandbox::{Process, Role};
use schemas::chat::{Failure, FailureKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub struct Service {
    role: Role,
    process: Mutex<Process>,
}

impl Service {
    /// Starts `role`, sends it `setup` with `descriptors`, and returns its first reply.
    pub fn start<Reply: DeserializeOwned>(
        role: Role,
        environment: &[(&str, String)],
        setup: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(Self, Reply), Failure> {
        let service =
            Self { role, process: Process::start(&role, environment).map_err(to_process_failure(&role))?.into() };
        service.send_message(setup, descriptors)?;
        let reply = service.lock_process().channel.receive().map_err(to_process_failure(&role))?;
        Ok((service, reply))
    }

    pub(crate) fn send_message(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> Result<(), Failure> {
        self.lock_process().channel.send_with(message, descriptors).map_err(to_process_failure(&self.role))
    }

    pub fn check_alive(&self) -> Result<(), Failure> {
        if self.lock_process().is_alive() {
            Ok(())
        } else {
            Err(to_process_failure(&self.role)("the process has exited"))
        }
    }

    /// Closes the connection, and waits up to `timeout` for the service to exit.
    pub(crate) fn shut_down(&self, timeout: Duration) {
        let channel = &self.lock_process().channel;
        let _ = channel.shut_down_writing().and_then(|()| channel.receive_within::<()>(&mut Timeout::new(timeout)));
    }

    fn lock_process(&self) -> MutexGuard<'_, Process> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// For `map_err`, on any error in starting or communicating with a process that is still trusted.
pub fn to_process_failure<E: Display>(role: &Role) -> impl Fn(E) -> Failure + use<E> {
    let name = role.name;
    move |cause| Failure::new(FailureKind::ProcessDied, format!("{name}: {cause}"))
}

/// The only environment variables that a service which uses TLS inherits.
pub(crate) fn get_certificate_variables() -> Vec<(&'static str, String)> {
    ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?))).collect()
}
