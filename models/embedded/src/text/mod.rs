//! Tokenization and chat prompt formatting.

mod prompt;
mod prompt_builder;
mod vocabulary;

pub use prompt::{ChatFormat, Prompt};
pub use prompt_builder::{build_context_overflow_failure, encode_calibration_prompt};
pub use vocabulary::{PreTokenizerKind, Token, TokenKind, Vocabulary};
