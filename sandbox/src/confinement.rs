//! Confines a child process and reports the result to its supervisor.

use ipc::{Channel, ChannelError};

use crate::system;

/// Confines this process, which must be single-threaded, to its open descriptors and memory allocation. Sends a
/// `Result<Layers, String>` to `supervisor`, and returns `Ok` only if confinement is active.
pub fn confine_and_report(supervisor: &Channel) -> Result<(), ChannelError> {
    let layers = system::confine_process();
    supervisor.send(&layers.as_ref().map_err(ToString::to_string))?;
    layers.map(drop).map_err(ChannelError::Io)
}
