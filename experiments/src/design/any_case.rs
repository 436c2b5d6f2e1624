//! Deserializes an enum value that is written in any letter case.

use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer};

pub(super) fn deserialize_any_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    T::deserialize(String::deserialize(deserializer)?.trim().to_lowercase().replace('_', "-").into_deserializer())
}

/// Also accepts null, which data frame libraries write for an omitted key.
pub(super) fn deserialize_any_case_or_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Option::<String>::deserialize(deserializer)?.map(|text| deserialize_any_case(text.into_deserializer())).transpose()
}
