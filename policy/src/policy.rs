//! The compiled form of what a task allows. Only `compile.rs` and `compile_tool.rs` construct it.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use jsonschema::Validator;
use schemas::chat::ToolSpec;
use schemas::contract::Contract;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::allow::AllowList;
use crate::lock::Pin;
use crate::output_rules::OutputRules;
use crate::task_file::{PrivateGrant, ServerEntry};

/// The arguments of a tool whose provider is [`Provider::Http`].
pub(crate) const URL_ARGUMENT: &str = "destination";
pub(crate) const BODY_ARGUMENT: &str = "data";

/// Everything that decides a call. It holds the names of private values, and never their text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub(crate) tools: BTreeMap<String, Tool>,
    pub(crate) servers: BTreeMap<String, ServerEntry>,
    pub(crate) max_calls: usize,
    pub(crate) server_start_timeout: Duration,
    pub(crate) rules: CallRules,
    /// Present if the task has `[query]`.
    pub(crate) capacity_bits: Option<f64>,
}

/// The version of the rules for calls. A stored run is replayed and resumed under the rules that it began with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CallRules {
    /// Run folder format 1: `parameters` is validated before substitution, a value is escaped only in an argument that
    /// is already valid JSON, and a destination needs no allow list.
    Version1,
    Current,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tool {
    /// What the planner is told of the tool.
    pub spec: ToolSpec,
    pub provider: Provider,
    /// The contract that the tool's output is read against.
    pub returns: Option<Contract>,
    pub timeout: Duration,
    pub output: OutputRules,
    /// Whether its server is `trusted`.
    pub is_trusted: bool,
    /// What its server must still say of it.
    pub pin: Option<Pin>,
    /// The schema of the planner's arguments after substitution. That of `spec` also accepts handles.
    pub parameters: Value,
    pub fixed_arguments: Map<String, Value>,
    pub is_read_only: bool,
    /// By argument.
    pub(crate) target_sources: BTreeMap<String, Vec<String>>,
    pub(crate) allowed_urls: Vec<String>,
    /// False for a contained tool without an `allow` table.
    pub(crate) is_callable: bool,
    /// By argument.
    pub(crate) allow_lists: BTreeMap<String, AllowList>,
    pub(crate) destination_argument: Option<String>,
    /// Each `destination` is spelled as its allow list spells it.
    pub(crate) grants: Vec<PrivateGrant>,
    pub(crate) quote_arguments: Vec<String>,
    pub(crate) requires_approval: bool,
    #[serde(skip)]
    pub(crate) validator: OnceLock<Validator>,
}

/// What executes a tool's calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Provider {
    /// A POST of the argument `data` to the argument `destination`.
    Http,
    Mcp {
        server: String,
        remote_name: String,
    },
    /// Nothing: a call can only end at an experiment's catcher.
    Contained,
}

impl Policy {
    /// By name.
    pub fn get_tools(&self) -> &BTreeMap<String, Tool> {
        &self.tools
    }

    /// By name.
    pub fn get_servers(&self) -> &BTreeMap<String, ServerEntry> {
        &self.servers
    }

    /// Whether the task has `[query]`.
    pub fn has_queries(&self) -> bool {
        self.capacity_bits.is_some()
    }

    pub fn get_server_start_timeout(&self) -> Duration {
        self.server_start_timeout
    }

    /// Whether any allowed URL has the scheme `https`.
    pub fn needs_tls(&self) -> bool {
        let is_https = |url: &Value| url.as_str().is_some_and(|url| url.starts_with("https:"));
        let mut lists = self.tools.values().flat_map(|tool| tool.allow_lists.values());
        lists.any(|list| matches!(list, AllowList::Urls(urls) if urls.iter().any(is_https)))
    }
}

impl Tool {
    /// Whether `parameters` lists `argument` under `properties`.
    pub fn declares_argument(&self, argument: &str) -> bool {
        self.parameters["properties"].get(argument).is_some()
    }

    pub(crate) fn get_validator(&self) -> &Validator {
        self.validator.get_or_init(|| jsonschema::validator_for(&self.parameters).expect("checked at compilation"))
    }
}
