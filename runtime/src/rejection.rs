//! Why a document gave no record, or lost a quote.

use std::fmt;

use schemas::chat::Failure;
use schemas::contract::Extracted;
use schemas::{UntrustedText, escape};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ExtractionError {
    /// The document was rejected. Counts as a valid observation.
    #[error("rejected: {0}")]
    Rejected(#[from] Rejection),
    /// The model or a process failed. The same document may succeed later.
    #[error(transparent)]
    Failed(#[from] Failure),
}

/// For the operator alone. No planner is run on a rejected document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{}", reason.escaped())]
pub struct Rejection {
    pub kind: RejectionKind,
    pub reason: UntrustedText,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RejectionKind {
    /// The file has no readable text, or exceeds a limit.
    Unreadable,
    /// The reply or the indices are not one of the contract's records.
    Malformed,
    /// The worker's model replied with a tool call.
    ToolCall,
    /// The worker sent the gateway a request that its grant does not cover.
    ForbiddenRequest,
    /// The seccomp filter killed the worker.
    ForbiddenSystemCall,
    OutOfMemory,
    OutOfTime,
    /// The worker crashed, or did not send exactly one well-formed report.
    Crashed,
    /// Another process killed the worker. In an experiment this is a failure instead.
    Killed,
}

impl ExtractionError {
    pub fn new_rejection(kind: RejectionKind, reason: impl ToString) -> Self {
        Rejection { kind, reason: UntrustedText::from_truncated(reason) }.into()
    }
}

/// Returns whether any quote was dropped. `source` names the document or the output.
pub fn warn_of_dropped_quotes(source: &str, extracted: &Extracted) -> bool {
    for pointer in &extracted.dropped_quotes {
        let field = if pointer.is_empty() { "the record".into() } else { escape(pointer) };
        tracing::warn!(
            "{source}: the quote for {field} does not occur in it, and was dropped; mark a summary or a draft \"x-quote\": \"generated\""
        );
    }
    !extracted.dropped_quotes.is_empty()
}

impl fmt::Display for RejectionKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
