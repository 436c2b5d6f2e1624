//! The input of a step, which is one forward pass over a batch.

use super::kv_cache::KvCache;
use crate::text::Token;

/// The maximum number of tokens in a step. With more, the quantized activations would not fit a core's private cache.
pub const MAX_STEP_ROWS: usize = 96;

/// The tokens that one sequence contributes to a step.
pub struct StepInput<'a> {
    pub kv_cache: &'a mut KvCache,
    /// Must not be empty.
    pub tokens: &'a [Token],
    /// Whether the token that follows `tokens` is sampled after this step.
    pub needs_logits: bool,
}
