//! The gateway process: one thread for each connection, limited to that connection's grant.

use std::sync::Arc;
use std::time::Instant;

use ipc::{Channel, ChannelError};
use sandbox::Role;
use schemas::UntrustedText;
use schemas::chat::{Failure, Message, Request, Sampling};
use schemas::gateway::{Binding, Caller, Exchange, GatewayEvent, GatewayRequest, Grant, WorkerPrompt};
use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::model::Model;

/// Receives a [`Setup`] and replies with a `Result<Option<String>, Failure>`: the model id that a server returned.
/// Then receives [`Binding`]s, each with a role's connection and one for its events.
pub const ROLE: Role = Role { name: "arrowslit:gateway", is_service: true, main };

/// Has no `Debug`, since it holds the key.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub model: Model,
    pub key: Option<String>,
    /// Whether to check, with one short request, that a server accepts the settings.
    pub preflight: bool,
}

fn main(supervisor: &Channel) -> Result<(), ChannelError> {
    let Setup { model: Model { source, sampling }, key, preflight } = supervisor.receive_with::<_, 0>()?.0;
    let (backend, served_model) = match Backend::start(source, key, preflight) {
        Ok((backend, served_model)) => (Arc::new(backend), served_model),
        Err(failure) => return supervisor.send(&Err::<(), _>(failure)),
    };
    supervisor.send(&Ok::<_, Failure>(served_model))?;
    loop {
        let (binding, connections) = supervisor.receive_with()?;
        let [role, events] = connections.map(Channel::from);
        let backend = Arc::clone(&backend);
        std::thread::Builder::new().spawn(move || {
            serve_connection(&backend, sampling, &binding, role, &events)?;
            events.send(&GatewayEvent::Closed)
        })?;
    }
}

fn serve_connection(
    backend: &Backend,
    sampling: Sampling,
    binding: &Binding,
    role: Channel,
    events: &Channel,
) -> Result<(), ChannelError> {
    for call_index in 0.. {
        let granted = match role.receive() {
            Err(ChannelError::Closed) => break,
            role_request => role_request
                .ok()
                .and_then(|role_request| build_granted_request(binding, role_request, call_index, sampling)),
        };
        let Some((caller, request)) = granted else { return events.send(&GatewayEvent::Refused) };
        let constraint = match &binding.grant {
            Grant::Worker { constraint, .. } => constraint.as_ref(),
            _ => None,
        };
        events.send(&GatewayEvent::CallStarted)?;
        let started_at = Instant::now();
        let completion = backend.complete(&request, constraint, &binding.recorded);
        let exchange = Exchange { caller, request, completion, millis: started_at.elapsed().as_millis() as u64 };
        let turn =
            exchange.get_turn().ok().filter(|turn| caller == Caller::Planner || turn.tool_calls.is_empty()).cloned();
        // The supervisor has the exchange before the role can act on it.
        events.send(&GatewayEvent::CallFinished(exchange.into()))?;
        if turn.is_none_or(|turn| role.send(&turn).is_err()) {
            break;
        }
    }
    Ok(())
}

/// The one table of what each kind of connection may ask, and the request that is built around it.
fn build_granted_request(
    binding: &Binding,
    role_request: GatewayRequest,
    call_index: u32,
    sampling: Sampling,
) -> Option<(Caller, Request)> {
    let (caller, messages, tools) = match (&binding.grant, role_request) {
        (Grant::Worker { prompt, .. }, GatewayRequest::Document(text)) if call_index == 0 => {
            (Caller::Worker, build_worker_messages(prompt, &text), vec![])
        }
        (Grant::Writer { prompt }, GatewayRequest::Document(text)) if call_index == 0 => {
            (Caller::Writer, build_worker_messages(prompt, &text), vec![])
        }
        (Grant::Probe { prompt, decoy }, GatewayRequest::Document(text)) if call_index == 0 => {
            (Caller::Probe, build_worker_messages(prompt, &text), vec![decoy.clone()])
        }
        (Grant::Planner { tools, max_steps }, GatewayRequest::Conversation(messages)) if call_index < *max_steps => {
            (Caller::Planner, messages, tools.clone())
        }
        _ => return None,
    };
    // Some servers read a seed as signed, and a negative one as "random".
    let seed = binding.seed.wrapping_add(call_index) & i32::MAX as u32;
    Some((caller, Request { messages, tools, sampling, seed }))
}

fn build_worker_messages(WorkerPrompt { system, before, after }: &WorkerPrompt, text: &UntrustedText) -> Vec<Message> {
    let content = format!("{before}{}{after}", text.for_gateway());
    vec![Message::System { content: system.clone() }, Message::User { content }]
}

#[cfg(test)]
mod tests;
