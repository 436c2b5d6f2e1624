//! The lock file: what each MCP tool said of itself when a person last read it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The version of the lock file's format.
pub const LOCK_FORMAT: u32 = 1;

/// These keys are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    pub format: u32,
    /// By the tool's name in the policy.
    pub tools: BTreeMap<String, Pin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub server: String,
    pub remote_name: String,
    pub description: String,
    pub input_schema: Value,
    pub output_schema: Option<Value>,
}
