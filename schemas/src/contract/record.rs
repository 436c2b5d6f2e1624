//! Decodes a worker's bytes to a record, and renders a record as JSON. The worker is assumed to be compromised.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::error::append_to_pointer;
use super::shape::{Node, QuoteRules, Shape, get_index_width, zip_first_slots};
use super::{DecodeError, QuoteError, date};
use crate::UntrustedText;

/// One of the records that a contract allows. Holds indices, never text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Record(pub(super) Vec<u8>);

impl Record {
    /// The record's canonical encoding.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Text from a document, for a slot that its record holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quote {
    pub slot: u32,
    /// The JSON pointer of the slot in the record.
    pub pointer: String,
    pub text: UntrustedText,
}

/// A position in a record that holds a quote.
pub(super) struct Slot {
    pub number: u32,
    pointer: String,
    pub rules: QuoteRules,
}

impl Slot {
    fn check_quote(self, untrusted_slot: u32, text: UntrustedText) -> Result<Quote, QuoteError> {
        let Self { number, pointer, rules: QuoteRules { lengths, pattern, .. } } = self;
        if untrusted_slot != number {
            return Err(QuoteError::SlotMismatch);
        }
        // The length is checked first because it bounds the matching time.
        if !lengths.contains(&text.for_quote_slot().chars().count()) {
            return Err(QuoteError::Length { pointer, min: *lengths.start(), max: *lengths.end() });
        }
        match pattern {
            Some(pattern) if !pattern.is_match(text.for_quote_slot()) => {
                Err(QuoteError::PatternMismatch { pointer, pattern: pattern.source.clone() })
            }
            _ => Ok(Quote { slot: number, pointer, text }),
        }
    }
}

pub fn check_quotes(
    root: &Node,
    record: &Record,
    mut untrusted_quotes: Vec<(u32, UntrustedText)>,
) -> Result<Vec<Quote>, QuoteError> {
    let mut slots = Vec::new();
    decode_value(root, &record.0, |slot| {
        slots.push(slot);
        Value::Null
    })
    .map_err(|DecodeError| QuoteError::SlotMismatch)?;
    if slots.len() != untrusted_quotes.len() {
        return Err(QuoteError::SlotMismatch);
    }
    untrusted_quotes.sort_by_key(|(number, _)| *number);
    slots.into_iter().zip(untrusted_quotes).map(|(slot, (number, text))| slot.check_quote(number, text)).collect()
}

pub fn decode_value(
    root: &Node,
    untrusted_bytes: &[u8],
    render_quote: impl FnMut(Slot) -> Value,
) -> Result<Value, DecodeError> {
    decode_and_visit(root, untrusted_bytes, render_quote, |_, _| {})
}

/// Calls `visit_value` with each value of the record and its node, children first.
pub fn decode_and_visit(
    root: &Node,
    mut untrusted_bytes: &[u8],
    mut render_quote: impl FnMut(Slot) -> Value,
    mut visit_value: impl FnMut(&Node, &Value),
) -> Result<Value, DecodeError> {
    if untrusted_bytes.len() != root.width {
        return Err(DecodeError);
    }
    let mut next_index = |radix| {
        let index_bytes = untrusted_bytes.split_off(..get_index_width(radix)).ok_or(DecodeError)?;
        let index = index_bytes.iter().rfold(0, |index, &byte| index * 256 + u128::from(byte));
        if index < radix { Ok(index) } else { Err(DecodeError) }
    };
    let value =
        ValueBuilder { next_index: &mut next_index, render_quote: &mut render_quote, visit_value: &mut visit_value }
            .build_value(root, 0, "")?;
    // Nonzero padding would be a covert channel that the bit count does not include.
    if untrusted_bytes.iter().all(|&byte| byte == 0) { Ok(value) } else { Err(DecodeError) }
}

/// Builds the JSON value that a sequence of indices selects.
pub(super) struct ValueBuilder<'a> {
    /// Returns an index below the given radix.
    pub next_index: &'a mut dyn FnMut(u128) -> Result<u128, DecodeError>,
    pub render_quote: &'a mut dyn FnMut(Slot) -> Value,
    pub visit_value: &'a mut dyn FnMut(&Node, &Value),
}

impl ValueBuilder<'_> {
    pub fn build_value(&mut self, node: &Node, slot: u32, pointer: &str) -> Result<Value, DecodeError> {
        let index = (self.next_index)(node.shape.get_radix())?;
        // Only quotes need a pointer, so subtrees without one skip the allocation.
        let get_child_pointer = |key: &dyn ToString| {
            if node.slot_count == 0 { String::new() } else { append_to_pointer(pointer, &key.to_string()) }
        };
        let value = match &node.shape {
            Shape::Enum(values) => values[index as usize].clone(),
            Shape::Number(range) => range.get_value(index),
            Shape::Date => date::format_day_index(index).into(),
            Shape::Quote(rules) => {
                (self.render_quote)(Slot { number: slot, pointer: pointer.into(), rules: rules.clone() })
            }
            Shape::Union(branches) => {
                let (branch, slot) = zip_first_slots(slot, branches.iter()).nth(index as usize).ok_or(DecodeError)?;
                self.build_value(branch, slot, pointer)?
            }
            Shape::Array(array) => {
                let items = zip_first_slots(slot, array.iter_items()).take(array.min + index as usize).enumerate();
                items
                    .map(|(item_index, (item, slot))| self.build_value(item, slot, &get_child_pointer(&item_index)))
                    .collect::<Result<_, _>>()?
            }
            Shape::Object(properties) => {
                let mut object = Map::new();
                let slots = zip_first_slots(slot, properties.iter().map(|property| &property.node));
                for (property, (node, slot)) in properties.iter().zip(slots) {
                    if (self.next_index)(property.get_radix())? == property.get_radix() - 1 {
                        object.insert(
                            property.name.clone(),
                            self.build_value(node, slot, &get_child_pointer(&property.name))?,
                        );
                    }
                }
                object.into()
            }
        };
        (self.visit_value)(node, &value);
        Ok(value)
    }
}
