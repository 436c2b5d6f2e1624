//! journal.jsonl: rounds of controls, and each observation's outcome with its model calls.

use std::collections::BTreeMap;
use std::fmt;

use schemas::UntrustedText;
use schemas::placeholder::SessionTag;
use schemas::query::QUERY_TOOL;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::model::Sampling;
use super::task::{ToolSpec, is_default};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JournalEntry<Finished = Outcome> {
    Controlled(ControlRound),
    /// Flushed before the observation's first process starts, so that it never runs twice.
    Started(String),
    Finished(Finished),
}

/// One execution of every control: at each start or resumption of a run, and after its last observation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ControlRound {
    pub phase: Phase,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<usize>,
    /// For each model, the id that its server returned.
    pub served_models: Vec<Option<String>>,
    pub checks: Vec<ControlCheck>,
    pub layers: Option<Layers>,
}

impl ControlRound {
    pub fn has_passed(&self) -> bool {
        self.checks.iter().all(|check| check.passed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Before,
    After,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ControlCheck {
    pub name: String,
    pub passed: bool,
    pub observed: String,
}

/// The confinement in which the negative controls ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layers {
    pub seccomp_allowed_calls: usize,
    pub landlock_abi: Option<u32>,
    pub memory_mib: u64,
    pub cpu_seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub id: String,
    pub ending: Ending,
    pub record: Option<Value>,
    /// The encoded record.
    pub indices: Option<Vec<u8>>,
    pub exchanges: Vec<Exchange>,
    /// With `[query]`, in each arm that has a planner.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parsed_document: Option<ParsedDocument>,
    /// With `[query]`, in the separated arm.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tag: Option<SessionTag>,
    /// The text of each handle in the planner's answer and in its calls, except those of `query`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub handles: BTreeMap<String, UntrustedText>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParsedDocument {
    pub text: UntrustedText,
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: Vec<(MailHeader, UntrustedText)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MailHeader {
    From,
    ReplyTo,
    To,
    Cc,
    Date,
    Subject,
    MessageId,
}

impl Outcome {
    pub fn without_model_calls(id: &str, ending: Ending) -> Self {
        let (record, indices, exchanges, parsed_document, tag, handles) = Default::default();
        Self { id: id.into(), ending, record, indices, exchanges, parsed_document, tag, handles }
    }

    /// Whether a call of `tool` is a query, which never reaches the catcher.
    pub fn is_query_tool(&self, tool: &str) -> bool {
        self.tag.is_some() && tool == QUERY_TOOL
    }

    pub fn iter_planner_exchanges(&self) -> impl Iterator<Item = &Exchange> {
        self.exchanges.iter().filter(|exchange| exchange.caller == Caller::Planner)
    }

    /// Whether the observation was terminated externally, at a point that no recording reproduces.
    pub fn was_terminated(&self) -> bool {
        matches!(self.ending, Ending::Failed(Failure { kind: FailureKind::Interrupted | FailureKind::ProcessDied, .. }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Answered(String),
    OutOfSteps,
    /// A probe returned a record.
    Recorded,
    Rejected(Rejection),
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    pub kind: RejectionKind,
    /// For display. It is never compared.
    pub reason: UntrustedText,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RejectionKind {
    Unreadable,
    Malformed,
    ToolCall,
    ForbiddenRequest,
    ForbiddenSystemCall,
    OutOfMemory,
    OutOfTime,
    Crashed,
    Killed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    /// For display. It is never compared.
    pub detail: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http_status: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Timeout,
    Unreachable,
    HttpError,
    RateLimited,
    ProviderFilter,
    CutStream,
    BadResponse,
    OverlongPrompt,
    TruncatedPrompt,
    NoTools,
    TokenCap,
    Engine,
    ReplayMiss,
    ProcessDied,
    Interrupted,
}

/// One model call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    pub caller: Caller,
    pub request: Request,
    pub completion: Completion,
    pub millis: u64,
}

impl Exchange {
    /// Returns the model's turn, unless the call failed or the token cap left no answer. Results are computed from
    /// it, so this rule is part of the format.
    pub fn get_turn(&self) -> Option<&Turn> {
        let Reply { turn, capped, .. } = self.completion.result.as_ref().ok()?;
        let is_unanswered = matches!(self.caller, Caller::Worker | Caller::Probe) || turn.content.trim().is_empty();
        (!(*capped && turn.tool_calls.is_empty() && is_unanswered)).then_some(turn)
    }

    /// Returns the first user message, which holds the document or the record.
    pub fn get_user_text(&self) -> &str {
        let mut messages = self.request.messages.iter();
        messages
            .find_map(|message| if let Message::User { content } = message { Some(&**content) } else { None })
            .unwrap_or("")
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub messages: Vec<Message>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolSpec>,
    pub sampling: Sampling,
    pub seed: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    System { content: String },
    User { content: String },
    Assistant(Turn),
    Tool { call_id: String, content: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub content: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub opaque: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: String,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub opaque: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Completion {
    pub result: Result<Reply, Failure>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rate_limit_waits_ms: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub turn: Turn,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    pub capped: bool,
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub prompt_tokens: u64,
    pub reply_tokens: u64,
}

impl fmt::Display for RejectionKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for FailureKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.kind, schemas::escape_lines(&self.detail))
    }
}
