//! A small model that writes JSON takes `"{{quote:0}}"` for a syntax error, and rewrites it as `{"quote": 0}`. Sent
//! unchanged, that object would silently lose the quote.

use schemas::contract::parse_strict_json;
use schemas::placeholder::{Placeholder, replace_placeholders};
use serde_json::Value;

/// Turns each such object back into its placeholder if `quote_exists` for its index, also in JSON that is written inside
/// a string. Returns whether it changed `value`.
pub(crate) fn repair_placeholders(value: &mut Value, quote_exists: &dyn Fn(u32) -> bool) -> bool {
    if let Some(index) = parse_rewritten_quote(value).filter(|index| quote_exists(*index)) {
        *value = Placeholder::Quote(index).to_string().into();
        return true;
    }
    let repair = |inner| repair_placeholders(inner, quote_exists);
    match value {
        Value::Array(items) => items.iter_mut().map(repair).filter(|is_changed| *is_changed).count() > 0,
        Value::Object(fields) => fields.values_mut().map(repair).filter(|is_changed| *is_changed).count() > 0,
        Value::String(text) => {
            let Ok(mut inner) = parse_strict_json(text) else { return false };
            let is_changed = repair_placeholders(&mut inner, quote_exists);
            if is_changed {
                *text = inner.as_str().map_or_else(|| inner.to_string(), String::from);
            }
            is_changed
        }
        _ => false,
    }
}

/// Whether `value` holds a quote's or a handle's placeholder at any depth, as written or as rewritten by a model.
pub fn contains_quote(value: &Value) -> bool {
    let stop_at_quote = |placeholder: Placeholder<'_>| match placeholder {
        Placeholder::Quote(_) | Placeholder::Handle { .. } => Err(()),
        Placeholder::Private(_) => Ok(None),
    };
    repair_placeholders(&mut value.clone(), &|_| true)
        || replace_placeholders(&value.to_string(), stop_at_quote).is_err()
}

fn parse_rewritten_quote(value: &Value) -> Option<u32> {
    let index = value.as_object().filter(|fields| fields.len() == 1)?.get("quote")?;
    index.to_string().trim_matches('"').parse().ok()
}
