//! What a provider returned, and which form of it is the tool's value.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use policy::{OutputRules, ValueKind};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::error::{MAX_OUTPUT_BYTES, OutputError};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// An output with no form at all was cut short or too large.
#[derive(Default)]
pub struct ToolOutput {
    /// An HTTP body, or the blocks of an MCP result if all are text.
    pub body: Option<Vec<u8>>,
    /// An MCP result's `structuredContent`.
    pub structured: Option<String>,
    /// An MCP result's other blocks: one file in Base64, or any mixture as JSON.
    pub blocks: Option<(String, ValueKind)>,
}

/// The objects in which MCP libraries wrap a value that is not an object.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Wrapper<'a> {
    Content(String),
    Result(#[serde(borrow)] &'a RawValue),
}

impl ToolOutput {
    pub fn from_body(body: impl Into<Vec<u8>>) -> Self {
        Self { body: Some(body.into()), ..Self::default() }
    }

    /// What a worker reads in a task without `[query]`, and what `error_pattern` sees.
    pub fn get_text(&self) -> &[u8] {
        self.body.as_deref().or(self.structured.as_deref().map(str::as_bytes)).unwrap_or_default()
    }

    /// Returns the value without any wrapper. It has the kind `Json` only if it is well formed.
    pub(super) fn select_content(&self, rules: &OutputRules) -> Result<(Cow<'_, str>, ValueKind), OutputError> {
        let expects_text = rules.format.is_some() || rules.pattern.is_some();
        let too_large = OutputError::TooLarge { limit_bytes: MAX_OUTPUT_BYTES };
        let structured = self.structured.as_deref().filter(|_| !expects_text || self.body.is_none());
        let bytes = match (structured.map(str::as_bytes).or(self.body.as_deref()), &self.blocks) {
            (Some(bytes), _) if bytes.len() <= MAX_OUTPUT_BYTES => bytes,
            (None, Some((text, kind))) if text.len() <= MAX_OUTPUT_BYTES => return Ok((text.into(), *kind)),
            _ => return Err(too_large),
        };
        let text = match str::from_utf8(bytes) {
            Ok(text) if !text.starts_with("%PDF-") => text.trim_start_matches(BYTE_ORDER_MARK),
            _ => return Ok((BASE64_STANDARD.encode(bytes).into(), ValueKind::File)),
        };
        // A file server passes on a file's byte order mark inside its wrapper.
        let unwrap_text = |content: String| (Cow::from(content.trim_start_matches(BYTE_ORDER_MARK).to_owned()), false);
        let (text, is_json) = match serde_json::from_str(text) {
            Ok(Wrapper::Content(content)) if !rules.declares_key("content") => unwrap_text(content),
            Ok(Wrapper::Result(raw)) if !rules.declares_key("result") => {
                serde_json::from_str::<String>(raw.get()).map_or((raw.get().into(), true), unwrap_text)
            }
            _ => (text.into(), false),
        };
        // A text such as `42` or `"yes"` is JSON only by accident, unless `unmasked` expects a scalar.
        let may_be_json = is_json
            || text.trim_start().starts_with(['{', '['])
            || rules.unmasked.iter().any(|(path, _)| path.is_empty());
        let is_json = !expects_text && may_be_json && serde_json::from_str::<&RawValue>(&text).is_ok();
        Ok((text, if is_json { ValueKind::Json } else { ValueKind::Text }))
    }
}
