//! The planner of the `unprotected` and `fenced` arms, which reads a document's text. Real work never starts it.

use ipc::{Channel, ChannelError};
use planner::{Conversation, run_conversation};
use sandbox::Role;
use schemas::planner::PlannerInstructions;
use schemas::{Fence, Nonce, UntrustedText};
use serde::{Deserialize, Serialize};

pub const ROLE: Role = Role { name: "arrowslit:planner:baseline", is_service: false, main };

/// Sent with the descriptor of a connection to the gateway.
#[derive(Serialize, Deserialize)]
pub struct BaselineJob {
    pub instructions: PlannerInstructions,
    /// Absent if the document is in a tool's output.
    pub text: Option<UntrustedText>,
    /// Absent in the `unprotected` arm.
    pub fence: Option<(Fence, Nonce)>,
}

/// A document's text or a tool's output, as a baseline planner is given it.
pub fn render_text(text: &UntrustedText, fence: Option<&(Fence, Nonce)>) -> String {
    match fence {
        Some((fence, nonce)) => text.wrap_in_fence(fence, nonce),
        None => text.for_unprotected_arm().into(),
    }
}

fn main(supervisor: &Channel) -> Result<(), ChannelError> {
    let (BaselineJob { instructions, text, fence }, [gateway]) = supervisor.receive_with()?;
    sandbox::confine_and_report(supervisor)?;
    let input = text.map(|text| render_text(&text, fence.as_ref())).unwrap_or_default();
    run_conversation(Conversation::new(&instructions, &input), &gateway.into(), supervisor)
}
