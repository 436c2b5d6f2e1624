//! The limits on a tool's output, and why one is rejected or left undivided.

use crate::handle_store::StoreFull;

pub const MAX_OUTPUT_BYTES: usize = 32 << 20;
/// A masked output of this many values still fits in a frame.
pub const MAX_VALUE_COUNT: usize = 250_000;

/// No variant holds any of the output.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum OutputError {
    #[error("it was cut short, or exceeds the limit of {} MiB; have the tool return less", .limit_bytes >> 20)]
    TooLarge { limit_bytes: usize },
    #[error("it has more than {MAX_VALUE_COUNT} values; have the tool return fewer")]
    TooManyValues,
    #[error(transparent)]
    StoreFull(#[from] StoreFull),
}

pub enum DivisionError {
    /// The output does not have the declared form, or is ambiguous, for this reason. It becomes one handle.
    Irregular(&'static str),
    TooManyValues,
    StoreFull,
}

impl From<StoreFull> for DivisionError {
    fn from(_: StoreFull) -> Self {
        Self::StoreFull
    }
}
