//! Unions, whose branches must be disjoint.

use crate::contract::error::{ContractError, Result};
use crate::contract::shape::{Node, Property, Shape};

/// Limits the overlap check, which is quadratic in the number of branches.
const MAX_BRANCHES: usize = 512;

/// `is_exclusive` is true for `oneOf`, where a value in two branches is an overlap error and is not deduplicated.
pub fn build_union(nested: Vec<Node>, is_exclusive: bool, pointer: &str) -> Result<Node> {
    let mut branches = Vec::new();
    for node in nested {
        match node.shape {
            Shape::Union(inner) if node.description.is_none() => branches.extend(inner),
            _ => branches.push(node),
        }
    }
    if branches.len() > MAX_BRANCHES {
        let cause = format!("has more than the limit of {MAX_BRANCHES} alternatives");
        return Err(ContractError::new(pointer, cause, r#"list plain values with "enum""#));
    }
    if !is_exclusive {
        remove_duplicate_values(&mut branches);
    }
    if (1..branches.len()).any(|index| branches[..index].iter().any(|earlier| may_overlap(earlier, &branches[index]))) {
        return Err(ContractError::new(
            pointer,
            "has alternatives that overlap, so the encoding of a record would be ambiguous",
            r#"use disjoint ranges, give each object a required "const" field, and give a quote a field of its own"#,
        ));
    }

    let mut merged: Vec<Node> = Vec::new();
    for node in branches {
        let is_plain_enum = |node: &Node| node.description.is_none() && matches!(node.shape, Shape::Enum(_));
        match (merged.pop_if(|last| is_plain_enum(last) && is_plain_enum(&node)).map(|last| last.shape), &node.shape) {
            (Some(Shape::Enum(earlier)), Shape::Enum(values)) => {
                merged.push(Node::new(Shape::Enum([&earlier[..], values].concat())));
            }
            _ => merged.push(node),
        }
    }
    match merged.len() {
        0 => Err(ContractError::new(
            pointer,
            "allows no value at all",
            r#"list a value that fits its "type" and bounds"#,
        )),
        1 => Ok(merged.remove(0)),
        _ => Ok(Node::new(Shape::Union(merged))),
    }
}

/// Removes from each enum branch the values that another branch also contains.
fn remove_duplicate_values(branches: &mut Vec<Node>) {
    for index in (0..branches.len()).rev() {
        let Shape::Enum(values) = &branches[index].shape else { continue };
        let iter_other_branches = || branches[..index].iter().chain(&branches[index + 1..]);
        let unique_values = values
            .iter()
            .filter(|value| iter_other_branches().all(|other| other.shape.find_scalar_index(value).is_none()));
        let unique_values: Vec<_> = unique_values.cloned().collect();
        let description = branches.remove(index).description;
        if !unique_values.is_empty() {
            branches.insert(index, Node { description, ..Node::new(Shape::Enum(unique_values)) });
        }
    }
}

/// A conservative check with no false negatives. Interleaved ranges count as overlapping.
fn may_overlap(a: &Node, b: &Node) -> bool {
    match (&a.shape, &b.shape) {
        (Shape::Union(branches), _) => branches.iter().any(|branch| may_overlap(branch, b)),
        (_, Shape::Union(_)) => may_overlap(b, a),
        // A quote is a string in a reply and an integer in a record.
        (Shape::Quote(_), other) | (other, Shape::Quote(_)) => match other {
            Shape::Enum(values) => values.iter().any(|value| value.is_string() || value.is_number()),
            other => !matches!(other, Shape::Object(_) | Shape::Array(_)),
        },
        (Shape::Enum(values), other) | (other, Shape::Enum(values)) => {
            values.iter().any(|value| other.find_scalar_index(value).is_some())
        }
        (Shape::Date, Shape::Date) => true,
        (Shape::Number(a), Shape::Number(b)) => {
            let (a, b) = (a.rescale_to(b.scale), b.rescale_to(a.scale));
            a.has_value_between(b.first, b.last) && b.has_value_between(a.first, a.last)
        }
        (Shape::Array(a), Shape::Array(b)) => {
            let shortest = a.min.max(b.min);
            shortest <= a.max.min(b.max)
                && a.iter_items().zip(b.iter_items()).take(shortest).all(|(a, b)| may_overlap(a, b))
        }
        (Shape::Object(a), Shape::Object(b)) => {
            // A field that both require is compared once; comparing it twice would take time exponential in the depth.
            let a_matches_b = a.iter().filter(|field| field.required).all(|field| {
                find_same_name(field, b).is_some_and(|other_field| may_overlap(&field.node, &other_field.node))
            });
            a_matches_b
                && b.iter().filter(|field| field.required).all(|field| {
                    find_same_name(field, a)
                        .is_some_and(|other_field| other_field.required || may_overlap(&field.node, &other_field.node))
                })
        }
        _ => false,
    }
}

fn find_same_name<'a>(field: &Property, others: &'a [Property]) -> Option<&'a Property> {
    others.iter().find(|other| other.name == field.name)
}
