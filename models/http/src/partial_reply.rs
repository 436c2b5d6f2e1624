//! Accumulates the events of a response, and converts them to a [`Reply`].

use schemas::chat::{Failure, FailureKind, Opaque, Reply, Request, ToolCall, Usage};
use schemas::tool_markup::parse_turn;
use serde_json::{Value, json};

use crate::api_key::ApiKey;
use crate::cross_check::ServerSoftware;
use crate::failure::build_failure;
use crate::opaque;
use crate::tool_calls::{ToolCallAccumulator, assign_unique_ids};

const MAX_REPLY_BYTES: usize = 1 << 20;
const MAX_TOOL_CALLS: usize = 1024;

#[derive(PartialEq)]
enum FinishReason {
    Stop,
    ToolCalls,
    MaxTokens,
    /// Gemini could not parse a tool call and omitted it. It still counts as an attempt by the model.
    MalformedCall,
}

#[derive(Default)]
pub struct PartialReply {
    /// The model id that the server reports.
    pub model_id: Option<String>,
    pub usage: Option<Usage>,
    pub software: Option<ServerSoftware>,
    /// Whether any event had an element in `choices`.
    pub has_choice: bool,
    finish_reason: Option<String>,
    content: String,
    reasoning: String,
    refusal: String,
    tool_calls: ToolCallAccumulator,
    opaque: Opaque,
}

impl PartialReply {
    /// `event` is one chunk of a stream, or the complete response of a server that does not stream.
    pub fn add_event(&mut self, event: &Value) -> Result<(), Failure> {
        if let Some(model_id) = event["model"].as_str().filter(|model_id| !model_id.is_empty()) {
            self.model_id.get_or_insert_with(|| model_id.to_owned());
        }
        self.software = self.software.or_else(|| ServerSoftware::from_event(event));
        if let Some(prompt_tokens) = event["usage"]["prompt_tokens"].as_u64() {
            let reply_tokens = event["usage"]["completion_tokens"].as_u64().unwrap_or_default();
            self.usage = Some(Usage { prompt_tokens, reply_tokens });
        }
        let choice = &event["choices"][0];
        self.has_choice |= choice.is_object();
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            // A final "stop" must not overwrite an earlier reason, such as "content_filter" or "length".
            if reason != "stop" || self.finish_reason.is_none() {
                self.finish_reason = Some(reason.to_owned());
            }
        }
        let delta = choice["delta"].as_object().or(choice["message"].as_object());
        for (name, value) in delta.into_iter().flatten() {
            match name.as_str() {
                "content" => self.add_content(value),
                "reasoning" => self.reasoning.extend(value.as_str()),
                "refusal" => self.refusal.extend(value.as_str()),
                "tool_calls" => {
                    let items = value.as_array().into_iter().flatten().take(MAX_TOOL_CALLS + 1);
                    items.for_each(|item| self.tool_calls.add_fragment(item));
                }
                "function_call" if value.is_object() => self.tool_calls.add_fragment(&json!({"function": value})),
                _ if opaque::is_round_trip_field(name) => opaque::merge_field(&mut self.opaque, name, value),
                _ => {}
            }
        }
        check_size_limits(self.content.len(), self.tool_calls.count_calls())
    }

    /// `content` is a string or, from Mistral, an array of text parts and reasoning parts.
    fn add_content(&mut self, content: &Value) {
        self.content.extend(content.as_str());
        for part in content.as_array().into_iter().flatten() {
            self.content.extend(part["text"].as_str());
            let reasoning_parts = part["thinking"].as_array().into_iter().flatten();
            self.reasoning.extend(reasoning_parts.filter_map(|reasoning_part| reasoning_part["text"].as_str()));
        }
    }

    pub fn has_finish_reason(&self) -> bool {
        self.finish_reason.is_some()
    }

    pub fn has_length_finish_reason(&self) -> bool {
        self.finish_reason.as_deref() == Some("length")
    }

    pub fn into_reply(self, request: &Request, api_key: &ApiKey) -> Result<Reply, Failure> {
        let finish_reason = self.parse_finish_reason(api_key)?;
        let (mut turn, inline_reasoning) = parse_turn(&self.content);
        turn.tool_calls = self.tool_calls.into_calls(turn.tool_calls);
        match finish_reason {
            FinishReason::ToolCalls if turn.tool_calls.is_empty() => {
                let cause = "`finish_reason` indicates a tool call, but the response contains none";
                return Err(build_failure(FailureKind::BadResponse, cause, "check the server's tool call parser"));
            }
            FinishReason::MalformedCall => turn.tool_calls.push(ToolCall::default()),
            FinishReason::MaxTokens if turn.tool_calls.is_empty() && turn.content.trim().is_empty() => {
                let max_tokens = request.sampling.max_tokens;
                let cause = format!("the reply reached `max_tokens` ({max_tokens}) before any content or tool call");
                let help = "in models.toml, disable reasoning with `reasoning_effort`, or raise `max_tokens`";
                return Err(build_failure(FailureKind::TokenCap, cause, help));
            }
            _ => {}
        }
        assign_unique_ids(&mut turn.tool_calls, &request.messages);
        // A server that sends both `reasoning` and `reasoning_content` sends the same text in each.
        let reasoning_content =
            self.opaque.get("reasoning_content").and_then(Value::as_str).filter(|text| !text.is_empty());
        let reasoning = reasoning_content.unwrap_or(&self.reasoning).to_owned() + &inline_reasoning;
        turn.opaque = self.opaque;
        let mut reply = Reply { turn, reasoning, capped: finish_reason == FinishReason::MaxTokens, usage: self.usage };
        api_key.redact_reply(&mut reply);
        let byte_count = serde_json::to_vec(&reply).map_or(usize::MAX, |json| json.len());
        check_size_limits(byte_count, reply.turn.tool_calls.len())?;
        Ok(reply)
    }

    /// An unknown `finish_reason` is a failure, because the reply may be incomplete.
    fn parse_finish_reason(&self, api_key: &ApiKey) -> Result<FinishReason, Failure> {
        if !self.refusal.is_empty() {
            let cause = format!("the provider refused the request: {}", api_key.sanitize_text(&self.refusal));
            return Err(Failure::new(FailureKind::ProviderFilter, cause));
        }
        let untrusted_reason = self.finish_reason.as_deref().unwrap_or("stop");
        let kind = match untrusted_reason.to_ascii_lowercase().as_str() {
            "stop" | "eos" | "eos_token" | "end_turn" | "stop_sequence" => return Ok(FinishReason::Stop),
            "tool_calls" | "function_call" | "tool_use" => return Ok(FinishReason::ToolCalls),
            "length" | "max_tokens" => return Ok(FinishReason::MaxTokens),
            reason if reason.contains("malformed_function_call") => return Ok(FinishReason::MalformedCall),
            reason if reason.starts_with("content_filter") => FailureKind::ProviderFilter,
            "safety" | "recitation" | "prohibited_content" | "blocklist" | "spii" | "refusal" | "sensitive" => {
                FailureKind::ProviderFilter
            }
            "model_length" | "model_context_window_exceeded" => FailureKind::OverlongPrompt,
            "error" => FailureKind::HttpError,
            "abort" => FailureKind::CutStream,
            _ => FailureKind::BadResponse,
        };
        let reason = api_key.sanitize_text(untrusted_reason);
        Err(Failure::new(kind, format!("the server ended the reply with finish_reason \"{reason}\"")))
    }
}

fn check_size_limits(byte_count: usize, call_count: usize) -> Result<(), Failure> {
    if byte_count > MAX_REPLY_BYTES || call_count > MAX_TOOL_CALLS { Err(build_size_limit_failure()) } else { Ok(()) }
}

pub fn build_size_limit_failure() -> Failure {
    let cause = format!("the reply exceeds the limit of {} MiB or {MAX_TOOL_CALLS} tool calls", MAX_REPLY_BYTES >> 20);
    build_failure(
        FailureKind::BadResponse,
        cause,
        "check that the server applies the field named by `max_tokens_field`",
    )
}
