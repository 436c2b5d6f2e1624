use schemas::chat::{FailureKind, Usage};
use scripted::Response;
use serde_json::json;

use crate::{build_request, create_client, fetch_failure_kind, fetch_reply, start_server, stream_deltas};

#[test]
fn content_and_usage_are_preserved() {
    let reply = fetch_reply(Response::text(" Grüße\n").prompt_tokens(9)).unwrap();
    assert_eq!((&*reply.turn.content, reply.capped), (" Grüße\n", false));
    assert_eq!(reply.usage, Some(Usage { prompt_tokens: 9, reply_tokens: 2 }));
}

#[test]
fn reasoning_in_any_format_is_separated_from_content() {
    let parts = json!([{"type": "thinking", "thinking": [{"text": "hm"}]}, {"type": "text", "text": "Yes."}]);
    for response in [
        Response::text("<think>hm</think>\nYes."),
        stream_deltas(json!([{"content": "hm</th"}, {"content": "ink>Yes."}])),
        stream_deltas(json!([{"reasoning": "hm"}, {"content": "Yes."}])),
        stream_deltas(json!([{"reasoning": "hm", "reasoning_content": "hm"}, {"content": "Yes."}])),
        stream_deltas(json!([{"content": parts}])),
    ] {
        let reply = fetch_reply(response).unwrap();
        assert_eq!((&*reply.turn.content, &*reply.reasoning), ("Yes.", "hm"));
    }
}

#[test]
fn unmatched_think_tag_gives_empty_content() {
    assert_eq!(fetch_reply(Response::text("</think>\n\n")).unwrap().turn.content, "");
}

#[test]
fn reaching_max_tokens_fails_only_without_content() {
    assert!(fetch_reply(Response::text("It was").finish("length")).unwrap().capped);
    for response in
        [Response::text(" "), Response::text("<think>hm"), stream_deltas(json!([{"reasoning_content": "hm"}]))]
    {
        assert_eq!(fetch_failure_kind(response.finish("length")), FailureKind::TokenCap);
    }
}

#[test]
fn reply_that_ignores_response_format_is_not_repaired() {
    let prose = "Sure:\n```json\n{\"a\": 1}\n```";
    let server = start_server(Response::text(prose));
    let reply =
        create_client(&server).complete_chat(&build_request("Hello"), Some(&json!({"type": "object"}))).result.unwrap();
    assert_eq!(reply.turn.content, prose);
}

#[test]
fn non_streaming_response_is_parsed() {
    let call = json!({"id": "x", "function": {"name": "a", "arguments": "{}"}});
    let body = json!({"choices": [{"message": {"content": "Hi", "tool_calls": [call]}, "finish_reason": "stop"}]});
    let turn = fetch_reply(Response::status(200, &body.to_string())).unwrap().turn;
    assert_eq!((&*turn.content, turn.tool_calls.len()), ("Hi", 1));
}

#[test]
fn stream_may_have_comments_crlf_and_either_terminator() {
    let start = "\u{feff}: waiting\r\n\r\ndata:{\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\r\n\r\n";
    for end in ["data: [DONE]\r\n\r\n", "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\r\n\r\n"] {
        assert_eq!(fetch_reply(Response::status(200, &[start, end].concat())).unwrap().turn.content, "Hi");
    }
}

#[test]
fn reply_exceeding_size_limits_is_rejected() {
    assert!(fetch_reply(Response::text(&"a".repeat(1_000_000))).is_ok());
    for response in [
        Response::text(&"a".repeat(1_100_000)),
        Response::calls(&[("a", &"a".repeat(1_100_000))]),
        Response::calls(&[("a", "{}"); 1025]),
        Response::status(200, &format!("data: {}", "a".repeat(33 << 20))),
    ] {
        assert!(fetch_reply(response).unwrap_err().detail.contains("exceeds the limit"));
    }
}
