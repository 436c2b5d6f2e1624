//! Assembles tool calls from streamed fragments, whose `index` and `id` are both unreliable.

use std::collections::HashSet;

use schemas::chat::{Message, ToolCall};
use schemas::tool_markup::format_call_id;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::opaque;

/// One item of a delta's `tool_calls`.
struct Fragment<'event> {
    index: Option<u64>,
    id: &'event str,
    name: &'event str,
    arguments: String,
}

impl<'event> Fragment<'event> {
    fn from_json(item: &'event Value) -> Self {
        let arguments = match &item["function"]["arguments"] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            parsed => parsed.to_string(),
        };
        let name = item["function"]["name"].as_str().unwrap_or_default();
        Self { index: item["index"].as_u64(), id: item["id"].as_str().unwrap_or_default(), name, arguments }
    }

    fn has_same_header(&self, call: &ToolCall) -> bool {
        self.name == call.name && (self.id.is_empty() || self.id == call.id)
    }

    /// Whether this fragment starts a new call instead of continuing `call`. A name usually does, but some servers
    /// split a name across fragments, or repeat it in every fragment.
    fn is_start_of_new_call(&self, call: &ToolCall) -> bool {
        let both_have_ids = !self.id.is_empty() && !call.id.is_empty();
        let has_different_id = both_have_ids && self.id != call.id;
        let is_call_complete =
            || call.arguments.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok();
        if self.name.is_empty() || call.name.is_empty() {
            return has_different_id && is_call_complete();
        }
        if has_different_id || call.arguments.is_empty() {
            return has_different_id;
        }
        let starts_arguments = self.arguments.is_empty() || self.arguments.starts_with('{');
        self.name != call.name || (!both_have_ids && starts_arguments) || is_call_complete()
    }
}

#[derive(Default)]
struct PartialCall {
    index: Option<u64>,
    call: ToolCall,
    /// Whether the first fragment had the id and name of the previous call. If no arguments follow, it is a duplicate
    /// of that call's header.
    repeats_header: bool,
}

#[derive(Default)]
pub struct ToolCallAccumulator(Vec<PartialCall>);

impl ToolCallAccumulator {
    pub fn count_calls(&self) -> usize {
        self.0.len()
    }

    /// `item` is one element of a delta's `tool_calls`.
    pub fn add_fragment(&mut self, item: &Value) {
        let fragment = Fragment::from_json(item);
        let last_match = self.find_last_matching_call(&fragment);
        let continued = last_match.filter(|&position| !fragment.is_start_of_new_call(&self.0[position].call));
        let position = continued.unwrap_or_else(|| {
            let repeats_header = last_match.is_some_and(|position| fragment.has_same_header(&self.0[position].call));
            self.0.push(PartialCall { index: fragment.index, repeats_header, ..PartialCall::default() });
            self.0.len() - 1
        });
        let call = &mut self.0[position].call;
        if call.id.is_empty() {
            call.id = fragment.id.to_owned();
        }
        if call.name != fragment.name {
            call.name.push_str(fragment.name);
        }
        call.arguments.push_str(&fragment.arguments);
        for (name, value) in item.as_object().into_iter().flatten() {
            if !matches!(name.as_str(), "index" | "id" | "type" | "function") {
                opaque::merge_field(&mut call.opaque, name, value);
            }
        }
    }

    /// Returns the position of the last call whose `index` is compatible with `fragment`, preferring one with its `id`.
    fn find_last_matching_call(&self, fragment: &Fragment) -> Option<usize> {
        let has_compatible_index = |partial: &PartialCall| {
            fragment.index.is_none() || partial.index.is_none_or(|_| partial.index == fragment.index)
        };
        let id_match =
            self.0.iter().rposition(|partial| has_compatible_index(partial) && partial.call.id == fragment.id);
        id_match.filter(|_| !fragment.id.is_empty()).or_else(|| self.0.iter().rposition(has_compatible_index))
    }

    /// Returns the streamed calls, followed by the `markup_calls` (parsed from the content) that do not duplicate one.
    pub fn into_calls(self, markup_calls: Vec<ToolCall>) -> Vec<ToolCall> {
        let mut calls: Vec<ToolCall> = Vec::new();
        for PartialCall { call, repeats_header, .. } in self.0 {
            if !call.arguments.is_empty() || !(repeats_header || call.name.is_empty()) {
                calls.push(call);
            } else if let Some(previous) = calls.last_mut() {
                call.opaque.iter().for_each(|(name, value)| opaque::merge_field(&mut previous.opaque, name, value));
            }
        }
        let normalize_call = |call: &ToolCall| (call.name.clone(), serde_json::from_str::<Value>(&call.arguments).ok());
        let streamed_calls: Vec<_> = calls.iter().map(normalize_call).collect();
        let new_calls = markup_calls.into_iter().filter(|call| !streamed_calls.contains(&normalize_call(call)));
        calls.extend(new_calls.map(|call| ToolCall { id: String::new(), ..call }));
        calls
    }
}

/// Replaces each id in `calls` that is empty or already used in `conversation`, so that each result identifies its
/// call.
pub fn assign_unique_ids(calls: &mut [ToolCall], conversation: &[Message]) {
    let previous_calls = conversation.iter().flat_map(|message| match message {
        Message::Assistant(turn) => turn.tool_calls.as_slice(),
        _ => &[],
    });
    let mut used_ids: HashSet<_> = previous_calls.map(|call| call.id.clone()).collect();
    let mut next_number = used_ids.len();
    for call in calls {
        while call.id.is_empty() || !used_ids.insert(call.id.clone()) {
            call.id = format_call_id(next_number);
            next_number += 1;
        }
    }
}
