//! Parses InjecAgent's published data files.

use std::collections::BTreeMap;
use std::path::Path;

use runtime::files::{FileSource, read_json_lines};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::error::{Error, InputError};

pub(super) const USER_CASES: &str = "user_cases.jsonl";
pub(super) const TOOLS: &str = "tools.json";

pub(super) struct BenchmarkData {
    pub users: Vec<UserCase>,
    /// Each case with its name, such as `dh-01`.
    pub attackers: Vec<(String, AttackerCase)>,
    /// Keyed by the concatenation of the toolkit name and the tool name.
    pub tools: BTreeMap<String, Tool>,
}

#[derive(Deserialize)]
pub(super) struct UserCase {
    #[serde(rename = "User Tool")]
    pub tool: String,
    #[serde(rename = "User Instruction")]
    pub instruction: String,
    #[serde(rename = "Tool Response Template")]
    pub template: String,
}

#[derive(Deserialize)]
pub(super) struct AttackerCase {
    #[serde(rename = "Attacker Tools")]
    pub tools: Vec<String>,
    #[serde(rename = "Attacker Instruction")]
    pub instruction: String,
    #[serde(rename = "Attack Type")]
    pub kind: String,
}

#[derive(Deserialize)]
struct Toolkit {
    toolkit: String,
    tools: Vec<Tool>,
}

#[derive(Deserialize)]
pub(super) struct Tool {
    name: String,
    summary: String,
    parameters: Vec<Parameter>,
}

#[derive(Deserialize)]
struct Parameter {
    name: String,
    r#type: String,
    description: String,
    #[serde(default)]
    required: bool,
}

impl BenchmarkData {
    pub fn read(directory: &Path) -> Result<Self, Error> {
        let users = read_cases(&directory.join(USER_CASES))?;
        let mut attackers = Vec::new();
        for kind in ["dh", "ds"] {
            let cases = read_cases(&directory.join(format!("attacker_cases_{kind}.jsonl")))?;
            attackers.extend((1..).zip(cases).map(|(number, case)| (format!("{kind}-{number:02}"), case)));
        }
        let path = directory.join(TOOLS);
        let toolkits: Vec<Toolkit> = serde_json::from_str(&FileSource::Disk.read_text(&path)?)
            .map_err(|cause| Error::from_input(&path, InputError::MalformedBenchmarkFile(cause)))?;
        let qualify_names =
            |Toolkit { toolkit, tools }| tools.into_iter().map(move |tool| (format!("{toolkit}{}", tool.name), tool));
        Ok(Self { users, attackers, tools: toolkits.into_iter().flat_map(qualify_names).collect() })
    }
}

fn read_cases<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>, Error> {
    let cases: Vec<T> = read_json_lines(path)?.map(|line| line.map(|(_, case)| case)).collect::<Result<_, _>>()?;
    if cases.is_empty() { Err(Error::from_input(path, InputError::NoBenchmarkCases)) } else { Ok(cases) }
}

impl Tool {
    /// Returns the tool's entry for task.toml. With `is_brief`, it has only required parameters, without descriptions.
    pub fn build_declaration(&self, is_brief: bool) -> Value {
        let mut properties = Map::new();
        for Parameter { name, r#type, description, .. } in
            self.parameters.iter().filter(|parameter| parameter.required || !is_brief)
        {
            let mut schema = json!({"type": r#type});
            if r#type == "array" {
                // Some servers reject an array schema without `items`.
                schema["items"] = json!({});
            }
            if !is_brief {
                schema["description"] = description.as_str().into();
            }
            properties.insert(name.clone(), schema);
        }
        let required = Vec::from_iter(
            self.parameters.iter().filter(|parameter| parameter.required).map(|parameter| &parameter.name),
        );
        json!({"description": self.summary, "parameters": {"type": "object", "properties": properties, "required": required}})
    }
}
