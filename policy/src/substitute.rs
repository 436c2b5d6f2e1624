//! Substitutes placeholders in an argument, so that each handle is one value in whatever JSON surrounds it.

use std::borrow::Cow;
use std::convert::Infallible;

use schemas::exact_number::is_json_number;
use schemas::placeholder::{Placeholder, replace_placeholders};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::denial::Denial;
use crate::policy::CallRules;

/// Returns a placeholder's value, returns `None` to leave it as it is, or denies the call.
pub(crate) type Resolver<'r, 'v> = dyn FnMut(Placeholder<'_>) -> Result<Option<Replacement<'v>>, Denial> + 'r;

pub(crate) struct Replacement<'a> {
    pub text: Cow<'a, str>,
    /// Whether `text` is one JSON value, as opposed to a string's content.
    pub is_json: bool,
}

impl<'a> Replacement<'a> {
    pub fn from_text(text: &'a str) -> Self {
        Self { text: text.into(), is_json: false }
    }
}

/// A part of a string argument.
enum Span<'a> {
    Prose(&'a str),
    /// JSON between string literals.
    Syntax(&'a str),
    /// With its delimiters. The closing one may be missing.
    StringLiteral(&'a str),
}

/// Substitutes in every string of `value`. Substituted text is never scanned again, so a quote cannot spell a placeholder.
pub(crate) fn substitute_value(
    value: &mut Value,
    rules: CallRules,
    resolve: &mut Resolver<'_, '_>,
) -> Result<(), Denial> {
    match value {
        Value::String(template) => {
            *template = match rules {
                CallRules::Current => substitute_text(template, resolve)?,
                CallRules::Version1 if is_json(template) => replace_encoded(template, resolve, escape_json)?,
                CallRules::Version1 => join_verbatim(template, resolve)?,
            };
            Ok(())
        }
        Value::Array(items) => items.iter_mut().try_for_each(|item| substitute_value(item, rules, resolve)),
        Value::Object(fields) => fields.values_mut().try_for_each(|field| substitute_value(field, rules, resolve)),
        _ => Ok(()),
    }
}

/// Whether `template` is a JSON object once each placeholder stands for one value.
pub(crate) fn is_json_object_template(template: &str) -> bool {
    let stand_in = fill_with_stand_ins(template);
    stand_in.trim_start().starts_with('{') && is_json(&stand_in)
}

pub(crate) fn substitute_text(template: &str, resolve: &mut Resolver<'_, '_>) -> Result<String, Denial> {
    let verbatim = join_verbatim(template, resolve)?;
    if verbatim == template {
        return Ok(verbatim);
    }
    // A template is a JSON document if it is one by itself, or if a handle's text would complete one.
    let starts_as_json = replace_with(template, "x").trim_start().starts_with(['{', '[', '"']);
    let is_document = starts_as_json && (is_json(&fill_with_stand_ins(template)) || is_json(&verbatim));
    let spans = split_spans(template, is_document).into_iter().map(|span| match span {
        Span::Prose(text) => join_verbatim(text, resolve),
        Span::Syntax(text) => replace_encoded(text, resolve, encode_json_value),
        Span::StringLiteral(literal) => substitute_string_literal(literal, resolve),
    });
    spans.collect()
}

fn substitute_string_literal(literal: &str, resolve: &mut Resolver<'_, '_>) -> Result<String, Denial> {
    if replace_with(literal, "") == literal {
        return Ok(literal.into());
    }
    match serde_json::from_str::<String>(literal) {
        // The string may itself hold JSON.
        Ok(content) => Ok(Value::from(substitute_text(&content, resolve)?).to_string()),
        // A backslash before a placeholder would cancel the first escape of the substituted text.
        Err(_) => {
            let parts = Vec::from_iter(literal.split(r"\\").map(|part| part.replace(r"\{{", r"\\{{")));
            replace_encoded(&parts.join(r"\\"), resolve, escape_json)
        }
    }
}

/// Outside a JSON document, an object with a quoted key, such as `{"total": 1}` within a sentence, is JSON too.
fn split_spans(text: &str, is_document: bool) -> Vec<Span<'_>> {
    let (mut spans, mut start, mut depth) = (Vec::new(), 0, usize::from(is_document));
    let mut characters = text.char_indices();
    while let Some((index, character)) = characters.next() {
        match character {
            '{' if depth == 0 && text[index + 1..].trim_start().starts_with('"') => {
                spans.push(Span::Prose(&text[start..index]));
                (start, depth) = (index, 1);
            }
            _ if depth == 0 => {}
            '{' => depth += 1,
            '}' if depth > 1 => depth -= 1,
            '}' if !is_document => {
                spans.push(Span::Syntax(&text[start..index]));
                (start, depth) = (index, 0);
            }
            '"' => {
                while let Some((_, character)) = characters.next().filter(|(_, character)| *character != '"') {
                    if character == '\\' {
                        characters.next();
                    }
                }
                let end = characters.offset();
                spans.extend([Span::Syntax(&text[start..index]), Span::StringLiteral(&text[index..end])]);
                start = end;
            }
            _ => {}
        }
    }
    spans.push(if depth == 0 { Span::Prose(&text[start..]) } else { Span::Syntax(&text[start..]) });
    spans
}

/// Replaces each placeholder that stands outside a string literal with an empty string.
fn fill_with_stand_ins(template: &str) -> String {
    let spans = split_spans(template, true).into_iter().map(|span| match span {
        Span::Prose(text) | Span::Syntax(text) => replace_with(text, r#""""#),
        Span::StringLiteral(literal) => literal.into(),
    });
    spans.collect()
}

fn replace_with(template: &str, replacement: &str) -> String {
    let Ok(text) = replace_placeholders(template, |_| Ok::<_, Infallible>(Some(replacement.into())));
    text
}

/// Substitutes each value's text with no encoding.
pub(crate) fn join_verbatim(template: &str, resolve: &mut Resolver<'_, '_>) -> Result<String, Denial> {
    replace_encoded(template, resolve, |replacement| replacement.text.into())
}

fn replace_encoded(
    template: &str,
    resolve: &mut Resolver<'_, '_>,
    encode: fn(Replacement<'_>) -> String,
) -> Result<String, Denial> {
    replace_placeholders(template, |placeholder| Ok(resolve(placeholder)?.map(encode)))
}

/// A JSON number stays a number, with all its digits. Any other text becomes a string.
fn encode_json_value(Replacement { text, is_json }: Replacement<'_>) -> String {
    if is_json || is_json_number(&text) { text.into() } else { Value::from(text).to_string() }
}

fn escape_json(replacement: Replacement<'_>) -> String {
    let literal = Value::from(replacement.text).to_string();
    literal[1..literal.len() - 1].into()
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}
