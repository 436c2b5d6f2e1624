//! Widens a tool's parameters, so that a model server which enforces them lets the planner write a handle anywhere.

use serde_json::{Value, json};

/// These would refuse a placeholder. The mediator checks them on the final value.
const STRING_KEYWORDS: [&str; 4] = ["pattern", "format", "minLength", "maxLength"];

pub(crate) fn widen_parameters(schema: &mut Value) {
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(widen_value),
            ("$defs" | "definitions", Value::Object(definitions)) => {
                definitions.values_mut().for_each(widen_parameters)
            }
            ("items", items) => widen_value(items),
            _ => {}
        }
    }
}

fn widen_value(schema: &mut Value) {
    widen_parameters(schema);
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, _| !STRING_KEYWORDS.contains(&keyword.as_str()));
    let is_restricted =
        ["enum", "const", "$ref", "anyOf", "oneOf", "allOf"].iter().any(|keyword| keywords.contains_key(*keyword));
    if is_restricted || keywords.get("type").is_some_and(|name| name != "string") {
        let description = keywords.shift_remove("description");
        *schema = json!({"anyOf": [schema, {"type": "string"}]});
        description.into_iter().for_each(|description| schema["description"] = description);
    }
}
