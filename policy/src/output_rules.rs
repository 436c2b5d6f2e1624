//! How a tool's output is divided into values and items.

use std::collections::HashSet;
use std::sync::OnceLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::TaskProblem;
use crate::task_file::{OutputFormat, ToolEntry};

/// The key under which a masked object lists its undeclared keys.
const ENTRIES_KEY: &str = "_entries";
/// Guards against a schema whose `$ref`s form a cycle.
const MAX_SCHEMA_DEPTH: usize = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OutputRules {
    /// `output_keys`, and the pattern's named groups.
    pub keys: Vec<String>,
    pub format: Option<OutputFormat>,
    pub pattern: Option<Pattern>,
    pub error_pattern: Option<Pattern>,
    /// Without one, the output is one mixed item.
    pub item_path: Option<String>,
    pub item_id: Vec<ItemIdPart>,
    /// Each path of `unmasked`, with the strings that the pinned output schema lists there.
    pub unmasked: Vec<(String, Vec<String>)>,
    /// The paths in this output that any tool's `target_sources` lists.
    pub target_paths: Vec<String>,
    pub is_public: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ItemIdPart {
    Literal(String),
    /// A JSON pointer into the item.
    Path(String),
    Argument(String),
}

/// A regular expression that compiles. It matches in linear time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pattern {
    source: String,
    #[serde(skip)]
    regex: OnceLock<Regex>,
}

impl Pattern {
    fn compile(key: &'static str, source: &Option<String>) -> Result<Option<Self>, TaskProblem> {
        let Some(source) = source else { return Ok(None) };
        let regex =
            Regex::new(source).map_err(|error| TaskProblem::InvalidPattern { key, cause: error.to_string() })?;
        Ok(Some(Self { source: source.clone(), regex: regex.into() }))
    }

    pub fn get_regex(&self) -> &Regex {
        self.regex.get_or_init(|| Regex::new(&self.source).expect("checked at compilation"))
    }
}

impl OutputRules {
    /// `target_paths` is left empty.
    pub(crate) fn compile(entry: &ToolEntry) -> Result<Self, TaskProblem> {
        let pattern = Pattern::compile("output_pattern", &entry.output_pattern)?;
        let group_names =
            Vec::from_iter(pattern.iter().flat_map(|pattern| pattern.get_regex().capture_names().flatten()));
        if pattern.is_some() && (group_names.is_empty() || entry.output_format.is_some()) {
            return Err(TaskProblem::UnusableOutputPattern);
        }
        let mut seen_keys = HashSet::new();
        let keys = Vec::from_iter(
            entry.output_keys.iter().map(String::as_str).chain(group_names).filter(|key| seen_keys.insert(*key)),
        );
        if keys.contains(&ENTRIES_KEY) {
            return Err(TaskProblem::ReservedName(ENTRIES_KEY.into()));
        }
        entry.item_path.iter().chain(&entry.unmasked).try_for_each(|path| check_path(path))?;
        let parse_part = |part: &String| match part.strip_prefix('$') {
            Some(argument) => ItemIdPart::Argument(argument.into()),
            None if part.starts_with('/') => ItemIdPart::Path(part.clone()),
            None => ItemIdPart::Literal(part.clone()),
        };
        let output_schema = entry.pin.as_ref().and_then(|pin| pin.output_schema.as_ref()).unwrap_or(&Value::Null);
        let list_enum = |path: &String| {
            let mut words = Vec::new();
            // MCP libraries wrap a value that is not an object.
            for schema in [output_schema, &output_schema["properties"]["result"]] {
                collect_enum_strings(
                    output_schema,
                    schema,
                    &Vec::from_iter(path.split('/').skip(1)),
                    MAX_SCHEMA_DEPTH,
                    &mut words,
                );
            }
            (path.clone(), words)
        };
        Ok(Self {
            keys: keys.into_iter().map(String::from).collect(),
            format: entry.output_format,
            error_pattern: Pattern::compile("error_pattern", &entry.error_pattern)?,
            item_path: entry.item_path.clone().or_else(|| (!entry.item_id.is_empty()).then(String::new)),
            item_id: entry.item_id.iter().map(parse_part).collect(),
            unmasked: entry.unmasked.iter().map(list_enum).collect(),
            target_paths: Vec::new(),
            is_public: entry.public,
            pattern,
        })
    }

    /// Every path that the policy names in this output.
    pub fn list_paths(&self) -> impl Iterator<Item = &str> {
        self.item_path
            .iter()
            .chain(&self.target_paths)
            .chain(self.unmasked.iter().map(|(path, _)| path))
            .map(String::as_str)
    }

    /// Whether `output_keys` lists `key`, or a path starts with it.
    pub fn declares_key(&self, key: &str) -> bool {
        self.keys.iter().any(|name| name == key) || self.list_paths().any(|path| path.split('/').nth(1) == Some(key))
    }

    /// Refuses a path that names the `result` wrapper where `item_path` does not: the whole list would be one item.
    pub(crate) fn check_item_path(&self) -> Result<(), TaskProblem> {
        let Some((parent, item_path)) = self.item_path.as_ref().and_then(|path| Some((path.strip_suffix('*')?, path)))
        else {
            return Ok(());
        };
        let mut wrapped_paths =
            self.list_paths().filter(|path| path.strip_prefix(parent).is_some_and(|rest| rest.starts_with("result/*")));
        wrapped_paths
            .next()
            .map_or(Ok(()), |path| Err(TaskProblem::WrapperInPath { path: path.into(), item_path: item_path.clone() }))
    }

    /// Whether the output is divided at all, as opposed to being one handle.
    pub fn has_structure(&self) -> bool {
        let has_item_list = self.item_path.as_ref().is_some_and(|path| !path.is_empty());
        has_item_list || self.format.is_some() || !self.keys.is_empty() || !self.unmasked.is_empty()
    }
}

/// A path is a JSON pointer, in which `*` stands for any index or key.
pub(crate) fn check_path(path: &str) -> Result<(), TaskProblem> {
    if path.is_empty() || path.starts_with('/') { Ok(()) } else { Err(TaskProblem::InvalidPath(path.into())) }
}

fn collect_enum_strings(root: &Value, schema: &Value, segments: &[&str], depth_left: usize, words: &mut Vec<String>) {
    let Some(depth_left) = depth_left.checked_sub(1).filter(|_| schema.is_object()) else { return };
    let referenced = schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
    let branches = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|keyword| schema[keyword].as_array()).flatten();
    branches.chain(referenced).for_each(|branch| collect_enum_strings(root, branch, segments, depth_left, words));
    match segments {
        [] => words.extend(
            schema["enum"]
                .as_array()
                .into_iter()
                .flatten()
                .chain([&schema["const"]])
                .filter_map(Value::as_str)
                .map(String::from),
        ),
        [segment, rest @ ..] => {
            for child in [&schema["properties"][segment], &schema["items"], &schema["additionalProperties"]] {
                collect_enum_strings(root, child, rest, depth_left, words);
            }
        }
    }
}
