//! A byte-level automaton for constrained decoding.

mod program;
mod token;

use std::sync::Arc;

pub(super) use program::Program;
use program::Step;
use token::TokenState;

/// Accepts exactly a contract's records, with fields in the contract's order and formatted as `{"a": 1, "b": [true,
/// null]}`. A decimal may have trailing zeros, as in `12.50`. Every accepted prefix can be completed. A quote's
/// `pattern` is not enforced.
#[derive(Clone)]
pub struct Grammar {
    program: Arc<Program>,
    /// The active NFA threads, as (step index, token state). There are several only where alternatives share a prefix.
    threads: Vec<(usize, TokenState)>,
    is_complete: bool,
}

impl Grammar {
    pub(super) fn new(program: Arc<Program>) -> Self {
        let mut threads = Vec::new();
        let is_complete = program.add_threads(program.start, &mut threads);
        Self { program, threads, is_complete }
    }

    /// Consumes `byte`. Returns `false` if it is not allowed, after which the state is invalid.
    pub fn consume_byte(&mut self, byte: u8) -> bool {
        let (thread_count, mut kept_count) = (self.threads.len(), 0);
        self.is_complete = false;
        for thread_index in 0..thread_count {
            let (step_index, state) = self.threads[thread_index];
            let Step::Token(token, next) = &self.program.steps[step_index] else { continue };
            let Some(transition) = token.consume_byte(state, byte) else { continue };
            if let Some(state) = transition.next_state {
                self.threads[kept_count] = (step_index, state);
                kept_count += 1;
            }
            if transition.is_final {
                self.is_complete |= self.program.add_threads(*next, &mut self.threads);
            }
        }
        self.threads.drain(kept_count..thread_count);
        self.is_complete || !self.threads.is_empty()
    }

    /// Whether the consumed bytes are a complete record. Only a top-level number can be complete and still accept
    /// bytes.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Returns the bytes that must follow, up to the next choice. They may end inside a UTF-8 sequence.
    pub fn get_forced_bytes(&self) -> Vec<u8> {
        let (mut lookahead, mut forced) = (self.clone(), Vec::new());
        while !lookahead.is_complete {
            let mut allowed = (0..=u8::MAX).filter(|&byte| lookahead.allows_byte(byte));
            let (Some(byte), None) = (allowed.next(), allowed.next()) else { break };
            lookahead.consume_byte(byte);
            forced.push(byte);
        }
        forced
    }

    /// Whether [`consume_byte`](Self::consume_byte) would accept `byte`. Cheaper than cloning the state.
    pub fn allows_byte(&self, byte: u8) -> bool {
        self.threads.iter().any(|&(step_index, state)| {
            let step = &self.program.steps[step_index];
            matches!(step, Step::Token(token, _) if token.consume_byte(state, byte).is_some())
        })
    }
}

impl std::fmt::Debug for Grammar {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Grammar")
            .field("threads", &self.threads)
            .field("is_complete", &self.is_complete)
            .finish()
    }
}
