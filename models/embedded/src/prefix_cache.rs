//! The only state that outlives a request: the KV cache of its system message and tools.

use std::sync::Arc;

use candle_core::Result;

use crate::network::{KvCache, MAX_STEP_ROWS, Network, PAGE_SIZE, StepInput};
use crate::text::Token;

/// Above this many entries, prefixes that are not in use are evicted.
const CAPACITY: usize = 8;

/// Trusted tokens, evaluated apart from any other token. `kv_cache` is never modified afterwards.
pub struct Prefix {
    pub tokens: Vec<Token>,
    pub kv_cache: KvCache,
}

/// An LRU cache, with the most recently used entry last. A running job holds an `Arc` of its prefix, so the reference
/// count shows whether an entry is in use.
#[derive(Default)]
pub struct PrefixCache(pub Vec<Arc<Prefix>>);

impl PrefixCache {
    /// Evicts idle prefixes until the remaining ones and `required_tokens` fit in `page_budget`. Returns whether they
    /// do.
    pub fn evict_idle_prefixes(&mut self, required_tokens: &[Token], page_budget: usize) -> bool {
        let is_evictable = |prefix: &Arc<Prefix>| Arc::strong_count(prefix) == 1 && prefix.tokens != required_tokens;
        loop {
            let others =
                self.0.iter().map(|prefix| prefix.tokens.as_slice()).filter(|&tokens| tokens != required_tokens);
            let page_count: usize =
                others.chain([required_tokens]).map(|tokens| tokens.len().div_ceil(PAGE_SIZE)).sum();
            let is_within_budget = page_count <= page_budget;
            match self.0.iter().position(is_evictable) {
                Some(oldest_index) if !is_within_budget || self.0.len() > CAPACITY => drop(self.0.remove(oldest_index)),
                _ => return is_within_budget,
            }
        }
    }

    pub fn get_or_evaluate_prefix(&mut self, network: &Network, trusted_tokens: &[Token]) -> Result<Arc<Prefix>> {
        let prefix = match self.0.iter().position(|prefix| prefix.tokens == trusted_tokens) {
            Some(index) => self.0.remove(index),
            None => {
                let mut kv_cache = self.clone_longest_common_prefix(trusted_tokens);
                for tokens in trusted_tokens[kv_cache.get_token_count()..].chunks(MAX_STEP_ROWS) {
                    network.evaluate_step(&mut [StepInput { kv_cache: &mut kv_cache, tokens, needs_logits: false }])?;
                }
                Arc::new(Prefix { tokens: trusted_tokens.to_vec(), kv_cache })
            }
        };
        self.0.push(Arc::clone(&prefix));
        Ok(prefix)
    }

    /// Returns the KV cache for the longest prefix of `tokens` that any entry shares.
    fn clone_longest_common_prefix(&self, tokens: &[Token]) -> KvCache {
        let count_common = |prefix: &Prefix| prefix.tokens.iter().zip(tokens).take_while(|(a, b)| a == b).count();
        let best_match = self.0.iter().max_by_key(|prefix| count_common(prefix));
        best_match.map(|prefix| prefix.kv_cache.clone_prefix(count_common(prefix))).unwrap_or_default()
    }
}
