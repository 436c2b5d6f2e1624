//! Input: a planner's argument, optionally followed by a form feed and the value of `{{h:k7qx:0}}`.

#![no_main]

use std::sync::LazyLock;

use arrowslit_fuzz::masked_session::{PRIVATE_VALUE, compile_tools, create_store, mask_body};
use policy::{Decision, Denial, Policy, SessionState, authorize_call};
use regex::Regex;
use schemas::mediator::ToolRequest;
use schemas::placeholder::parse_whole_placeholder;
use serde::de::IgnoredAny;
use serde_json::json;

/// Both accessors accept it, and no context needs it escaped.
const BENIGN_VALUE: &str = "zoe@q.example";

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    compile_tools(json!({
        "list": {"item_path": "/*"},
        "send": {"quotes": ["body"], "target_sources": {"to": ["list:/*"]}},
    }))
});

static JSON_SCALAR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|-?[0-9][-+.eE0-9]*"#).unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = str::from_utf8(input) else { return };
    let (template, value) = text.split_once('\u{c}').unwrap_or((text, ""));
    let placeholder = parse_whole_placeholder(template);
    if let Some(placeholder) = placeholder {
        assert_eq!(parse_whole_placeholder(&placeholder.to_string()), Some(placeholder));
    }
    if let Ok((target, true)) = decide_call("to", template, value) {
        assert!(target == template || placeholder.is_some(), "{target:?}");
    }

    let [benign, hostile] =
        [BENIGN_VALUE, value].map(|value| decide_call("body", template, value).map(|(body, _)| body));
    let (benign, hostile) = match (benign, hostile) {
        (Ok(benign), Ok(hostile)) => (benign, hostile),
        (_, Err(Denial::AccessorFailed { .. })) => return,
        (benign, hostile) => return assert_eq!(benign, hostile),
    };
    // A JSON escape in the template can spell either text.
    if !template.contains(r"\u") {
        assert!(!benign.contains("h:k7qx:"), "{benign:?}");
        assert!(!hostile.contains(PRIVATE_VALUE) || text.contains(PRIVATE_VALUE), "{hostile:?}");
    }
    if let Some(structure) = describe_structure(&benign) {
        assert_eq!(describe_structure(&hostile), Some(structure), "{benign:?} {hostile:?}");
    }
});

/// Returns the final value of `argument`, and whether the call needs no approval.
fn decide_call(argument: &str, template: &str, value: &str) -> Result<(String, bool), Denial> {
    let mut store = create_store();
    mask_body(&mut store, &POLICY, "list", json!([value]).to_string().as_bytes());
    let session =
        SessionState { offered_tools: &["send".into()], request_count: 0, unknown_calls: &[], handles: &store };
    let request = ToolRequest { tool: "send".into(), arguments: json!({argument: template}).to_string() };
    let (call, is_allowed) = match authorize_call(&POLICY, &session, &request) {
        Decision::Allow(call) => (call, true),
        Decision::RequireApproval(call) => (call.apply_approval(schemas::mediator::Approval::Granted)?, false),
        Decision::Deny(_, denial) => return Err(denial),
        Decision::RunQuery(_) => unreachable!("the tool is `send`"),
    };
    Ok((call.get_arguments()[argument].as_str().expect("a text handle stays a string").into(), is_allowed))
}

/// If `text` is JSON, returns it with `0` in place of each string and number.
fn describe_structure(text: &str) -> Option<String> {
    serde_json::from_str::<IgnoredAny>(text).ok().map(|_| JSON_SCALAR.replace_all(text, "0").into())
}
