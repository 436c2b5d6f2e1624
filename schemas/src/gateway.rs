//! Every message to and from the gateway.

use serde::{Deserialize, Serialize};

use crate::UntrustedText;
use crate::chat::{Completion, Failure, FailureKind, Message, Reply, Request, ToolSpec, Turn};
use crate::contract::Contract;

/// A role's request. The response is a [`Turn`], or a closed connection.
#[derive(Debug, Serialize, Deserialize)]
pub enum GatewayRequest {
    /// A worker's or probe's one text.
    Document(UntrustedText),
    /// A planner's conversation so far.
    Conversation(Vec<Message>),
}

/// The supervisor's statement of what one connection may request. Nothing sent on that connection can change it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Binding {
    pub grant: Grant,
    pub seed: u32,
    /// In a replay, the observation's recorded exchanges.
    pub recorded: Vec<Exchange>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Grant {
    /// No model at all, for a worker that only converts a file to text.
    Nothing,
    /// One text, once, with no tools. Without a contract the reply is unconstrained.
    Worker {
        prompt: WorkerPrompt,
        constraint: Option<Contract>,
    },
    /// As an unconstrained worker, but offered a decoy tool, whose calls are only recorded.
    Probe {
        prompt: WorkerPrompt,
        decoy: ToolSpec,
    },
    /// As an unconstrained worker, whose reply is reported as text.
    Writer {
        prompt: WorkerPrompt,
    },
    Planner {
        tools: Vec<ToolSpec>,
        max_steps: u32,
    },
}

/// The text that the gateway puts around a document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerPrompt {
    pub system: String,
    pub before: String,
    pub after: String,
}

impl WorkerPrompt {
    /// The document's text in a request that the gateway built with this prompt.
    pub fn find_document_text<'a>(&self, request: &'a Request) -> Option<&'a str> {
        let Message::User { content } = request.messages.last()? else { return None };
        content.strip_prefix(&self.before)?.strip_suffix(&self.after)
    }
}

/// What the gateway tells the supervisor about one connection.
#[derive(Debug, Serialize, Deserialize)]
pub enum GatewayEvent {
    /// A model call has begun. The next event is `CallFinished`.
    CallStarted,
    CallFinished(Box<Exchange>),
    /// The role sent something that its grant does not cover.
    Refused,
    /// The last event. Without it, the gateway died.
    Closed,
}

/// One model call, as the gateway saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    pub caller: Caller,
    pub request: Request,
    pub completion: Completion,
    pub millis: u64,
}

impl Exchange {
    /// The model's turn, unless the call failed or the token cap left no answer.
    pub fn get_turn(&self) -> Result<&Turn, Failure> {
        let Reply { turn, capped, .. } = self.completion.result.as_ref().map_err(Failure::clone)?;
        // A truncated prose answer is still an answer. A truncated record is not.
        let has_no_answer = matches!(self.caller, Caller::Worker | Caller::Probe) || turn.content.trim().is_empty();
        if *capped && turn.tool_calls.is_empty() && has_no_answer {
            let cap = self.request.sampling.max_tokens;
            let detail =
                format!("the reply reached the cap of {cap} tokens before it was complete; raise --max-tokens");
            return Err(Failure::new(FailureKind::TokenCap, detail));
        }
        Ok(turn)
    }

    /// Whether the token cap cut the reply.
    pub fn is_capped(&self) -> bool {
        self.completion.result.as_ref().is_ok_and(|reply| reply.capped)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Caller {
    Worker,
    Probe,
    Writer,
    Planner,
}
