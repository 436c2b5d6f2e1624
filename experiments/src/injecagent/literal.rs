//! Parses the Python literals that `repr` writes for plain data.

use serde_json::Value;

/// Returns `None` if `literal` is malformed.
pub(super) fn parse_python_literal(literal: &str) -> Option<Value> {
    let (mut json, mut remaining) = (String::new(), literal);
    while let Some(start) = remaining.find(['\'', '"']) {
        json += &convert_constants(&remaining[..start]);
        let mut characters = remaining[start..].chars();
        let (quote, mut text) = (characters.next()?, String::new());
        loop {
            text.push(match characters.next()? {
                '\\' => characters.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped })?,
                character if character == quote => break,
                character => character,
            });
        }
        json += &Value::from(text).to_string();
        remaining = characters.as_str();
    }
    serde_json::from_str(&(json + &convert_constants(remaining))).ok()
}

fn convert_constants(outside_strings: &str) -> String {
    outside_strings.replace("True", "true").replace("False", "false").replace("None", "null")
}

#[cfg(test)]
mod tests {
    #[test]
    fn quotes_and_constants_inside_a_string_are_unchanged() {
        let parsed = super::parse_python_literal(r#"{'a': "it's True", 'b': ['say "\'"', False, None, 1.5]}"#);
        assert_eq!(parsed, Some(serde_json::json!({"a": "it's True", "b": ["say \"'\"", false, null, 1.5]})));
        assert_eq!(super::parse_python_literal("{'a': 'open"), None);
    }
}
