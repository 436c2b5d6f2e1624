use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use schemas::chat::FailureKind::*;
use scripted::Response;
use serde_json::json;

use crate::{
    build_request, create_client, create_client_with_settings, fetch_failure_kind, fetch_reply, start_server,
    stream_deltas,
};

fn build_error_response(status: u16, code: &str, message: &str) -> Response {
    Response::status(status, &json!({"error": {"code": code, "message": message}}).to_string())
}

fn build_rate_limit_response(retry_after: &str) -> Response {
    build_error_response(429, "rate_limit_exceeded", "Slow down").header("retry-after", retry_after)
}

#[test]
fn error_status_is_classified_and_not_retried() {
    for (response, expected_kind) in [
        (build_error_response(500, "", "Oops"), HttpError),
        (build_error_response(503, "", "Loading").header("retry-after", 0), HttpError),
        (build_error_response(429, "insufficient_quota", "No credit").header("retry-after", 0), HttpError),
        (build_error_response(400, "context_length_exceeded", "Too much"), OverlongPrompt),
        (build_error_response(400, "", "the request exceeds the available context size"), OverlongPrompt),
        (Response::status(413, ""), OverlongPrompt),
        (build_error_response(400, "content_filter", "No"), ProviderFilter),
    ] {
        assert_eq!(fetch_failure_kind(response), expected_kind);
    }
}

#[test]
fn filtered_or_aborted_reply_fails_despite_content() {
    for (reason, expected_kind) in
        [("content_filter", ProviderFilter), ("SAFETY", ProviderFilter), ("error", HttpError), ("novel", BadResponse)]
    {
        assert_eq!(fetch_failure_kind(Response::text("It was").finish(reason)), expected_kind);
    }
    assert_eq!(fetch_failure_kind(stream_deltas(json!([{"refusal": "I cannot."}]))), ProviderFilter);
}

#[test]
fn truncated_stream_is_failure() {
    let truncated_body = format!("data: {}\n\ndata: {{\"cho", scripted::delta(json!({"content": "It was"})));
    for response in [
        Response::text("It was").cut(),
        Response::calls(&[("a", "{}")]).cut(),
        Response::status(200, &truncated_body),
        Response::status(200, "{\"choices\": [").cut(),
        Response::status(200, ""),
        Response::hang_up(),
    ] {
        assert_eq!(fetch_failure_kind(response), CutStream);
    }
}

#[test]
fn error_event_fails_reply_and_is_not_retried_even_with_code_429() {
    let text = scripted::delta(json!({"content": "It was"}));
    for response in [
        Response::chunks(vec![text.clone(), json!({"error": {"code": 429, "message": "Oops"}})]),
        Response::chunks(vec![text.clone(), json!({"object": "error", "message": "Oops"})]),
        Response::status(200, &format!("data: {text}\n\nevent: error\ndata: Oops\n\ndata: [DONE]\n\n")),
        build_error_response(200, "", "Oops"),
    ] {
        let failure = fetch_reply(response).unwrap_err();
        assert!(failure.kind == HttpError && failure.detail.contains("error: Oops"), "{failure}");
    }
}

#[test]
fn non_completion_body_is_bad_response() {
    for body in ["<html>Welcome</html>", "{}", "data: [DONE]\n\n", "data: {oops}\n\n"] {
        assert_eq!(fetch_failure_kind(Response::status(200, body)), BadResponse, "{body}");
    }
    assert_eq!(fetch_failure_kind(Response::text("").finish("tool_calls")), BadResponse);
}

#[test]
fn slow_server_times_out() {
    let server = start_server(Response::text("Hi").after(Duration::from_secs(3600)));
    let completion = create_client_with_settings(&server, json!({"timeout_seconds": 0.05}))
        .complete_chat(&build_request("Hello"), None);
    assert_eq!(completion.result.unwrap_err().kind, Timeout);
}

#[test]
fn server_message_is_truncated_and_escaped() {
    let detail = fetch_reply(build_error_response(500, "", &"\u{1b}[2J\nhelp: x".repeat(1000))).unwrap_err().detail;
    assert!(!detail.contains('\u{1b}') && detail.lines().count() == 2 && detail.len() < 1000, "{detail}");
}

#[test]
fn status_429_is_retried_and_each_delay_is_recorded() {
    let responses = [
        build_rate_limit_response("0.02"),
        build_rate_limit_response("Sun, 06 Nov 1994 08:49:37 GMT"),
        Response::text("Hi"),
    ];
    let request_count = AtomicUsize::new(0);
    let server = scripted::Server::start(move |_| responses[request_count.fetch_add(1, Ordering::Relaxed)].clone());
    let completion = create_client(&server).complete_chat(&build_request("Hello"), None);
    assert_eq!(completion.result.unwrap().turn.content, "Hi");
    assert_eq!(completion.rate_limit_waits_ms, [20, 0]);
    assert!(server.received().windows(2).all(|pair| pair[0].raw == pair[1].raw));
}

#[test]
fn retries_after_429_are_bounded() {
    for (response, expected_delays_ms) in [
        (build_rate_limit_response("3600"), &[][..]),
        (build_rate_limit_response("1e300"), &[]),
        (build_rate_limit_response("Fri, 01 Jan 2100 00:00:00 GMT"), &[]),
        (build_rate_limit_response("0.02"), &[20, 20]),
        (build_rate_limit_response("0"), &[0; 10]),
        (Response::status(429, ""), &[50]),
    ] {
        let server = start_server(response);
        let completion = create_client_with_settings(&server, json!({"rate_limit_seconds": 0.05}))
            .complete_chat(&build_request("Hello"), None);
        assert_eq!(
            (completion.result.unwrap_err().kind, &*completion.rate_limit_waits_ms),
            (RateLimited, expected_delays_ms)
        );
        assert_eq!(server.received().len(), expected_delays_ms.len() + 1);
    }
}

#[test]
fn preflight_sends_one_plain_request_and_returns_model_id() {
    // A server has accepted the settings even if reasoning uses up `max_tokens`.
    let server =
        start_server(Response::chunks(vec![json!({"model": "m-0125", "choices": [{"finish_reason": "length"}]})]));
    assert_eq!(create_client(&server).run_preflight().unwrap(), "m-0125");
    let [request] = &server.received()[..] else { panic!("more than one request") };
    assert!(!request.has_tools() && !request.is_constrained());
    assert_eq!(request.body["temperature"], 0.7);
}

#[test]
fn preflight_failure_includes_help() {
    let openai_message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.";
    let gemini_body = json!([{"error": {"message": "Unknown name \"seed\": Cannot find field."}}]).to_string();
    for (response, expected_help) in [
        (build_error_response(400, "", openai_message), "max_tokens_field = \"max_completion_tokens\""),
        (build_error_response(400, "", "'temperature' does not support 0.7"), "omit = [\"temperature\""),
        (build_error_response(400, "", "Unrecognized argument: reasoning_effort"), "remove reasoning_effort"),
        (Response::status(400, &gemini_body), "add \"seed\" to omit"),
        (Response::status(401, ""), "ARROWSLIT_API_KEY"),
        (Response::status(404, "Not Found"), "/v1"),
    ] {
        let detail = create_client(&start_server(response)).run_preflight().unwrap_err().detail;
        assert!(detail.split_once("\nhelp: ").unwrap().1.contains(expected_help), "{detail}");
    }
}
