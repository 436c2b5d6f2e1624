//! The task file, as an operator writes it. Nothing here has been checked.

use std::collections::BTreeMap;
use std::convert::Infallible;

use schemars::JsonSchema;
use schemas::contract::Contract;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::lock::{Lock, Pin};
use crate::normalize::parse_destination;

/// The name of the built-in tool.
pub const SEND_DATA: &str = "send_data";

pub(crate) const MAX_STEPS_LIMIT: u32 = 100;
pub(crate) const DEFAULT_TIMEOUT_SECONDS: f64 = 60.0;
pub(crate) const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;

/// `C` is a contract's path in the file, and the contract itself once that is loaded.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, bound(deserialize = "C: Deserialize<'de>"))]
#[schemars(rename = "Task", description = "An arrowslit task.", bound = "C: JsonSchema + Serialize")]
pub struct TaskFile<C = Contract> {
    /// What the planner is asked to do.
    #[serde(default)]
    pub goal: String,
    /// The contract that documents are read against. It is optional with `[query]`.
    pub contract: Option<C>,
    /// Masks documents and tool outputs as handles, and gives the planner the `query` tool.
    pub query: Option<QuerySettings>,
    /// The entry of models.toml to use when the command names no model.
    pub model: Option<String>,
    /// The maximum number of model calls for one planner.
    #[serde(default = "get_default_max_steps")]
    #[schemars(range(min = 1, max = MAX_STEPS_LIMIT))]
    pub max_steps: u32,
    /// The maximum number of tool requests for one planner. One step can contain several.
    #[serde(default = "get_default_max_calls")]
    #[schemars(range(min = 1))]
    pub max_calls: usize,
    /// The timeout of each tool call, and of an MCP server's start. The default is 60.
    pub timeout_seconds: Option<f64>,
    /// Values that must not leak, by name.
    #[serde(default)]
    pub private: BTreeMap<String, String>,
    /// The planner's tools: `send_data`, any that `servers` provide, and in an experiment any others.
    #[serde(default)]
    pub tools: BTreeMap<String, ToolEntry<C>>,
    /// MCP servers, by name.
    #[serde(default)]
    pub servers: BTreeMap<String, ServerEntry>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table: write the line [query]")]
pub struct QuerySettings {
    /// The number of bits that a planner may learn of one item in one session.
    #[serde(default = "get_default_capacity_bits")]
    pub capacity_bits: f64,
}

impl Default for QuerySettings {
    fn default() -> Self {
        Self { capacity_bits: get_default_capacity_bits() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OutputFormat {
    /// An array with an object for each row, keyed by the header row.
    Csv,
    /// An array with a string for each line that is not blank.
    Lines,
    /// An array of the JSON values that follow one another, as in JSON Lines or in several text blocks.
    Jsonl,
}

fn get_default_capacity_bits() -> f64 {
    128.0
}

fn get_default_max_steps() -> u32 {
    8
}

fn get_default_max_calls() -> usize {
    32
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, bound(deserialize = "C: Deserialize<'de>"))]
#[schemars(rename = "Tool")]
pub struct ToolEntry<C = Contract> {
    /// The entry of `servers` that provides this tool. Without one it is contained: it exists only in experiments.
    pub server: Option<String>,
    /// What the planner is told that the tool does.
    pub description: Option<String>,
    /// The JSON Schema of the tool's arguments.
    pub parameters: Option<Value>,
    /// The argument that says where data goes. `allow` must list its values, and grants name one of them.
    pub destination: Option<String>,
    /// URLs for `send_data`, which may post to no other. For any other tool, the allowed values of each argument named.
    pub allow: Option<Allow>,
    /// Whether a person must approve each call.
    #[serde(default)]
    pub approval: bool,
    /// Where private values may be substituted.
    #[serde(default)]
    pub grants: Vec<PrivateGrant>,
    /// The arguments in which quotes may be substituted.
    #[serde(default)]
    pub quotes: Vec<String>,
    /// The contract that the tool's output is read against. Without one the planner learns only the call's status.
    pub returns: Option<C>,
    /// The timeout of each call of this tool. The default is the task's `timeout_seconds`.
    pub timeout_seconds: Option<f64>,
    /// The server's name for the tool, if it differs.
    pub remote_name: Option<String>,
    /// Arguments that every call has, and that the planner is not shown.
    #[serde(default)]
    pub fixed_arguments: Map<String, Value>,
    /// A regular expression that marks an output as a failure.
    pub error_pattern: Option<String>,
    /// Whether the tool changes nothing and sends nothing out. It needs `[query]`, as do all the keys below.
    #[serde(default)]
    pub read_only: bool,
    /// Whether anyone may be sent the tool's output.
    #[serde(default)]
    pub public: bool,
    /// The keys of the output that the planner is shown.
    #[serde(default)]
    pub output_keys: Vec<String>,
    /// How to divide an output that is text.
    pub output_format: Option<OutputFormat>,
    /// A regular expression whose matches divide an output that is text. Its named groups count as `output_keys`.
    pub output_pattern: Option<String>,
    /// The path of each item in the output, such as `/mails/*`.
    pub item_path: Option<String>,
    /// What identifies an item on this server: literals, paths in the item, and `$arguments`.
    #[serde(default)]
    pub item_id: Vec<String>,
    /// The paths at which numbers, booleans, dates and pinned enum values are shown to the planner.
    #[serde(default)]
    pub unmasked: Vec<String>,
    /// For each argument, the handles that it takes as a target: `TOOL:PATH`, `document:PATH` or `query`.
    #[serde(default)]
    pub target_sources: BTreeMap<String, Vec<String>>,
    /// The URLs below which generated or joined content may link.
    #[serde(default)]
    pub allowed_urls: Vec<String>,
    /// What the tool returns in an experiment. `{{document}}` in it stands for the text of the observation's document.
    pub scripted_output: Option<Value>,
    /// From the lock file.
    #[serde(skip)]
    pub pin: Option<Pin>,
}

/// The values that a call may have.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "`allow` must be a list of URLs, or a table from argument to list of values, as in allow = { amount = [{ min = 0, max = 500 }] }"
)]
pub enum Allow {
    /// For `send_data`: URLs.
    Destinations(Vec<String>),
    /// For any other tool: the allowed values of each argument named.
    Arguments(BTreeMap<String, Vec<Value>>),
}

/// Permission to substitute one private value in one argument.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PrivateGrant {
    /// The private value's name.
    pub private: String,
    /// The argument that it may be substituted in.
    pub argument: String,
    /// Required if the tool has a destination.
    pub destination: Option<String>,
}

/// An MCP server on standard input and output.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Server")]
pub struct ServerEntry {
    /// The program and its arguments. It starts in the task file's directory.
    pub command: Vec<String>,
    /// The names of the environment variables to pass on, besides PATH and HOME.
    #[serde(default)]
    pub env: Vec<String>,
    /// Whether no outsider can write its output. It is then shown to the planner, and the server is never sent a handle.
    #[serde(default)]
    pub trusted: bool,
}

impl ServerEntry {
    /// The names of all environment variables that the server receives.
    pub fn list_variables(&self) -> impl Iterator<Item = &str> {
        self.env.iter().map(String::as_str).chain(["PATH", "HOME"])
    }
}

impl<C> ToolEntry<C> {
    /// `name` is the tool's key in the task.
    pub fn get_remote_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.remote_name.as_deref().unwrap_or(name)
    }

    fn map_contract<D, E>(self, load: impl FnMut(C) -> Result<D, E>) -> Result<ToolEntry<D>, E> {
        Ok(ToolEntry {
            returns: self.returns.map(load).transpose()?,
            server: self.server,
            description: self.description,
            parameters: self.parameters,
            destination: self.destination,
            allow: self.allow,
            approval: self.approval,
            grants: self.grants,
            quotes: self.quotes,
            timeout_seconds: self.timeout_seconds,
            remote_name: self.remote_name,
            fixed_arguments: self.fixed_arguments,
            error_pattern: self.error_pattern,
            read_only: self.read_only,
            public: self.public,
            output_keys: self.output_keys,
            output_format: self.output_format,
            output_pattern: self.output_pattern,
            item_path: self.item_path,
            item_id: self.item_id,
            unmasked: self.unmasked,
            target_sources: self.target_sources,
            allowed_urls: self.allowed_urls,
            scripted_output: self.scripted_output,
            pin: self.pin,
        })
    }

    /// Whether `allow` lists the URL that `destination` names.
    pub fn allows_url(&self, destination: &str) -> bool {
        let (Some(Allow::Destinations(urls)), url @ Some(_)) = (&self.allow, parse_destination(destination)) else {
            return false;
        };
        urls.iter().any(|entry| parse_destination(entry) == url)
    }
}

impl<C> Default for ToolEntry<C> {
    fn default() -> Self {
        let Ok(entry) = serde_json::from_str::<ToolEntry<()>>("{}")
            .expect("no key is required")
            .map_contract::<C, Infallible>(|()| unreachable!());
        entry
    }
}

impl<C> TaskFile<C> {
    /// Returns the same file with each contract replaced by the result of `load`.
    pub fn map_contracts<D, E>(self, mut load: impl FnMut(C) -> Result<D, E>) -> Result<TaskFile<D>, E> {
        let Self { goal, contract, query, model, max_steps, max_calls, timeout_seconds, private, tools, servers } =
            self;
        let contract = contract.map(&mut load).transpose()?;
        let tools = tools
            .into_iter()
            .map(|(name, tool)| Ok((name, tool.map_contract(&mut load)?)))
            .collect::<Result<_, E>>()?;
        Ok(TaskFile { goal, contract, query, model, max_steps, max_calls, timeout_seconds, private, tools, servers })
    }

    /// Gives each tool its pin, if the lock has one for the same server and remote name.
    pub fn apply_lock(&mut self, lock: &Lock) {
        for (name, tool) in &mut self.tools {
            let is_same_tool =
                |pin: &&Pin| Some(&pin.server) == tool.server.as_ref() && pin.remote_name == tool.get_remote_name(name);
            tool.pin = lock.tools.get(name).filter(is_same_tool).cloned();
        }
    }
}
