//! Turns a tool's output or a document into handles. Provenance rests on this division, so it uses only memory-safe,
//! linear-time parsers. A file is not parsed here.

mod error;
mod masker;
mod node;
mod path_tree;
mod text_formats;
mod tool_output;

use std::borrow::Cow;

use error::DivisionError;
pub use error::{MAX_OUTPUT_BYTES, MAX_VALUE_COUNT, OutputError};
use masker::Masker;
pub use masker::OutputOrigin;
use node::Node;
use policy::{DOCUMENT_ORIGIN, OutputFormat, OutputRules, ValueKind, list_document_keys};
use schemas::UntrustedText;
use schemas::masked::{MaskedOutput, MaskedValue};
use schemas::worker::ParsedDocument;
use serde_json::{json, value::RawValue};
pub use tool_output::ToolOutput;

use crate::handle_store::{HandleStore, StoreFull};

/// Divides `output` as `origin.rules` declare. An output that lacks that form is one handle.
pub fn mask_output(
    store: &mut HandleStore,
    origin: OutputOrigin<'_>,
    output: &ToolOutput,
) -> Result<MaskedOutput, OutputError> {
    mask_output_with(store, origin, output, |_| {})
}

/// As [`mask_output`]. `on_undivided` is told why an output lacks the declared form.
pub fn mask_output_with(
    store: &mut HandleStore,
    origin: OutputOrigin<'_>,
    output: &ToolOutput,
    on_undivided: impl FnOnce(&'static str),
) -> Result<MaskedOutput, OutputError> {
    let (text, kind) = output.select_content(origin.rules)?;
    let index = if kind == ValueKind::File || !origin.rules.has_structure() {
        store_whole(store, origin, &text, kind)
    } else {
        match divide_and_mask(Masker::new(store, origin, &text), origin.rules, &text, kind) {
            Ok(masked) => {
                if matches!(masked.value, MaskedValue::Handle(_)) {
                    on_undivided("it is not a JSON object or array; text needs `output_format` or `output_pattern`");
                }
                return Ok(masked);
            }
            Err(DivisionError::Irregular(reason)) => {
                on_undivided(reason);
                Masker::new(store, origin, &text).mask_whole(&text, kind, None)
            }
            Err(DivisionError::TooManyValues) => return Err(OutputError::TooManyValues),
            Err(DivisionError::StoreFull) => Err(StoreFull),
        }
    };
    Ok(MaskedOutput { words: Vec::new(), value: MaskedValue::Handle(index?) })
}

/// Stores `output` as one handle, whatever structure is declared.
pub(crate) fn store_output(
    store: &mut HandleStore,
    origin: OutputOrigin<'_>,
    output: &ToolOutput,
) -> Result<u32, OutputError> {
    let (text, kind) = output.select_content(origin.rules)?;
    Ok(store_whole(store, origin, &text, kind)?)
}

/// An error message is a mixed item, and is never public.
pub fn store_error(store: &mut HandleStore, origin: OutputOrigin<'_>, message: &str) -> Result<u32, StoreFull> {
    Masker::new(store, OutputOrigin { rules: &OutputRules::default(), ..origin }, message).mask_whole(
        message,
        ValueKind::Text,
        None,
    )
}

/// A document is one item. Its text is its first handle.
pub fn mask_document(
    store: &mut HandleStore,
    name: &str,
    document: &ParsedDocument,
) -> Result<MaskedOutput, StoreFull> {
    let text = document.text.for_quote_slot();
    // A worker may have repeated a header.
    let headers = std::collections::BTreeMap::from_iter(
        document.headers.iter().map(|(header, value)| (header.as_key(), value.for_quote_slot())),
    );
    let members = [("text", text), ("name", name)]
        .into_iter()
        .chain(headers)
        .map(|(key, value)| (key.into(), Node::Text(value.into())));
    let rules = OutputRules {
        keys: list_document_keys().into_iter().map(String::from).collect(),
        item_path: Some(String::new()),
        ..OutputRules::default()
    };
    let origin = OutputOrigin {
        name: DOCUMENT_ORIGIN,
        server: "",
        rules: &rules,
        arguments: &Default::default(),
        inputs: &Default::default(),
    };
    Masker::new(store, origin, text).mask_tree(Node::Object(members.collect())).map_err(|_| StoreFull)
}

/// The output of a `trusted` server, as a JSON object.
pub(crate) fn render_trusted_output(rules: &OutputRules, output: &ToolOutput) -> Result<String, OutputError> {
    match output.select_content(rules)? {
        (text, _) if text.len() > UntrustedText::MAX_BYTES => {
            Err(OutputError::TooLarge { limit_bytes: UntrustedText::MAX_BYTES })
        }
        (json, ValueKind::Json) if json.trim_start().starts_with('{') => Ok(json.into()),
        (json, ValueKind::Json) => Ok(format!(r#"{{"result":{json}}}"#)),
        (text, _) => Ok(json!({"result": text}).to_string()),
    }
}

fn store_whole(
    store: &mut HandleStore,
    origin: OutputOrigin<'_>,
    text: &str,
    kind: ValueKind,
) -> Result<u32, StoreFull> {
    Masker::new(store, origin, text).mask_whole(text, kind, Some(&create_root(text, kind)))
}

fn create_root(text: &str, kind: ValueKind) -> Node<'_> {
    let raw = (kind == ValueKind::Json).then(|| serde_json::from_str::<&RawValue>(text).ok()).flatten();
    raw.map_or(Node::Text(text.into()), Node::Json)
}

fn divide_and_mask(
    masker: Masker<'_>,
    rules: &OutputRules,
    text: &str,
    kind: ValueKind,
) -> Result<MaskedOutput, DivisionError> {
    match (rules.format, &rules.pattern) {
        (Some(OutputFormat::Csv), _) => masker.mask_tree(text_formats::divide_rows(&text_formats::parse_csv(text)?)),
        (Some(OutputFormat::Lines), _) => masker.mask_tree(text_formats::divide_lines(text)),
        (Some(OutputFormat::Jsonl), _) => masker.mask_tree(text_formats::divide_json_values(text)?),
        (None, Some(pattern)) => {
            // A pattern that does not mention carriage returns would capture them.
            let needs_conversion =
                text.contains('\r') && !pattern.get_regex().as_str().replace('\r', r"\r").contains(r"\r");
            let text = if needs_conversion { Cow::from(text.replace("\r\n", "\n")) } else { text.into() };
            masker.mask_tree(text_formats::divide_matches(&text, pattern)?)
        }
        (None, None) => masker.mask_tree(create_root(text, kind)),
    }
}
