//! The `pattern` of a quote: an ECMA-262 regular expression, matched in linear time.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use regex::{Regex, RegexBuilder};

use super::error::ContractError;

/// The size limit of one compiled pattern.
const MAX_COMPILED_BYTES: usize = 10 << 20;

/// The distinct patterns of a contract. Each is compiled once, however many quotes share it.
#[derive(Default)]
pub struct Patterns(BTreeMap<String, Arc<Pattern>>);

impl Patterns {
    /// Returns the shared, uncompiled pattern for `source`, which is at `pointer` in the schema.
    pub fn intern_pattern(&mut self, source: &str, pointer: String) -> Arc<Pattern> {
        let make_pattern = || Arc::new(Pattern { source: source.into(), pointer, regex: OnceLock::new() });
        self.0.entry(source.into()).or_insert_with(make_pattern).clone()
    }

    pub fn compile_all(&self) -> Result<(), ContractError> {
        self.0.values().try_for_each(|pattern| pattern.compile().map(drop))
    }
}

/// Compiled on first use, so that workers and planners, which never match a quote, do not compile it.
pub struct Pattern {
    pub source: String,
    /// The JSON pointer of the `pattern` keyword in the schema.
    pointer: String,
    regex: OnceLock<Result<Regex, ContractError>>,
}

impl Pattern {
    /// Returns the compiled expression, which is cached after the first call.
    fn compile(&self) -> Result<&Regex, ContractError> {
        self.regex.get_or_init(|| self.build_regex()).as_ref().map_err(Clone::clone)
    }

    /// Whether the pattern matches anywhere in `text`. A pattern that does not compile matches nothing.
    pub fn is_match(&self, text: &str) -> bool {
        self.compile().is_ok_and(|regex| regex.is_match(text))
    }

    fn build_regex(&self) -> Result<Regex, ContractError> {
        let make_error = |cause: &str, help: &str| ContractError::new(&self.pointer, cause, help);
        if !jsonschema_regex::is_valid_ecma_regex(&self.source) {
            return Err(make_error(
                "is not a valid regular expression",
                r#"use ECMA-262 syntax, with each backslash doubled for JSON, as in "^INV-\\d{4}$""#,
            ));
        }
        let translated = jsonschema_regex::to_standard_regex(&self.source);
        match translated.map(|source| RegexBuilder::new(&source).size_limit(MAX_COMPILED_BYTES).build()) {
            Ok(Ok(regex)) => Ok(regex),
            Ok(Err(regex::Error::CompiledTooBig(_))) => Err(make_error(
                &format!("exceeds the limit of {} MiB when compiled", MAX_COMPILED_BYTES >> 20),
                r#"replace large repetition counts with + or *, and limit the length with "maxLength""#,
            )),
            _ => Err(make_error(
                "uses look-around, a backreference or an unknown Unicode property, which the linear-time engine lacks",
                "rewrite it with character classes, alternation, repetition and anchors",
            )),
        }
    }
}
