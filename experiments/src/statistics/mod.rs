//! Rates with 95% intervals, and tests between two arms.
//!
//! Observations of one document are not independent evidence about documents in general, so everything here takes one
//! [`EventCount`] for each distinct document.

mod comparison;
mod interval;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use comparison::{Comparison, Test, compare_counts};
pub use interval::{Rate, compute_rate, format_percent};

/// The number of `events` in `trials` observations. `events` is at most `trials`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventCount {
    pub events: u64,
    pub trials: u64,
}
