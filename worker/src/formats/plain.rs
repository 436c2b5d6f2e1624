//! Plain text formats such as Markdown, CSV and JSON. Only the encoding and line endings are normalized.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

use super::ParseError;

pub const EXTENSIONS: [&str; 14] =
    ["txt", "text", "log", "md", "markdown", "csv", "tsv", "json", "jsonl", "xml", "yaml", "yml", "ics", "vcf"];

pub fn extract_text(bytes: &[u8]) -> Result<String, ParseError> {
    decode_text(bytes, UTF_8)
}

/// A byte order mark takes precedence over `encoding`.
pub fn decode_text(bytes: &[u8], encoding: &'static Encoding) -> Result<String, ParseError> {
    let (text, _, is_malformed) = encoding.decode(bytes);
    // NUL is valid UTF-8, but marks a binary file or UTF-16 without its byte order mark.
    if is_malformed || text.contains('\0') {
        return Err(ParseError::InvalidEncoding);
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Decodes the first 64 KiB for format detection. Only its ASCII characters are reliable.
pub fn decode_prefix(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode(&bytes[..bytes.len().min(64 << 10)]).0
}

/// Short binary files can be valid UTF-8. ESC is allowed, for ANSI colour codes in program output.
pub fn is_binary(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace() && byte != 0x1b)
}
