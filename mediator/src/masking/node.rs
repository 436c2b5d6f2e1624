//! A tool's output as a tree, whose JSON is parsed one level at a time. A number keeps its digits, whatever its size.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::error::{DivisionError, MAX_VALUE_COUNT};

#[derive(Clone)]
pub enum Node<'a> {
    /// Any JSON value. After [`Node::expand_level`], a number, a boolean or null.
    Json(&'a RawValue),
    Text(Cow<'a, str>),
    Array(Vec<Node<'a>>),
    Object(Vec<(Cow<'a, str>, Node<'a>)>),
}

#[derive(Deserialize)]
struct BorrowedText<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Node<'a> {
    /// Parses the outermost level of a JSON string, array or object.
    pub fn expand_level(self) -> Result<Self, DivisionError> {
        let Self::Json(raw) = self else { return Ok(self) };
        let mut parser = serde_json::Deserializer::from_str(raw.get());
        let expanded = match raw.get().as_bytes()[0] {
            b'"' => BorrowedText::deserialize(&mut parser).map(|text| Self::Text(text.0)),
            b'[' | b'{' => parser.deserialize_any(LevelVisitor),
            _ => return Ok(self),
        };
        // The JSON is well formed, so the only other error is a string with an unpaired surrogate.
        expanded.map_err(|error| {
            if error.is_data() {
                DivisionError::TooManyValues
            } else {
                DivisionError::Irregular("a string has an unpaired surrogate")
            }
        })
    }

    /// The text of the string or the number at the JSON pointer `pointer`.
    pub fn find_scalar(&self, pointer: &str) -> Option<String> {
        let (segment, rest) = match pointer.strip_prefix('/') {
            Some(path) => path.split_at(path.find('/').unwrap_or(path.len())),
            None => ("", ""),
        };
        match (self, pointer) {
            (Self::Json(raw), _) if raw.get().starts_with(['"', '[', '{']) => {
                self.clone().expand_level().ok()?.find_scalar(pointer)
            }
            (Self::Json(raw), "") => Some(raw.get().into()).filter(|text| text != "null"),
            (Self::Text(text), "") => Some(text.to_string()),
            (_, "") | (Self::Json(_) | Self::Text(_), _) => None,
            (Self::Array(items), _) => items.get(segment.parse::<usize>().ok()?)?.find_scalar(rest),
            (Self::Object(members), _) => {
                members.iter().find(|(key, _)| escape_segment(key) == segment)?.1.find_scalar(rest)
            }
        }
    }
}

/// A key as one segment of a JSON pointer.
pub fn escape_segment(key: &str) -> Cow<'_, str> {
    if key.contains(['~', '/']) { key.replace('~', "~0").replace('/', "~1").into() } else { key.into() }
}

struct LevelVisitor;

impl<'a> Visitor<'a> for LevelVisitor {
    type Value = Node<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Node<'a>, A::Error> {
        collect_limited(|| Ok(items.next_element()?.map(Node::Json))).map(Node::Array)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<Node<'a>, A::Error> {
        collect_limited(|| Ok(members.next_entry()?.map(|(BorrowedText(key), raw)| (key, Node::Json(raw)))))
            .map(Node::Object)
    }
}

fn collect_limited<T, E: serde::de::Error>(mut get_next: impl FnMut() -> Result<Option<T>, E>) -> Result<Vec<T>, E> {
    let values =
        std::iter::from_fn(|| get_next().transpose()).take(MAX_VALUE_COUNT + 1).collect::<Result<Vec<T>, E>>()?;
    if values.len() > MAX_VALUE_COUNT { Err(E::custom("too many values")) } else { Ok(values) }
}
