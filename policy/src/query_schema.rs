//! Completes the schema of a planner's query, so that the simple cases are simple to write, and compiles it.

use schemas::contract::{Contract, ContractError};
use serde_json::{Value, json};

const DEFAULT_GENERATED_LENGTH: u32 = 2000;
const DEFAULT_QUOTE_LENGTH: u32 = 300;

/// Returns the workers' contract, and the contract of the reply, in which each quote may also be null because it was
/// dropped. `schema` may also be absent, a type's name, a list of choices, or a schema as JSON text.
pub fn compile_query_schema(schema: Option<&Value>) -> Result<(Contract, Contract), ContractError> {
    let mut schema = match schema {
        None | Some(Value::Null) => json!({"type": "string"}),
        Some(Value::String(text)) => serde_json::from_str(text).unwrap_or_else(|_| json!({"type": text})),
        Some(Value::Array(choices)) => json!({"enum": choices}),
        Some(schema) => schema.clone(),
    };
    visit_strings(&mut schema, &|string| {
        let default_length = if string["x-quote"] == true { DEFAULT_QUOTE_LENGTH } else { DEFAULT_GENERATED_LENGTH };
        let keywords = string.as_object_mut().expect("a schema with a type is an object");
        keywords.entry("x-quote").or_insert("generated".into());
        keywords.entry("maxLength").or_insert(default_length.into());
        // A quote cannot have a `format`, and models habitually give one to addresses and links.
        keywords.shift_remove("format");
    });
    let contract = Contract::compile(&schema)?;
    visit_strings(&mut schema, &|string| {
        if string["x-quote"] == true && string["type"] == "string" {
            string["type"] = json!(["string", "null"]);
        }
    });
    let reply_contract = if schema == *contract.get_source() { None } else { Contract::compile(&schema).ok() };
    Ok((contract.clone(), reply_contract.unwrap_or(contract)))
}

/// Calls `visit` on each subschema of free text: a string that is no date, and has no list of values.
fn visit_strings(schema: &mut Value, visit: &dyn Fn(&mut Value)) {
    let is_string =
        schema["type"] == "string" || schema["type"].as_array().is_some_and(|names| names.contains(&"string".into()));
    if is_string && schema["format"] != "date" && schema.get("enum").or(schema.get("const")).is_none() {
        visit(schema);
    }
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(|inner| visit_strings(inner, visit))
            }
            ("items" | "prefixItems" | "anyOf" | "oneOf" | "allOf", Value::Array(list)) => {
                list.iter_mut().for_each(|inner| visit_strings(inner, visit))
            }
            ("items", inner) => visit_strings(inner, visit),
            _ => {}
        }
    }
}
