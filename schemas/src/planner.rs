//! Every message between a planner and the supervisor. Nothing that a planner receives has a variant for untrusted text.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::audit::{DenialCode, Rule};
use crate::chat::ToolSpec;
use crate::contract::Contract;
use crate::masked::MaskedOutput;
use crate::placeholder::SessionTag;

/// Sent with the descriptor of a connection to the gateway.
#[derive(Debug, Serialize, Deserialize)]
pub struct PlannerJob {
    pub instructions: PlannerInstructions,
    /// Present if the task has `[query]`.
    pub tag: Option<SessionTag>,
    pub contract: Option<Contract>,
    pub documents: Vec<PlannerDocument>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannerDocument {
    /// Present if the task has `[query]`.
    pub handles: Option<MaskedOutput>,
    /// Present if the task has a contract.
    pub record: Option<EncodedRecord>,
}

/// The operator's and the program's own words.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannerInstructions {
    pub system: String,
    pub goal: String,
    pub tools: Vec<ToolSpec>,
    pub tool_replies: ToolReplies,
    /// The contract of each tool that returns records, by the tool's name.
    pub returns: BTreeMap<String, Contract>,
    pub max_steps: u32,
}

/// The fixed text for each [`ToolResult`] that is not a record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolReplies {
    pub done: String,
    pub refused: String,
    pub failed: String,
    pub unknown: String,
    pub rejected: String,
    /// With `[query]`: what to do after a denial, by the name of its [`Rule`] or else of its [`DenialCode`].
    pub denials: BTreeMap<String, String>,
}

/// A record as indices, which the planner decodes again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EncodedRecord {
    pub bytes: Vec<u8>,
    /// Added to each quote's slot, so that quotes of different records have different indices.
    pub first_quote_index: u32,
}

/// A request to use a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolRequest {
    pub tool: String,
    /// As the model wrote them: they need not parse.
    pub arguments: String,
}

/// All that a planner learns from a call. It holds records, handle indices, and text that the operator wrote, pinned or
/// trusts. The variants from `Denied` on occur only with `[query]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToolResult {
    Done,
    Refused,
    Failed,
    /// The call may or may not have taken effect.
    Unknown,
    /// The tool's output, read by a worker against the tool's `returns`.
    Record(EncodedRecord),
    /// The call completed, and its output was rejected.
    Rejected,
    /// `argument_index` counts the `properties` of the tool's parameters.
    Denied {
        code: DenialCode,
        rule: Option<Rule>,
        argument_index: Option<usize>,
    },
    Output(MaskedOutput),
    /// The call failed, and this is the handle of the error message.
    Error(u32),
    /// The output, as a JSON object, of a server that the operator marked `trusted`.
    TrustedOutput(String),
    /// The answer of one worker. `contract` is the planner's own, or the tool's `returns`. `None` is a rejection.
    Answer {
        contract: Contract,
        record: Option<EncodedRecord>,
    },
    /// The answers of `for_each`, in order.
    Answers {
        contract: Contract,
        records: Vec<Option<EncodedRecord>>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum PlannerMessage {
    /// The reply is a [`ToolResult`].
    Call(ToolRequest),
    Answer(String),
    OutOfSteps,
}
