//! Why a dispatched call did not complete.

use std::time::Duration;

/// Each variant holds a message for the operator.
pub enum CallError {
    /// The request was not delivered, or the provider answered with an error.
    Failed(String),
    /// The request may have been delivered, and no response arrived.
    Unknown(String),
}

impl CallError {
    pub fn from_timeout(timeout: Duration) -> Self {
        let seconds = timeout.as_secs_f64();
        Self::Unknown(format!("no response within {seconds} s (`timeout_seconds`); the call may have taken effect"))
    }
}
