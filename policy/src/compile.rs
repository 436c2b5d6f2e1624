//! Checks a task file and compiles it.

use std::collections::BTreeMap;

use schemas::contract::Contract;
use schemas::placeholder::is_valid_name;

use crate::call_table::QUERY_SOURCE;
use crate::compile_tool::{compile_tool, parse_timeout, require};
use crate::error::TaskProblem::*;
use crate::error::{TaskError, TaskProblem};
use crate::output_rules::check_path;
use crate::policy::{CallRules, Policy, Tool};
use crate::provenance::{DOCUMENT_ORIGIN, list_document_keys};
use crate::task_file::{MAX_STEPS_LIMIT, SEND_DATA, TaskFile};

/// A checked task. Only [`Task::compile`] constructs one. It has no `Debug`, since it holds the private values.
#[derive(Clone)]
#[non_exhaustive]
pub struct Task {
    pub goal: String,
    pub contract: Option<Contract>,
    pub model: Option<String>,
    pub max_steps: u32,
    /// By name.
    pub private_values: BTreeMap<String, String>,
    pub policy: Policy,
}

impl Task {
    pub fn compile(file: &TaskFile, rules: CallRules) -> Result<Self, TaskError> {
        require(!file.goal.trim().is_empty(), EmptyGoal).map_err(locate("goal"))?;
        require(file.contract.is_some() || file.query.is_some(), MissingContract).map_err(locate("contract"))?;
        require((1..=MAX_STEPS_LIMIT).contains(&file.max_steps), MaxStepsOutOfRange(file.max_steps))
            .map_err(locate("max_steps"))?;
        Ok(Self {
            goal: file.goal.clone(),
            contract: file.contract.clone(),
            model: file.model.clone(),
            max_steps: file.max_steps,
            private_values: file.private.clone(),
            policy: compile_policy(file, rules)?,
        })
    }
}

/// Compiles everything but the goal, the contract and the planner's own limits.
pub fn compile_policy(file: &TaskFile, rules: CallRules) -> Result<Policy, TaskError> {
    require(file.max_calls > 0, ZeroMaxCalls).map_err(locate("max_calls"))?;
    let capacity_bits = file.query.map(|query| query.capacity_bits);
    if let Some(bits) = capacity_bits {
        require((0.0..=f64::MAX).contains(&bits), InvalidCapacity(bits)).map_err(locate("query.capacity_bits"))?;
    }
    for (name, value) in &file.private {
        require(is_valid_name(name), InvalidName(name.clone())).map_err(locate("private"))?;
        require(!value.trim().is_empty(), EmptyPrivateValue).map_err(locate(format!("private.{name}")))?;
    }
    for (name, server) in &file.servers {
        let result = require(!server.command.is_empty(), EmptyCommand);
        result
            .and(require(!server.trusted || file.query.is_some(), NeedsQuery("trusted")))
            .map_err(locate(format!("servers.{name}")))?;
    }
    let server_start_timeout = parse_timeout(file.timeout_seconds).map_err(locate("the task"))?;
    let mut tools = BTreeMap::new();
    for (name, entry) in &file.tools {
        require(is_valid_name(name), InvalidName(name.clone())).map_err(locate("tools"))?;
        tools.insert(name.clone(), compile_tool(file, name, entry, rules).map_err(locate(format!("tools.{name}")))?);
    }
    for (name, tool) in &file.tools {
        let mut entries = tool.target_sources.values().flatten();
        entries
            .try_for_each(|entry| link_target_source(entry, file, &mut tools))
            .map_err(locate(format!("tools.{name}")))?;
    }
    tools.iter().try_for_each(|(name, tool)| tool.output.check_item_path().map_err(locate(format!("tools.{name}"))))?;
    Ok(Policy {
        tools,
        servers: file.servers.clone(),
        max_calls: file.max_calls,
        server_start_timeout,
        rules,
        capacity_bits,
    })
}

/// Compiles a policy that allows each session one call: a `send_data` to `url`.
pub fn compile_webhook_policy(url: &str) -> Result<Policy, TaskProblem> {
    let file = serde_json::json!({"max_calls": 1, "tools": {SEND_DATA: {"allow": [url]}}});
    let file = serde_json::from_value(file).expect("the value is a valid policy file");
    compile_policy(&file, CallRules::Current).map_err(|error| error.problem)
}

/// Checks one entry of `target_sources`, and records its path with the tool whose output it names.
fn link_target_source(entry: &str, file: &TaskFile, tools: &mut BTreeMap<String, Tool>) -> Result<(), TaskProblem> {
    let invalid = || InvalidTargetSource(entry.into());
    let Some((origin, path)) = entry.split_once(':') else { return require(entry == QUERY_SOURCE, invalid()) };
    check_path(path)?;
    if origin == DOCUMENT_ORIGIN {
        return require(list_document_keys().iter().any(|key| path.strip_prefix('/') == Some(key)), invalid());
    }
    let output = &mut tools.get_mut(origin).ok_or_else(invalid)?.output;
    // The path that `item_id` implies does not count: it would make a whole list one item.
    if let (Some(index), None) = (path.find("/*"), &file.tools[origin].item_path) {
        return Err(MissingItemPath {
            entry: entry.into(),
            tool: origin.into(),
            suggestion: format!("{}/*", &path[..index]),
        });
    }
    output.target_paths.push(path.into());
    Ok(())
}

fn locate(key: impl Into<String>) -> impl FnOnce(TaskProblem) -> TaskError {
    move |problem| TaskError { key: key.into(), problem }
}
