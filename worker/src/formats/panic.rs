//! Recovery from a panic in a third-party parser.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Returns `None` if `parse` panics, as parsers do on unexpected input. The caller must discard any partial output.
pub fn catch_parser_panic<T>(parse: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(parse)).ok()
}
