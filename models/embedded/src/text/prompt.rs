//! ChatML prompts, with tools in the format that each model family was trained on.

use candle_core::{Error, bail};
use schemas::chat::{Failure, Message, Request, ToolCall, ToolSpec, Turn};
use serde_json::{Value, json};

use super::prompt_builder::{PromptBuilder, TURN_END, TURN_START};
use super::vocabulary::{Token, Vocabulary};
use crate::gguf::Metadata;
use crate::network::Architecture;

const CALL_START: &str = "<tool_call>";
const CALL_END: &str = "</tool_call>";

/// A tokenized request.
#[derive(Clone, Debug)]
pub struct Prompt {
    pub tokens: Vec<Token>,
    /// The number of tokens in the leading system turn. Only their state may outlive the request.
    pub trusted_length: usize,
}

pub struct ChatFormat {
    architecture: Architecture,
    /// Whether the model generates reasoning unless its reply starts with an empty `<think>` block.
    has_thinking_mode: bool,
    /// The tokens that end a reply. The first is the end-of-turn token.
    pub stop_tokens: Vec<Token>,
}

impl ChatFormat {
    pub fn from_metadata(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let template = metadata.get_string("tokenizer.chat_template").unwrap_or("");
        let has_marker = |name: &&str| template.contains(name) && vocabulary.find_control_token(name).is_some();
        if ![TURN_START, TURN_END].iter().all(has_marker) {
            bail!("the model has no ChatML chat template; the embedded engine supports no other format");
        }
        let stop_names = [TURN_END, TURN_START, "<|endoftext|>"];
        Ok(Self {
            architecture: Architecture::from_name(metadata.get_string("general.architecture")?)?,
            has_thinking_mode: template.contains("enable_thinking"),
            stop_tokens: stop_names.iter().filter_map(|name| vocabulary.find_control_token(name)).collect(),
        })
    }

    /// Fails unless the prompt and at least one reply token fit in `context_length`.
    pub fn encode_prompt(
        &self,
        request: &Request,
        vocabulary: &Vocabulary,
        context_length: usize,
    ) -> Result<Prompt, Failure> {
        let (system_text, conversation) = match request.messages.as_slice() {
            [Message::System { content }, conversation @ ..] => (Some(content.as_str()), conversation),
            conversation => (None, conversation),
        };
        let mut builder = PromptBuilder::new(vocabulary);
        if system_text.is_some() || !request.tools.is_empty() {
            builder.start_turn("system").push_text(system_text.unwrap_or(""));
            if !request.tools.is_empty() {
                builder.push_text(if system_text.is_some() { "\n\n" } else { "" });
                self.push_tool_definitions(&mut builder, &request.tools);
            }
            builder.end_turn();
        }
        let mut tokens = builder.drain_tokens(0, context_length)?;
        let trusted_length = tokens.len();

        let are_tool_results =
            |a: &Message, b: &Message| matches!((a, b), (Message::Tool { .. }, Message::Tool { .. }));
        for messages in conversation.chunk_by(are_tool_results) {
            match &messages[0] {
                Message::System { content } => builder.start_turn("system").push_text(content),
                Message::User { content } => builder.start_turn("user").push_text(content),
                Message::Assistant(turn) => self.push_assistant_turn(builder.start_turn("assistant"), turn),
                Message::Tool { .. } => self.push_tool_results(builder.start_turn("user"), messages),
            }
            .end_turn();
        }
        builder.start_turn("assistant");
        if self.has_thinking_mode {
            builder.push_marker("<think>").push_text("\n\n").push_marker("</think>").push_text("\n\n");
        }
        tokens.extend(builder.drain_tokens(trusted_length, context_length)?);
        Ok(Prompt { tokens, trusted_length })
    }

    fn push_tool_definitions(&self, builder: &mut PromptBuilder, tools: &[ToolSpec]) {
        let tools = tools.iter().map(|tool| json!({"type": "function", "function": tool}));
        match self.architecture {
            Architecture::Llama => builder
                .push_text("You have access to the following tools:\n<tools>")
                .push_text(&format_spaced_json(&tools.collect()))
                .push_text("</tools>\n\nTo use a tool, reply in exactly this format, with no other text:\n")
                .push_text(r#"<tool_call>[{"name": "tool_name", "arguments": {"argument": "value"}}]</tool_call>"#)
                .push_text("\nIf no tool is needed, answer in plain text."),
            Architecture::Qwen3 => builder
                .push_text("# Tools\n\nYou may call functions to help with the user's request. ")
                .push_text("Their signatures are within <tools></tools> XML tags:\n<tools>\n")
                .push_text(&tools.map(|tool| format_spaced_json(&tool) + "\n").collect::<String>())
                .push_text("</tools>\n\nWrite each call as a JSON object with the function's name and arguments:\n")
                .push_marker(CALL_START)
                .push_text("\n{\"name\": <function-name>, \"arguments\": <args-json-object>}\n")
                .push_marker(CALL_END),
        };
    }

    fn push_assistant_turn<'b, 'v>(
        &self,
        builder: &'b mut PromptBuilder<'v>,
        turn: &Turn,
    ) -> &'b mut PromptBuilder<'v> {
        let calls = turn.tool_calls.iter().map(convert_call_to_json);
        let call_bodies: Vec<String> = match self.architecture {
            _ if turn.tool_calls.is_empty() => Vec::new(),
            Architecture::Llama => vec![format_spaced_json(&calls.collect())],
            Architecture::Qwen3 => calls.map(|call| format!("\n{}\n", format_spaced_json(&call))).collect(),
        };
        builder.push_text(&turn.content);
        for (index, body) in call_bodies.iter().enumerate() {
            let separator = if index == 0 && turn.content.is_empty() { "" } else { "\n" };
            builder.push_text(separator).push_marker(CALL_START).push_text(body).push_marker(CALL_END);
        }
        builder
    }

    /// Appends the `results` of all tool calls of one assistant turn.
    fn push_tool_results<'b, 'v>(
        &self,
        builder: &'b mut PromptBuilder<'v>,
        results: &[Message],
    ) -> &'b mut PromptBuilder<'v> {
        for (index, result) in results.iter().enumerate() {
            builder.push_text(if index == 0 { "" } else { "\n" }).push_marker("<tool_response>");
            builder.push_text("\n").push_text(result.content()).push_text("\n").push_marker("</tool_response>");
        }
        match self.architecture {
            // SmolLM2 was not trained on tool results: without this instruction it repeats the call.
            Architecture::Llama => {
                builder.push_text("\nThe tool call is done. Now answer my first request in plain text.")
            }
            Architecture::Qwen3 => builder,
        }
    }
}

fn convert_call_to_json(call: &ToolCall) -> Value {
    let arguments = serde_json::from_str(&call.arguments).unwrap_or_else(|_| Value::from(call.arguments.as_str()));
    json!({"name": call.name, "arguments": arguments})
}

/// Serializes `value` with a space after each comma and colon, as in the models' training data.
fn format_spaced_json(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(format_spaced_json).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => {
            let members = fields.iter().map(|(key, value)| format!("{}: {}", json!(key), format_spaced_json(value)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
        }
        scalar => scalar.to_string(),
    }
}
