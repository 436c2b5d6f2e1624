//! The keywords that apply to one value, collected across `$ref`, `allOf` and the schema that encloses a union.

use std::rc::Rc;

use serde_json::{Number, Value};

use crate::contract::error::{ContractError, Result};

/// Keywords that do not affect validation.
const ANNOTATION_KEYWORDS: &[&str] = &[
    "$comment",
    "$defs",
    "$schema",
    "default",
    "definitions",
    "deprecated",
    "discriminator",
    "enumNames",
    "example",
    "examples",
    "id",
    "markdownDescription",
    "readOnly",
    "title",
    "writeOnly",
];

const SUPPORTED_KEYWORDS: &[&str] = &[
    "$ref",
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "const",
    "description",
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "items",
    "maxItems",
    "maxLength",
    "maximum",
    "minItems",
    "minLength",
    "minimum",
    "multipleOf",
    "oneOf",
    "pattern",
    "prefixItems",
    "properties",
    "required",
    "type",
    "unevaluatedProperties",
    "x-quote",
];

#[derive(Clone)]
pub struct Keyword<'a> {
    pub name: &'a str,
    pub value: &'a Value,
    /// The JSON pointer of the schema that contains the keyword.
    pub schema_pointer: Rc<str>,
}

impl<'a> Keyword<'a> {
    pub fn get_pointer(&self) -> String {
        format!("{}/{}", self.schema_pointer, self.name)
    }

    pub fn make_type_error(&self, expected: &str) -> ContractError {
        ContractError::new(&self.get_pointer(), format!("is not {expected}"), format!("make it {expected}"))
    }

    pub fn as_list(&self) -> Result<&'a [Value]> {
        self.value.as_array().map(Vec::as_slice).ok_or_else(|| self.make_type_error("a list"))
    }

    pub fn as_number(&self) -> Result<&'a Number> {
        self.value.as_number().ok_or_else(|| self.make_type_error("a number"))
    }
}

#[derive(Clone, Default)]
pub struct Keywords<'a> {
    /// Outermost first.
    pub list: Vec<Keyword<'a>>,
    /// The pointer of the innermost schema.
    pub schema_pointer: Rc<str>,
}

impl<'a> Keywords<'a> {
    /// Adds the keywords of the schema at `pointer`.
    pub fn extend_from_schema(mut self, schema: &'a Value, pointer: &str) -> Result<Self> {
        self.schema_pointer = pointer.into();
        let entries = match schema {
            Value::Object(entries) => entries,
            Value::Bool(true) => return Ok(self),
            Value::Bool(false) => return Err(self.make_empty_set_error()),
            _ => return Err(self.make_error("is not a schema", r#"write an object, such as {"type": "boolean"}"#)),
        };
        for (name, value) in entries {
            let name = name.as_str();
            // Below the root, `$id` would change what a `$ref` means.
            let is_ignored =
                ANNOTATION_KEYWORDS.contains(&name) || name.starts_with("x-") || name == "$id" && pointer.is_empty();
            if SUPPORTED_KEYWORDS.contains(&name) {
                self.list.push(Keyword { name, value, schema_pointer: self.schema_pointer.clone() });
            } else if !is_ignored {
                return Err(self.make_unsupported_error(name));
            }
        }
        Ok(self)
    }

    /// Removes and returns the outermost keyword called `name`.
    pub fn remove_outermost(&mut self, name: &str) -> Option<Keyword<'a>> {
        self.list.iter().position(|keyword| keyword.name == name).map(|index| self.list.remove(index))
    }

    pub fn find_all(&self, name: &'static str) -> impl Iterator<Item = &Keyword<'a>> {
        self.list.iter().filter(move |keyword| keyword.name == name)
    }

    pub fn has_keyword(&self, name: &'static str) -> bool {
        self.find_all(name).next().is_some()
    }

    /// Returns the keyword called `name`. Fails if it occurs more than once with different values.
    pub fn find_unique(&self, name: &'static str) -> Result<Option<&Keyword<'a>>> {
        let first = self.find_all(name).next();
        match first.and_then(|first| self.find_all(name).find(|other| other.value != first.value)) {
            Some(other) => Err(ContractError::new(
                &other.get_pointer(),
                format!("differs from the \"{name}\" of the schema that includes it"),
                "keep one of the two",
            )),
            None => Ok(first),
        }
    }

    pub fn get_length(&self, name: &'static str) -> Result<Option<usize>> {
        let parse_length = |keyword: &Keyword| {
            let length = crate::contract::decimal::canonicalize_scalar(keyword.value).as_u64();
            let length = length.ok_or_else(|| keyword.make_type_error("a non-negative integer"))?;
            Ok(usize::try_from(length).unwrap_or(usize::MAX))
        };
        self.find_unique(name)?.map(parse_length).transpose()
    }

    pub fn make_error(&self, cause: impl Into<String>, help: impl Into<String>) -> ContractError {
        ContractError::new(&self.schema_pointer, cause, help)
    }

    pub fn make_empty_set_error(&self) -> ContractError {
        self.make_error("allows no value at all", "widen its bounds or its list of values, or remove it")
    }

    pub fn make_open_map_error(&self) -> ContractError {
        self.make_error(
            "is an open map, whose keys would let document text reach the planner",
            r#"name each key under "properties", and set "additionalProperties" to false"#,
        )
    }

    pub fn make_unsupported_error(&self, name: &str) -> ContractError {
        let help = match name {
            "patternProperties" | "propertyNames" => return self.make_open_map_error(),
            "uniqueItems" => "remove it, or use an object with one boolean for each member of the set",
            "nullable" => r#"add "null" to "type", as in ["integer", "null"]"#,
            "if" | "then" | "else" | "not" | "dependentRequired" | "dependentSchemas" | "dependencies" => {
                r#"list the allowed cases with "anyOf""#
            }
            _ => r#"check its spelling, or remove it; a custom annotation needs a key that starts with "x-""#,
        };
        self.make_error(format!("has the keyword \"{name}\", which a contract cannot use there"), help)
    }
}
