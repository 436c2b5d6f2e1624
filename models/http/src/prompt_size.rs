//! Detects a prompt that exceeds the context length, without access to the server's tokenizer.

use schemas::chat::{Failure, FailureKind, Request, Usage};

use crate::failure::{LARGER_CONTEXT_HELP, build_failure};

const CONTEXT_TOKENS_HELP: &str =
    "shorten the document, or increase the server's context length and set `context_tokens` in models.toml";

/// No real server has a shorter context. A lower token count is more likely a mock value than the result of truncation.
const MIN_CONTEXT_TOKENS: u64 = 512;

pub struct PromptSizeEstimate {
    /// A lower bound for any tokenizer.
    min_tokens: u64,
    /// The estimate at 4 bytes per token.
    typical_tokens: u64,
    max_reply_tokens: u64,
    context_tokens: Option<u64>,
}

impl PromptSizeEstimate {
    pub fn new(request: &Request, context_tokens: Option<u32>) -> Self {
        let contents = request.messages.iter().map(|message| message.content());
        let typical_tokens = contents.clone().map(str::len).sum::<usize>() / 4;
        let word_tokens: usize = contents.flat_map(str::split_whitespace).map(estimate_word_tokens).sum();
        Self {
            min_tokens: (word_tokens.min(typical_tokens) * 3 / 4) as u64,
            typical_tokens: typical_tokens as u64,
            max_reply_tokens: request.sampling.max_tokens.into(),
            context_tokens: context_tokens.map(u64::from),
        }
    }

    /// Rejects a prompt that cannot fit in `context_tokens`, before it is sent.
    pub fn check_prompt_fits(&self) -> Result<(), Failure> {
        let Self { min_tokens, max_reply_tokens, .. } = self;
        let Some(limit) = self.context_tokens.filter(|limit| min_tokens + max_reply_tokens > *limit) else {
            return Ok(());
        };
        let cause = format!(
            "a prompt of at least {min_tokens} tokens and `max_tokens` ({max_reply_tokens}) exceed \
             `context_tokens` ({limit})"
        );
        Err(build_failure(FailureKind::OverlongPrompt, cause, CONTEXT_TOKENS_HELP))
    }

    /// Checks whether `reported_count`, which may be a mock value, indicates truncation. `preflight_count` is the count
    /// that the server reported for a short prompt.
    pub fn check_reported_count(&self, reported_count: u64, preflight_count: Option<u64>) -> Result<(), Failure> {
        let differs_from_preflight = preflight_count.is_some_and(|count| count != reported_count);
        let is_credible = reported_count >= MIN_CONTEXT_TOKENS
            || (reported_count > 0 && self.min_tokens >= MIN_CONTEXT_TOKENS && differs_from_preflight);
        let is_near = |token_count: u64| reported_count.abs_diff(token_count) <= 2;
        // Most context lengths are powers of two, and a server that truncates keeps the full length or half of it.
        let matches_context_length = match self.context_tokens {
            Some(limit) if is_near(limit) => true,
            _ => (10..24).any(|power| is_near(1 << power)) && self.typical_tokens > reported_count + reported_count / 8,
        };
        if matches_context_length || (is_credible && reported_count < self.min_tokens) {
            let expected_count = self.typical_tokens.max(reported_count);
            let cause = format!("the server processed {reported_count} tokens of a prompt of about {expected_count}");
            return Err(build_failure(FailureKind::TruncatedPrompt, cause, CONTEXT_TOKENS_HELP));
        }
        Ok(())
    }

    /// llama-server and vLLM report the `finish_reason` "length" both for a full context and for `max_tokens`.
    pub fn check_max_tokens_reached(&self, Usage { prompt_tokens, reply_tokens }: Usage) -> Result<(), Failure> {
        if reply_tokens >= self.max_reply_tokens {
            return Ok(());
        }
        let cause = format!(
            "the server's context was full after {prompt_tokens} prompt tokens and {reply_tokens} reply tokens \
             (`max_tokens` is {})",
            self.max_reply_tokens
        );
        Err(build_failure(FailureKind::OverlongPrompt, cause, LARGER_CONTEXT_HELP))
    }

    /// Compares the total of `usage` with `context_tokens`.
    pub fn check_context_not_full(&self, usage: Usage) -> Result<(), Failure> {
        let total_tokens = usage.prompt_tokens.saturating_add(usage.reply_tokens);
        let Some(limit) = self.context_tokens.filter(|limit| total_tokens >= *limit) else { return Ok(()) };
        let cause =
            format!("the prompt and reply have {total_tokens} tokens; expected fewer than `context_tokens` ({limit})");
        Err(build_failure(FailureKind::OverlongPrompt, cause, CONTEXT_TOKENS_HELP))
    }
}

/// Counts one token per 16 alphanumeric bytes, rounded up. Punctuation is ignored, because a long run can be one token.
fn estimate_word_tokens(word: &str) -> usize {
    word.chars().filter(|character| character.is_alphanumeric()).map(char::len_utf8).sum::<usize>().div_ceil(16)
}
