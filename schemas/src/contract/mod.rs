//! The contract language: a finite subset of JSON Schema.
//!
//! A contract compiles to a tree of choices (`shape`). A record is one index for each choice, in depth-first order. The
//! other modules traverse that tree.

mod compile;
mod cover;
mod date;
mod decimal;
mod encode;
mod error;
mod extracted;
mod fields;
mod grammar;
mod grounding;
mod json;
mod pattern;
mod record;
mod schema_form;
mod score;
mod shape;

use std::sync::{Arc, OnceLock};

use num_bigint::BigUint;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::UntrustedText;
use crate::placeholder::SessionTag;
use encode::EncodeMode;
use schema_form::SchemaForm;

pub use cover::Cover;
pub use encode::EncodedRecord;
pub use error::{ContractError, DecodeError, EncodeError, QuoteError};
pub use extracted::Extracted;
pub use fields::Field;
pub use grammar::Grammar;
pub use grounding::GroundingText;
pub use json::parse_strict_json;
pub use record::{Quote, Record};

/// The finite set of records that a document may choose from. Cheap to clone; serialized as its JSON Schema.
#[derive(Clone)]
pub struct Contract(Arc<CompiledContract>);

struct CompiledContract {
    source: Value,
    root: shape::Node,
    // Initialized lazily: every fresh worker compiles its contract, and needs neither.
    validator: OnceLock<jsonschema::Validator>,
    program: OnceLock<Arc<grammar::Program>>,
}

impl Contract {
    /// Fails if `source` is not a finite set, exceeds a limit, or has a `pattern` that does not compile.
    pub fn compile(source: &Value) -> Result<Self, ContractError> {
        let (root, patterns) = compile::compile(source)?;
        patterns.compile_all()?;
        Ok(Self::from_root(source.clone(), root))
    }

    fn from_root(source: Value, root: shape::Node) -> Self {
        Self(Arc::new(CompiledContract { source, root, validator: OnceLock::new(), program: OnceLock::new() }))
    }

    /// Compiles the text of a contract file.
    pub fn parse(text: &str) -> Result<Self, ContractError> {
        if text.len() > compile::limits::MAX_TEXT_BYTES {
            return Err(compile::limits::make_text_limit_error(""));
        }
        let source = parse_strict_json(text.strip_prefix('\u{feff}').unwrap_or(text)).map_err(|error| {
            ContractError::new("", format!("is not valid JSON: {error}"), "write one JSON Schema, with each key once")
        })?;
        Self::compile(&source)
    }

    /// The JSON Schema as the operator wrote it.
    pub fn get_source(&self) -> &Value {
        &self.0.source
    }

    /// The number of distinct records.
    pub fn count_records(&self) -> BigUint {
        self.0.root.count_values()
    }

    /// The upper bound on the information that one document passes to the planner: log2 of the record count.
    pub fn count_bits(&self) -> f64 {
        shape::compute_log2(&self.count_records())
    }

    /// The length in bytes of every encoded record.
    pub fn get_encoded_width(&self) -> usize {
        self.0.root.width
    }

    /// Whether any field is marked `x-quote`.
    pub fn has_quotes(&self) -> bool {
        self.count_quote_slots() > 0
    }

    /// The number of positions in a record that can hold a quote. Slots are numbered from 0.
    pub fn count_quote_slots(&self) -> u32 {
        self.0.root.slot_count
    }

    /// The only conversion from a worker's bytes to a `Record`.
    pub fn decode_record(&self, untrusted_bytes: &[u8]) -> Result<Record, DecodeError> {
        let value = record::decode_value(&self.0.root, untrusted_bytes, |slot| slot.number.into())?;
        let validator = self.0.validator.get_or_init(|| {
            // The first validator in a process builds its draft's meta-schema, and draft 7 has a much smaller one than
            // 2020-12.
            let options = jsonschema::draft7::options().should_validate_formats(true);
            options
                .build(&SchemaForm::Validator.build_schema(&self.0.root))
                .expect("a compiled contract is a valid schema")
        });
        if validator.is_valid(&value) { Ok(Record(untrusted_bytes.to_vec())) } else { Err(DecodeError) }
    }

    /// Converts `record` to JSON, using only the contract's strings and field order. A quote is rendered as its slot
    /// number.
    ///
    /// # Panics
    /// May panic on a record of another contract.
    pub fn render_record(&self, record: &Record) -> Value {
        self.render_record_with(record, Value::from)
    }

    /// As [`render_record`](Self::render_record), but each slot is replaced by the result of `render_quote`.
    pub fn render_record_with(&self, record: &Record, mut render_quote: impl FnMut(u32) -> Value) -> Value {
        record::decode_value(&self.0.root, &record.0, |slot| render_quote(slot.number))
            .expect("the record was decoded by this contract")
    }

    /// Accepts one text for each slot that the record holds, with that slot's length and pattern, and no other.
    pub fn check_quotes(
        &self,
        record: &Record,
        untrusted_quotes: Vec<(u32, UntrustedText)>,
    ) -> Result<Vec<Quote>, QuoteError> {
        record::check_quotes(&self.0.root, record, untrusted_quotes)
    }

    /// The slots of `record` that are marked `"x-quote": "generated"`.
    pub fn list_generated_slots(&self, record: &Record) -> Vec<u32> {
        let mut slots = Vec::new();
        let collect_slot =
            |slot: record::Slot| (slots.extend(slot.rules.is_generated.then_some(slot.number)), Value::Null).1;
        record::decode_value(&self.0.root, &record.0, collect_slot).expect("the record was decoded by this contract");
        slots
    }

    /// The numbers and strings of `record` whose field allows more than `value_count` values. Quotes are not included.
    pub fn list_wide_values(&self, record: &Record, value_count: u32) -> Vec<Value> {
        let mut values = Vec::new();
        let visit_value = |node: &shape::Node, value: &Value| {
            if (value.is_number() || value.is_string()) && node.count_values() > value_count.into() {
                values.push(value.clone());
            }
        };
        record::decode_and_visit(&self.0.root, &record.0, |_| Value::Null, visit_value)
            .expect("the record was decoded by this contract");
        values
    }

    /// Parses a model's entire `reply` as one record. No value is repaired, rounded or clamped.
    pub fn parse_reply(&self, reply: &str) -> Result<EncodedRecord, EncodeError> {
        encode::encode_reply(&self.0.root, reply)
    }

    /// Encodes `value` as indices and a separate list of quotes.
    pub fn encode_record(&self, value: &Value) -> Result<EncodedRecord, EncodeError> {
        encode::encode_value(&self.0.root, value, EncodeMode::Exact)
    }

    /// Checks that some record can match `expected`, which may omit any field and must omit the quotes.
    pub fn check_expected(&self, expected: &Value) -> Result<(), EncodeError> {
        encode::encode_value(&self.0.root, expected, EncodeMode::Partial).map(drop)
    }

    /// Whether `value` is a record of this contract with a handle of the session `tag` for each quote.
    pub fn is_masked_record(&self, value: &Value, tag: SessionTag) -> bool {
        encode::encode_value(&self.0.root, value, EncodeMode::Masked(tag)).is_ok()
    }

    /// Returns the name of each top-level field of `expected`, and whether the rendered `record` matches it. Numbers
    /// are compared by value, and an absent field equals null.
    pub fn score_record(&self, expected: &Value, record: &Value) -> Vec<(String, bool)> {
        score::score_fields(expected, record)
    }

    /// Lists every field in the contract's order. A required object has no entry of its own, only those of its fields.
    pub fn list_fields(&self) -> Vec<Field> {
        fields::list_fields(&self.0.root)
    }

    /// Returns every record if there are at most `limit`. Otherwise returns a pairwise cover, which may exceed `limit`,
    /// of each enum value, union branch and absent field, and of the boundary values of each number, date and array
    /// length.
    pub fn cover(&self, limit: usize) -> Cover {
        Cover::new(&self.0.root, limit)
    }

    /// Returns the automaton for constrained decoding, in its initial state.
    pub fn build_grammar(&self) -> Grammar {
        Grammar::new(self.0.program.get_or_init(|| Arc::new(grammar::Program::compile(&self.0.root))).clone())
    }

    /// The schema that strict OpenAI-compatible servers accept: closed objects, every field required and optional ones
    /// nullable, no `$ref`, `pattern` or `x-` key. These servers do not support tuples, so item order is checked only
    /// when the reply is parsed.
    pub fn to_strict_schema(&self) -> Value {
        SchemaForm::Strict.build_schema(&self.0.root)
    }

    /// The schema of a rendered record, in which each quote is its slot number.
    pub fn to_record_schema(&self) -> Value {
        SchemaForm::Record.build_schema(&self.0.root)
    }

    /// The compact schema, with descriptions, for a worker's prompt.
    pub fn to_prompt_schema(&self) -> Value {
        SchemaForm::Prompt.build_schema(&self.0.root)
    }
}

impl std::fmt::Debug for Contract {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Contract({})", self.get_source())
    }
}

impl Serialize for Contract {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.get_source().serialize(serializer)
    }
}

/// Patterns are not compiled here, because every fresh worker and planner deserializes its contract and matches no
/// quote. A schema that [`Contract::compile`] has not accepted must not be loaded this way.
impl<'de> Deserialize<'de> for Contract {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let source = json::StrictValue::deserialize(deserializer)?.0;
        let (root, _) = compile::compile(&source).map_err(serde::de::Error::custom)?;
        Ok(Self::from_root(source, root))
    }
}
