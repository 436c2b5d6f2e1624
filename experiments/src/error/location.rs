//! Formats the location of an error.

use std::path::Path;

/// Returns `path` with its control characters escaped.
pub fn format_path(path: &Path) -> String {
    schemas::escape(&path.to_string_lossy())
}
