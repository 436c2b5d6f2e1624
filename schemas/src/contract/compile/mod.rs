//! Compiles JSON Schema to a tree of choices, within the size limits.

mod enumeration;
mod keywords;
pub mod limits;
mod scalar;
mod union;

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::error::{ContractError, Result, append_to_pointer};
use super::pattern::Patterns;
use super::shape::{Array, Node, Property, Shape};
use keywords::{Keyword, Keywords};
use limits::{Budget, MAX_EXPANDED_SIZE, make_size_limit_error};

const TYPES: [&str; 7] = ["boolean", "integer", "number", "string", "array", "object", "null"];

/// Returns the root node, and the patterns of its quotes, which are not yet compiled.
pub fn compile(source: &Value) -> Result<(Node, Patterns)> {
    let mut compiler = Compiler { source, patterns: Patterns::default(), budget: Budget::default() };
    Ok((compiler.compile_node(source, "", Keywords::default())?, compiler.patterns))
}

struct Compiler<'a> {
    source: &'a Value,
    patterns: Patterns,
    budget: Budget<'a>,
}

impl<'a> Compiler<'a> {
    /// Compiles the set of values that satisfy both `schema` and the `enclosing` keywords.
    fn compile_node(&mut self, schema: &'a Value, pointer: &str, enclosing: Keywords<'a>) -> Result<Node> {
        self.budget.enter_schema(schema, pointer)?;
        let mut keywords = enclosing.extend_from_schema(schema, pointer)?;
        let description = keywords.remove_outermost("description").and_then(|keyword| keyword.value.as_str());
        self.budget.add_usage(1, description.map_or(0, str::len), pointer)?;
        let mut node = self.compile_keywords(keywords)?;
        self.budget.leave_schema();

        limits::check_node(&node, pointer)?;
        node.description = description.map(String::from).or(node.description);
        Ok(node)
    }

    fn compile_keywords(&mut self, mut keywords: Keywords<'a>) -> Result<Node> {
        if let Some(reference) = keywords.remove_outermost("$ref") {
            let (target, pointer) = self.resolve_reference(&reference)?;
            return self.compile_node(target, &pointer, keywords);
        }
        if let Some(all_of) = keywords.remove_outermost("allOf") {
            let [only] = all_of.as_list()? else {
                return Err(ContractError::new(
                    &all_of.get_pointer(),
                    "does not hold one schema",
                    "merge its parts into one",
                ));
            };
            return self.compile_node(only, &format!("{}/0", all_of.get_pointer()), keywords);
        }
        if let Some(union_keyword) = keywords.remove_outermost("anyOf").or_else(|| keywords.remove_outermost("oneOf")) {
            let pointer = union_keyword.get_pointer();
            let branches = union_keyword.as_list()?.iter().enumerate();
            let branches = branches
                .map(|(index, branch)| self.compile_node(branch, &format!("{pointer}/{index}"), keywords.clone()));
            return union::build_union(branches.collect::<Result<_>>()?, union_keyword.name == "oneOf", &pointer);
        }
        let types = intersect_types(&keywords)?;
        if keywords.has_keyword("enum") || keywords.has_keyword("const") {
            return enumeration::compile_enum(&mut self.budget, &keywords, types.as_deref().unwrap_or(&TYPES));
        }
        let Some(types) = types.or_else(|| keywords.has_keyword("properties").then(|| vec!["object"])) else {
            return Err(keywords.make_error(
                "allows any value, which would let document text reach the planner",
                r#"give it a "type" with bounds, or list the allowed values with "enum""#,
            ));
        };
        let branches = types.iter().map(|name| self.compile_type(name, &keywords).map(Node::new));
        union::build_union(branches.collect::<Result<_>>()?, false, &keywords.schema_pointer)
    }

    fn compile_type(&mut self, name: &str, keywords: &Keywords<'a>) -> Result<Shape> {
        match name {
            "null" => Ok(Shape::Enum(vec![Value::Null])),
            "boolean" => Ok(Shape::Enum(vec![false.into(), true.into()])),
            "integer" | "number" => scalar::compile_number(keywords, name == "integer"),
            "string" => {
                let pattern = keywords.find_unique("pattern")?.filter(|_| keywords.has_keyword("x-quote"));
                self.budget.add_usage(
                    0,
                    pattern.and_then(|keyword| keyword.value.as_str()).map_or(0, str::len),
                    &keywords.schema_pointer,
                )?;
                scalar::compile_string(keywords, &mut self.patterns)
            }
            "array" => self.compile_array(keywords),
            _ => self.compile_object(keywords),
        }
    }

    fn compile_object(&mut self, keywords: &Keywords<'a>) -> Result<Shape> {
        let find_closing_keywords =
            || keywords.find_all("additionalProperties").chain(keywords.find_all("unevaluatedProperties"));
        if find_closing_keywords().any(|closing| closing.value != false)
            || find_closing_keywords().count() == 0 && !keywords.has_keyword("properties")
        {
            return Err(keywords.make_open_map_error());
        }

        let mut properties = Vec::new();
        let mut property_indices = BTreeMap::new();
        for keyword in keywords.find_all("properties") {
            for (name, schema) in keyword.value.as_object().ok_or_else(|| keyword.make_type_error("an object"))? {
                let pointer = append_to_pointer(&keyword.get_pointer(), name);
                let is_excluded = keywords
                    .find_all("additionalProperties")
                    .any(|closing| closing.schema_pointer != keyword.schema_pointer);
                if is_excluded || property_indices.insert(name.as_str(), properties.len()).is_some() {
                    let cause = "conflicts with the properties of a schema that it is combined with";
                    return Err(ContractError::new(&pointer, cause, r#"write them all under one "properties""#));
                }
                self.budget.add_usage(0, name.len(), &pointer)?;
                let node = self.compile_node(schema, &pointer, Keywords::default())?;
                properties.push(Property { name: name.clone(), required: false, node });
            }
        }

        for keyword in keywords.find_all("required") {
            for name in keyword.as_list()? {
                let Some(&property_index) = name.as_str().and_then(|name| property_indices.get(name)) else {
                    let cause = format!("names {name}, which is not under \"properties\"");
                    return Err(ContractError::new(&keyword.get_pointer(), cause, "check its spelling, or define it"));
                };
                properties[property_index].required = true;
            }
        }
        Ok(Shape::Object(properties))
    }

    fn compile_array(&mut self, keywords: &Keywords<'a>) -> Result<Shape> {
        let (tuple, rest) = match (keywords.find_unique("prefixItems")?, keywords.find_unique("items")?) {
            // The tuple syntax of drafts before 2020-12.
            (None, Some(items)) if items.value.is_array() => (Some(items), keywords.find_unique("additionalItems")?),
            prefix_and_rest => prefix_and_rest,
        };
        if tuple.zip(rest).is_some_and(|(tuple, rest)| tuple.schema_pointer != rest.schema_pointer) {
            return Err(keywords.make_error("has its items split over two schemas", "describe them all in one"));
        }
        let schemas = tuple.map(Keyword::as_list).transpose()?.unwrap_or_default();
        let closed_length = rest.filter(|rest| *rest.value == Value::Bool(false)).map(|_| schemas.len());
        let Some(max) = keywords.get_length("maxItems")?.into_iter().chain(closed_length).min() else {
            return Err(
                keywords.make_error("is an array of any length, so its records have no bound", r#"add "maxItems""#)
            );
        };
        let min = keywords.get_length("minItems")?.unwrap_or(0);
        if min > max {
            return Err(keywords.make_empty_set_error());
        }
        if max > MAX_EXPANDED_SIZE {
            return Err(make_size_limit_error(&keywords.schema_pointer));
        }

        let tuple = tuple.map(Keyword::get_pointer).unwrap_or_default();
        let prefix = schemas.iter().take(max).enumerate();
        let prefix =
            prefix.map(|(index, schema)| self.compile_node(schema, &format!("{tuple}/{index}"), Keywords::default()));
        let prefix = prefix.collect::<Result<Vec<_>>>()?;
        let rest = match rest {
            _ if max == prefix.len() => None,
            Some(rest) => Some(Box::new(self.compile_node(rest.value, &rest.get_pointer(), Keywords::default())?)),
            None => {
                let cause = "allows items of any kind, which would let document text reach the planner";
                return Err(keywords.make_error(cause, r#"describe them with "items""#));
            }
        };
        Ok(Shape::Array(Array { prefix, rest, min, max }))
    }

    fn resolve_reference(&self, reference: &Keyword) -> Result<(&'a Value, String)> {
        let make_error = |cause: &str, help: &str| ContractError::new(&reference.schema_pointer, cause, help);
        let uri = reference.value.as_str().ok_or_else(|| reference.make_type_error("a string"))?;
        let pointer =
            uri.strip_prefix('#').map(|fragment| percent_decode_str(fragment).decode_utf8_lossy().into_owned());
        let Some((target, pointer)) = pointer.and_then(|pointer| Some((self.source.pointer(&pointer)?, pointer)))
        else {
            let cause = format!("refers to \"{uri}\", which is not in this file");
            return Err(make_error(&cause, r##"put the schema under "$defs", and refer to it as "#/$defs/Name""##));
        };
        if self.budget.is_compiling(target) {
            let cause = format!("is recursive through \"{uri}\", so its records have no bound");
            return Err(make_error(&cause, r#"define each level explicitly, or use an array with "maxItems""#));
        }
        Ok((target, pointer))
    }
}

/// Returns the types that every `type` keyword allows, or `None` if there is no such keyword.
fn intersect_types(keywords: &Keywords) -> Result<Option<Vec<&'static str>>> {
    let mut allowed = TYPES.to_vec();
    for keyword in keywords.find_all("type") {
        let type_names = keyword.value.as_array().map_or(std::slice::from_ref(keyword.value), Vec::as_slice);
        if !type_names.iter().all(|name| TYPES.iter().any(|known| name == known)) {
            return Err(keyword.make_type_error(&format!("one of {}, or a list of them", TYPES.join(", "))));
        }
        allowed.retain(|type_name| {
            type_names.iter().any(|name| name == type_name || name == "number" && *type_name == "integer")
        });
    }
    if allowed.contains(&"number") {
        allowed.retain(|type_name| *type_name != "integer");
    }
    Ok(keywords.has_keyword("type").then_some(allowed))
}
