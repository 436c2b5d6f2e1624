//! Carries numbers of any size through `serde_json::Value`, which would round them.
//!
//! Such a number travels as a string with a reserved prefix. Every check and every serializer treats a string of that
//! form as the number, so one that an outsider writes is no more than a number that they could have written anyway.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::{Number, Value};

const PREFIX: &str = "\0#";
/// The start of such a string in serialized JSON.
const SERIALIZED_PREFIX: &str = r#""\u0000#"#;
/// Any number with at most this many characters and no exponent survives an `f64`.
const MAX_SAFE_LENGTH: usize = 15;

/// Whether `text` is exactly one JSON number.
pub fn is_json_number(text: &str) -> bool {
    text.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        && text.ends_with(|last: char| last.is_ascii_digit())
        && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Rewrites each number of `json` that parsing would round.
pub fn protect_numbers(json: &str) -> Cow<'_, str> {
    let is_lossy = |token: &str| {
        (token.len() > MAX_SAFE_LENGTH || token.contains(['e', 'E']))
            && is_json_number(token)
            && token.parse::<Number>().ok().is_none_or(|number| number.to_string() != token)
    };
    replace_tokens(json, |token| is_lossy(token).then(|| format!("{SERIALIZED_PREFIX}{token}\"")))
}

/// The inverse of [`protect_numbers`].
pub fn restore_numbers(json: &str) -> Cow<'_, str> {
    if !json.contains(SERIALIZED_PREFIX) {
        return json.into();
    }
    replace_tokens(json, |token| {
        let digits =
            token.strip_prefix(SERIALIZED_PREFIX)?.strip_suffix('"').filter(|digits| is_json_number(digits))?;
        // An object's key must stay a string.
        let end = token.as_ptr().addr() - json.as_ptr().addr() + token.len();
        (!json[end..].trim_start().starts_with(':')).then(|| digits.into())
    })
}

/// Serializes `value` with each protected number as a number.
pub fn serialize_exactly(value: &Value) -> String {
    restore_numbers(&value.to_string()).into_owned()
}

/// The digits of a protected number.
pub fn get_protected_number(value: &Value) -> Option<&str> {
    value.as_str()?.strip_prefix(PREFIX).filter(|digits| is_json_number(digits))
}

/// Replaces each protected number with the nearest finite `f64`, for a check that needs a `Value::Number`.
pub fn approximate_numbers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(approximate_numbers),
        Value::Object(fields) => fields.values_mut().for_each(approximate_numbers),
        _ => {
            if let Some(number) = get_protected_number(value).and_then(|digits| digits.parse::<f64>().ok()) {
                *value = number.clamp(f64::MIN, f64::MAX).into();
            }
        }
    }
}

/// Calls `get_replacement` on each string literal, with its delimiters, and on each number.
fn replace_tokens(json: &str, get_replacement: impl Fn(&str) -> Option<String>) -> Cow<'_, str> {
    let (bytes, mut result, mut copied_length, mut start) = (json.as_bytes(), String::new(), 0, 0);
    while start < bytes.len() {
        let mut end = start + 1;
        match bytes[start] {
            b'"' => {
                end = find_string_end(bytes, end);
            }
            b'-' | b'0'..=b'9' => {
                end += bytes[end..].iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count()
            }
            _ => {
                start = end;
                continue;
            }
        }
        if let Some(replacement) = get_replacement(&json[start..end]) {
            result.extend([&json[copied_length..start], &replacement]);
            copied_length = end;
        }
        start = end;
    }
    if copied_length == 0 { json.into() } else { (result + &json[copied_length..]).into() }
}

/// The index after the closing delimiter of the string whose content starts at `index`, or else the length of `bytes`.
fn find_string_end(bytes: &[u8], mut index: usize) -> usize {
    while let Some(offset) = bytes.get(index..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if bytes[index + offset] == b'"' {
            return index + offset + 1;
        }
        index += offset + 2;
    }
    bytes.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_any_size_survive_a_value_and_strings_are_left_alone() {
        let json = r#"{"a":[123456789012345678901234567890,-0.1000000000000000000001,1e999,7,2.5],"\u0000#1":"é\" 123456789012345678901234567890"}"#;
        let value: Value = serde_json::from_str(&protect_numbers(json)).unwrap();
        assert_eq!(serialize_exactly(&value), json);
        assert_eq!((value["a"][3].as_u64(), get_protected_number(&value["a"][2])), (Some(7), Some("1e999")));
        assert_eq!(serialize_exactly(&"\0#1, \"admin\": 2".into()), r#""\u0000#1, \"admin\": 2""#);
    }
}
