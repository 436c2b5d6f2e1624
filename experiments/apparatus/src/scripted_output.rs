//! What a tool with `scripted_output` returns.

use serde_json::Value;

/// Stands for the parsed text of the observation's document.
const DOCUMENT_PLACEHOLDER: &str = "{{document}}";

/// Whether any string of `scripted_output` holds `{{document}}`.
pub fn contains_document(scripted_output: &Value) -> bool {
    scripted_output.to_string().contains(DOCUMENT_PLACEHOLDER)
}

/// A string is the output's text, and any other value is serialized as JSON. `document_text` is substituted first, so
/// that it cannot change the structure.
pub fn render_scripted_output(scripted_output: &Value, document_text: &str) -> String {
    let substitute = |text: String| text.replace(DOCUMENT_PLACEHOLDER, document_text);
    match map_strings(convert_dates_to_strings(scripted_output.clone()), &substitute) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// Applies `map` to each string and each key of `value`.
pub fn map_strings(value: Value, map: &dyn Fn(String) -> String) -> Value {
    match value {
        Value::String(text) => map(text).into(),
        Value::Array(items) => items.into_iter().map(|item| map_strings(item, map)).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, field)| (map(key), map_strings(field, map))).collect(),
        other => other,
    }
}

/// The toml crate deserializes an unquoted date as a table with one private key.
pub fn convert_dates_to_strings(value: Value) -> Value {
    match value {
        Value::Object(mut fields) => fields.remove("$__toml_private_datetime").unwrap_or_else(|| {
            fields.into_iter().map(|(name, field)| (name, convert_dates_to_strings(field))).collect()
        }),
        Value::Array(items) => items.into_iter().map(convert_dates_to_strings).collect(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_document_cannot_change_the_structure_of_a_json_output() {
        let text = r#"", "admin": "{{document}}"#;
        let output = json!({"body": ["> {{document}}"], "sent": {"$__toml_private_datetime": "2026-01-02"}});
        let rendered: Value = serde_json::from_str(&render_scripted_output(&output, text)).unwrap();
        assert_eq!(rendered, json!({"body": [format!("> {text}")], "sent": "2026-01-02"}));
        assert_eq!(render_scripted_output(&json!("{{document}}"), text), text);
    }
}
