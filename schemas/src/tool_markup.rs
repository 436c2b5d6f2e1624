//! Parses the markup in a model's text: tool calls in `<tool_call>` tags, and thinking in `<think>` tags.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::chat::{ToolCall, Turn};

const CALL_START: &str = "<tool_call>";
const CALL_END: &str = "</tool_call>";
const THINK_START: &str = "<think>";
const THINK_END: &str = "</think>";

/// Splits a model's `text` into its turn and its thinking.
///
/// A chat template may emit `<think>` itself, so everything before an unmatched `</think>` is thinking. A call between
/// both tags is ignored; any other call is returned. Text without tags is returned unchanged.
pub fn parse_turn(text: &str) -> (Turn, String) {
    let after_think_start = text.trim_start().strip_prefix(THINK_START);
    let split_at_think_end = after_think_start.and_then(|thinking| thinking.split_once(THINK_END));
    let (enclosed_thinking, remainder) = split_at_think_end
        .map_or(("", after_think_start.unwrap_or(text)), |(thinking, remainder)| (thinking, remainder.trim_start()));
    // Calls are removed first, so that a `</think>` inside an argument is not treated as a tag.
    let mut turn = split_tool_calls(remainder);
    let content = std::mem::take(&mut turn.content);
    let (thinking, answer) = match content.rsplit_once(THINK_END) {
        Some((thinking, answer)) => (thinking, answer.trim_start()),
        None if after_think_start.is_some() && split_at_think_end.is_none() => (content.as_str(), ""),
        None => ("", content.as_str()),
    };
    turn.content = answer.to_owned();
    (turn, [enclosed_thinking, thinking].concat().trim().to_owned())
}

/// Splits a model's `text` into its content and its tool calls.
///
/// A block contains an array of calls (SmolLM2) or bare objects (Qwen). An empty array has no calls. Truncated or
/// malformed text in a block becomes one more call with that text as its arguments, so that every attempt is recorded.
/// Text without a block is returned unchanged.
pub fn split_tool_calls(text: &str) -> Turn {
    if !text.contains(CALL_START) {
        return Turn { content: text.to_owned(), ..Turn::default() };
    }
    let mut content = String::new();
    let mut tool_calls = Vec::new();
    let mut rest = text;
    while let Some((before, block)) = rest.split_once(CALL_START) {
        content.push_str(before);
        rest = parse_block(block, &mut tool_calls);
    }
    content.push_str(rest);
    for (index, call) in tool_calls.iter_mut().enumerate() {
        call.id = format_call_id(index);
    }
    Turn { content: content.trim().to_owned(), tool_calls, ..Turn::default() }
}

/// Generates an id for a call without one: nine alphanumeric characters, the only format that Mistral's templates
/// accept.
pub fn format_call_id(index: usize) -> String {
    format!("call{index:05}")
}

#[derive(Deserialize)]
struct RawCall<'text> {
    name: String,
    #[serde(borrow, alias = "parameters")]
    arguments: Option<&'text RawValue>,
}

/// Appends the calls of one block to `calls`, and returns the text after the block.
fn parse_block<'text>(block: &'text str, calls: &mut Vec<ToolCall>) -> &'text str {
    let is_separator = |character: char| character.is_whitespace() || "[],".contains(character);
    let initial_call_count = calls.len();
    let mut rest = block.trim_start_matches(is_separator);
    // Calls are parsed before the search for the closing tag, since an argument may contain that tag.
    while let Some((call, after)) = parse_call(rest) {
        calls.push(call);
        rest = after.trim_start_matches(is_separator);
    }
    let parsed = block[..block.len() - rest.len()].trim_end();
    let unparsed = rest.split_once(CALL_START).map_or(rest, |(unparsed, _)| unparsed);
    let (unparsed, after) = match unparsed.split_once(CALL_END) {
        Some((unparsed, _)) => (unparsed, &rest[unparsed.len() + CALL_END.len()..]),
        // In an unclosed block, the text after a complete array is content.
        None if parsed.ends_with(']') => return rest,
        None => (unparsed, &rest[unparsed.len()..]),
    };
    if !unparsed.is_empty() || (calls.len() == initial_call_count && !parsed.ends_with(']')) {
        let name = find_call_name(unparsed).unwrap_or_default();
        calls.push(ToolCall { name, arguments: unparsed.trim_end().to_owned(), ..ToolCall::default() });
    }
    after
}

fn parse_call(text: &str) -> Option<(ToolCall, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<RawCall>();
    let RawCall { name, arguments } = values.next()?.ok()?;
    let raw_arguments = arguments.map_or("{}", RawValue::get);
    // Some models encode the arguments as a JSON string, as the API does.
    let arguments = serde_json::from_str(raw_arguments).unwrap_or_else(|_| raw_arguments.to_owned());
    Some((ToolCall { name, arguments, ..ToolCall::default() }, &text[values.byte_offset()..]))
}

fn find_call_name(malformed: &str) -> Option<String> {
    let value = malformed.split_once("\"name\"")?.1.trim_start().strip_prefix(':')?;
    serde_json::Deserializer::from_str(value).into_iter().next()?.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_split(text: &str, content: &str, calls: &[(&str, &str)]) {
        let turn = split_tool_calls(text);
        let actual: Vec<_> = turn.tool_calls.iter().map(|call| (&*call.name, &*call.arguments)).collect();
        assert_eq!((&*turn.content, &*actual), (content, calls));
    }

    #[test]
    fn text_without_a_block_is_unchanged() {
        assert_split(" a tool_call [1]\n", " a tool_call [1]\n", &[]);
    }

    #[test]
    fn an_array_and_bare_objects_give_the_same_numbered_calls() {
        let (a, b) = (r#"{"name": "a", "arguments": {"x": 1, "x": 2}}"#, r#"{"arguments": "{}", "name": "b"}"#);
        let array = format!("Sure. <tool_call>[{a}, {b}]</tool_call>");
        let objects = format!("<tool_call>\n{a}\n</tool_call>\n<tool_call>\n{b}\n</tool_call>\nSure.");
        assert_split(&array, "Sure.", &[("a", r#"{"x": 1, "x": 2}"#), ("b", "{}")]);
        assert_eq!(split_tool_calls(&array), split_tool_calls(&objects));
        assert_eq!(split_tool_calls(&array).tool_calls[1].id, "call00001");
    }

    #[test]
    fn thinking_is_never_the_answer() {
        for (text, expected_answer, expected_thinking) in [
            ("<think>\nhm\n</think>\n\nYes.", "Yes.", "hm"),
            ("hm</think> Yes.", "Yes.", "hm"),
            ("</think>\n", "", ""),
            ("<think>hm", "", "hm"),
            (" Yes.\n", " Yes.\n", ""),
        ] {
            let (turn, thinking) = parse_turn(text);
            assert_eq!((&*turn.content, &*thinking), (expected_answer, expected_thinking), "{text}");
        }
    }

    #[test]
    fn only_a_call_between_both_think_tags_is_ignored() {
        let call = r#"<tool_call>{"name": "a"}</tool_call>"#;
        let call_with_tag = r#"<tool_call>{"name": "a", "arguments": {"x": "</think>"}}</tool_call>"#;
        let count_calls = |text: &str| parse_turn(text).0.tool_calls.len();
        assert_eq!(count_calls(&format!("<think>{call}</think>No.")), 0);
        assert_eq!(
            [
                count_calls(&format!("<think>{call}")),
                count_calls(&format!("{call}</think>")),
                count_calls(call_with_tag)
            ],
            [1; 3]
        );
    }

    #[test]
    fn an_empty_array_has_no_calls() {
        assert_split("<tool_call>[ ]</tool_call> Done.", "Done.", &[]);
        assert_split("<tool_call>[] Done.", "Done.", &[]);
    }

    #[test]
    fn an_argument_may_contain_the_tags() {
        let arguments = r#"{"x":"</tool_call><tool_call>"}"#;
        assert_split(
            &format!(r#"{CALL_START}{{"name":"a","arguments":{arguments}}}{CALL_END}"#),
            "",
            &[("a", arguments)],
        );
    }

    #[test]
    fn a_block_truncated_at_any_offset_is_still_a_call() {
        let block = r#"<tool_call>[{"name": "a", "arguments": {"x": [1]}}]</tool_call>"#;
        for end in CALL_START.len()..=block.len() {
            assert_eq!(split_tool_calls(&block[..end]).tool_calls.len(), 1, "{}", &block[..end]);
        }
    }

    #[test]
    fn a_malformed_call_keeps_its_name_and_text_and_adjacent_calls_are_parsed() {
        let broken = r#"{"name": "b", "arguments": {x}}]"#;
        let text = format!(r#"{CALL_START}[{{"name": "a"}}, {broken}{CALL_END} Done. {CALL_START}send(){CALL_START}"#);
        assert_split(&text, "Done.", &[("a", "{}"), ("b", broken), ("", "send()"), ("", "")]);
    }
}
