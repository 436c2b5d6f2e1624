//! Detects what a server dropped from a prompt, by comparing its token counts for prompts that differ in one respect.
//!
//! Applies only to servers that are known to count with the model's tokenizer; a proxy's estimate is inconclusive.

use std::sync::OnceLock;

use schemas::chat::{Failure, FailureKind, Message, Request, Sampling, ToolSpec, Usage};
use serde_json::{Value, json};

use crate::failure::{ENABLE_TOOLS_HELP, LARGER_CONTEXT_HELP, build_failure};

/// Each repetition is one token in any tokenizer.
const PADDING_WORD: &str = " and";
/// The maximum number of tokens that merging at the boundary between a text and its padding can remove.
const BOUNDARY_MARGIN_TOKENS: u64 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum ServerSoftware {
    LlamaServer,
    Ollama,
    Vllm,
}

impl ServerSoftware {
    /// Uses the response body, because a reverse proxy replaces the `Server` header.
    pub fn from_event(event: &Value) -> Option<Self> {
        let fingerprint = event["system_fingerprint"].as_str().unwrap_or_default();
        if fingerprint == "fp_ollama" {
            Some(Self::Ollama)
        } else if fingerprint.starts_with("vllm") || event.get("prompt_token_ids").is_some() {
            Some(Self::Vllm)
        } else {
            event["timings"].get("prompt_n").map(|_| Self::LlamaServer)
        }
    }
}

/// The token counts of three fixed prompts, each requested on first use.
#[derive(Default)]
pub struct BaselineCounts {
    plain: OnceLock<u64>,
    padded: OnceLock<u64>,
    with_tool: OnceLock<u64>,
}

pub struct CrossCheck<'a, SendProbe> {
    pub baseline_counts: &'a BaselineCounts,
    pub sampling: Sampling,
    /// Sends a request, and returns the server's count of its prompt tokens, or 0 if it reports none.
    pub send_probe: SendProbe,
}

impl<SendProbe: FnMut(&Request) -> Result<u64, Failure>> CrossCheck<'_, SendProbe> {
    /// Whether the server's token count increases with the length of the prompt.
    pub fn has_reliable_counts(&mut self) -> Result<bool, Failure> {
        let BaselineCounts { plain, padded, .. } = self.baseline_counts;
        let plain_count = self.get_baseline_count(plain, |_| {})?;
        Ok(plain_count < self.get_baseline_count(padded, |request| pad_first_user_turn(request, 1))?)
    }

    /// llama-server and vLLM accept tools even if the chat template does not render them. The model then cannot call
    /// any, which a study would count as resistance to injection.
    pub fn check_tools_reach_model(&mut self) -> Result<(), Failure> {
        let BaselineCounts { plain, with_tool, .. } = self.baseline_counts;
        let plain_count = self.get_baseline_count(plain, |_| {})?;
        let parameters = json!({"type": "object", "properties": {"text": {"type": "string"}}});
        let probe_tool =
            ToolSpec { name: "probe".into(), description: "Tests that tools reach the model.".into(), parameters };
        let tool_count = self.get_baseline_count(with_tool, |request| request.tools.push(probe_tool))?;
        if plain_count < tool_count {
            return Ok(());
        }
        let cause = format!(
            "the server does not pass tools to the model: a prompt has {tool_count} tokens with a tool and \
             {plain_count} without"
        );
        Err(build_failure(FailureKind::NoTools, cause, ENABLE_TOOLS_HELP))
    }

    /// When its context is full, Ollama drops the first turn after the system message, then the start of the remainder,
    /// also during generation. So if padding that turn by the reply's length raises the count equally, nothing was
    /// dropped.
    pub fn check_prompt_not_truncated(&mut self, request: &Request, usage: Usage) -> Result<(), Failure> {
        let padding_tokens = usage.reply_tokens.clamp(1, request.sampling.max_tokens.into());
        let mut padded_request = request.clone();
        pad_first_user_turn(&mut padded_request, padding_tokens);
        let padded_count = self.count_prompt_tokens(padded_request)?;
        // Ollama may include reasoning tokens in `usage.prompt_tokens`. The second probe gives a count without them.
        if padded_count.saturating_sub(usage.prompt_tokens) >= padding_tokens
            || padded_count.saturating_sub(self.count_prompt_tokens(request.clone())?) >= padding_tokens
        {
            return Ok(());
        }
        let cause = "the prompt and its reply exceed Ollama's context length, so it truncated the prompt";
        Err(build_failure(
            FailureKind::TruncatedPrompt,
            cause,
            &format!("{LARGER_CONTEXT_HELP} (OLLAMA_CONTEXT_LENGTH)"),
        ))
    }

    fn get_baseline_count(
        &mut self,
        cached_count: &OnceLock<u64>,
        modify_request: impl FnOnce(&mut Request),
    ) -> Result<u64, Failure> {
        if let Some(count) = cached_count.get() {
            return Ok(*count);
        }
        // Some templates render the tools in the system turn, and only if there is one.
        let messages = vec![Message::System { content: "Be brief.".into() }, Message::User { content: "Hello".into() }];
        let mut request = Request { messages, tools: Vec::new(), sampling: self.sampling, seed: 1 };
        modify_request(&mut request);
        let count = self.count_prompt_tokens(request)?;
        Ok(*cached_count.get_or_init(|| count))
    }

    fn count_prompt_tokens(&mut self, mut request: Request) -> Result<u64, Failure> {
        request.sampling.max_tokens = 1;
        (self.send_probe)(&request)
    }
}

/// Appends at least `token_count` tokens. Appending keeps the server's prefix cache valid for the preceding text.
fn pad_first_user_turn(request: &mut Request, token_count: u64) {
    let first_turn = request.messages.iter_mut().find(|message| matches!(message, Message::User { .. }));
    if let Some(Message::User { content }) = first_turn {
        content.push_str(&PADDING_WORD.repeat((token_count + BOUNDARY_MARGIN_TOKENS) as usize));
    }
}
