//! Encodes a model's reply as indices. This runs in the worker, so the receiver trusts none of its results.

use serde_json::{Map, Value};

use super::error::truncate_untrusted;
use super::shape::{Node, Property, Shape, push_index, zip_first_slots};
use super::{EncodeError, fields, json, parse_strict_json};
use crate::UntrustedText;
use crate::placeholder::SessionTag;

/// A record in the form that a worker sends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EncodedRecord {
    /// Exactly [`Contract::get_encoded_width`](super::Contract::get_encoded_width) bytes.
    pub indices: Vec<u8>,
    /// The text for each slot that the record holds, in order.
    pub quotes: Vec<(u32, UntrustedText)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum EncodeMode {
    Exact,
    /// A model's reply. Strict servers emit every field, so null means that an optional field is absent.
    Reply,
    /// An expected record, which may omit any field.
    Partial,
    /// A record as a planner is given it, with a handle of this session for each quote.
    Masked(SessionTag),
}

pub fn encode_reply(root: &Node, reply: &str) -> Result<EncodedRecord, EncodeError> {
    let value = parse_strict_json(reply).map_err(|error| {
        let is_fenced = reply.trim_start().starts_with("```");
        let hint = if is_fenced { "; it is in a code fence, so the server ignores response_format" } else { "" };
        EncodeError::new(format!("is not one JSON value: {error}{hint}"))
    })?;
    if json::has_lossy_number(reply) {
        return Err(EncodeError::new("has a number that cannot be read without rounding it"));
    }
    encode_value(root, &value, EncodeMode::Reply)
}

pub fn encode_value(root: &Node, value: &Value, mode: EncodeMode) -> Result<EncodedRecord, EncodeError> {
    let mut encoded = EncodedRecord::default();
    encoded.append_value(root, 0, value, mode)?;
    encoded.indices.resize(root.width, 0);
    Ok(encoded)
}

impl EncodedRecord {
    fn append_value(
        &mut self,
        node: &Node,
        first_slot: u32,
        value: &Value,
        mode: EncodeMode,
    ) -> Result<(), EncodeError> {
        let radix = node.shape.get_radix();
        match (&node.shape, value) {
            (Shape::Object(properties), Value::Object(object)) => {
                self.append_object(properties, first_slot, object, mode)?
            }
            (Shape::Array(array), Value::Array(items)) if (array.min..=array.max).contains(&items.len()) => {
                push_index(&mut self.indices, (items.len() - array.min) as u128, radix);
                for (item_index, ((node, first_slot), item)) in
                    zip_first_slots(first_slot, array.iter_items()).zip(items).enumerate()
                {
                    self.append_value(node, first_slot, item, mode)
                        .map_err(|error| error.prepend_key(&item_index.to_string()))?;
                }
            }
            (Shape::Quote(_), Value::String(_)) if mode == EncodeMode::Partial => {
                return Err(EncodeError::new("is a quote, whose text is not part of the record"));
            }
            (Shape::Quote(_), Value::String(text)) if let EncodeMode::Masked(tag) = mode => {
                tag.is_handle(text).ok_or_else(|| EncodeError::new("is not a handle"))?;
            }
            (Shape::Quote(rules), Value::String(text)) if rules.lengths.contains(&text.chars().count()) => {
                self.quotes.push((first_slot, text.clone().try_into().map_err(|_| make_range_error(node))?));
            }
            (Shape::Union(branches), _) => {
                let mut best_error = make_range_error(node);
                // An exact match in any branch takes precedence over a match that treats null as absent.
                for mode in (mode == EncodeMode::Reply).then_some(EncodeMode::Exact).into_iter().chain([mode]) {
                    for (branch_index, (branch, first_slot)) in zip_first_slots(first_slot, branches.iter()).enumerate()
                    {
                        let mut attempt = Self::default();
                        match attempt.append_value(branch, first_slot, value, mode) {
                            Ok(()) => {
                                push_index(&mut self.indices, branch_index as u128, radix);
                                self.indices.extend(attempt.indices);
                                self.quotes.extend(attempt.quotes);
                                return Ok(());
                            }
                            // The intended branch is unambiguous only if the other branch is null.
                            Err(error) if branches.len() == 2 && node.is_nullable() && !error.pointer.is_empty() => {
                                best_error = error;
                            }
                            Err(_) => {}
                        }
                    }
                }
                return Err(best_error);
            }
            (shape, _) => push_index(
                &mut self.indices,
                shape.find_scalar_index(value).ok_or_else(|| make_range_error(node))?,
                radix,
            ),
        }
        Ok(())
    }

    fn append_object(
        &mut self,
        properties: &[Property],
        first_slot: u32,
        object: &Map<String, Value>,
        mode: EncodeMode,
    ) -> Result<(), EncodeError> {
        if let Some(key) = object.keys().find(|key| properties.iter().all(|property| property.name != **key)) {
            return Err(EncodeError::new("is not a field of the contract").prepend_key(&truncate_untrusted(key)));
        }
        let slots = zip_first_slots(first_slot, properties.iter().map(|property| &property.node));
        for (property, (node, first_slot)) in properties.iter().zip(slots) {
            let null_is_absent = mode != EncodeMode::Exact && !property.required && !node.is_nullable();
            match object.get(&property.name).filter(|value| !(value.is_null() && null_is_absent)) {
                Some(value) => {
                    push_index(&mut self.indices, property.get_radix() - 1, property.get_radix());
                    self.append_value(node, first_slot, value, mode)
                        .map_err(|error| error.prepend_key(&property.name))?;
                }
                None if property.required && mode != EncodeMode::Partial => {
                    return Err(EncodeError::new("is missing").prepend_key(&property.name));
                }
                None => push_index(&mut self.indices, 0, property.get_radix()),
            }
        }
        Ok(())
    }
}

fn make_range_error(node: &Node) -> EncodeError {
    EncodeError::new(format!("is outside the contract, which allows {}", fields::describe_values(node)))
}
