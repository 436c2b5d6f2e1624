//! Compares a policy's MCP tools with those that their server offers.

use policy::{Pin, Policy, Provider, Tool};
use schemas::escape;
use serde_json::{Value, json};

use crate::error::{ServerError, StartError};

/// Refuses a tool that the server lacks, or whose every call the server would refuse. Returns the names of the tools that
/// differ from their pins.
pub fn check_server_tools(policy: &Policy, server: &str, offered_tools: &[Pin]) -> Result<Vec<String>, StartError> {
    let mut withheld_tools = Vec::new();
    for (name, tool) in policy.get_tools() {
        let remote_name = match &tool.provider {
            Provider::Mcp { server: own_server, remote_name } if own_server == server => remote_name,
            _ => continue,
        };
        if tool.pin.as_ref().is_some_and(|pin| !offered_tools.contains(pin)) {
            withheld_tools.push(name.clone());
            continue;
        }
        let input_schema = &find_offered_tool(offered_tools, server, remote_name)?.input_schema;
        let required = input_schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let missing = Vec::from_iter(
            required
                .filter(|argument| !tool.declares_argument(argument) && !tool.fixed_arguments.contains_key(*argument)),
        );
        if let Some(argument) = missing.first() {
            return Err(StartError::UndeclaredRequiredArgument {
                tool: name.clone(),
                argument: (*argument).into(),
                parameters_toml: suggest_parameters(tool, input_schema, &missing),
            });
        }
    }
    Ok(withheld_tools)
}

pub fn find_offered_tool<'a>(offered_tools: &'a [Pin], server: &str, remote_name: &str) -> Result<&'a Pin, StartError> {
    let tools = offered_tools.iter().filter(|tool| tool.server == server);
    tools.clone().find(|tool| tool.remote_name == remote_name).ok_or_else(|| {
        let error = ServerError::MissingTool {
            tool: remote_name.into(),
            offered_tools: tools.map(|tool| escape(&tool.remote_name)).collect(),
        };
        StartError::Server { server: server.into(), error }
    })
}

/// The tool's own `parameters` with each required argument added, as an inline TOML table. Only names and types are taken
/// from the server, so that pasting it shows the planner none of the server's descriptions.
fn suggest_parameters(tool: &Tool, input_schema: &Value, missing: &[&str]) -> String {
    let mut parameters = tool.parameters.clone();
    let mut all_required = parameters["required"].as_array().cloned().unwrap_or_default();
    for argument in missing {
        let declared_type = input_schema["properties"][argument].get("type").filter(|kind| !kind.is_null());
        parameters["properties"][argument] = declared_type.map_or(json!({}), |kind| json!({"type": kind}));
        all_required.push((*argument).into());
    }
    parameters["required"] = all_required.into();
    toml::Value::try_from(parameters).map_or_else(|error| format!("({error})"), |table| table.to_string())
}
