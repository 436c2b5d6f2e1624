//! Where a handle's value came from, as a decision sees it. The mediator's store supplies it.

use schemas::audit::Derivation;
use schemas::exact_number::{get_protected_number, is_json_number};
use schemas::placeholder::SessionTag;
use schemas::worker::MailHeader;
use serde_json::Value;

/// A query answer from a field with more values than this can name a target, so a literal that repeats it is not the
/// planner's own choice.
pub const MAX_HARMLESS_VALUE_COUNT: u32 = 256;

/// The prefix of the paths of `agent`'s documents, in place of a tool's name.
pub const DOCUMENT_ORIGIN: &str = "document";

/// The keys of a masked document: its text, its file name, and a mail's headers.
pub fn list_document_keys() -> Vec<&'static str> {
    ["text", "name"].into_iter().chain(MailHeader::ALL.map(MailHeader::as_key)).collect()
}

/// An item whose text may be in a value. An item is what one outsider controls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub item: u32,
    /// The item whose capacity it uses: itself, or its counterpart in an earlier, equal output.
    pub account: u32,
    /// Whether anyone may be sent it.
    pub is_public: bool,
    /// Whether it may have several authors.
    pub is_mixed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueKind {
    Text,
    /// Any JSON value other than a string.
    Json,
    /// In Base64.
    File,
}

#[derive(Clone, Copy)]
pub struct Handle<'a> {
    pub text: &'a str,
    pub kind: ValueKind,
    pub derivation: Derivation,
    /// Where a parser found it, such as `list_mail:/mails/*/from`.
    pub path: Option<&'a str>,
    /// Never empty in a session with a tag. It may name an item twice.
    pub sources: &'a [Source],
    /// Those of `sources` that a query of it is charged to: its own item, or all of them for a query's result.
    pub charged_sources: &'a [Source],
}

/// One session's handles, and what its planner has learned of them.
pub trait HandleLookup {
    /// Present if the session masks outputs.
    fn get_tag(&self) -> Option<SessionTag>;
    fn get_private_value(&self, name: &str) -> Option<&str>;
    fn get_handle(&self, index: u32) -> Option<Handle<'_>>;
    /// The sources of each query answer from a wide field whose [`to_comparison_key`] is `key`.
    fn find_answers(&self, key: &str) -> Vec<&[Source]>;
    /// The paths at which the planner was shown an unmasked value with this key.
    fn find_unmasked_paths(&self, key: &str) -> Vec<&str>;
    fn get_spent_bits(&self, account: u32) -> f64;
}

/// The form in which a literal is compared with query answers, so that `1200`, `1200.0` and `"1200.00"` are equal.
pub fn to_comparison_key(value: &Value) -> Option<String> {
    let text = match value {
        Value::Number(number) => number.to_string(),
        Value::String(text) => get_protected_number(value).unwrap_or(text).trim().into(),
        _ => return None,
    };
    // Two long numbers that round to one `f64` are taken to be equal, which can only require more approvals.
    Some(text.parse::<f64>().ok().filter(|_| is_json_number(&text)).map_or(text, |number| number.to_string()))
}

/// Whether `pattern` matches `path`, segment by segment. A `*` in `pattern` matches any one segment.
pub fn matches_path(pattern: &str, path: &str) -> bool {
    let (patterns, segments) = (pattern.split('/'), path.split('/'));
    patterns.clone().count() == segments.clone().count()
        && patterns.zip(segments).all(|(pattern, segment)| pattern == "*" || pattern == segment)
}
