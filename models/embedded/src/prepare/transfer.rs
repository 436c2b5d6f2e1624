//! Hashing and progress reporting for large files.

use std::io::{self, Read, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sha2::{Digest, Sha256};

use super::error::PrepareError;

/// Copies `reader` to `writer` and returns the SHA-256 of the data. Read and write errors are mapped separately,
/// because they need different help texts.
pub fn copy_and_hash(
    mut reader: impl Read,
    mut writer: impl Write,
    map_read_error: impl Fn(io::Error) -> PrepareError,
    map_write_error: impl Fn(io::Error) -> PrepareError,
) -> Result<String, PrepareError> {
    let (mut hasher, mut chunk) = (Sha256::new(), Vec::new());
    while reader.by_ref().take(1 << 20).read_to_end(&mut chunk).map_err(&map_read_error)? > 0 {
        hasher.update(&chunk);
        writer.write_all(&chunk).map_err(&map_write_error)?;
        chunk.clear();
    }
    Ok(hex::encode(hasher.finalize()))
}

/// `counter_template` is an indicatif template, such as `{pos}/{len}`.
pub fn create_progress_bar(label: &str, counter_template: &str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {counter_template} ({{eta}})"));
    ProgressBar::new(total)
        .with_style(style.expect("the template is valid"))
        .with_message(label.to_owned())
        .with_finish(ProgressFinish::AndClear)
}
