//! Provider-specific fields that must be sent back with the turn that contained them.

use schemas::chat::Opaque;
use serde_json::Value;

/// Whether the message field `name` must be sent back. This is an allowlist, because strict servers reject some of
/// their own response fields in a request.
pub fn is_round_trip_field(name: &str) -> bool {
    name.starts_with("reasoning_")
        || name.ends_with("signature")
        || matches!(name, "extra_content" | "encrypted_content" | "provider_specific_fields" | "thinking_blocks")
}

/// Merges one event's `delta` into the field `name`. Arrays and reasoning text arrive incrementally and are appended.
/// A signature arrives complete, possibly twice, and is replaced.
pub fn merge_field(fields: &mut Opaque, name: &str, delta: &Value) {
    match (fields.get_mut(name), delta) {
        (_, Value::Null) => {}
        (Some(Value::Array(items)), Value::Array(new_items)) => items.extend_from_slice(new_items),
        (Some(Value::Object(members)), Value::Object(new_members)) => {
            new_members.iter().for_each(|(name, delta)| merge_field(members, name, delta));
        }
        (Some(Value::String(text)), Value::String(new_text))
            if new_text.is_empty() || matches!(name, "reasoning_content" | "reasoning_text") =>
        {
            text.push_str(new_text);
        }
        _ => drop(fields.insert(name.to_owned(), delta.clone())),
    }
}
