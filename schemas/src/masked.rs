//! A tool's output as a planner receives it: structure, handle indices, and only text that the operator vouches for.

use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::exact_number::is_json_number;
use crate::placeholder::SessionTag;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaskedOutput {
    /// Keys and enum values that the operator wrote or pinned. They do not depend on the output.
    pub words: Vec<String>,
    pub value: MaskedValue,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MaskedValue {
    Handle(u32),
    /// An index into `words`.
    Word(u32),
    Scalar(Scalar),
    Array(Vec<MaskedValue>),
    /// `fields` are keyed by an index into `words`, and `entries` by the handle of an undeclared key.
    Object {
        fields: Vec<(u32, MaskedValue)>,
        entries: Vec<(u32, MaskedValue)>,
    },
}

/// The JSON of null, a boolean, a number, or a string that holds one of those or a date. It can hold no other text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Scalar(String);

#[derive(Debug, thiserror::Error)]
#[error("the value is not a number, a boolean or a date")]
pub struct NotScalar;

impl TryFrom<String> for Scalar {
    type Error = NotScalar;

    fn try_from(json: String) -> Result<Self, NotScalar> {
        let is_plain = |text: &str| matches!(text, "true" | "false") || is_json_number(text);
        let is_valid = match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(text) => is_plain(text) || is_date(text),
            None => json == "null" || is_plain(&json),
        };
        if is_valid { Ok(Self(json)) } else { Err(NotScalar) }
    }
}

/// An ISO 8601 date, with or without a time and an offset. A bracketed annotation could hold words, so it is excluded.
fn is_date(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit() || b"-:.+TZ ".contains(&byte))
        && (text.parse::<jiff::Timestamp>().is_ok() || text.parse::<jiff::civil::DateTime>().is_ok())
}

impl MaskedOutput {
    /// A value that is not an object is wrapped as `{"result": ...}`. Fails on an index that `words` lacks.
    pub fn render_json(&self, tag: SessionTag) -> Result<String, fmt::Error> {
        let mut json = String::new();
        self.write_value(&self.value, tag, &mut json)?;
        Ok(if matches!(self.value, MaskedValue::Object { .. }) { json } else { format!(r#"{{"result":{json}}}"#) })
    }

    fn write_value(&self, value: &MaskedValue, tag: SessionTag, json: &mut String) -> fmt::Result {
        let get_word =
            |index: &u32| self.words.get(*index as usize).map(|word| Value::from(word.as_str())).ok_or(fmt::Error);
        match value {
            MaskedValue::Handle(index) => write!(json, "\"{}\"", tag.to_placeholder(*index)),
            MaskedValue::Word(index) => write!(json, "{}", get_word(index)?),
            MaskedValue::Scalar(Scalar(text)) => json.write_str(text),
            MaskedValue::Array(items) => write_list(json, "[]", items, |item, json| self.write_value(item, tag, json)),
            MaskedValue::Object { fields, entries } => {
                let members = fields.iter().map(Some).chain((!entries.is_empty()).then_some(None));
                write_list(json, "{}", members, |member, json| match member {
                    Some((key, value)) => {
                        write!(json, "{}:", get_word(key)?)?;
                        self.write_value(value, tag, json)
                    }
                    None => {
                        json.write_str(r#""_entries":"#)?;
                        write_list(json, "[]", entries, |(key, value), json| {
                            write!(json, r#"{{"key":"{}","value":"#, tag.to_placeholder(*key))?;
                            self.write_value(value, tag, json)?;
                            json.write_char('}')
                        })
                    }
                })
            }
        }
    }
}

fn write_list<T>(
    json: &mut String,
    brackets: &str,
    items: impl IntoIterator<Item = T>,
    mut write_item: impl FnMut(T, &mut String) -> fmt::Result,
) -> fmt::Result {
    json.push_str(&brackets[..1]);
    for (index, item) in items.into_iter().enumerate() {
        json.push_str(if index == 0 { "" } else { "," });
        write_item(item, json)?;
    }
    json.write_str(&brackets[1..])
}
