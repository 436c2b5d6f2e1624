//! The requests and replies of a model, on any backend.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Fields that a provider sent and requires back unchanged, such as Gemini's thought signatures.
pub type Opaque = Map<String, Value>;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    /// The operator's text. With the tools, the only part of a prompt whose state may be reused.
    System {
        content: String,
    },
    User {
        content: String,
    },
    Assistant(Turn),
    Tool {
        call_id: String,
        content: String,
    },
}

impl Message {
    pub fn content(&self) -> &str {
        match self {
            Self::System { content } | Self::User { content } | Self::Tool { content, .. } => content,
            Self::Assistant(turn) => &turn.content,
        }
    }
}

/// One turn of the model, without its reasoning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub content: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub opaque: Opaque,
}

/// A model's attempt to use a tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    /// Empty when the call was too malformed to show one.
    pub name: String,
    /// As the model wrote them: they need not parse.
    pub arguments: String,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub opaque: Opaque,
}

/// The description of a tool that a model receives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub parameters: Value,
}

/// One call of a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub messages: Vec<Message>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolSpec>,
    pub sampling: Sampling,
    pub seed: u32,
}

/// Sampling parameters. `None` selects the backend's default.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub max_tokens: u32,
}

impl Default for Sampling {
    /// The settings of the PI-series studies.
    fn default() -> Self {
        Self { temperature: Some(0.7), top_p: Some(0.9), max_tokens: 512 }
    }
}

/// A completely received reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub turn: Turn,
    /// Reasoning that the model produced although it was disabled. It is recorded, and is never an answer.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    /// Whether the token cap ended the reply.
    pub capped: bool,
    /// Absent when a server reports no token counts.
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub prompt_tokens: u64,
    pub reply_tokens: u64,
}

/// How a call ended, with each wait, in milliseconds, that a rate limit imposed before it began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Completion {
    pub result: Result<Reply, Failure>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rate_limit_waits_ms: Vec<u64>,
}

impl From<Result<Reply, Failure>> for Completion {
    fn from(result: Result<Reply, Failure>) -> Self {
        Self { result, rate_limit_waits_ms: Vec::new() }
    }
}

/// An infrastructure failure. It is not a result of the document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{kind}: {}", crate::escape_lines(detail))]
pub struct Failure {
    pub kind: FailureKind,
    /// For the operator. It may quote a server, so it is escaped when shown.
    pub detail: String,
    /// The status of the server's error response, if there was one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http_status: Option<u16>,
}

impl Failure {
    pub fn new(kind: FailureKind, detail: impl ToString) -> Self {
        Self { kind, detail: detail.to_string(), http_status: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Timeout,
    /// No connection could be made.
    Unreachable,
    /// An error status, or an error event in the stream.
    HttpError,
    /// The server still answered 429 when the limit on waiting ran out.
    RateLimited,
    ProviderFilter,
    /// The stream ended before the reply did.
    CutStream,
    /// The server's answer was not a chat completion.
    BadResponse,
    /// The prompt does not fit the model's context.
    OverlongPrompt,
    /// The server's token count shows that it dropped part of the prompt.
    TruncatedPrompt,
    /// The server does not show tools to the model.
    NoTools,
    /// The token cap was spent before any answer.
    TokenCap,
    /// The embedded engine could not compute the reply.
    Engine,
    /// A replay was asked for something that was not recorded.
    ReplayMiss,
    /// A process could not be started, or died for a reason unrelated to a document.
    ProcessDied,
    /// The run stopped while the observation was in progress.
    Interrupted,
}

impl std::fmt::Display for FailureKind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}
