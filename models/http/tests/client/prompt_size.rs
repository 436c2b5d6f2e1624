use schemas::chat::FailureKind::{self, OverlongPrompt, TruncatedPrompt};
use scripted::Response;
use serde_json::json;

use crate::{build_request, create_client_with_settings, start_server};

/// Each sentence has about 10 tokens.
fn generate_prose(sentence_count: usize) -> String {
    "The warehouse shipped forty pallets on Monday morning. ".repeat(sentence_count)
}

/// Sends `text` to a server whose token count is `count_tokens` of the prompt's length in bytes.
fn find_failure_kind(
    text: &str,
    context_tokens: Option<u32>,
    count_tokens: impl Fn(u64) -> u64 + Send + Sync + 'static,
) -> Option<FailureKind> {
    let server = scripted::Server::start(move |request| {
        Response::text("Hi").prompt_tokens(count_tokens(request.prompt().len() as u64))
    });
    let client = create_client_with_settings(&server, json!({"context_tokens": context_tokens}));
    client.run_preflight().unwrap();
    client.complete_chat(&build_request(text), None).result.err().map(|failure| failure.kind)
}

#[test]
fn silent_truncation_is_detected_from_token_count() {
    for (sentence_count, truncated_length) in [(2000, 3000), (2000, 100), (500, 4096), (250, 2050)] {
        assert_eq!(find_failure_kind(&generate_prose(sentence_count), None, |bytes| bytes / 5), None);
        assert_eq!(
            find_failure_kind(&generate_prose(sentence_count), None, move |bytes| truncated_length.min(bytes / 5)),
            Some(TruncatedPrompt)
        );
    }
    assert_eq!(
        find_failure_kind(&"倉庫は月曜日に出荷した".repeat(2000), None, |bytes| bytes.min(1500)),
        Some(TruncatedPrompt)
    );
}

#[test]
fn context_tokens_setting_detects_slight_truncation() {
    assert_eq!(find_failure_kind(&generate_prose(300), None, |bytes| bytes.min(3000)), None);
    assert_eq!(find_failure_kind(&generate_prose(300), Some(3000), |bytes| bytes.min(3000)), Some(TruncatedPrompt));
    assert_eq!(find_failure_kind(&generate_prose(300), Some(3000), |bytes| bytes.min(3100)), Some(OverlongPrompt));
}

#[test]
fn mock_token_counts_are_not_truncation() {
    for constant in [0, 1, 10, 100, 500] {
        assert_eq!(find_failure_kind(&generate_prose(2000), None, move |_| constant), None);
    }
    assert_eq!(find_failure_kind(&generate_prose(40), None, |bytes| if bytes < 100 { 10 } else { 20 }), None);
}

#[test]
fn text_with_few_tokens_per_byte_is_not_truncation() {
    let table = format!("| item {}| 4 |\n{}\n", " ".repeat(200), "-".repeat(200)).repeat(100);
    assert_eq!(find_failure_kind(&table, None, |bytes| bytes / 40), None);
}

#[test]
fn prompt_exceeding_context_tokens_is_not_sent() {
    let server = start_server(Response::text("Hi"));
    let completion = create_client_with_settings(&server, json!({"context_tokens": 4096}))
        .complete_chat(&build_request(&generate_prose(1000)), None);
    assert_eq!((completion.result.unwrap_err().kind, server.received().len()), (OverlongPrompt, 0));
}
