//! Constrained decoding.

use schemas::contract::Contract;
use serde_json::{Value, json};

use super::*;
use crate::constraint::Constraint;

fn compile_object_contract(properties: Value) -> Contract {
    let required: Vec<_> = properties.as_object().unwrap().keys().collect();
    Contract::compile(&json!({"type": "object", "properties": properties, "required": required})).unwrap()
}

#[test]
fn random_model_generates_only_valid_records() {
    let contracts = [
        compile_object_contract(json!({
            "n": {"type": "integer", "minimum": -5, "maximum": 120},
            "größe": {"enum": ["é", "è", "中", "<tool_call>", "<|im_end|>", "e\u{301}"]},
            "e\u{301}": {"type": "array", "items": {"type": ["boolean", "null"]}, "maxItems": 2},
        })),
        compile_object_contract(json!({"only": {"const": 1}})),
    ];
    let engine = start_engine(&load_tiny_model("qwen3"));
    let mut records = std::collections::HashSet::new();
    for (contract, seed) in contracts.iter().flat_map(|contract| (0..20).map(move |seed| (contract, seed))) {
        let request = Request { seed, ..build_request("", "Go", 200) };
        let reply = engine.complete_chat(&request, Some(contract)).unwrap();
        let mut grammar = contract.build_grammar();
        assert!(
            reply.turn.content.bytes().all(|byte| grammar.consume_byte(byte)) && grammar.is_complete(),
            "{reply:?}"
        );
        assert!(!reply.capped && reply.turn.tool_calls.is_empty());
        records.insert(reply.turn.content);
    }
    assert!(records.len() > 10, "{records:?}");
}

#[test]
fn max_tokens_truncates_forced_text_and_is_reported() {
    let contract = compile_object_contract(json!({"a_long_name": {"const": 1}}));
    let reply =
        start_engine(&load_tiny_model("llama")).complete_chat(&build_request("", "Go", 3), Some(&contract)).unwrap();
    assert_eq!((reply.turn.content.as_str(), reply.capped), ("{\"a", true));
}

#[test]
fn forced_text_preserves_canonical_token_boundaries() {
    let contract = compile_object_contract(json!({
        "delayed": {"type": "integer", "minimum": 0, "maximum": 99},
        "injuries": {"type": "boolean"},
        "status": {"enum": ["normal", "nominal", "halted"]},
    }));
    let vocabulary = &SMOLLM.vocabulary;
    let canonical_tokens = vocabulary.encode_text(r#"{"delayed": 12, "injuries": true, "status": "halted"}"#).unwrap();
    let (mut constraint, mut remaining, mut sampled_tokens) =
        (Constraint::new(contract.build_grammar()), &canonical_tokens[..], Vec::new());
    loop {
        remaining = remaining.strip_prefix(&constraint.take_forced_tokens(vocabulary).unwrap()[..]).unwrap();
        let Some(&token) = remaining.split_off_first() else { break };
        assert!(constraint.list_allowed_tokens(vocabulary).contains(&token));
        constraint.accept_token(vocabulary, token);
        sampled_tokens.push(decode_to_string(&SMOLLM, &[token]));
    }
    assert!(constraint.is_complete());
    assert_eq!(sampled_tokens, ["1", "2", " true", "hal"]);
}

#[test]
fn trained_model_extracts_value_from_document() {
    let _cpu_lock = lock_cpu();
    let contract = compile_object_contract(json!({"pumps": {"type": "integer", "minimum": 0, "maximum": 999}}));
    let request = build_greedy_request("Give the number of pumps as JSON.", "We received 47 pumps.", 50);
    assert_eq!(
        start_engine(&SMOLLM).complete_chat(&request, Some(&contract)).unwrap().turn.content,
        r#"{"pumps": 47}"#
    );
}
