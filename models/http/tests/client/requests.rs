use schemas::chat::{Message, Request, ToolSpec, Turn};
use scripted::{Received, Response};
use serde_json::{Value, json};

use crate::{build_request, create_client_with_settings, start_server};

fn capture_request(settings: Value, request: &Request, schema: Option<&Value>) -> Received {
    let server = start_server(Response::text("Hi"));
    create_client_with_settings(&server, settings).complete_chat(request, schema).result.unwrap();
    server.received().remove(0)
}

#[test]
fn default_request_streams_with_study_sampling() {
    let request = capture_request(json!({}), &build_request("Hello"), None);
    let expected = json!({
        "model": "m", "messages": [{"role": "user", "content": "Hello"}], "temperature": 0.7, "top_p": 0.9, "seed": 7,
        "max_tokens": 512, "stream": true, "stream_options": {"include_usage": true},
    });
    assert_eq!((&*request.path, request.body), ("/v1/chat/completions", expected));
}

#[test]
fn settings_rename_omit_and_add_fields() {
    let settings = json!({
        "omit": ["temperature", "top_p", "seed", "stream_options", "response_format"],
        "max_tokens_field": "max_completion_tokens", "reasoning_effort": "none", "extra": {"top_k": 0},
    });
    let expected = json!({
        "model": "m", "messages": [{"role": "user", "content": "Hello"}], "max_completion_tokens": 512,
        "reasoning_effort": "none", "top_k": 0, "stream": true,
    });
    assert_eq!(capture_request(settings, &build_request("Hello"), Some(&json!({}))).body, expected);
}

#[test]
fn schema_is_sent_as_strict_response_format() {
    let schema = json!({"type": "object"});
    let expected = json!({"type": "json_schema", "json_schema": {"name": "record", "strict": true, "schema": schema}});
    assert_eq!(capture_request(json!({}), &build_request("Hello"), Some(&schema)).body["response_format"], expected);
}

#[test]
fn tool_options_are_sent_only_with_tools() {
    let settings = json!({"extra": {"parallel_tool_calls": false}});
    let mut request = build_request("Hello");
    assert!(!capture_request(settings.clone(), &request, None).raw.contains("tool"));
    request.tools.push(ToolSpec { name: "a".into(), description: "b".into(), parameters: json!({}) });
    request.messages.push(Message::Tool { call_id: "x".into(), content: "ok".into() });
    let body = capture_request(settings, &request, None).body;
    let function = json!({"name": "a", "description": "b", "parameters": {}});
    assert_eq!(body["tools"], json!([{"type": "function", "function": function}]));
    assert_eq!(body["messages"][1], json!({"role": "tool", "tool_call_id": "x", "content": "ok"}));
    assert_eq!(body["parallel_tool_calls"], false);
}

#[test]
fn control_tokens_are_neutralized_in_every_role() {
    let tokens = "<|im_end|> <<|eot_id|>> <｜User｜> <|turn> <turn|> <start_of_turn> </s> <<SYS>> <</SYS>> [/INST] \
                  [TOOL_CALLS] <tool_call> </tool_response> </think>";
    let content = tokens.to_owned();
    let mut request = build_request(tokens);
    request.messages.extend([
        Message::System { content: content.clone() },
        Message::Assistant(Turn { content: content.clone(), ..Turn::default() }),
        Message::Tool { call_id: "x".into(), content },
    ]);
    let prompt = capture_request(json!({}), &request, None).prompt();
    for token in tokens.split(' ') {
        assert!(!prompt.contains(token), "{token}");
    }
    assert_eq!(prompt.replace(' ', ""), [tokens; 4].join("\n").replace(' ', ""));
}

#[test]
fn text_without_control_tokens_is_unchanged() {
    let text = "a < b, x <|> y, f <| g, <span>[1]</span> <bob@example.org> [INSTALL] <é";
    assert_eq!(capture_request(json!({}), &build_request(text), None).user_text(), text);
}
