//! The result of one control.

use serde::Serialize;

/// It holds no private value, so it can go into blind evidence.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Check {
    pub name: String,
    pub passed: bool,
    pub observed: String,
}

pub fn format_verdict(passed: bool) -> &'static str {
    if passed { "passed" } else { "failed" }
}
