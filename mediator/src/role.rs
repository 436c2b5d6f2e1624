//! The mediator process, and the process that lists what MCP servers offer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ipc::{Channel, ChannelError};
use policy::{Policy, ServerEntry};
use sandbox::Role;
use serde::{Deserialize, Serialize};
use tokio::runtime::{Builder, Runtime};

use crate::audit_log::AuditLog;
use crate::error::StartError;
use crate::private_values::PrivateValues;
use crate::provider::{Mode, Providers, ServerContext, list_server_tools};
use crate::session::{Mediator, serve_session};

/// Receives a [`Setup`] with its log's descriptor, and replies with a `Result<Vec<String>, StartError>`, which names the
/// tools that differ from their pins. Then receives [`schemas::mediator::OpenSessionRequest`]s.
pub const ROLE: Role = Role { name: "arrowslit:mediator", is_service: true, main: run_mediator };
/// Receives a [`ListingSetup`], and replies with a `Result<Vec<policy::Pin>, StartError>` of every tool that is offered.
pub const LISTING_ROLE: Role = Role { name: "arrowslit:pin", is_service: true, main: run_listing };

/// Has no `Debug`, since it holds the private values.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub policy: Policy,
    pub private_values: BTreeMap<String, String>,
    pub mode: Mode,
}

#[derive(Serialize, Deserialize)]
pub struct ListingSetup {
    pub servers: BTreeMap<String, ServerEntry>,
    pub context: ServerContext,
    pub start_timeout: Duration,
}

fn run_mediator(supervisor: &Channel) -> Result<(), ChannelError> {
    let (Setup { policy, private_values, mode }, [log]) = supervisor.receive_with()?;
    let (runtime, private_values) = (create_runtime()?, Arc::new(PrivateValues::new(private_values)));
    let (providers, withheld_tools) = match runtime.block_on(Providers::start(&policy, mode, &private_values)) {
        Ok(started) => started,
        Err(error) => return supervisor.send(&Err::<(), _>(error)),
    };
    supervisor.send(&Ok::<_, StartError>(withheld_tools))?;
    let mediator = Arc::new(Mediator { policy, private_values, log: AuditLog(log.into()), providers, runtime });
    while let Ok((request, [client])) = supervisor.receive_with() {
        let mediator = Arc::clone(&mediator);
        std::thread::Builder::new().spawn(move || serve_session(&mediator, request, &client.into()))?;
    }
    mediator.runtime.block_on(mediator.providers.shut_down());
    Ok(())
}

fn run_listing(supervisor: &Channel) -> Result<(), ChannelError> {
    let (ListingSetup { servers, context, start_timeout }, []) = supervisor.receive_with()?;
    supervisor.send(&create_runtime()?.block_on(list_server_tools(&servers, &context, start_timeout)))
}

fn create_runtime() -> std::io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(1).enable_all().build()
}
