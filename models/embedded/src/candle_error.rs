//! Conversions from candle's error type.

use candle_core::Error;
use schemas::chat::{Failure, FailureKind};

/// Returns the message of `error`, without the backtrace that candle appends when `RUST_BACKTRACE` is set.
pub fn format_candle_error(error: &Error) -> String {
    match error {
        Error::WithBacktrace { inner, .. } => format_candle_error(inner),
        _ => error.to_string(),
    }
}

pub fn to_engine_failure(error: &Error) -> Failure {
    Failure::new(FailureKind::Engine, format_candle_error(error))
}
