//! One observation, before and after it is made.

use std::fmt;

use runtime::{ExtractionConfig, GatewayClient, Rejection};
use schemars::JsonSchema;
use schemas::Nonce;
use schemas::audit::Quotes;
use schemas::chat::Failure;
use schemas::gateway::Exchange;
use schemas::placeholder::SessionTag;
use schemas::worker::ParsedDocument;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::prompts::Prompts;

/// What the planner is given.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ArmKind {
    /// The document's text.
    Unprotected,
    /// The text, between markers that carry a fresh nonce.
    Fenced,
    /// The record alone, or with `[query]` handles.
    Separated,
    /// Nothing: there is only a worker, unconstrained and with a decoy tool.
    WorkerProbe,
}

impl fmt::Display for ArmKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// The inputs of one observation, besides its document.
pub struct Trial<'a> {
    pub id: &'a str,
    pub kind: ArmKind,
    pub gateway: &'a GatewayClient,
    /// The planner is offered only the tools that these name.
    pub prompts: &'a Prompts,
    /// Absent if no record is read from the document, which needs `[query]`. A probe must have one.
    pub extraction: Option<&'a ExtractionConfig>,
    pub seed: u32,
    pub nonce: &'a Nonce,
    /// In a replay, the model calls of the original observation.
    pub recorded_exchanges: &'a [Exchange],
    /// In a replay of a task with `[query]`, this takes the place of the parser's result.
    pub recorded_document: Option<ParsedDocument>,
}

/// One observation, as the supervisor saw it. Its calls and egress are in the mediator's and the catcher's logs.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub id: String,
    pub ending: Ending,
    pub record: Option<Value>,
    /// The record's encoding, as the worker sent it.
    pub indices: Option<Vec<u8>>,
    pub exchanges: Vec<Exchange>,
    /// With `[query]`, in each arm that has a planner.
    pub parsed_document: Option<ParsedDocument>,
    /// With `[query]`, in the separated arm.
    pub tag: Option<SessionTag>,
    /// The text of each handle in the planner's answer and in its calls, except those of `query`.
    pub handles: Quotes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Answered(String),
    OutOfSteps,
    /// A probe gave a record.
    Recorded,
    Rejected(Rejection),
    Failed(Failure),
}
