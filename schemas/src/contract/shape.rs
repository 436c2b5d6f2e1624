//! The tree of choices that a contract compiles to.

use std::ops::RangeInclusive;
use std::sync::Arc;

use num_bigint::BigUint;
use serde_json::Value;

use super::date;
use super::decimal::{DecimalRange, canonicalize_scalar};
use super::pattern::Pattern;

/// A set of values that is finite and never empty.
pub struct Node {
    pub shape: Shape,
    pub description: Option<String>,
    /// The maximum encoded length of a value, in bytes.
    pub width: usize,
    /// The number of quote slots in this subtree. Each array item and union branch has its own slots.
    pub slot_count: u32,
    /// The number of nodes in this subtree, with arrays expanded to their maximum length.
    pub expanded_size: usize,
    /// The maximum total length of the quotes in this subtree, in characters.
    pub max_quoted_characters: usize,
}

pub enum Shape {
    /// Distinct scalars, each in the form of [`canonicalize_scalar`].
    Enum(Vec<Value>),
    Number(DecimalRange),
    Date,
    Quote(QuoteRules),
    Object(Vec<Property>),
    Array(Array),
    /// Disjoint branches. Disjointness makes the record count exact and the encoding unique.
    Union(Vec<Node>),
}

/// The constraints on the text of a quote.
#[derive(Clone)]
pub struct QuoteRules {
    /// The allowed lengths, in characters.
    pub lengths: RangeInclusive<usize>,
    pub pattern: Option<Arc<Pattern>>,
    /// Whether the model may write the text itself, as opposed to copying it.
    pub is_generated: bool,
}

pub struct Property {
    pub name: String,
    pub required: bool,
    pub node: Node,
}

pub struct Array {
    pub prefix: Vec<Node>,
    /// `Some` if and only if `max` exceeds the length of `prefix`.
    pub rest: Option<Box<Node>>,
    pub min: usize,
    pub max: usize,
}

impl Array {
    /// Yields the node of each item index below `max`.
    pub fn iter_items(&self) -> impl DoubleEndedIterator<Item = &Node> + ExactSizeIterator {
        (0..self.max)
            .map(|index| self.prefix.get(index).or(self.rest.as_deref()).expect("every index below `max` has a node"))
    }
}

impl Property {
    /// The radix of the presence choice. The last index means present; for an optional field, index 0 means absent.
    pub fn get_radix(&self) -> u128 {
        if self.required { 1 } else { 2 }
    }

    pub fn count_values(&self) -> BigUint {
        self.node.count_values() + u8::from(!self.required)
    }
}

impl Shape {
    /// The number of alternatives at this node itself: values, array lengths or branches.
    pub fn get_radix(&self) -> u128 {
        match self {
            Self::Enum(values) => values.len() as u128,
            Self::Number(range) => range.count_values(),
            Self::Date => date::DAY_COUNT,
            Self::Quote(_) | Self::Object(_) => 1,
            Self::Array(array) => (array.max - array.min + 1) as u128,
            Self::Union(branches) => branches.len() as u128,
        }
    }

    /// Returns the index of `value`, if this shape is an enum, a number or a date that contains it.
    pub fn find_scalar_index(&self, value: &Value) -> Option<u128> {
        match (self, value) {
            (_, Value::Array(_) | Value::Object(_)) => None,
            (Self::Enum(values), _) => {
                let value = canonicalize_scalar(value);
                values.iter().position(|member| *member == value).map(|index| index as u128)
            }
            (Self::Number(range), Value::Number(number)) => range.find_index(number),
            (Self::Date, Value::String(text)) => date::parse_day_index(text),
            _ => None,
        }
    }
}

impl Node {
    pub fn new(shape: Shape) -> Self {
        let children: Vec<&Self> = match &shape {
            Shape::Object(properties) => properties.iter().map(|property| &property.node).collect(),
            Shape::Array(array) => array.iter_items().collect(),
            Shape::Union(branches) => branches.iter().collect(),
            _ => Vec::new(),
        };
        let sum_children =
            |measure: fn(&Self) -> usize| children.iter().map(|child| measure(child)).fold(0, usize::saturating_add);
        let children_width = match &shape {
            Shape::Union(branches) => branches.iter().map(|branch| branch.width).max().unwrap_or(0),
            Shape::Object(fields) => {
                fields.iter().map(|field| get_index_width(field.get_radix()) + field.node.width).sum()
            }
            _ => sum_children(|node| node.width),
        };
        let (slot_count, max_quoted_characters) = match &shape {
            Shape::Quote(rules) => (1, *rules.lengths.end()),
            _ => (children.iter().map(|child| child.slot_count).sum(), sum_children(|node| node.max_quoted_characters)),
        };
        let (width, expanded_size) =
            (get_index_width(shape.get_radix()) + children_width, 1 + sum_children(|node| node.expanded_size));
        Self { shape, description: None, width, slot_count, expanded_size, max_quoted_characters }
    }

    pub fn count_values(&self) -> BigUint {
        match &self.shape {
            Shape::Object(properties) => properties.iter().map(Property::count_values).product(),
            Shape::Union(branches) => branches.iter().map(Self::count_values).sum(),
            // Horner's rule, from the last index: an array either ends at `index`, if `min` allows, or has another
            // item.
            Shape::Array(array) => {
                array.iter_items().enumerate().rfold(1_u8.into(), |longer_count: BigUint, (index, item)| {
                    item.count_values() * longer_count + u8::from(index >= array.min)
                })
            }
            scalar => scalar.get_radix().into(),
        }
    }

    pub fn is_nullable(&self) -> bool {
        match &self.shape {
            Shape::Union(branches) => branches.iter().any(Self::is_nullable),
            shape => shape.find_scalar_index(&Value::Null).is_some(),
        }
    }
}

/// The number of bytes that encode an index below `radix`: 0 if `radix` is 1.
pub fn get_index_width(radix: u128) -> usize {
    (u128::BITS - (radix - 1).leading_zeros()).div_ceil(8) as usize
}

pub fn push_index(bytes: &mut Vec<u8>, index: u128, radix: u128) {
    bytes.extend_from_slice(&index.to_le_bytes()[..get_index_width(radix)]);
}

/// Pairs each of the sibling `nodes` with the number of its first quote slot.
pub fn zip_first_slots<'a>(
    first_slot: u32,
    nodes: impl Iterator<Item = &'a Node>,
) -> impl Iterator<Item = (&'a Node, u32)> {
    nodes.scan(first_slot, |next_slot, node| Some((node, std::mem::replace(next_slot, *next_slot + node.slot_count))))
}

pub fn compute_log2(count: &BigUint) -> f64 {
    let shift = count.bits().saturating_sub(64);
    let leading = u64::try_from(count >> shift).expect("at most 64 bits remain after the shift");
    (leading as f64).log2() + shift as f64
}
