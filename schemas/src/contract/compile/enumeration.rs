//! `enum` and `const`.

use std::collections::HashSet;

use serde_json::Value;

use super::keywords::Keywords;
use super::limits::Budget;
use super::union;
use crate::contract::decimal::{Decimal, canonicalize_scalar};
use crate::contract::error::Result;
use crate::contract::shape::{Array, Node, Property, Shape};

pub fn compile_enum<'a>(budget: &mut Budget<'a>, keywords: &Keywords<'a>, types: &[&str]) -> Result<Node> {
    let values = match (keywords.find_unique("const")?, keywords.find_unique("enum")?) {
        (Some(constant), Some(list)) if !list.as_list()?.contains(constant.value) => &[],
        (Some(constant), _) => std::slice::from_ref(constant.value),
        (None, list) => list.map(|list| list.as_list()).transpose()?.unwrap_or_default(),
    };
    let (mut scalars, mut branches, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for value in values {
        if !(has_type(value, types) && satisfies_keywords(value, keywords)?) {
            continue;
        }
        let node = compile_constant(budget, value, &keywords.schema_pointer)?;
        if seen.insert(canonicalize_scalar(value)) {
            match node.shape {
                Shape::Enum(scalar) => scalars.extend(scalar),
                _ => branches.push(node),
            }
        }
    }
    if !scalars.is_empty() {
        branches.push(Node::new(Shape::Enum(scalars)));
    }
    union::build_union(branches, false, &keywords.schema_pointer)
}

/// Compiles the node whose only member is `value`.
fn compile_constant<'a>(budget: &mut Budget<'a>, value: &'a Value, pointer: &str) -> Result<Node> {
    budget.enter_schema(value, pointer)?;
    budget.add_usage(1, value.as_str().map_or(0, str::len), pointer)?;
    let shape = match value {
        Value::Array(items) => {
            let prefix = items.iter().map(|item| compile_constant(budget, item, pointer)).collect::<Result<_>>()?;
            Shape::Array(Array { prefix, rest: None, min: items.len(), max: items.len() })
        }
        Value::Object(entries) => {
            let properties = entries.iter().map(|(name, value)| {
                budget.add_usage(0, name.len(), pointer)?;
                Ok(Property { name: name.clone(), required: true, node: compile_constant(budget, value, pointer)? })
            });
            Shape::Object(properties.collect::<Result<_>>()?)
        }
        scalar => Shape::Enum(vec![canonicalize_scalar(scalar)]),
    };
    budget.leave_schema();
    Ok(Node::new(shape))
}

fn has_type(value: &Value, types: &[&str]) -> bool {
    let is_integer = value.as_number().is_some_and(|number| Decimal::from_number(number).count_fraction_digits() == 0);
    types.contains(&crate::contract::schema_form::get_type_name(value))
        || is_integer && types.contains(&"integer")
        || value.is_number() && types.contains(&"number")
}

/// Whether `value` satisfies the keywords that accompany `enum` or `const`.
fn satisfies_keywords(value: &Value, keywords: &Keywords) -> Result<bool> {
    let length = value.as_str().map(|text| text.chars().count() as f64);
    for keyword in &keywords.list {
        let (actual, compare): (_, fn(&f64, &f64) -> bool) = match keyword.name {
            "const" | "enum" | "type" => continue,
            "format" if keyword.value != "date" => continue,
            "minimum" => (value.as_f64(), f64::ge),
            "maximum" => (value.as_f64(), f64::le),
            "exclusiveMinimum" => (value.as_f64(), f64::gt),
            "exclusiveMaximum" => (value.as_f64(), f64::lt),
            "minLength" => (length, f64::ge),
            "maxLength" => (length, f64::le),
            "format" if value.is_string() && Shape::Date.find_scalar_index(value).is_none() => return Ok(false),
            "format" => continue,
            name => {
                let cause = format!("has \"{name}\" together with a list of values");
                return Err(keywords.make_error(cause, "remove it, and list only the values that you allow"));
            }
        };
        let bound = keyword.value.as_f64().ok_or_else(|| keyword.make_type_error("a number"))?;
        if actual.is_some_and(|actual| !compare(&actual, &bound)) {
            return Ok(false);
        }
    }
    Ok(true)
}
