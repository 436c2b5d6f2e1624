//! The errors of compiling a contract, and of encoding and decoding a record.

use crate::escape;

pub type Result<T> = std::result::Result<T, ContractError>;

/// A schema is not a valid contract.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} {}\nhelp: {}", format_location(pointer, "the contract"), escape(cause), escape(help))]
pub struct ContractError {
    /// A JSON pointer into the schema.
    pub pointer: String,
    pub cause: String,
    pub help: String,
}

impl ContractError {
    pub(super) fn new(pointer: &str, cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { pointer: pointer.into(), cause: cause.into(), help: help.into() }
    }
}

/// A value is not a record of the contract. For the operator only: it may contain a key that a model chose.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} {}", format_location(pointer, "the record"), escape(cause))]
pub struct EncodeError {
    pub(super) pointer: String,
    cause: String,
}

impl EncodeError {
    pub(super) fn new(cause: impl Into<String>) -> Self {
        Self { pointer: String::new(), cause: cause.into() }
    }

    /// Makes the pointer relative to the object or array that contains the value at `key`.
    pub(super) fn prepend_key(self, key: &str) -> Self {
        Self { pointer: append_to_pointer("", key) + &self.pointer, ..self }
    }
}

/// A worker's bytes do not encode a record. The type has no fields, so that no reason can reach a planner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the record is outside the contract")]
pub struct DecodeError;

/// A worker's quotes do not match its record. The error never contains the text of a quote.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuoteError {
    #[error("the worker's quotes are not exactly one for each quote slot of its record")]
    SlotMismatch,
    #[error("{} is a quote whose length is not {min} to {max} characters", format_location(pointer, "the record"))]
    Length { pointer: String, min: usize, max: usize },
    #[error(
        "{} is a quote that does not match the pattern {}",
        format_location(pointer, "the record"),
        escape(pattern)
    )]
    PatternMismatch { pointer: String, pattern: String },
}

/// Appends `key` to the JSON pointer `pointer`, escaped as RFC 6901 requires.
pub(super) fn append_to_pointer(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// Truncates model output to 60 characters for an error message.
pub(super) fn truncate_untrusted(text: &str) -> String {
    text.chars().take(60).collect()
}

fn format_location(pointer: &str, root_name: &str) -> String {
    if pointer.is_empty() { root_name.into() } else { escape(pointer) }
}
