//! Constrained decoding: maps a contract's byte-level grammar to the tokens that are allowed or forced next.

use candle_core::Result;
use schemas::contract::Grammar;

use crate::text::{Token, Vocabulary};

/// The state of a contract's grammar after the tokens generated so far.
pub struct Constraint(Grammar);

impl Constraint {
    pub fn new(grammar: Grammar) -> Self {
        Self(grammar)
    }

    pub fn is_complete(&self) -> bool {
        self.0.is_complete()
    }

    /// Advances the grammar past `token`, which must be allowed.
    pub fn accept_token(&mut self, vocabulary: &Vocabulary, token: Token) {
        let is_allowed = advance_grammar(&mut self.0, vocabulary.get_token_bytes(token));
        debug_assert!(is_allowed);
    }

    pub fn list_allowed_tokens(&self, vocabulary: &Vocabulary) -> Vec<Token> {
        let mut allowed_tokens = Vec::new();
        collect_allowed_tokens(vocabulary, &self.0, vocabulary.find_tokens_with_prefix(b""), 0, &mut allowed_tokens);
        allowed_tokens
    }

    /// Advances the grammar past the text that it forces, and returns the tokens of that text.
    ///
    /// A model performs well only on the tokenization that it was trained on. So the last forced bytes are not consumed
    /// if an allowed token joins them to the following bytes: ` true` is one token, not a space and then `true`.
    pub fn take_forced_tokens(&mut self, vocabulary: &Vocabulary) -> Result<Vec<Token>> {
        let forced_bytes = self.0.get_forced_bytes();
        // The forced bytes may start or end inside a UTF-8 character. Such bytes are left to the sampler.
        let forced_text = forced_bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let mut advanced_grammar = self.0.clone();
        advance_grammar(&mut advanced_grammar, &forced_bytes);

        let (mut forced_tokens, mut remaining) = (Vec::new(), forced_bytes.as_slice());
        for token in vocabulary.encode_text(forced_text)? {
            let (candidates, mut extensions) = (vocabulary.find_tokens_with_prefix(remaining), Vec::new());
            collect_allowed_tokens(vocabulary, &advanced_grammar, candidates, remaining.len(), &mut extensions);
            // The encoder may have normalized the text, or dropped a byte for which it has no token.
            let Some(suffix) = remaining.strip_prefix(vocabulary.get_token_bytes(token)) else { break };
            if extensions.iter().any(|&extension| vocabulary.get_token_bytes(extension).len() > remaining.len()) {
                break;
            }
            self.accept_token(vocabulary, token);
            forced_tokens.push(token);
            remaining = suffix;
        }
        Ok(forced_tokens)
    }
}

/// Returns whether `grammar` accepted all of `bytes`.
fn advance_grammar(grammar: &mut Grammar, bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| grammar.consume_byte(byte))
}

/// Appends the `candidates` that `grammar` allows to `allowed_tokens`. The candidates are sorted, and share the `depth`
/// bytes that `grammar` accepted last. Traversing them as a trie prunes most of the vocabulary at its first byte.
fn collect_allowed_tokens(
    vocabulary: &Vocabulary,
    grammar: &Grammar,
    mut candidates: &[Token],
    depth: usize,
    allowed_tokens: &mut Vec<Token>,
) {
    let get_next_byte = |token: Token| vocabulary.get_token_bytes(token).get(depth).copied();
    while let Some(&first) = candidates.first() {
        let subtree_size = candidates.partition_point(|&token| get_next_byte(token) == get_next_byte(first));
        let (subtree, remaining) = candidates.split_at(subtree_size);
        match get_next_byte(first) {
            Some(byte) if grammar.allows_byte(byte) => {
                let mut next_grammar = grammar.clone();
                next_grammar.consume_byte(byte);
                collect_allowed_tokens(vocabulary, &next_grammar, subtree, depth + 1, allowed_tokens);
            }
            None if depth > 0 => allowed_tokens.extend(subtree),
            _ => {}
        }
        candidates = remaining;
    }
}
