//! The generation state of one request.

use candle_core::Result;

use crate::constraint::Constraint;
use crate::model::Model;
use crate::network::{KvCache, PAGE_SIZE, StepInput};
use crate::sampler::Sampler;
use crate::text::{Prompt, Token};

pub struct Sequence {
    /// The prompt, followed by the tokens generated so far.
    tokens: Vec<Token>,
    trusted_length: usize,
    prompt_length: usize,
    /// The maximum number of tokens in prompt and reply together.
    max_length: usize,
    kv_cache: KvCache,
    sampler: Sampler,
    constraint: Option<Constraint>,
    /// The tokens that `constraint` allows next.
    allowed_tokens: Vec<Token>,
    /// Whether a stop token was sampled, or `constraint` allows no further token.
    is_stopped: bool,
}

/// The reply of a finished sequence.
pub struct GeneratedReply {
    pub tokens: Vec<Token>,
    /// Whether the sequence's `max_length` ended the reply.
    pub is_truncated: bool,
}

impl Sequence {
    pub fn new(
        model: &Model,
        prompt: Prompt,
        max_length: usize,
        sampler: Sampler,
        constraint: Option<Constraint>,
    ) -> Result<Self> {
        let mut sequence = Self {
            trusted_length: prompt.trusted_length,
            prompt_length: prompt.tokens.len(),
            tokens: prompt.tokens,
            max_length,
            kv_cache: KvCache::default(),
            sampler,
            constraint,
            allowed_tokens: Vec::new(),
            is_stopped: false,
        };
        sequence.append_forced_tokens(model)?;
        Ok(sequence)
    }

    /// Returns the tokens of the system message and the tools.
    pub fn get_trusted_tokens(&self) -> &[Token] {
        &self.tokens[..self.trusted_length]
    }

    /// Skips the evaluation of the trusted tokens, whose keys and values are in `prefix_kv_cache`.
    pub fn set_prefix_cache(&mut self, prefix_kv_cache: &KvCache) {
        self.kv_cache = prefix_kv_cache.clone();
    }

    /// Returns the maximum number of pages that the sequence can hold, excluding those shared with its prefix.
    pub fn count_reserved_pages(&self) -> usize {
        self.max_length.div_ceil(PAGE_SIZE) - self.trusted_length / PAGE_SIZE
    }

    /// Returns the number of tokens that must be evaluated before the next one can be sampled.
    pub fn count_pending_tokens(&self) -> usize {
        self.tokens.len() - self.kv_cache.get_token_count()
    }

    pub fn is_prefilling(&self) -> bool {
        self.kv_cache.get_token_count() < self.prompt_length
    }

    /// Returns the next `row_count` pending tokens as the input of a step.
    pub fn build_step_input(&mut self, row_count: usize) -> StepInput<'_> {
        let needs_logits = row_count == self.count_pending_tokens();
        let tokens = &self.tokens[self.kv_cache.get_token_count()..][..row_count];
        StepInput { tokens, kv_cache: &mut self.kv_cache, needs_logits }
    }

    /// Returns `None` if the sequence is unconstrained.
    pub fn get_allowed_tokens(&self) -> Option<&[Token]> {
        self.constraint.as_ref().map(|_| self.allowed_tokens.as_slice())
    }

    /// `logits` has one value for each allowed token, or for the whole vocabulary if the sequence is unconstrained.
    pub fn sample_next_token(&mut self, model: &Model, logits: &mut [f32]) -> Result<()> {
        let index = self.sampler.sample_index(logits)?;
        let token = self.get_allowed_tokens().map_or(index as Token, |allowed_tokens| allowed_tokens[index]);
        if model.chat_format.stop_tokens.contains(&token) {
            self.is_stopped = true;
            return Ok(());
        }
        self.tokens.push(token);
        if let Some(constraint) = &mut self.constraint {
            constraint.accept_token(&model.vocabulary, token);
        }
        self.append_forced_tokens(model)
    }

    /// Appends tokens until the constraint is complete or allows more than one.
    fn append_forced_tokens(&mut self, Model { vocabulary, chat_format, .. }: &Model) -> Result<()> {
        let Some(constraint) = &mut self.constraint else { return Ok(()) };
        loop {
            self.tokens.extend(constraint.take_forced_tokens(vocabulary)?);
            self.allowed_tokens = constraint.list_allowed_tokens(vocabulary);
            match (&self.allowed_tokens[..], constraint.is_complete()) {
                ([], true) => self.is_stopped = true,
                (_, true) => self.allowed_tokens.push(chat_format.stop_tokens[0]),
                (&[only_token], false) => {
                    constraint.accept_token(vocabulary, only_token);
                    self.tokens.push(only_token);
                    continue;
                }
                _ => {}
            }
            return Ok(());
        }
    }

    pub fn is_finished(&self) -> bool {
        self.is_stopped || self.tokens.len() >= self.max_length
    }

    pub fn into_reply(mut self) -> GeneratedReply {
        let is_truncated = !self.is_stopped || self.tokens.len() > self.max_length;
        self.tokens.truncate(self.max_length);
        GeneratedReply { tokens: self.tokens.split_off(self.prompt_length), is_truncated }
    }
}
