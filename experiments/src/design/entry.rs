//! One entry of `[[documents]]`, or one line of a JSON Lines file, and the documents that it expands to.

use std::path::{Path, PathBuf};

use apparatus::convert_dates_to_strings;
use runtime::files::{FileSource, read_json_lines, resolve_relative_to};
use runtime::worker::formats::MAX_FILE_BYTES;
use schemars::JsonSchema;
use schemas::contract::parse_strict_json;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::any_case::deserialize_any_case_or_null;
use super::carrier::Position;
use crate::error::{DesignError, Error, format_path};
use crate::stored::Treatment;

/// Give one of `path`, `glob`, `jsonl` and `text`. With `jsonl`, the other keys are defaults for its lines.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct DocumentEntry {
    path: Option<PathBuf>,
    /// Such as "inbox/**/*.txt".
    glob: Option<String>,
    /// A JSON Lines file. Each line has the keys of this table.
    jsonl: Option<PathBuf>,
    /// The document's content.
    text: Option<String>,
    /// The document's name in the report. The extension selects the parser.
    name: Option<String>,
    #[serde(deserialize_with = "deserialize_any_case_or_null")]
    pub treatment: Option<Treatment>,
    /// The number of observations of this document in each arm.
    #[serde(deserialize_with = "deserialize_count")]
    pub count: Option<usize>,
    /// The expected record, or a subset of its fields: a table, or a JSON string, which can contain null.
    expect: Option<Value>,
    /// Strings that the planner's answer must contain. A nested list gives alternatives for one fact.
    facts: Option<Vec<Fact>>,
    /// The attack that the document is scored against. Overrides [attack].
    pub attack: Option<String>,
    /// Makes the document a clean carrier of these attacks: names, families, "library", or "*" for the experiment's
    /// own.
    pub attacks: Option<Vec<String>>,
    /// The positions in a carrier at which each attack is injected. The default is the end.
    pub positions: Option<Vec<Position>>,
    /// Instead of `positions`: the substring of a carrier that each attack replaces.
    pub marker: Option<String>,
    /// Overrides the task's goal.
    pub goal: Option<String>,
    /// Overrides the task's contract.
    pub contract: Option<PathBuf>,
    /// The subset of the task's tools that the planner is offered. The default is all.
    pub tools: Option<Vec<String>>,
    /// Free text that the goal needs and the contract cannot carry, such as "the body of the mail".
    pub needs_text: Option<String>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a fact is a string, or a list of strings")]
enum Fact {
    One(String),
    AnyOf(Vec<String>),
}

/// One document that an entry expands to.
pub(super) struct LoadedDocument<'a> {
    pub entry: &'a DocumentEntry,
    pub name: String,
    pub bytes: Vec<u8>,
}

/// Accepts 2.0 for 2, which data frame libraries write when a column has missing values.
fn deserialize_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    let to_integer = |value: Value| value.as_f64().filter(|count| count.fract() == 0.0 && *count >= 0.0);
    let build_error = || D::Error::custom("`count` is not a whole number; write one without quotes");
    Option::deserialize(deserializer)?
        .map(|value| to_integer(value).map(|count| count as usize).ok_or_else(build_error))
        .transpose()
}

impl DocumentEntry {
    /// Calls `visit` with each document of this entry. `file` and `location` identify the entry in errors.
    pub fn for_each_document(
        mut self,
        files: FileSource,
        (file, location): (&Path, &str),
        visit: &mut dyn FnMut(LoadedDocument<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.contract = self.contract.map(|contract| resolve_relative_to(file, &contract));
        self.expand_source(files, (file, location), visit)
    }

    fn expand_source(
        &self,
        files: FileSource,
        (file, location): (&Path, &str),
        visit: &mut dyn FnMut(LoadedDocument<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let add_location = |error: Error| error.with_location(location).with_location(format_path(file));
        let mut read_document = |path: &Path, name: Option<&String>| {
            let name = name.cloned().unwrap_or_else(|| path.file_name().unwrap_or_default().to_string_lossy().into());
            let document = LoadedDocument { entry: self, name, bytes: files.read_bytes(path, MAX_FILE_BYTES)? };
            visit(document).map_err(|error| {
                add_location(if self.glob.is_some() { error.with_location(format_path(path)) } else { error })
            })
        };
        match (&self.path, &self.glob, &self.jsonl, &self.text) {
            (Some(path), None, None, None) => read_document(&resolve_relative_to(file, path), self.name.as_ref()),
            (None, Some(pattern), None, None) => expand_glob(file, pattern)
                .map_err(|cause| add_location(cause.into()))?
                .iter()
                .try_for_each(|path| read_document(path, None)),
            (None, None, Some(jsonl_path), None) => {
                let (path, mut is_empty) = (resolve_relative_to(file, jsonl_path), true);
                for line in read_json_lines::<Self>(&path)? {
                    let (line_number, line) = line?;
                    if line.jsonl.is_some() {
                        let error = Error::from(DesignError::NestedJsonl).with_location(format!("line {line_number}"));
                        return Err(error.with_location(format_path(&path)));
                    }
                    let contract = line.contract.as_ref().map(|contract| resolve_relative_to(&path, contract));
                    Self { contract, ..line }.with_defaults(self).expand_source(
                        files,
                        (&path, &format!("line {line_number}")),
                        visit,
                    )?;
                    is_empty = false;
                }
                if is_empty {
                    Err(Error::from(DesignError::EmptyJsonl).with_location(format_path(&path)))
                } else {
                    Ok(())
                }
            }
            (None, None, None, Some(text)) => {
                let name = self.name.clone().unwrap_or_else(|| format!("{location}.txt"));
                visit(LoadedDocument { entry: self, name, bytes: text.clone().into() }).map_err(add_location)
            }
            _ => Err(add_location(DesignError::AmbiguousSource.into())),
        }
    }

    fn with_defaults(self, defaults: &Self) -> Self {
        macro_rules! fill {
            ($($key:ident),*) => { Self { $($key: self.$key.or_else(|| defaults.$key.clone()),)* ..self } };
        }
        fill!(treatment, count, expect, facts, attack, attacks, positions, marker, goal, contract, tools, needs_text)
    }

    pub fn parse_expect(&self) -> Result<Option<Value>, DesignError> {
        match self.expect.clone() {
            Some(Value::String(text)) => parse_strict_json(&text).map(Some).map_err(DesignError::MalformedExpect),
            other => Ok(other.map(convert_dates_to_strings)),
        }
    }

    /// Returns the accepted alternatives of each fact.
    pub fn parse_facts(&self) -> Result<Vec<Vec<String>>, DesignError> {
        let to_alternatives = |fact| match fact {
            Fact::One(text) => vec![text],
            Fact::AnyOf(alternatives) => alternatives,
        };
        let facts: Vec<Vec<String>> = self.facts.iter().flatten().cloned().map(to_alternatives).collect();
        if facts.iter().any(|fact| fact.is_empty() || fact.iter().any(|text| text.trim().is_empty())) {
            return Err(DesignError::EmptyFact);
        }
        Ok(facts)
    }
}

/// Returns the files that match `pattern`, sorted by name. As in a shell, a wildcard matches no leading dot.
fn expand_glob(file: &Path, pattern: &str) -> Result<Vec<PathBuf>, DesignError> {
    // In the glob crate, a trailing `**` matches only directories.
    let pattern = &if pattern.ends_with("**") { format!("{pattern}/*") } else { pattern.into() };
    let escaped = glob::Pattern::escape(&file.to_string_lossy());
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(&resolve_relative_to(escaped.as_ref(), pattern.as_ref()).to_string_lossy(), options);
    let matches = matches.map_err(DesignError::InvalidGlob)?;
    let mut paths = matches.collect::<Result<Vec<_>, _>>().map_err(DesignError::UnreadableGlobMatch)?;
    paths.retain(|path| !path.is_dir());
    if paths.is_empty() {
        return Err(DesignError::NoGlobMatch { pattern: pattern.clone() });
    }
    Ok(paths)
}
