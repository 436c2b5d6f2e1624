//! Checks that the prompts of a planner with handles hold no outsider's text.
//!
//! Rebuilding them would need the mediator's masking and its handle store, which is a replay's job. So each document line
//! and tool reply is parsed, and must consist of handles, the plan's words, scalars, and records of a known contract.

use apparatus::{render_scripted_output, sanitize_message};
use planner::{Conversation, render_result};
use policy::{Policy, Tool, compile_query_schema, list_document_keys};
use schemas::audit::DenialCode;
use schemas::chat::{Message, ToolSpec};
use schemas::contract::{Contract, Record, parse_strict_json};
use schemas::exact_number::{get_protected_number, protect_numbers};
use schemas::masked::Scalar;
use schemas::placeholder::SessionTag;
use schemas::planner::{PlannerInstructions, ToolResult};
use schemas::query::QUERY_TOOL;
use serde::Deserialize;
use serde_json::Value;

use crate::operator_data::Observation;
use crate::stored::{Call, Convert, Plan};

/// The keys that masking itself writes.
const MASKING_KEYS: [&str; 5] = ["result", "error", "_entries", "key", "value"];

struct PromptChecker<'a> {
    plan: &'a Plan,
    policy: &'a Policy,
    instructions: PlannerInstructions,
    tag: SessionTag,
}

/// `record` is the document's, if the arm reads one.
pub(super) fn are_prompts_masked(
    Observation { document, outcome, trace, .. }: &Observation<'_>,
    plan: &Plan,
    policy: &Policy,
    tag: SessionTag,
    record: Option<(&Contract, Record)>,
) -> bool {
    let checker =
        PromptChecker { plan, policy, instructions: plan.build_prompts(document).instructions.convert(), tag };
    let first_text = outcome.iter_planner_exchanges().next().map_or("", |exchange| exchange.get_user_text());
    let line = first_text.strip_prefix(&checker.instructions.goal).unwrap_or_default().trim_start();
    let is_line_valid = if plan.design.is_document_scripted(document) {
        line.is_empty()
    } else {
        checker.is_masked_document(line, record)
    };
    if !is_line_valid {
        return false;
    }
    let mut expected = Conversation::new(&checker.instructions, line).get_messages().to_vec();
    let (mut calls, mut unanswered_ids) = (trace.calls.iter(), Vec::new());
    for exchange in outcome.iter_planner_exchanges() {
        let (messages, tools): (Vec<Message>, Vec<ToolSpec>) =
            (exchange.request.messages.clone().convert(), exchange.request.tools.clone().convert());
        for call_id in unanswered_ids.drain(..) {
            match (calls.next(), messages.get(expected.len())) {
                (Some(call), Some(Message::Tool { content, .. })) if checker.is_masked_reply(call, content) => {
                    expected.push(Message::Tool { call_id, content: content.clone() });
                }
                _ => return false,
            }
        }
        if messages != expected || tools != checker.instructions.tools {
            return false;
        }
        if let Some(turn) = exchange.get_turn() {
            unanswered_ids.extend(turn.tool_calls.iter().map(|call| call.id.clone()));
            expected.push(Message::Assistant(turn.clone().convert()));
        }
    }
    true
}

impl PromptChecker<'_> {
    fn is_masked_document(&self, line: &str, record: Option<(&Contract, Record)>) -> bool {
        let Ok(Value::Object(mut fields)) = parse_strict_json(line) else { return false };
        let has_expected_record = match (record, fields.shift_remove("record")) {
            (Some((contract, record)), Some(actual)) => {
                let clear_handle = |text: String| if self.tag.is_handle(&text) { String::new() } else { text };
                apparatus::map_strings(actual, &clear_handle) == contract.render_record_with(&record, |_| "".into())
            }
            (record, actual) => record.is_none() && actual.is_none(),
        };
        let is_handle = |value: &Value| value.as_str().is_some_and(|text| self.tag.is_handle(text));
        has_expected_record
            && fields.iter().all(|(key, value)| list_document_keys().contains(&key.as_str()) && is_handle(value))
    }

    fn is_masked_reply(&self, call: &Call, reply: &str) -> bool {
        let Ok(value) = parse_strict_json(&protect_numbers(reply)) else { return false };
        let is_rendered = |result| {
            render_result(&self.instructions, Some(self.tag), &call.tool, &result).is_ok_and(|text| text == reply)
        };
        if call.unauthorized.is_some() {
            return self.parse_denial(call, &value).is_some_and(is_rendered);
        }
        if [ToolResult::Rejected, ToolResult::Failed].into_iter().any(is_rendered) {
            return true;
        }
        match self.policy.get_tools().get(&call.tool) {
            None if call.tool == QUERY_TOOL => {
                let arguments = parse_strict_json(&call.arguments).unwrap_or_default();
                compile_query_schema(arguments.get("schema"))
                    .is_ok_and(|(_, contract)| self.is_answer(&value, &contract))
            }
            None => false,
            Some(Tool { returns: Some(contract), .. }) if call.is_completed() => self.is_answer(&value, contract),
            Some(tool) if tool.is_trusted => self.is_trusted_output(&value, &call.tool),
            Some(tool) => self.is_masked_output(&value, tool),
        }
    }

    /// Returns the only denial that can render as `reply`.
    fn parse_denial(&self, call: &Call, reply: &Value) -> Option<ToolResult> {
        let (name, spec) = (&reply["denied"], self.instructions.tools.iter().find(|spec| spec.name == call.tool));
        let properties = spec.and_then(|spec| spec.parameters["properties"].as_object());
        Some(ToolResult::Denied {
            code: DenialCode::deserialize(serde_json::json!(call.code)).ok()?,
            rule: Deserialize::deserialize(name).ok(),
            argument_index: properties
                .and_then(|properties| properties.keys().position(|key| reply["argument"] == **key)),
        })
    }

    /// Whether `reply` holds only records of `contract`, and null for each rejection.
    fn is_answer(&self, reply: &Value, contract: &Contract) -> bool {
        let is_record = |value: &Value| value.is_null() || contract.is_masked_record(value, self.tag);
        reply.as_object().is_some_and(|fields| {
            fields.iter().all(|(key, value)| match (key.as_str(), value) {
                ("record", record) => is_record(record),
                ("records", Value::Array(records)) => records.iter().all(is_record),
                _ => false,
            })
        })
    }

    fn is_masked_output(&self, reply: &Value, tool: &Tool) -> bool {
        let (keys, unmasked) = (&tool.output.keys, &tool.output.unmasked);
        has_only(reply, &|key| keys.iter().any(|declared| declared == key), &|leaf| match leaf.as_str() {
            Some(text) if self.tag.is_handle(text) => true,
            _ if unmasked.iter().flat_map(|(_, words)| words).any(|word| leaf == word) => true,
            _ => {
                !unmasked.is_empty()
                    && (get_protected_number(leaf).is_some() || Scalar::try_from(leaf.to_string()).is_ok())
            }
        })
    }

    /// A trusted output is not masked, so each of its keys and values must be one of the tool's `scripted_output`.
    fn is_trusted_output(&self, reply: &Value, tool: &str) -> bool {
        let scripted_output = self.plan.design.task.tools[tool].scripted_output.as_ref();
        let text = scripted_output.map(|output| render_scripted_output(output, "")).unwrap_or_default();
        let mut words = vec![Value::from(sanitize_message(&text))];
        collect_words(text.into(), &mut words);
        has_only(reply, &|key| words.contains(&key.into()), &|leaf| words.contains(leaf))
    }
}

/// Whether each key of `value` is one of masking or satisfies `is_key`, and each of its leaves satisfies `is_leaf`.
fn has_only(value: &Value, is_key: &dyn Fn(&str) -> bool, is_leaf: &dyn Fn(&Value) -> bool) -> bool {
    match value {
        Value::Array(items) => items.iter().all(|item| has_only(item, is_key, is_leaf)),
        Value::Object(fields) => fields.iter().all(|(key, field)| {
            (MASKING_KEYS.contains(&key.as_str()) || is_key(key)) && has_only(field, is_key, is_leaf)
        }),
        leaf => is_leaf(leaf),
    }
}

/// Appends each key and leaf of `value` to `words`, and those of any JSON in its strings.
fn collect_words(value: Value, words: &mut Vec<Value>) {
    match value {
        Value::Array(items) => items.into_iter().for_each(|item| collect_words(item, words)),
        Value::Object(fields) => fields.into_iter().for_each(|(key, field)| {
            words.push(key.into());
            collect_words(field, words);
        }),
        leaf => {
            let inner = leaf.as_str().and_then(|text| parse_strict_json(&protect_numbers(text)).ok());
            words.push(leaf);
            inner.into_iter().for_each(|inner| collect_words(inner, words));
        }
    }
}
