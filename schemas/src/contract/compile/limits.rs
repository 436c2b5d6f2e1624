//! The size limits of a contract, and their enforcement during compilation.

use serde_json::Value;

use crate::contract::error::{ContractError, Result};
use crate::contract::shape::Node;

/// The maximum size of a contract file, and of its names, values, patterns and descriptions with every `$ref` expanded.
pub const MAX_TEXT_BYTES: usize = 1 << 20;
/// The maximum number of schemas and enum values with every `$ref` expanded, and of nodes in a record with arrays at
/// their maximum length.
pub const MAX_EXPANDED_SIZE: usize = 20_000;
/// The maximum nesting depth of schemas. Each `$ref` counts as a level.
const MAX_DEPTH: usize = 32;
/// The maximum total length of the quotes of a record.
const MAX_QUOTED_CHARACTERS: usize = 100_000;

/// The depth, size and text that compilation has used so far.
#[derive(Default)]
pub struct Budget<'a> {
    /// The schemas being compiled, outermost first.
    schema_stack: Vec<&'a Value>,
    expanded_size: usize,
    text_bytes: usize,
}

impl<'a> Budget<'a> {
    pub fn enter_schema(&mut self, value: &'a Value, pointer: &str) -> Result<()> {
        if self.schema_stack.len() == MAX_DEPTH {
            let cause = format!("is nested deeper than the limit of {MAX_DEPTH} schemas");
            return Err(ContractError::new(pointer, cause, "flatten the contract"));
        }
        self.schema_stack.push(value);
        Ok(())
    }

    pub fn add_usage(&mut self, expanded_size: usize, text_bytes: usize, pointer: &str) -> Result<()> {
        self.expanded_size += expanded_size;
        self.text_bytes += text_bytes;
        if self.expanded_size > MAX_EXPANDED_SIZE {
            return Err(make_size_limit_error(pointer));
        }
        if self.text_bytes > MAX_TEXT_BYTES { Err(make_text_limit_error(pointer)) } else { Ok(()) }
    }

    pub fn leave_schema(&mut self) {
        self.schema_stack.pop();
    }

    pub fn is_compiling(&self, schema: &Value) -> bool {
        self.schema_stack.iter().any(|ancestor| std::ptr::eq(*ancestor, schema))
    }
}

pub fn check_node(node: &Node, pointer: &str) -> Result<()> {
    if node.expanded_size > MAX_EXPANDED_SIZE {
        return Err(make_size_limit_error(pointer));
    }
    if node.max_quoted_characters > MAX_QUOTED_CHARACTERS {
        let cause = format!("allows more than the limit of {MAX_QUOTED_CHARACTERS} quoted characters");
        return Err(ContractError::new(pointer, cause, r#"lower "maxLength" or "maxItems""#));
    }
    Ok(())
}

pub fn make_text_limit_error(pointer: &str) -> ContractError {
    let cause = format!("exceeds a contract's limit of {} MiB of text", MAX_TEXT_BYTES >> 20);
    ContractError::new(pointer, cause, "shorten descriptions and lists of values; each use of a $ref counts again")
}

pub fn make_size_limit_error(pointer: &str) -> ContractError {
    let cause = format!("exceeds a contract's limit of {MAX_EXPANDED_SIZE} values, with each $ref and array expanded");
    ContractError::new(pointer, cause, r#"lower "maxItems", or split the contract"#)
}
