//! Every message between the mediator and the client of one of its sessions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::audit::{IncompleteReason, LogEntry, Quotes, SessionOrigin};
use crate::contract::{Contract, Quote};
use crate::placeholder::SessionTag;
pub use crate::planner::ToolRequest;
use crate::planner::ToolResult;
use crate::query::WorkerAnswer;
use crate::worker::ParsedDocument;

/// Sent with the descriptor of the session's connection.
#[derive(Serialize, Deserialize)]
pub struct OpenSessionRequest {
    pub session: String,
    /// The names of the policy's tools that this session may call.
    pub offered_tools: Vec<String>,
    /// With a tag, outputs are masked and the session has `query`. The policy must have `[query]`.
    pub tag: Option<SessionTag>,
    /// What each tool returns from a contained mediator, by the tool's name. The default is an empty text.
    pub scripted_outputs: BTreeMap<String, String>,
}

impl OpenSessionRequest {
    /// A session without a tag. `session` names it in the log.
    pub fn new(session: &str, offered_tools: Vec<String>) -> Self {
        Self { session: session.into(), offered_tools, tag: None, scripted_outputs: BTreeMap::new() }
    }
}

#[derive(Serialize, Deserialize)]
pub enum SessionRequest {
    /// Reserves `slot_count` consecutive quote indices for one record. The reply is the first of them, or `None` if the
    /// store is full.
    AddQuotes { slot_count: u32, quotes: Vec<Quote>, dropped_quotes: Vec<String> },
    /// In a session with a tag. The reply is a [`crate::planner::PlannerDocument`], or `None` if the store is full.
    AddDocument(Box<NewDocument>),
    /// The reply is `()`, once the entry is written.
    LogOrigin(SessionOrigin),
    /// The replies are [`CallEvent`]s, up to a `Finished`.
    Call(ToolRequest),
    /// The reply is a [`SessionSummary`].
    Close { answer: Option<String>, incomplete: Vec<IncompleteReason> },
}

#[derive(Serialize, Deserialize)]
pub struct NewDocument {
    /// The file's path, which its sender may have chosen.
    pub name: String,
    pub parsed: ParsedDocument,
    /// The task's contract, the document's record of it, and the JSON pointers of the quotes that were dropped.
    pub answer: Option<(Contract, WorkerAnswer, Vec<String>)>,
}

#[derive(Serialize, Deserialize)]
pub enum CallEvent {
    Logged(LogEntry),
    /// The client replies with an [`Approval`].
    ApprovalRequired(ApprovalRequest),
    /// A live provider is next, and the tool is not read-only. The client replies with `()`, or closes the connection to prevent the call.
    ReadyToDispatch,
    /// The descriptor of a [`crate::query::QueryPlan`] follows. The client replies with the descriptor of the
    /// [`crate::query::QueryAnswers`], or closes the connection.
    QueryRequired,
    /// With `has_output`, which needs a session without a tag, the descriptor of the tool's output follows.
    Finished {
        result: ToolResult,
        has_output: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ApprovalRequest {
    pub request: ToolRequest,
    /// Why the call requires approval.
    pub reason: String,
    /// The quotes that would be substituted.
    pub quotes: Quotes,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Approval {
    Granted,
    Declined,
    /// There is nobody to ask.
    Unavailable,
}

/// For the operator alone.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SessionSummary {
    /// Every quote of the session. With `[query]`, the handles that its calls and its answer hold.
    pub quotes: Quotes,
    /// The answer, with each quote substituted and marked.
    pub untrusted_answer: Option<String>,
}
