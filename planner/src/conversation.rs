//! Builds a planner's prompts. An audit runs this same code to rebuild them.

use schemas::chat::{Message, Turn};
use schemas::contract::DecodeError;
use schemas::placeholder::SessionTag;
use schemas::planner::{PlannerInstructions, PlannerJob, ToolResult};

use crate::render::{render_document, render_result};

pub struct Conversation<'a> {
    pub(crate) instructions: &'a PlannerInstructions,
    tag: Option<SessionTag>,
    messages: Vec<Message>,
}

impl<'a> Conversation<'a> {
    /// Decodes each record again, and renders it from the contract's own strings.
    pub fn from_job(job: &'a PlannerJob) -> Result<Self, DecodeError> {
        let lines = job.documents.iter().map(|document| Ok(render_document(job, document)?.to_string()));
        Ok(Self {
            tag: job.tag,
            ..Self::new(&job.instructions, &lines.collect::<Result<Vec<_>, DecodeError>>()?.join("\n"))
        })
    }

    /// Any `input` follows the goal in the user's turn.
    pub fn new(instructions: &'a PlannerInstructions, input: &str) -> Self {
        let content =
            if input.is_empty() { instructions.goal.clone() } else { format!("{}\n\n{input}", instructions.goal) };
        let messages = vec![Message::System { content: instructions.system.clone() }, Message::User { content }];
        Self { instructions, tag: None, messages }
    }

    /// Appends the model's turn, and the result of each of its calls.
    pub fn append_turn(&mut self, turn: Turn, results: &[ToolResult]) -> Result<(), DecodeError> {
        let mut replies = Vec::new();
        for (call, result) in turn.tool_calls.iter().zip(results) {
            replies.push(Message::Tool {
                call_id: call.id.clone(),
                content: render_result(self.instructions, self.tag, &call.name, result)?,
            });
        }
        self.messages.push(Message::Assistant(turn));
        self.messages.extend(replies);
        Ok(())
    }

    pub fn get_messages(&self) -> &[Message] {
        &self.messages
    }
}
