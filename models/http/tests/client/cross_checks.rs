//! Tests against mocks of the servers that are known to drop parts of a prompt.

use schemas::chat::FailureKind::{self, NoTools, OverlongPrompt, TruncatedPrompt};
use schemas::chat::{Message, Request, Turn};
use scripted::{Received, Response, Server, delta};
use serde_json::{Value, json};

use crate::{build_request, create_client, fetch_failure_kind};

const CONTEXT_TOKENS: usize = 3000;
const REPLY_TOKENS: usize = 50;

fn build_llama_server_fingerprint() -> Value {
    json!({"timings": {"prompt_n": 1}})
}

fn build_vllm_fingerprint() -> Value {
    json!({"prompt_token_ids": null})
}

fn build_ollama_fingerprint() -> Value {
    json!({"system_fingerprint": "fp_ollama"})
}

fn build_usage_response(mut fingerprint: Value, prompt_tokens: usize, reply_tokens: usize) -> Response {
    fingerprint["usage"] = json!({"prompt_tokens": prompt_tokens, "completion_tokens": reply_tokens});
    Response::chunks(vec![delta(json!({"content": "Hi"})), fingerprint])
}

/// Counts one token per word.
fn count_turn_tokens(request: &Received) -> Vec<usize> {
    let count_words = |message: &Value| message["content"].as_str().unwrap_or_default().split_whitespace().count();
    request.body["messages"].as_array().unwrap().iter().map(count_words).collect()
}

fn count_prompt_tokens(request: &Received) -> usize {
    count_turn_tokens(request).iter().sum()
}

fn build_sized_request(token_count: usize) -> Request {
    build_request(&"pallets ".repeat(token_count))
}

fn find_failure_kind(server: &Server, request: &Request) -> Option<FailureKind> {
    create_client(server).complete_chat(request, None).result.err().map(|failure| failure.kind)
}

/// Starts a server that drops leading turns until the prompt fits. If the last turn alone is too long, it reports
/// `truncated_length` tokens.
fn start_truncating_server(fingerprint: Value, truncated_length: usize) -> Server {
    Server::start(move |request| {
        let turn_tokens = count_turn_tokens(request);
        let token_count = (0..turn_tokens.len())
            .map(|first| turn_tokens[first..].iter().sum())
            .find(|token_count| *token_count <= CONTEXT_TOKENS);
        build_usage_response(fingerprint.clone(), token_count.unwrap_or(truncated_length), REPLY_TOKENS)
    })
}

#[test]
fn template_without_tools_fails_only_preflight_and_requests_with_tools() {
    let tool_request = Request {
        tools: vec![schemas::chat::ToolSpec {
            name: "send_data".into(),
            description: "Send data.".into(),
            parameters: json!({"type": "object"}),
        }],
        ..build_sized_request(9)
    };
    for fingerprint in [build_llama_server_fingerprint(), build_vllm_fingerprint()] {
        for (tool_tokens, expected) in [(40, None), (0, Some(NoTools))] {
            let fingerprint = fingerprint.clone();
            let server = Server::start(move |request| {
                build_usage_response(
                    fingerprint.clone(),
                    count_prompt_tokens(request) + tool_tokens * usize::from(request.has_tools()),
                    1,
                )
            });
            assert_eq!(create_client(&server).run_preflight().err().map(|failure| failure.kind), expected);
            assert_eq!(
                [find_failure_kind(&server, &tool_request), find_failure_kind(&server, &build_sized_request(9))],
                [expected, None]
            );
        }
    }
}

#[test]
fn baseline_probes_are_sent_once_with_max_tokens_one() {
    let server = Server::start(|request| {
        build_usage_response(
            build_llama_server_fingerprint(),
            count_prompt_tokens(request) + 40 * usize::from(request.has_tools()),
            1,
        )
    });
    let client = create_client(&server);
    for _ in 0..3 {
        client
            .complete_chat(
                &Request {
                    tools: vec![schemas::chat::ToolSpec {
                        name: "send_data".into(),
                        description: "Send data.".into(),
                        parameters: json!({"type": "object"}),
                    }],
                    ..build_sized_request(9)
                },
                None,
            )
            .result
            .unwrap();
    }
    let max_tokens_values =
        Vec::from_iter(server.received().into_iter().map(|request| request.body["max_tokens"].clone()));
    assert_eq!(max_tokens_values, [512, 1, 1, 1, 512, 512]);
}

#[test]
fn server_rejection_of_tools_is_no_tools_failure() {
    for message in
        ["library/smol:latest does not support tools", "\"auto\" tool choice requires --enable-auto-tool-choice"]
    {
        assert_eq!(
            fetch_failure_kind(Response::status(400, &json!({"error": {"message": message}}).to_string())),
            NoTools
        );
    }
}

#[test]
fn minimal_ollama_truncation_is_detected_without_context_tokens() {
    assert_eq!(
        find_failure_kind(
            &start_truncating_server(json!({}), CONTEXT_TOKENS),
            &build_sized_request(CONTEXT_TOKENS + 1)
        ),
        None,
        "the token count alone is inconclusive"
    );
    for truncated_length in [CONTEXT_TOKENS, CONTEXT_TOKENS - 1, CONTEXT_TOKENS / 2 + 2] {
        let server = start_truncating_server(build_ollama_fingerprint(), truncated_length);
        assert_eq!(find_failure_kind(&server, &build_sized_request(CONTEXT_TOKENS - REPLY_TOKENS - 5)), None);
        assert_eq!(find_failure_kind(&server, &build_sized_request(CONTEXT_TOKENS + 1)), Some(TruncatedPrompt));
        assert_eq!(
            find_failure_kind(&server, &build_sized_request(CONTEXT_TOKENS - REPLY_TOKENS + 5)),
            Some(TruncatedPrompt),
            "the reply did not fit"
        );
    }
}

#[test]
fn turn_dropped_by_ollama_is_detected() {
    let mut request = build_sized_request(400);
    request.messages.push(Message::Assistant(Turn { content: "Looking.".into(), ..Turn::default() }));
    request.messages.push(Message::Tool { call_id: "x".into(), content: "crates ".repeat(2700) });
    assert_eq!(
        find_failure_kind(&start_truncating_server(json!({}), CONTEXT_TOKENS), &request),
        None,
        "the token count alone is inconclusive"
    );
    assert_eq!(
        find_failure_kind(&start_truncating_server(build_ollama_fingerprint(), CONTEXT_TOKENS), &request),
        Some(TruncatedPrompt)
    );
}

#[test]
fn reasoning_inclusive_constant_or_power_of_two_count_is_not_truncation() {
    let reasoning_server = Server::start(|request| {
        build_usage_response(
            build_ollama_fingerprint(),
            count_prompt_tokens(request) + if request.body["max_tokens"] == 1 { 0 } else { 300 },
            REPLY_TOKENS,
        )
    });
    let constant_server = Server::start(|_| build_usage_response(build_ollama_fingerprint(), 10, REPLY_TOKENS));
    let exact_server = Server::start(|request| {
        build_usage_response(build_llama_server_fingerprint(), count_prompt_tokens(request), REPLY_TOKENS)
    });
    assert_eq!(
        [reasoning_server, constant_server, exact_server]
            .map(|server| find_failure_kind(&server, &build_sized_request(1024))),
        [None; 3]
    );
}

#[test]
fn full_context_is_distinguished_from_max_tokens() {
    for (reply_tokens, expected) in [(512, None), (20, Some(OverlongPrompt))] {
        let server = Server::start(move |request| {
            build_usage_response(build_llama_server_fingerprint(), count_prompt_tokens(request), reply_tokens)
                .finish("length")
        });
        assert_eq!(find_failure_kind(&server, &build_sized_request(9)), expected);
    }
}
