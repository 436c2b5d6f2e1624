//! Strict servers accept only an object as the root of a response schema, so any other schema is wrapped in one.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrappedReply<'a> {
    #[serde(borrow)]
    answer: &'a RawValue,
}

/// Returns `None` if `schema` needs no wrapper.
pub fn wrap_schema(schema: &Value) -> Option<Value> {
    (schema["type"] != "object")
        .then(|| json!({"type": "object", "properties": {"answer": schema}, "required": ["answer"], "additionalProperties": false}))
}

/// A server that ignores the schema replies without the wrapper, and that reply is left as it is.
pub fn unwrap_reply(content: &mut String) {
    // serde would also take a one-element array for the struct.
    if let (true, Ok(WrappedReply { answer })) = (content.trim_start().starts_with('{'), serde_json::from_str(content))
    {
        *content = answer.get().into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_schema_that_is_no_object_is_wrapped_and_only_a_wrapped_reply_is_unwrapped() {
        assert_eq!(wrap_schema(&json!({"type": "object"})), None);
        assert_eq!(
            wrap_schema(&json!({"type": "string"})).unwrap()["properties"],
            json!({"answer": {"type": "string"}})
        );
        for (reply, expected) in
            [(r#" {"answer": 1.50}"#, "1.50"), ("[true]", "[true]"), (r#"{"answer":1,"b":2}"#, r#"{"answer":1,"b":2}"#)]
        {
            let mut content = reply.to_owned();
            unwrap_reply(&mut content);
            assert_eq!(content, expected);
        }
    }
}
