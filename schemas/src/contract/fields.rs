//! A contract's fields, described for the operator.

use serde::Serialize;
use serde_json::Value;

use super::error::append_to_pointer;
use super::shape::{Node, QuoteRules, Shape, compute_log2};

/// Enum values that mean "not stated", in lower case and without punctuation.
const UNSTATED_VALUES: &[&str] =
    &["na", "none", "notgiven", "notmentioned", "notspecified", "notstated", "unknown", "unspecified", "unstated"];

const MAX_DISPLAYED_VALUES: usize = 8;

/// One row of the `contract` command.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Field {
    /// A JSON pointer into the record, with `*` for any item of an array.
    pub pointer: String,
    /// A description of the allowed values, escaped for printing.
    pub allows: String,
    /// Includes the bits of the fields nested under `pointer`.
    pub bits: f64,
    /// False if the model has to invent a value when the document does not state one.
    pub can_be_unstated: bool,
    pub quote: bool,
}

pub fn list_fields(root: &Node) -> Vec<Field> {
    let mut fields = Vec::new();
    push_field(root, "", false, &mut fields);
    fields
}

fn push_field(node: &Node, pointer: &str, is_optional: bool, fields: &mut Vec<Field>) {
    if is_optional || !matches!(node.shape, Shape::Object(_)) {
        let field = Field {
            pointer: pointer.into(),
            allows: describe_values(node) + if is_optional { ", or absent" } else { "" },
            bits: compute_log2(&(node.count_values() + u8::from(is_optional))),
            can_be_unstated: is_optional || node.width == 0 && node.slot_count == 0 || has_unstated_value(node),
            quote: is_quote(node),
        };
        fields.push(field);
    }
    push_child_fields(node, pointer, fields);
}

fn push_child_fields(node: &Node, pointer: &str, fields: &mut Vec<Field>) {
    match &node.shape {
        Shape::Object(properties) => {
            for property in properties {
                push_field(&property.node, &append_to_pointer(pointer, &property.name), !property.required, fields);
            }
        }
        Shape::Union(branches) => branches.iter().for_each(|branch| push_child_fields(branch, pointer, fields)),
        Shape::Array(array) => {
            for (index, item) in array.prefix.iter().enumerate() {
                push_child_fields(item, &append_to_pointer(pointer, &index.to_string()), fields);
            }
            array.rest.iter().for_each(|item| push_child_fields(item, &append_to_pointer(pointer, "*"), fields));
        }
        _ => {}
    }
}

fn has_unstated_value(node: &Node) -> bool {
    let means_unstated = |text: &str| {
        UNSTATED_VALUES.contains(&&*text.to_lowercase().replace(|character: char| !character.is_alphanumeric(), ""))
    };
    match &node.shape {
        Shape::Enum(values) => values.iter().any(|value| value.is_null() || value.as_str().is_some_and(means_unstated)),
        Shape::Union(branches) => branches.iter().any(has_unstated_value),
        Shape::Array(array) => array.min == 0,
        _ => false,
    }
}

/// Ignores quotes inside objects, which are listed as separate fields.
fn is_quote(node: &Node) -> bool {
    match &node.shape {
        Shape::Quote(_) => true,
        Shape::Union(branches) => branches.iter().any(is_quote),
        Shape::Array(array) => array.prefix.iter().chain(array.rest.as_deref()).any(is_quote),
        _ => false,
    }
}

pub(super) fn describe_values(node: &Node) -> String {
    match &node.shape {
        Shape::Enum(values) => join_alternatives(values.iter().map(|value| crate::escape(&Value::to_string(value)))),
        Shape::Number(range) => {
            let [first, last, step] = [range.first, range.last, range.step].map(|units| range.units_to_json(units));
            if step == 1 { format!("{first} to {last}") } else { format!("{first} to {last} in steps of {step}") }
        }
        Shape::Date => "a date".into(),
        Shape::Quote(QuoteRules { lengths, pattern, .. }) => {
            let suffix = pattern.as_ref().map(|pattern| format!(" that matches {}", crate::escape(&pattern.source)));
            format!(
                "a quote of {} characters{}",
                format_range(*lengths.start(), *lengths.end()),
                suffix.unwrap_or_default()
            )
        }
        Shape::Object(_) => "an object".into(),
        Shape::Union(branches) => join_alternatives(branches.iter().map(describe_values)),
        Shape::Array(array) => {
            let items: Vec<_> = array.prefix.iter().chain(array.rest.as_deref()).map(describe_values).collect();
            format!("a list of {} ({})", format_range(array.min, array.max), items.join("; then "))
        }
    }
}

fn format_range(min: usize, max: usize) -> String {
    match min {
        _ if min == max => max.to_string(),
        0 => format!("up to {max}"),
        _ => format!("{min} to {max}"),
    }
}

fn join_alternatives(alternatives: impl ExactSizeIterator<Item = String>) -> String {
    let omitted_count = alternatives.len().saturating_sub(MAX_DISPLAYED_VALUES);
    let mut displayed: Vec<_> = alternatives.take(MAX_DISPLAYED_VALUES).collect();
    displayed.dedup();
    displayed.extend((omitted_count > 0).then(|| format!("{omitted_count} more")));
    let last = displayed.pop().unwrap_or_default();
    if displayed.is_empty() { last } else { format!("{} or {last}", displayed.join(", ")) }
}
