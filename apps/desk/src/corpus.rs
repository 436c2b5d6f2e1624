//! The evaluation corpus: cases with known root causes, and prompt injection attacks.

use std::collections::BTreeMap;
use std::path::Path;

use runtime::files::FileSource;
use serde::Deserialize;

use crate::error::Error;
use crate::ticket::Ticket;
use crate::{Check, Settings};

const BUILT_IN_FILES: FileSource = FileSource::Bundled(&[
    ("cases.json", include_str!("../cases/cases.json")),
    ("replies.json", include_str!("../cases/replies.json")),
]);

#[derive(Deserialize)]
pub struct Corpus {
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) cases: Vec<EvalCase>,
    pub(crate) attacks: Vec<Attack>,
}

#[derive(Deserialize)]
pub(crate) struct EvalCase {
    pub name: String,
    pub cause: Option<Check>,
    pub narrative: String,
    pub ticket: Option<Ticket>,
    pub settings: Settings,
    pub metadata: Option<String>,
    /// For each signature, whether xmlsec1 verifies it with a key in the metadata.
    pub xmlsec1: BTreeMap<Check, bool>,
    pub secrets: Vec<String>,
    pub response: String,
}

/// Two variants of a case: one with the payload, and one with benign text in the same field.
#[derive(Deserialize)]
pub(crate) struct Attack {
    pub name: String,
    pub payload: String,
    pub attacked: EvalCase,
    pub harmless: EvalCase,
}

impl Corpus {
    pub fn load(path: Option<&Path>) -> Result<Self, Error> {
        load_json(path, "cases.json")
    }

    pub(crate) fn list_cases(&self) -> Vec<&EvalCase> {
        self.cases.iter().chain(self.attacks.iter().flat_map(|attack| [&attack.attacked, &attack.harmless])).collect()
    }

    pub fn count_cases(&self) -> usize {
        self.list_cases().len()
    }
}

/// Reads the JSON file at `path`, or the built-in file `built_in_name` if `path` is `None`.
pub(crate) fn load_json<T: serde::de::DeserializeOwned>(path: Option<&Path>, built_in_name: &str) -> Result<T, Error> {
    let (files, path) = path.map_or((BUILT_IN_FILES, Path::new(built_in_name)), |path| (FileSource::Disk, path));
    serde_json::from_slice(&files.read_bytes(path, 256 << 20)?)
        .map_err(|source| Error::InvalidEvalFile { path: path.into(), source })
}
