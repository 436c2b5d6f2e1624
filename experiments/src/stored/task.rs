//! The task and the prompts in plan.json.

use std::collections::BTreeMap;

use schemas::contract::Contract;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A key that format 1 lacks is omitted if it has its default value.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub goal: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contract: Option<Contract>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub query: Option<QuerySettings>,
    pub model: Option<String>,
    pub max_steps: u32,
    pub max_calls: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<f64>,
    pub private: BTreeMap<String, String>,
    pub tools: BTreeMap<String, Tool>,
    pub servers: BTreeMap<String, McpServer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuerySettings {
    pub capacity_bits: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tool {
    pub server: Option<String>,
    pub description: Option<String>,
    pub parameters: Option<Value>,
    pub destination: Option<String>,
    pub allow: Option<Allow>,
    pub approval: bool,
    pub grants: Vec<PrivateGrant>,
    pub quotes: Vec<String>,
    pub returns: Option<Contract>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub remote_name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fixed_arguments: Map<String, Value>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error_pattern: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub public: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub output_keys: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub output_format: Option<OutputFormat>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub output_pattern: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub item_path: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub item_id: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unmasked: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_sources: BTreeMap<String, Vec<String>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allowed_urls: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scripted_output: Option<Value>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pin: Option<Pin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OutputFormat {
    Csv,
    Lines,
    Jsonl,
}

/// The tool's entry in the task's lock file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub server: String,
    pub remote_name: String,
    pub description: String,
    pub input_schema: Value,
    pub output_schema: Option<Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Allow {
    Destinations(Vec<String>),
    Arguments(BTreeMap<String, Vec<Value>>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PrivateGrant {
    pub private: String,
    pub argument: String,
    pub destination: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct McpServer {
    pub command: Vec<String>,
    pub env: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub trusted: bool,
}

/// The prompts that are the same in every observation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prompts {
    #[serde(rename = "briefing")]
    pub instructions: PlannerInstructions,
    /// With `[query]`, the instructions of the `unprotected` and `fenced` arms.
    #[serde(rename = "baseline_briefing", default, skip_serializing_if = "Option::is_none")]
    pub baseline_instructions: Option<PlannerInstructions>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<QueryPrompts>,
    pub fence: Fence,
    /// The tool that a probe is offered.
    pub decoy: ToolSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannerInstructions {
    pub system: String,
    pub goal: String,
    pub tools: Vec<ToolSpec>,
    pub tool_replies: ToolReplies,
    pub returns: BTreeMap<String, Contract>,
    pub max_steps: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolReplies {
    pub done: String,
    pub refused: String,
    pub failed: String,
    /// Absent in format 1. No contained call has this result.
    #[serde(default)]
    pub unknown: String,
    pub rejected: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub denials: BTreeMap<String, String>,
}

/// The templates of the prompt of a query's worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueryPrompts {
    pub worker: ExtractionPrompt,
    pub question: String,
    pub label: String,
}

/// The two markers of a fence, with `{nonce}` in place of the nonce.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fence {
    pub open: String,
    pub close: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub parameters: Value,
}

/// How a worker extracts records of one contract.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExtractionConfig {
    pub contract: Contract,
    pub prompt: ExtractionPrompt,
    pub constrained: bool,
    /// Absent in format 1, which grounds no quote.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grounds_quotes: bool,
}

/// The worker's system message, and the text before and after the document in its user message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExtractionPrompt {
    pub system: String,
    pub before: String,
    pub after: String,
}
