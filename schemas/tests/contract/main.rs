//! The contract language, through its public interface.

mod compile_errors;
mod cover;
mod decoding;
mod generators;
mod grammar;
mod patterns;
mod properties;
mod random;
mod records;

use arrowslit_schemas::contract::Contract;
use serde_json::{Value, json};

fn compile_contract(schema: Value) -> Contract {
    Contract::compile(&schema).unwrap_or_else(|error| panic!("{error}\n{schema}"))
}

fn make_integer_schema(minimum: i64, maximum: i64) -> Value {
    json!({"type": "integer", "minimum": minimum, "maximum": maximum})
}

/// An object in which every field is required.
fn make_object_schema(properties: Value) -> Value {
    let names: Vec<_> = properties.as_object().unwrap().keys().collect();
    json!({"type": "object", "properties": properties, "required": names})
}

/// Encodes, decodes and renders `reply`, which gives the value that a planner receives.
fn round_trip_reply(contract: &Contract, reply: &str) -> Value {
    let encoded = contract.parse_reply(reply).unwrap_or_else(|error| panic!("{error}\n{reply}\n{contract:?}"));
    contract.render_record(&contract.decode_record(&encoded.indices).unwrap())
}

fn is_accepted_by_grammar(contract: &Contract, text: impl AsRef<[u8]>) -> bool {
    let mut grammar = contract.build_grammar();
    text.as_ref().iter().all(|&byte| grammar.consume_byte(byte)) && grammar.is_complete()
}

/// Serializes `value` with the whitespace that the grammar requires.
fn format_as_grammar(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(format_as_grammar).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => {
            let fields: Vec<_> =
                fields.iter().map(|(name, value)| format!("{}: {}", json!(name), format_as_grammar(value))).collect();
            format!("{{{}}}", fields.join(", "))
        }
        scalar => scalar.to_string(),
    }
}
