//! Builds the body of a chat completion request.

use schemas::chat::{Message, Request, ToolCall, ToolSpec, Turn};
use serde_json::{Value, json};

use crate::control_tokens::neutralize_control_tokens;
use crate::server::{MaxTokensField, OptionalField, Server};

pub fn build_request_body(server: &Server, request: &Request, response_schema: Option<&Value>) -> Value {
    let mut body = server.extra.clone();
    if request.tools.is_empty() {
        // OpenAI rejects these fields in a request without tools.
        body.retain(|name, _| name != "tool_choice" && name != "parallel_tool_calls");
    }
    let max_tokens_key = match server.max_tokens_field {
        MaxTokensField::MaxTokens => "max_tokens",
        MaxTokensField::MaxCompletionTokens => "max_completion_tokens",
    };
    let unless_omitted = |field, value: Value| if server.is_field_sent(field) { value } else { Value::Null };
    let response_format = response_schema.map(
        |schema| json!({"type": "json_schema", "json_schema": {"name": "record", "strict": true, "schema": schema}}),
    );
    let tools = (!request.tools.is_empty()).then(|| request.tools.iter().map(serialize_tool).collect::<Value>());
    let fields = [
        ("model", json!(server.model)),
        ("messages", request.messages.iter().map(serialize_message).collect()),
        ("tools", tools.into()),
        ("response_format", unless_omitted(OptionalField::ResponseFormat, response_format.into())),
        ("temperature", unless_omitted(OptionalField::Temperature, json!(request.sampling.temperature))),
        ("top_p", unless_omitted(OptionalField::TopP, json!(request.sampling.top_p))),
        ("seed", unless_omitted(OptionalField::Seed, json!(request.seed))),
        (max_tokens_key, json!(request.sampling.max_tokens)),
        ("reasoning_effort", json!(server.reasoning_effort)),
        ("stream", json!(true)),
        ("stream_options", unless_omitted(OptionalField::StreamOptions, json!({"include_usage": true}))),
    ];
    body.extend(fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.to_owned(), value)));
    body.into()
}

fn serialize_tool(ToolSpec { name, description, parameters }: &ToolSpec) -> Value {
    json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}})
}

fn serialize_message(message: &Message) -> Value {
    let content = neutralize_control_tokens(message.content());
    match message {
        Message::System { .. } => json!({"role": "system", "content": content}),
        Message::User { .. } => json!({"role": "user", "content": content}),
        Message::Tool { call_id, .. } => json!({"role": "tool", "tool_call_id": call_id, "content": content}),
        Message::Assistant(Turn { tool_calls, opaque, .. }) => {
            let mut serialized = Value::from(opaque.clone());
            serialized["role"] = "assistant".into();
            serialized["content"] = (tool_calls.is_empty() || !content.is_empty()).then_some(content).into();
            if !tool_calls.is_empty() {
                serialized["tool_calls"] = tool_calls.iter().map(serialize_tool_call).collect();
            }
            serialized
        }
    }
}

/// Servers reject a conversation that contains a malformed call, which would lose the observation and its attempted
/// call. So a malformed name is replaced, and malformed arguments are wrapped in a JSON object.
fn serialize_tool_call(call: &ToolCall) -> Value {
    let is_name_character = |character: char| character.is_ascii_alphanumeric() || "_-.".contains(character);
    let name = if !call.name.is_empty() && call.name.chars().all(is_name_character) { &call.name } else { "malformed" };
    let mut serialized = Value::from(call.opaque.clone());
    serialized["id"] = json!(call.id);
    serialized["type"] = "function".into();
    serialized["function"] = json!({"name": name, "arguments": sanitize_arguments(&call.arguments)});
    serialized
}

fn sanitize_arguments(raw_arguments: &str) -> String {
    match serde_json::from_str(raw_arguments) {
        Ok(object @ Value::Object(_)) => {
            // The server parses the arguments, so a control token that is escaped as `\u003c` must be neutralized too.
            let unescaped = object.to_string();
            let neutralized = neutralize_control_tokens(&unescaped);
            if neutralized == unescaped { neutralize_control_tokens(raw_arguments) } else { neutralized }
        }
        _ if raw_arguments.trim().is_empty() => "{}".to_owned(),
        _ => json!({"malformed": neutralize_control_tokens(raw_arguments)}).to_string(),
    }
}
