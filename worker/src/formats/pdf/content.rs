//! Parses a content stream completely, or fails.

use pdf_extract::content::{Content, Operation};

pub fn parse_operations(content: &[u8]) -> Option<Vec<Operation>> {
    // Normalization is only the fallback, because it corrupts the binary data of an inline image.
    let parsed = Content::decode_strict(content).or_else(|_| Content::decode_strict(&normalize_whitespace(content)));
    Some(parsed.ok()?.operations)
}

/// Replaces comments, NUL and form feed with spaces. PDF defines them as whitespace, but the parser fails on most of
/// them.
fn normalize_whitespace(content: &[u8]) -> Vec<u8> {
    let mut normalized = Vec::with_capacity(content.len());
    let mut open_parentheses = 0_usize;
    let mut bytes = content.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'%' if open_parentheses == 0 => {
                bytes.find(|byte| matches!(byte, b'\r' | b'\n'));
                normalized.push(b' ');
            }
            b'\0' | b'\x0c' if open_parentheses == 0 => normalized.push(b' '),
            b'\\' => normalized.extend([Some(byte), bytes.next()].into_iter().flatten()),
            _ => {
                open_parentheses += usize::from(byte == b'(');
                open_parentheses = open_parentheses.saturating_sub(usize::from(byte == b')'));
                normalized.push(byte);
            }
        }
    }
    normalized
}
