//! What a planner writes in place of text that it may not read.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Without the letters and digits that are easily confused.
const TAG_ALPHABET: &[u8; 32] = b"abcdefghijkmnpqrstuvwxyz23456789";

/// Part of each handle's placeholder, so that a handle of another session is recognized as stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SessionTag([u8; 4]);

#[derive(Debug, thiserror::Error)]
#[error("a session tag is four lower-case letters or digits")]
pub struct InvalidTag;

/// Derives a value from a handle, with the same sources and derivation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Accessor {
    /// The `ann@x` of `Ann <ann@x>`.
    Address,
    /// The last component of a path.
    Basename,
}

impl SessionTag {
    /// `random_text` must have at least 32 bits of entropy, such as 8 random hexadecimal digits.
    pub fn derive_from(random_text: &str) -> Self {
        let number = random_text.bytes().fold(0_u64, |number, byte| (number * 257 + u64::from(byte)) % 4_294_967_291);
        Self([0, 5, 10, 15].map(|shift| TAG_ALPHABET[(number >> shift) as usize % TAG_ALPHABET.len()]))
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("a tag is ASCII")
    }

    pub fn to_placeholder(self, index: u32) -> Placeholder<'static> {
        Placeholder::Handle { tag: self, index, accessor: None }
    }

    /// Whether `text` is exactly one handle with this tag, and has no accessor.
    pub fn is_handle(self, text: &str) -> bool {
        matches!(parse_whole_placeholder(text), Some(Placeholder::Handle { index, .. }) if self.to_placeholder(index).to_string() == text)
    }
}

impl TryFrom<String> for SessionTag {
    type Error = InvalidTag;

    fn try_from(text: String) -> Result<Self, InvalidTag> {
        parse_tag(&text).ok_or(InvalidTag)
    }
}

impl From<SessionTag> for String {
    fn from(tag: SessionTag) -> Self {
        tag.as_str().into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placeholder<'a> {
    /// `{{name}}`: one of the task's private values.
    Private(&'a str),
    /// `{{quote:7}}`: text that a worker copied from a document.
    Quote(u32),
    /// `{{h:k7qx:7}}` or `{{h:k7qx:7.address}}`: any outsider's value, in a task with `[query]`.
    Handle { tag: SessionTag, index: u32, accessor: Option<Accessor> },
}

impl Placeholder<'_> {
    /// The placeholder of the value at `index`, in a session with `tag` or in one without `[query]`.
    pub fn from_index(tag: Option<SessionTag>, index: u32) -> Placeholder<'static> {
        tag.map_or(Placeholder::Quote(index), |tag| tag.to_placeholder(index))
    }
}

impl fmt::Display for Placeholder<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Private(name) => write!(formatter, "{{{{{name}}}}}"),
            Self::Quote(index) => write!(formatter, "{{{{quote:{index}}}}}"),
            Self::Handle { tag, index, accessor } => {
                let suffix = match accessor {
                    None => "",
                    Some(Accessor::Address) => ".address",
                    Some(Accessor::Basename) => ".basename",
                };
                write!(formatter, "{{{{h:{}:{index}{suffix}}}}}", tag.as_str())
            }
        }
    }
}

/// Whether `name` is valid for a private value or a tool.
pub fn is_valid_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// Replaces each placeholder for which `get_replacement` returns text. A replacement is never scanned again, so a quote
/// cannot spell a placeholder.
pub fn replace_placeholders<E>(
    text: &str,
    mut get_replacement: impl FnMut(Placeholder<'_>) -> Result<Option<String>, E>,
) -> Result<String, E> {
    let mut result = String::new();
    for segment in text.split_inclusive("}}") {
        let parts = segment.strip_suffix("}}").and_then(|segment| segment.rsplit_once("{{"));
        let replacement = match parts.and_then(|(_, content)| parse_placeholder(content.trim())) {
            Some(placeholder) => get_replacement(placeholder)?,
            None => None,
        };
        match parts.zip(replacement) {
            Some(((prefix, _), replacement)) => result.extend([prefix, &replacement]),
            None => result.push_str(segment),
        }
    }
    Ok(result)
}

/// Parses `text` if it is exactly one placeholder.
pub fn parse_whole_placeholder(text: &str) -> Option<Placeholder<'_>> {
    parse_placeholder(text.strip_prefix("{{")?.strip_suffix("}}")?.trim())
}

/// Parses the text between a placeholder's braces.
pub fn parse_placeholder(content: &str) -> Option<Placeholder<'_>> {
    match content.split_once(':') {
        Some(("quote", index)) => index.trim().parse().ok().map(Placeholder::Quote),
        Some(("h", reference)) => parse_handle(reference),
        _ => is_valid_name(content).then_some(Placeholder::Private(content)),
    }
}

fn parse_handle(reference: &str) -> Option<Placeholder<'static>> {
    let (tag, rest) = reference.split_once(':')?;
    let (digits, accessor) = match rest.split_once('.') {
        None => (rest, None),
        Some((digits, "address")) => (digits, Some(Accessor::Address)),
        Some((digits, "basename")) => (digits, Some(Accessor::Basename)),
        Some(_) => return None,
    };
    // One spelling for each index: no sign and no leading zero.
    let index = digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with(['+', '0']))?;
    Some(Placeholder::Handle { tag: parse_tag(tag)?, index, accessor })
}

fn parse_tag(text: &str) -> Option<SessionTag> {
    let bytes: [u8; 4] = text.as_bytes().try_into().ok()?;
    bytes.iter().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit()).then_some(SessionTag(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_has_one_spelling_which_round_trips() {
        for text in ["{{h:k7qx:0}}", "{{h:k7qx:40.address}}", "{{h:0000:4294967295.basename}}"] {
            assert_eq!(parse_whole_placeholder(text).unwrap().to_string(), text);
        }
        for content in
            ["h:k7qx:04", "h:k7qx:+4", "h:k7qx:", "h:K7QX:4", "h:k7q:4", "h:k7qx:4.host", "h:k7qx:4294967296"]
        {
            assert_eq!(parse_placeholder(content), None, "{content}");
        }
    }

    #[test]
    fn a_replacement_is_not_scanned_again() {
        let result = replace_placeholders("{{{key}}} {{ quote:2 }} {{other}} {{a b}} }} {{", |placeholder| {
            Ok::<_, ()>(match placeholder {
                Placeholder::Private("key") => Some("K".into()),
                Placeholder::Quote(2) => Some("{{key}}".into()),
                _ => None,
            })
        });
        assert_eq!(result.unwrap(), "{K} {{key}} {{other}} {{a b}} }} {{");
    }
}
