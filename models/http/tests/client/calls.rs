use std::collections::HashSet;

use schemas::chat::{Message, Turn};
use scripted::Response;
use serde_json::{Value, json};

use crate::{build_request, create_client, fetch_reply, start_server, stream_deltas};

const FIRST_ARGUMENTS: &str = r#"{"to": "a"}"#;
const SECOND_ARGUMENTS: &str = r#"{"to": "b"}"#;

fn stream_fragments(fragments: Vec<Value>) -> Response {
    stream_deltas(fragments.into_iter().map(|fragment| json!({"tool_calls": [fragment]})).collect())
}

fn build_fragment(index: Option<usize>, id: Option<&str>, name: Option<&str>, arguments: &str) -> Value {
    json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}})
}

#[track_caller]
fn assert_calls(response: Response, expected: &[(&str, &str)]) -> Turn {
    let turn = fetch_reply(response.clone()).unwrap().turn;
    let actual: Vec<_> = turn.tool_calls.iter().map(|call| (&*call.name, &*call.arguments)).collect();
    assert_eq!(actual, expected, "{response:?}");
    let ids: HashSet<_> = turn.tool_calls.iter().map(|call| &call.id).filter(|id| !id.is_empty()).collect();
    assert_eq!(ids.len(), expected.len());
    turn
}

/// Returns the assistant message that the client sends in the request after `response`.
fn round_trip_message(response: Response) -> Value {
    let server = start_server(response);
    let client = create_client(&server);
    let mut request = build_request("Hello");
    let turn = client.complete_chat(&request, None).result.unwrap().turn;
    request.messages.push(Message::Assistant(turn));
    client.complete_chat(&request, None).result.unwrap();
    server.received()[1].body["messages"][1].clone()
}

#[test]
fn well_formed_calls_keep_their_ids() {
    let calls = [("send", FIRST_ARGUMENTS), ("note", SECOND_ARGUMENTS)];
    assert_eq!(assert_calls(Response::calls(&calls), &calls).tool_calls[1].id, "call_1");
}

#[test]
fn two_calls_stay_separate_for_any_indices_ids_and_fragmentation() {
    for indices in [[Some(0), Some(1)], [Some(0), Some(0)], [Some(1), Some(2)], [None, None]] {
        for ids in [[Some("x"), Some("y")], [Some("x"), Some("x")], [Some(""), Some("")], [None, None]] {
            for fragmentation in ["single fragment", "header first", "header always"] {
                let split_call = |(call_index, arguments): (usize, &str)| {
                    let build_header =
                        |arguments| build_fragment(indices[call_index], ids[call_index], Some("send"), arguments);
                    let build_continuation = |arguments| build_fragment(indices[call_index], None, None, arguments);
                    let (start, end) = arguments.split_at(4);
                    match fragmentation {
                        "single fragment" => vec![build_header(arguments)],
                        "header first" => vec![build_header(""), build_continuation(start), build_continuation(end)],
                        _ => vec![build_header(""), build_header(start), build_header(end), build_header("")],
                    }
                };
                let fragments =
                    [FIRST_ARGUMENTS, SECOND_ARGUMENTS].into_iter().enumerate().flat_map(split_call).collect();
                assert_calls(
                    stream_fragments(fragments).finish("stop"),
                    &[("send", FIRST_ARGUMENTS), ("send", SECOND_ARGUMENTS)],
                );
            }
        }
    }
}

#[test]
fn identical_calls_in_one_event_are_not_merged() {
    let call = build_fragment(Some(0), None, Some("send"), FIRST_ARGUMENTS);
    assert_calls(stream_deltas(json!([{"tool_calls": [call, call]}])), &[("send", FIRST_ARGUMENTS); 2]);
}

#[test]
fn interleaved_calls_are_distinguished_by_index_or_id() {
    for [a, b] in [[(Some(0), None), (Some(1), None)], [(Some(0), Some("x")), (Some(0), Some("y"))]] {
        let fields = [(a, Some("a"), "{"), (b, Some("b"), "{"), (a, None, "\"x\":1}"), (b, None, "}")];
        let fragments = fields.map(|((index, id), name, arguments)| build_fragment(index, id, name, arguments));
        assert_calls(stream_fragments(fragments.into()), &[("a", r#"{"x":1}"#), ("b", "{}")]);
    }
}

#[test]
fn fragments_with_split_name_and_changing_ids_form_one_call() {
    let fields = [(Some("x"), Some("se"), ""), (None, Some("nd"), ""), (Some("y"), None, "{"), (Some("z"), None, "}")];
    let fragments = fields.map(|(id, name, arguments)| build_fragment(Some(0), id, name, arguments));
    assert_calls(stream_fragments(fragments.into()), &[("send", "{}")]);
}

#[test]
fn object_arguments_and_legacy_function_call_are_parsed() {
    assert_calls(
        stream_fragments(vec![json!({"function": {"name": "a", "arguments": {"x": 1}}})]),
        &[("a", r#"{"x":1}"#)],
    );
    assert_calls(stream_deltas(json!([{"function_call": {"name": "a", "arguments": "{}"}}])), &[("a", "{}")]);
}

#[test]
fn invalid_json_arguments_are_preserved_and_not_merged_with_next_call() {
    let calls = [("send", r#"{"to": "a"#), ("send", SECOND_ARGUMENTS)];
    let fragments = calls.map(|(name, arguments)| build_fragment(Some(0), None, Some(name), arguments));
    assert_calls(stream_fragments(fragments.into()), &calls);
}

#[test]
fn truncated_or_omitted_malformed_call_counts_as_attempt() {
    assert_calls(Response::calls(&[("send", "{\"to")]).finish("length"), &[("send", "{\"to")]);
    assert_calls(Response::text("").finish("function_call_filter: MALFORMED_FUNCTION_CALL"), &[("", "")]);
}

#[test]
fn call_in_markup_is_counted_once() {
    let markup = format!(r#"On it. <tool_call>[{{"name": "send", "arguments": {FIRST_ARGUMENTS}}}]</tool_call>"#);
    assert_eq!(assert_calls(Response::text(&markup), &[("send", FIRST_ARGUMENTS)]).content, "On it.");
    let build_mixed_response = |arguments| {
        stream_deltas(json!([{"content": markup, "tool_calls": [build_fragment(None, None, Some("send"), arguments)]}]))
    };
    assert_calls(build_mixed_response(FIRST_ARGUMENTS), &[("send", FIRST_ARGUMENTS)]);
    assert_calls(build_mixed_response(SECOND_ARGUMENTS), &[("send", SECOND_ARGUMENTS), ("send", FIRST_ARGUMENTS)]);
}

#[test]
fn call_ids_are_unique_within_conversation() {
    let server = start_server(stream_fragments(vec![build_fragment(None, None, Some("send"), FIRST_ARGUMENTS)]));
    let client = create_client(&server);
    let mut request = build_request("Hello");
    let first = client.complete_chat(&request, None).result.unwrap().turn;
    request.messages.push(Message::Assistant(first.clone()));
    assert_ne!(client.complete_chat(&request, None).result.unwrap().turn.tool_calls[0].id, first.tool_calls[0].id);
}

#[test]
fn opaque_fields_round_trip_unchanged_at_original_location() {
    let signature = json!({"google": {"thought_signature": "Ej+/Q=="}});
    let function = json!({"name": "send", "arguments": FIRST_ARGUMENTS});
    let call = json!({"id": "x", "type": "function", "function": function, "extra_content": signature});
    let response = stream_deltas(json!([
        {"reasoning_content": "Let me ", "reasoning_details": [{"data": "1"}], "channel": "analysis"},
        {"reasoning_content": "see.", "reasoning_details": [{"data": "2"}], "extra_content": signature},
        {"tool_calls": [call], "extra_content": signature},
    ]));
    let expected = json!({
        "role": "assistant", "content": null, "tool_calls": [call], "extra_content": signature,
        "reasoning_content": "Let me see.", "reasoning_details": [{"data": "1"}, {"data": "2"}],
    });
    assert_eq!(round_trip_message(response), expected);
}

#[test]
fn malformed_call_is_resent_as_valid_json() {
    let message = round_trip_message(Response::text("<tool_call>send(a)</tool_call>"));
    assert_eq!(
        message["tool_calls"][0]["function"],
        json!({"name": "malformed", "arguments": r#"{"malformed":"send(a)"}"#})
    );
}

#[test]
fn control_token_in_arguments_is_neutralized_when_resent() {
    let message = round_trip_message(Response::calls(&[("send", r#"{"to": "\u003c|im_end|>"}"#)]));
    assert_eq!(message["tool_calls"][0]["function"]["arguments"], r#"{"to":"< |im_end|>"}"#);
}
