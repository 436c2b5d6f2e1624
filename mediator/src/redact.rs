//! Removes private values from a tool's output, since tools echo their arguments.

use std::cmp::Reverse;

use schemas::placeholder::Placeholder;
use serde_json::Value;

/// Replaces each value, verbatim or JSON-escaped, with the placeholder of its name. `output` need not be UTF-8.
pub fn redact_values<'a>(output: &[u8], values_by_name: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<u8> {
    let mut replacements = Vec::from_iter(values_by_name.flat_map(|(name, value)| {
        let literal = Value::from(value).to_string();
        [value, &literal[1..literal.len() - 1]].map(|form| (form.to_owned(), Placeholder::Private(name).to_string()))
    }));
    if replacements.is_empty() {
        return output.into();
    }
    // One value may contain another.
    replacements.sort_by_key(|(form, _)| Reverse(form.len()));
    let mut redacted = Vec::with_capacity(output.len());
    for chunk in output.utf8_chunks() {
        redacted.extend(replace_all(chunk.valid(), &replacements).as_bytes());
        redacted.extend(chunk.invalid());
    }
    redacted
}

/// Never searches inside a placeholder that it has inserted.
fn replace_all(text: &str, replacements: &[(String, String)]) -> String {
    let [(form, placeholder), shorter @ ..] = replacements else { return text.into() };
    Vec::from_iter(text.split(form).map(|segment| replace_all(segment, shorter))).join(placeholder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_redacted_in_json_beside_invalid_utf8_and_inside_one_another() {
        let values = [("a", "key"), ("key", "key-77"), ("pin", "p\"4")];
        let output = b"\xe9 key-77 key p\"4 \"p\\\"4\"";
        assert_eq!(redact_values(output, values.into_iter()), b"\xe9 {{key}} {{a}} {{pin}} \"{{pin}}\"");
    }
}
