//! Generates small random schemas, each with a superset of its valid values, independently of the compiler.

use std::collections::HashSet;

use arrowslit_schemas::contract::{Contract, Grammar};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

pub struct Case {
    pub contract: Contract,
    pub schema: Value,
    /// Distinct values: every valid one, and similar invalid ones.
    pub candidates: Vec<Value>,
}

pub fn create_rng(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

pub fn build_validator(schema: &Value) -> jsonschema::Validator {
    jsonschema::draft202012::options().should_validate_formats(true).build(schema).unwrap()
}

/// The first `count` schemas that compile. The others must be empty or have overlapping alternatives.
pub fn generate_cases(count: usize) -> impl Iterator<Item = Case> {
    let generate_case = |seed| {
        let (schema, candidates) = generate_schema(&mut create_rng(seed), 3)?;
        match Contract::compile(&schema) {
            Ok(contract) => Some(Case { contract, schema, candidates }),
            Err(error) if error.cause.contains("overlap") || error.cause.contains("no value") => None,
            Err(error) => panic!("{error}\n{schema}"),
        }
    };
    (0..).filter_map(generate_case).take(count)
}

fn hundredths_to_json(units: i64) -> Value {
    if units % 100 == 0 { json!(units / 100) } else { format!("{units}e-2").parse().unwrap() }
}

fn list_scalars() -> Vec<Value> {
    json!([null, true, false, 0, 1, 12, -1, 0.5, "", "a", "ab", "é\"\n"]).as_array().unwrap().clone()
}

/// `None` if there would be too many candidates.
fn generate_schema(rng: &mut ChaCha8Rng, depth: u32) -> Option<(Value, Vec<Value>)> {
    let (schema, mut candidates) = match rng.random_range(if depth == 3 {
        1..9
    } else if depth > 0 {
        0..8
    } else {
        0..4
    }) {
        0 => (json!({"type": *[json!("boolean"), json!(["boolean", "null"])].choose(rng)?}), Vec::new()),
        1 => {
            let mut values = list_scalars();
            values.extend([json!([1, "a"]), json!({"a": null})]);
            let length = rng.random_range(1..4);
            (json!({"enum": values.sample(rng, length).collect::<Vec<_>>()}), values)
        }
        2 | 3 => generate_number(rng),
        4 | 8 => generate_object(rng, depth)?,
        5 => generate_array(rng, depth)?,
        _ => {
            let branches = (0..rng.random_range(1..4)).map(|_| generate_schema(rng, depth - 1));
            let (branches, candidates): (Vec<_>, Vec<_>) = branches.collect::<Option<_>>()?;
            (json!({*["anyOf", "oneOf"].choose(rng)?: branches}), candidates.concat())
        }
    };
    candidates.extend(list_scalars());
    let mut seen = HashSet::new();
    candidates.retain(|candidate| seen.insert(candidate.to_string()));
    (candidates.len() < 400).then_some((schema, candidates))
}

fn generate_number(rng: &mut ChaCha8Rng) -> (Value, Vec<Value>) {
    let step = *[1, 7, 25, 50, 100, 100, 250, 300].choose(rng).unwrap();
    let low = *[-100, -11, -2, 0, 8, 98].choose(rng).unwrap() * step + rng.random_range(0..2);
    let high = low + rng.random_range(0..5) * step;
    let kind = if step >= 50 && rng.random() { json!("integer") } else { json!("number") };
    let schema = json!({
        "type": if rng.random_bool(0.2) { json!([kind, "null"]) } else { kind },
        *["minimum", "exclusiveMinimum"].choose(rng).unwrap(): hundredths_to_json(low),
        *["maximum", "exclusiveMaximum"].choose(rng).unwrap(): hundredths_to_json(high),
        "multipleOf": hundredths_to_json(step),
    });
    let multiples = (low / step - 2..high / step + 3).map(|count| count * step);
    (schema, multiples.chain([low, low + 1, high]).map(hundredths_to_json).collect())
}

/// Generates the schema of a field or item, with its valid values and one invalid value.
fn generate_child(rng: &mut ChaCha8Rng, depth: u32) -> Option<(Value, Vec<Value>)> {
    let (schema, candidates) = generate_schema(rng, depth - 1)?;
    let validator = build_validator(&schema);
    let (mut kept, invalid): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|value| validator.is_valid(value));
    kept.extend(invalid.choose(rng).cloned());
    (kept.len() < 30).then_some((schema, kept))
}

fn generate_object(rng: &mut ChaCha8Rng, depth: u32) -> Option<(Value, Vec<Value>)> {
    let mut schema = json!({"type": "object", "properties": {}, "required": [], "additionalProperties": false});
    let mut candidates = vec![json!({})];
    for name in ["a", "ab", "c/\"d"] {
        if rng.random_bool(0.3) {
            continue;
        }
        let (field, values) = generate_child(rng, depth)?;
        schema["properties"][name] = field;
        if rng.random() {
            schema["required"].as_array_mut()?.push(name.into());
        }
        for (base, value) in candidates.clone().iter().flat_map(|base| values.iter().map(move |value| (base, value))) {
            let mut extended = base.clone();
            extended[name] = value.clone();
            candidates.push(extended);
        }
    }
    candidates.push(json!({"extra": 1}));
    Some((schema, candidates))
}

fn generate_array(rng: &mut ChaCha8Rng, depth: u32) -> Option<(Value, Vec<Value>)> {
    let max = rng.random_range(0..3);
    let (items, rest) = generate_child(rng, depth)?;
    let mut schema = json!({"type": "array", "items": items, "minItems": rng.random_range(0..=max), "maxItems": max});
    let mut first = rest.clone();
    if rng.random_bool(0.3) {
        let (prefix, values) = generate_child(rng, depth)?;
        (schema["prefixItems"], first) = (json!([prefix]), values);
    }
    let mut candidates = vec![json!([]), json!([first[0], rest[0], rest[0]])];
    for first in &first {
        candidates.push(json!([first]));
        candidates.extend(rest.iter().map(|second| json!([first, second])));
    }
    Some((schema, candidates))
}

/// Generates a complete text from random allowed bytes. Panics if a prefix cannot be completed, or if the forced bytes
/// disagree with the allowed bytes.
pub fn generate_random_text(mut grammar: Grammar, rng: &mut ChaCha8Rng) -> String {
    let mut text = Vec::new();
    loop {
        let allowed: Vec<u8> = (0..=255).filter(|&byte| grammar.allows_byte(byte)).collect();
        if grammar.is_complete() && (allowed.is_empty() || rng.random()) {
            return String::from_utf8(text).unwrap();
        }
        assert!(!allowed.is_empty(), "no byte is allowed after {}", String::from_utf8_lossy(&text));
        let mut next = grammar.get_forced_bytes();
        assert_eq!(next.is_empty(), allowed.len() > 1 || grammar.is_complete());
        if next.is_empty() {
            next.push(*allowed.choose(rng).unwrap());
        }
        assert!(next.iter().all(|&byte| grammar.consume_byte(byte)));
        text.extend(next);
    }
}
