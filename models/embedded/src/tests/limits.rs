//! Prompts and replies that exceed the context length or `max_tokens`.

use schemas::chat::FailureKind::{OverlongPrompt, TokenCap};

use super::*;

#[test]
fn multi_megabyte_prompt_is_rejected_as_overlong() {
    let engine = start_engine(&SMOLLM);
    for unit in ["word ", "a", " ", "7", "\n", "中", "\u{4}"] {
        let text = unit.repeat((2 << 20) / unit.len());
        let failure = engine.complete_chat(&build_request("", &text, 1), None).unwrap_err();
        assert_eq!(failure.kind, OverlongPrompt, "{unit:?}");
    }
}

#[test]
fn reply_may_fill_context_but_truncation_by_context_is_failure() {
    let engine = start_engine(&load_tiny_model("llama"));
    let generate_reply = |digit_count, max_tokens| {
        engine.complete_chat(&build_greedy_request("", &"7".repeat(digit_count), max_tokens), None)
    };
    let free_tokens = 512 - generate_reply(0, 1).unwrap().usage.unwrap().prompt_tokens as usize;
    let reply = generate_reply(free_tokens - 2, 2).unwrap();
    assert_eq!((reply.capped, reply.usage.unwrap().reply_tokens), (true, 2));
    assert_eq!(generate_reply(free_tokens - 2, 3).unwrap_err().kind, OverlongPrompt);
    assert_eq!(generate_reply(free_tokens, 1).unwrap_err().kind, OverlongPrompt);
}

#[test]
fn reaching_max_tokens_before_any_content_is_failure() {
    assert_eq!(
        start_engine(&load_tiny_model("llama")).complete_chat(&build_request("", "Hello", 0), None).unwrap_err().kind,
        TokenCap
    );
}
