//! The model calls of one document or one observation.

use std::os::fd::OwnedFd;

use ipc::{Channel, ChannelError, Timeout};
use sandbox::{Layers, Process, Role};
use schemas::chat::{Failure, FailureKind};
use schemas::gateway::{Binding, Exchange, GatewayEvent, Grant};
use serde::Serialize;

use crate::gateway_client::GatewayClient;
use crate::service::to_process_failure;
use crate::worker_launcher::WorkerLauncher;

/// Connects confined processes to a gateway, and records what the gateway reports of them.
pub struct ModelSession<'a> {
    pub(crate) launcher: &'a WorkerLauncher,
    gateway: &'a GatewayClient,
    seed: u32,
    /// With a gateway that replays a recording, the only replies that it can give.
    pub recorded_exchanges: &'a [Exchange],
    /// Every model call so far, in order.
    pub exchanges: Vec<Exchange>,
    /// The confinement of the last process started.
    pub layers: Option<Layers>,
    /// The total time to wait for the model, on any backend.
    pub timeout: Timeout,
}

/// What the gateway has reported about one role's connection.
pub(crate) struct ConnectionMonitor {
    pub events: Channel,
    pub is_closed: bool,
    pub was_refused: bool,
    pub has_tool_call: bool,
    failure: Option<Failure>,
}

impl<'a> ModelSession<'a> {
    pub fn new(launcher: &'a WorkerLauncher, gateway: &'a GatewayClient, seed: u32) -> Self {
        Self {
            launcher,
            gateway,
            seed,
            recorded_exchanges: &[],
            exchanges: Vec::new(),
            layers: None,
            timeout: Timeout::NONE,
        }
    }

    /// A session with the same settings and no exchanges, for a worker that runs beside others. Workers with
    /// different values of `seed_offset` never make equal requests, which a replay could not tell apart.
    pub(crate) fn create_sibling(&self, seed_offset: usize) -> Self {
        Self { seed: self.seed.wrapping_add(seed_offset as u32), exchanges: Vec::new(), layers: None, ..*self }
    }

    /// Starts `role` with `document`, if any, and a connection to the gateway that is limited to `grant`.
    pub(crate) fn start_role(
        &mut self,
        role: &Role,
        job: &impl Serialize,
        document: Option<OwnedFd>,
        grant: Grant,
    ) -> Result<(Process, ConnectionMonitor), Failure> {
        let binding = Binding { grant, seed: self.seed, recorded: self.recorded_exchanges.to_vec() };
        let (connection, events) = self.gateway.open_connection(&binding)?;
        let (process, layers) =
            self.launcher.launch_role(role, job, document.into_iter().chain([connection]).collect())?;
        self.layers = Some(layers);
        Ok((
            process,
            ConnectionMonitor { events, is_closed: false, was_refused: false, has_tool_call: false, failure: None },
        ))
    }

    /// Receives the gateway's next event. If that is the start of a model call, waits for its end.
    pub(crate) fn receive_event(&mut self, monitor: &mut ConnectionMonitor) -> Result<(), Failure> {
        let event = monitor.events.receive_within(&mut self.timeout).map_err(|error| match error {
            ChannelError::TimedOut => {
                Failure::new(FailureKind::Timeout, "model response incomplete at the timeout\nhelp: raise --timeout")
            }
            error => to_process_failure(&models::ROLE)(error),
        });
        match event? {
            GatewayEvent::CallStarted => return self.receive_event(monitor),
            GatewayEvent::CallFinished(exchange) => {
                tracing::debug!(caller = ?exchange.caller, millis = exchange.millis, "model call");
                match exchange.get_turn() {
                    Ok(turn) => monitor.has_tool_call |= !turn.tool_calls.is_empty(),
                    Err(failure) => monitor.failure = Some(failure),
                }
                self.exchanges.push(*exchange);
            }
            GatewayEvent::Refused => monitor.was_refused = true,
            GatewayEvent::Closed => monitor.is_closed = true,
        }
        Ok(())
    }

    /// Receives the remaining events of a role that has exited, and fails if any of its model calls did.
    pub(crate) fn drain_events(&mut self, monitor: &mut ConnectionMonitor) -> Result<(), Failure> {
        while !monitor.is_closed {
            self.receive_event(monitor)?;
        }
        monitor.failure.take().map_or(Ok(()), Err)
    }
}
