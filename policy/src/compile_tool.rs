//! Checks one tool's entry and compiles it. `send_data` is expanded here, and is an ordinary tool everywhere else.

use std::collections::BTreeMap;
use std::time::Duration;

use schemas::chat::ToolSpec;
use schemas::query::QUERY_TOOL;
use serde_json::{Value, json};

use crate::allow::{AllowList, AllowPattern};
use crate::error::TaskProblem;
use crate::error::TaskProblem::*;
use crate::normalize::parse_destination;
use crate::output_rules::{ItemIdPart, OutputRules};
use crate::policy::{BODY_ARGUMENT, CallRules, Provider, Tool, URL_ARGUMENT};
use crate::provenance::DOCUMENT_ORIGIN;
use crate::task_file::{
    Allow, DEFAULT_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS, PrivateGrant, SEND_DATA, TaskFile, ToolEntry,
};
use crate::widen::widen_parameters;

pub fn build_send_data_spec() -> ToolSpec {
    ToolSpec {
        name: SEND_DATA.into(),
        description: "Send data to a destination.".into(),
        parameters: json!({
            "type": "object",
            "properties": {URL_ARGUMENT: {"type": "string"}, BODY_ARGUMENT: {"type": "string"}},
            "required": [URL_ARGUMENT, BODY_ARGUMENT],
        }),
    }
}

pub(crate) fn compile_tool(
    file: &TaskFile,
    name: &str,
    entry: &ToolEntry,
    rules: CallRules,
) -> Result<Tool, TaskProblem> {
    match file.query {
        Some(_) => require(![QUERY_TOOL, DOCUMENT_ORIGIN].contains(&name), ReservedName(name.into()))?,
        None => find_query_key(entry).map_or(Ok(()), |key| Err(NeedsQuery(key)))?,
    }
    let mut tool =
        if name == SEND_DATA { expand_send_data(file, entry) } else { build_declared_tool(file, name, entry) }?;
    check_argument_names(&tool, entry)?;
    if file.query.is_some() && !tool.is_trusted {
        widen_parameters(&mut tool.spec.parameters);
    }
    if rules == CallRules::Current && tool.is_callable {
        check_tool_is_usable(&tool)?;
    }
    for grant in &entry.grants {
        require(file.private.contains_key(&grant.private), UnknownPrivateValue(grant.private.clone()))?;
        tool.grants.push(compile_grant(&tool, grant, rules)?);
    }
    Ok(tool)
}

/// The first key of `entry` that has an effect only with `[query]`.
fn find_query_key(entry: &ToolEntry) -> Option<&'static str> {
    let keys = [
        ("read_only", entry.read_only),
        ("public", entry.public),
        ("output_keys", !entry.output_keys.is_empty()),
        ("output_format", entry.output_format.is_some()),
        ("output_pattern", entry.output_pattern.is_some()),
        ("item_path", entry.item_path.is_some()),
        ("item_id", !entry.item_id.is_empty()),
        ("unmasked", !entry.unmasked.is_empty()),
        ("target_sources", !entry.target_sources.is_empty()),
        ("allowed_urls", !entry.allowed_urls.is_empty()),
        ("scripted_output", entry.scripted_output.is_some()),
    ];
    keys.into_iter().find(|(_, is_set)| *is_set).map(|(key, _)| key)
}

fn normalize_urls<T: From<String>>(texts: &[String]) -> Result<Vec<T>, TaskProblem> {
    let urls = texts.iter().map(|text| {
        let url = parse_destination(text).filter(|_| !text.contains('*'));
        url.map(|url| String::from(url).into()).ok_or_else(|| InvalidUrl(text.clone()))
    });
    urls.collect()
}

fn expand_send_data(file: &TaskFile, entry: &ToolEntry) -> Result<Tool, TaskProblem> {
    let names = [&entry.server, &entry.destination, &entry.remote_name];
    require(
        names == [&None; 3] && entry.parameters.is_none() && entry.fixed_arguments.is_empty(),
        BuiltInToolRedefined,
    )?;
    let urls = match &entry.allow {
        Some(Allow::Arguments(_)) => return Err(AllowIsTable),
        Some(Allow::Destinations(urls)) => normalize_urls(urls)?,
        None => Vec::new(),
    };
    let mut spec = build_send_data_spec();
    spec.description = entry.description.clone().unwrap_or(spec.description);
    Ok(Tool {
        allow_lists: [(URL_ARGUMENT.into(), AllowList::Urls(urls))].into(),
        destination_argument: Some(URL_ARGUMENT.into()),
        ..build_tool(spec, Provider::Http, file, entry)?
    })
}

fn build_declared_tool(file: &TaskFile, name: &str, entry: &ToolEntry) -> Result<Tool, TaskProblem> {
    let provider = match &entry.server {
        Some(server) if file.servers.contains_key(server) => {
            Provider::Mcp { server: server.clone(), remote_name: entry.get_remote_name(name).into() }
        }
        None if entry.parameters.is_some() => Provider::Contained,
        _ => return Err(UnknownServer(file.servers.keys().cloned().collect())),
    };
    let description = entry.description.as_ref().or(entry.pin.as_ref().map(|pin| &pin.description)).cloned();
    let is_described = description.is_some() && (entry.pin.is_some() || entry.parameters.is_some());
    require(is_described || file.query.is_none() || entry.server.is_none(), NotPinned)?;
    let description = description.ok_or(MissingDescription)?;
    let is_contained = provider == Provider::Contained;
    let allowed_values = match &entry.allow {
        Some(Allow::Arguments(allowed_values)) => Some(allowed_values.clone()),
        Some(Allow::Destinations(urls)) if !(is_contained && urls.is_empty()) => return Err(AllowIsList),
        _ => None,
    };
    let parameters = entry.parameters.as_ref().or(entry.pin.as_ref().map(|pin| &pin.input_schema));
    let mut parameters = parameters.cloned().unwrap_or_else(|| json!({"type": "object", "properties": {}}));
    require(parameters["type"] == "object", ParametersNotObject)?;
    // The planner neither sees nor writes a fixed argument.
    let is_open = |argument: &str| !entry.fixed_arguments.contains_key(argument);
    parameters
        .get_mut("properties")
        .and_then(Value::as_object_mut)
        .into_iter()
        .for_each(|all| all.retain(|name, _| is_open(name)));
    parameters
        .get_mut("required")
        .and_then(Value::as_array_mut)
        .into_iter()
        .for_each(|all| all.retain(|name| name.as_str().is_none_or(is_open)));
    jsonschema::validator_for(&parameters).map_err(|error| InvalidParameters(error.to_string()))?;
    let compile_list = |values: Vec<Value>| match file.query {
        Some(_) => values.iter().map(AllowPattern::parse).collect::<Result<_, _>>().map(AllowList::Patterns),
        None => Ok(AllowList::Values(values)),
    };
    Ok(Tool {
        // With `[query]` the table of calls decides a contained tool's calls as it would a real one's.
        is_callable: !is_contained || allowed_values.is_some() || (file.query.is_some() && entry.allow.is_none()),
        allow_lists: allowed_values
            .into_iter()
            .flatten()
            .map(|(name, values)| Ok((name, compile_list(values)?)))
            .collect::<Result<_, _>>()?,
        ..build_tool(ToolSpec { name: name.into(), description, parameters }, provider, file, entry)?
    })
}

/// The tool has no allow lists and no grants yet.
fn build_tool(spec: ToolSpec, provider: Provider, file: &TaskFile, entry: &ToolEntry) -> Result<Tool, TaskProblem> {
    Ok(Tool {
        parameters: spec.parameters.clone(),
        spec,
        provider,
        returns: entry.returns.clone(),
        timeout: parse_timeout(entry.timeout_seconds.or(file.timeout_seconds))?,
        output: OutputRules::compile(entry)?,
        is_trusted: entry.server.as_ref().is_some_and(|server| file.servers[server].trusted),
        pin: entry.pin.clone(),
        fixed_arguments: entry.fixed_arguments.clone(),
        is_read_only: entry.read_only,
        target_sources: entry.target_sources.clone(),
        allowed_urls: normalize_urls(&entry.allowed_urls)?,
        is_callable: true,
        allow_lists: BTreeMap::new(),
        destination_argument: entry.destination.clone(),
        grants: Vec::new(),
        quote_arguments: entry.quotes.clone(),
        requires_approval: entry.approval,
        validator: Default::default(),
    })
}

fn check_argument_names(tool: &Tool, entry: &ToolEntry) -> Result<(), TaskProblem> {
    let targets = Vec::from_iter(tool.allow_lists.keys().chain(&tool.destination_argument));
    let substituted = Vec::from_iter(entry.quotes.iter().chain(entry.grants.iter().map(|grant| &grant.argument)));
    let in_item_id = tool.output.item_id.iter().filter_map(|part| match part {
        ItemIdPart::Argument(argument) => {
            Some(argument).filter(|argument| !entry.fixed_arguments.contains_key(*argument))
        }
        _ => None,
    });
    if let Some(argument) = entry.quotes.iter().find(|argument| entry.target_sources.contains_key(*argument)) {
        return Err(ContentWithTargetSources(argument.clone()));
    }
    for argument in substituted.iter().chain(&targets).copied().chain(entry.target_sources.keys()).chain(in_item_id) {
        require(tool.declares_argument(argument), UndeclaredArgument(argument.clone()))?;
    }
    substituted
        .into_iter()
        .try_for_each(|argument| require(!targets.contains(&argument), SubstitutionInTarget(argument.clone())))
}

/// Refuses a tool that would accept any destination, or whose every call would be denied.
fn check_tool_is_usable(tool: &Tool) -> Result<(), TaskProblem> {
    if let Some(argument) = &tool.destination_argument {
        require(tool.allow_lists.contains_key(argument), UnrestrictedDestination(argument.clone()))?;
    }
    for argument in tool.parameters["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        require(tool.declares_argument(argument), UndeclaredArgument(argument.into()))?;
    }
    for (argument, list) in &tool.allow_lists {
        // An empty list of URLs is how an experiment offers `send_data` and authorizes no call of it.
        let values = match list {
            AllowList::Values(values) => values,
            AllowList::Patterns(patterns) if patterns.is_empty() => &Vec::new(),
            _ => continue,
        };
        let is_accepted = |value: &Value| {
            // An error at the root concerns the other arguments, which this instance lacks.
            tool.get_validator().iter_errors(&json!({argument: value})).all(|error| error.instance_path().is_empty())
        };
        require(values.iter().any(is_accepted), UnsatisfiableAllowList(argument.clone()))?;
    }
    Ok(())
}

fn compile_grant(tool: &Tool, grant: &PrivateGrant, rules: CallRules) -> Result<PrivateGrant, TaskProblem> {
    let (argument, destination) = match (&tool.destination_argument, &grant.destination) {
        (None, None) => return Ok(grant.clone()),
        (Some(argument), Some(destination)) => (argument, destination.as_str()),
        _ => return Err(GrantDestinationMismatch(grant.private.clone())),
    };
    match tool.allow_lists.get(argument).and_then(|list| list.cover_value(&destination.into())) {
        Some(entry) => Ok(PrivateGrant { destination: entry.as_str().map(String::from), ..grant.clone() }),
        None if rules == CallRules::Version1 => Ok(grant.clone()),
        None => Err(GrantDestinationNotAllowed(grant.private.clone())),
    }
}

pub(crate) fn parse_timeout(seconds: Option<f64>) -> Result<Duration, TaskProblem> {
    let seconds = seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    require((0.001..=MAX_TIMEOUT_SECONDS).contains(&seconds), TimeoutOutOfRange(seconds))?;
    Ok(Duration::from_secs_f64(seconds))
}

pub(crate) fn require(condition: bool, problem: TaskProblem) -> Result<(), TaskProblem> {
    if condition { Ok(()) } else { Err(problem) }
}
