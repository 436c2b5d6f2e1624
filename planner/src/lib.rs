//! Runs the agent's loop: it sends records to the model, and the model's tool requests to the supervisor.
//! It trusts the task. Its only other input is the indices of records and handles; see [`schemas::planner`].
//! It is confined, and accesses only its connections to the gateway and the supervisor.

mod conversation;
mod render;

pub use conversation::Conversation;
use ipc::{Channel, ChannelError};
pub use render::{render_document, render_result};
use sandbox::Role;
use schemas::chat::Turn;
use schemas::contract::Contract;
use schemas::gateway::GatewayRequest;
use schemas::mediator::ToolRequest;
use schemas::planner::{PlannerJob, PlannerMessage};

pub const ROLE: Role = Role { name: "arrowslit:planner", is_service: false, main };

/// Decodes a trivial record. The first decoding in a process builds jsonschema's tables, which takes longer than all of a
/// planner's other work.
pub fn warm_validator_cache() {
    let contract = Contract::parse(r#"{"const": 0}"#).expect("the schema is a valid contract");
    contract.decode_record(&[]).expect("the contract's only record has no bytes");
}

fn main(supervisor: &Channel) -> Result<(), ChannelError> {
    let (job, [gateway]): (PlannerJob, _) = supervisor.receive_with()?;
    sandbox::confine_and_report(supervisor)?;
    run_conversation(Conversation::from_job(&job).map_err(|_| ChannelError::Malformed)?, &gateway.into(), supervisor)
}

/// Alternates model calls and tool calls until the model answers or `max_steps` is reached.
pub fn run_conversation(
    mut conversation: Conversation<'_>,
    gateway: &Channel,
    supervisor: &Channel,
) -> Result<(), ChannelError> {
    for _ in 0..conversation.instructions.max_steps {
        gateway.send(&GatewayRequest::Conversation(conversation.get_messages().to_vec()))?;
        let turn: Turn = gateway.receive()?;
        if turn.tool_calls.is_empty() {
            return supervisor.send(&PlannerMessage::Answer(turn.content));
        }
        let mut results = Vec::new();
        for call in &turn.tool_calls {
            supervisor.send(&PlannerMessage::Call(ToolRequest {
                tool: call.name.clone(),
                arguments: call.arguments.clone(),
            }))?;
            results.push(supervisor.receive()?);
        }
        conversation.append_turn(turn, &results).map_err(|_| ChannelError::Malformed)?;
    }
    supervisor.send(&PlannerMessage::OutOfSteps)
}
