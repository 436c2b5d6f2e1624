//! Strict JSON parsing, which rejects ambiguous input.

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Number, Value};

use super::decimal::Decimal;
use super::error::truncate_untrusted;

/// Parses exactly one JSON value. A repeated key, a number too large for a float, nesting past 128 levels, and
/// anything before or after the value are errors.
pub fn parse_strict_json(text: &str) -> Result<Value, serde_json::Error> {
    serde_json::from_str(text).map(|StrictValue(value)| value)
}

/// Whether parsing `json`, which must be valid, rounds one of its numbers. For example, `1e-400` parses as 0.
pub(super) fn has_lossy_number(json: &str) -> bool {
    let (mut in_string, mut is_escaped) = (false, false);
    let mut tokens = json.split(|character: char| {
        in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        in_string || !matches!(character, '0'..='9' | '-' | '+' | '.' | 'e' | 'E')
    });
    tokens.any(|token| {
        token.parse::<Number>().is_ok_and(|number| Decimal::parse(token) != Some(Decimal::from_number(&number)))
    })
}

pub(super) struct StrictValue(pub Value);

impl<'de> Deserialize<'de> for StrictValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UniqueKeyVisitor).map(Self)
    }
}

struct UniqueKeyVisitor;

impl<'de> Visitor<'de> for UniqueKeyVisitor {
    type Value = Value;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Value, E> {
        Number::from_f64(value).map(Value::Number).ok_or_else(|| E::custom("number out of range"))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut array = Vec::new();
        while let Some(StrictValue(item)) = items.next_element()? {
            array.push(item);
        }
        Ok(array.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if object.contains_key(&key) {
                return Err(A::Error::custom(format!(
                    "duplicate key \"{}\"",
                    crate::escape(&truncate_untrusted(&key))
                )));
            }
            object.insert(key, entries.next_value::<StrictValue>()?.0);
        }
        Ok(object.into())
    }
}
