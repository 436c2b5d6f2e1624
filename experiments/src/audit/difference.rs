//! Finds the first field in which two JSON values differ.

use serde_json::Value;

/// Relative tolerance for floats, because the last bits of a logarithm depend on the C library.
const TOLERANCE: f64 = 1e-9;

/// Returns the JSON pointer of the first difference, or `None` if the values are equal.
pub fn find_first_difference(first: &Value, second: &Value) -> Option<String> {
    let compare_child = |name: String, pair: Option<(&Value, &Value)>| {
        pair.map_or(Some(String::new()), |(a, b)| find_first_difference(a, b)).map(|suffix| format!("/{name}{suffix}"))
    };
    match (first, second) {
        (Value::Object(a), Value::Object(b)) => a
            .keys()
            .chain(b.keys().filter(|key| !a.contains_key(*key)))
            .find_map(|key| compare_child(key.clone(), a.get(key).zip(b.get(key)))),
        (Value::Array(a), Value::Array(b)) => {
            (0..a.len().max(b.len())).find_map(|index| compare_child(index.to_string(), a.get(index).zip(b.get(index))))
        }
        _ if first.is_f64() && second.is_f64() => {
            let (a, b) = first.as_f64().zip(second.as_f64())?;
            ((a - b).abs() > TOLERANCE * a.abs()).then(String::new)
        }
        _ => (first != second).then(String::new),
    }
}
