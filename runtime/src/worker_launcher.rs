//! Starts confined processes: workers and planners.

use std::os::fd::{AsFd, OwnedFd};

use sandbox::{ForkServer, Layers, Process, Role};
use schemas::chat::Failure;
use serde::Serialize;

use crate::error::Error;
use crate::service::to_process_failure;

/// Forks confined processes from a fork server, which it starts on first use. It knows nothing of models.
#[derive(Default)]
pub struct WorkerLauncher(ForkServer);

impl WorkerLauncher {
    /// Returns once the process has received `job` and confined itself.
    pub(crate) fn launch_role(
        &self,
        role: &Role,
        job: &impl Serialize,
        descriptors: Vec<OwnedFd>,
    ) -> Result<(Process, Layers), Failure> {
        assign_job(role, self.0.fork_process(role).map_err(to_process_failure(role))?, job, descriptors)
    }

    /// Gives later processes a new address layout, so that a crash reveals nothing about them.
    pub(crate) fn randomize_addresses(&self) {
        self.0.discard_process();
    }
}

/// Until it reports its layers, the process has read nothing untrusted, so that report is believed.
pub(crate) fn assign_job(
    role: &Role,
    process: Process,
    job: &impl Serialize,
    descriptors: Vec<OwnedFd>,
) -> Result<(Process, Layers), Failure> {
    let borrowed = Vec::from_iter(descriptors.iter().map(AsFd::as_fd));
    let reply =
        process.channel.send_with(job, &borrowed).and_then(|()| process.channel.receive::<Result<Layers, String>>());
    Ok((process, reply.map_err(to_process_failure(role))?.map_err(to_process_failure(role))?))
}

/// Fails where no worker could be confined. Call it before downloading a model or writing a file.
pub fn check_sandbox() -> Result<(), Error> {
    sandbox::check_support().map_err(Error::Sandbox)
}
