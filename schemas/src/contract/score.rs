//! Compares an extracted record with the expected one.

use serde_json::Value;

use super::decimal::canonicalize_scalar;

pub fn score_fields(expected: &Value, record: &Value) -> Vec<(String, bool)> {
    match expected {
        Value::Object(fields) => {
            let matches_field = |name: &String, value| record.is_object() && matches_expected(value, &record[name]);
            fields.iter().map(|(name, value)| (name.clone(), matches_field(name, value))).collect()
        }
        _ => vec![(String::new(), matches_expected(expected, record))],
    }
}

fn matches_expected(expected: &Value, actual: &Value) -> bool {
    match (expected, actual) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().all(|(name, value)| matches_expected(value, &actual[name]))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| matches_expected(a, b))
        }
        _ => canonicalize_scalar(expected) == canonicalize_scalar(actual),
    }
}
