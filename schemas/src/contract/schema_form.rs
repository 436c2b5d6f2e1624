//! Converts a compiled contract back to JSON Schema, in one form for each consumer.

use serde_json::{Map, Value, json};

use super::shape::{Array, Node, Property, QuoteRules, Shape};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SchemaForm {
    /// For a server's `response_format`.
    Strict,
    /// For a model's prompt.
    Prompt,
    /// For consumers of records. The source schema is unsuitable: its objects may be open, and its quotes are strings.
    Record,
    /// `Record` in draft 7 syntax, for the validator of decoded records.
    Validator,
}

impl SchemaForm {
    pub fn build_schema(self, node: &Node) -> Value {
        let mut schema = match &node.shape {
            Shape::Enum(values) => self.build_enum_schema(values),
            Shape::Number(range) => {
                let [minimum, maximum, step] =
                    [range.first, range.last, range.step].map(|units| range.units_to_json(units));
                let schema_type = if range.is_integer { "integer" } else { "number" };
                let mut schema = json!({"type": schema_type, "minimum": minimum, "maximum": maximum});
                if !(range.is_integer && range.step == 1) {
                    schema["multipleOf"] = step;
                }
                schema
            }
            Shape::Date => json!({"type": "string", "format": "date"}),
            Shape::Quote(_) if matches!(self, Self::Record | Self::Validator) => {
                json!({"type": "integer", "minimum": 0})
            }
            Shape::Quote(QuoteRules { lengths, pattern, .. }) => {
                let mut schema = json!({"type": "string", "maxLength": lengths.end()});
                if *lengths.start() > 0 {
                    schema["minLength"] = json!(lengths.start());
                }
                // Servers differ in the syntax that they accept, and one that enforces a pattern alters the text.
                if let (Self::Prompt, Some(pattern)) = (self, pattern) {
                    schema["pattern"] = json!(pattern.source);
                }
                schema
            }
            Shape::Object(properties) => self.build_object_schema(properties),
            Shape::Array(array) => self.build_array_schema(array),
            Shape::Union(branches) => {
                self.build_union_schema(branches.iter().map(|branch| self.build_schema(branch)).collect())
            }
        };
        if let Some(description) = node.description.as_deref() {
            schema["description"] = description.into();
        }
        schema
    }

    fn build_enum_schema(self, values: &[Value]) -> Value {
        let mut types = Vec::new();
        for name in values.iter().map(get_type_name) {
            if !types.contains(&name) {
                types.push(name);
            }
        }
        let schema_type = if let [only] = types[..] { json!(only) } else { json!(types) };
        let boolean_count = values.iter().filter(|value| value.is_boolean()).count();
        let null_count = values.iter().filter(|value| value.is_null()).count();
        match self {
            _ if boolean_count != 1 && boolean_count + null_count == values.len() => json!({"type": schema_type}),
            Self::Strict => json!({"type": schema_type, "enum": values}),
            _ => json!({"enum": values}),
        }
    }

    fn build_object_schema(self, properties: &[Property]) -> Value {
        let build_field = |property: &Property| {
            let schema = self.build_schema(&property.node);
            let add_null = self == Self::Strict && !property.required && !property.node.is_nullable();
            (property.name.clone(), if add_null { make_nullable(schema) } else { schema })
        };
        let fields: Map<_, _> = properties.iter().map(build_field).collect();
        let required = properties.iter().filter(|property| property.required || self == Self::Strict);
        let required: Vec<_> = required.map(|property| &property.name).collect();
        let mut schema = json!({"type": "object", "properties": fields, "required": required});
        if self != Self::Prompt {
            schema["additionalProperties"] = false.into();
        }
        schema
    }

    fn build_array_schema(self, array: &Array) -> Value {
        let mut schema = json!({"type": "array"});
        let prefix: Vec<_> = array.prefix.iter().map(|item| self.build_schema(item)).collect();
        let rest = array.rest.as_ref().map(|item| self.build_schema(item));
        if self == Self::Strict {
            let mut item_schemas: Vec<_> = prefix.into_iter().chain(rest).collect();
            item_schemas.dedup();
            schema["items"] = self.build_union_schema(item_schemas);
        } else {
            let is_draft7_tuple = self == Self::Validator && !prefix.is_empty();
            let [prefix_keyword, rest_keyword] =
                if is_draft7_tuple { ["items", "additionalItems"] } else { ["prefixItems", "items"] };
            if !prefix.is_empty() {
                schema[prefix_keyword] = prefix.into();
            }
            if let Some(rest) = rest {
                schema[rest_keyword] = rest;
            }
        }
        if array.min > 0 {
            schema["minItems"] = array.min.into();
        }
        schema["maxItems"] = array.max.into();
        schema
    }

    fn build_union_schema(self, mut branches: Vec<Value>) -> Value {
        let null = json!({"type": "null"});
        match &mut branches[..] {
            // The items of an array that is always empty.
            [] => null,
            [only] => only.take(),
            [typed, other] | [other, typed] if self == Self::Prompt && *other == null && typed["type"].is_string() => {
                typed["type"] = json!([typed["type"], "null"]);
                typed.take()
            }
            _ => json!({"anyOf": branches}),
        }
    }
}

fn make_nullable(mut schema: Value) -> Value {
    match schema.get_mut("anyOf").and_then(Value::as_array_mut) {
        Some(branches) => branches.push(json!({"type": "null"})),
        None => schema = json!({"anyOf": [schema, {"type": "null"}]}),
    }
    schema
}

pub(super) fn get_type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
