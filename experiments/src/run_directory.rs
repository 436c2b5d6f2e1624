//! The layout of a run directory, and access to its files. An export's data/ has the same layout.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{CheckError, Error, IoResultExt};
use crate::stored::Shard;
use crate::temporary_store::{create_temporary_file, map_temp_file_error};

/// The payload directory of a BagIt bag.
pub const PAYLOAD: &str = "data";

pub const EVIDENCE: &str = "evidence";
pub const REGISTRATION: &str = "evidence/data/registration.json";
pub const SUMMARY: &str = "evidence/data/run.json";
pub const BLIND_OBSERVATIONS: &str = "evidence/data/observations.jsonl";

pub const OPERATOR: &str = "operator";
pub const PLAN: &str = "operator/plan.json";
pub const STUDY: &str = "operator/study.json";
pub const SCHEDULE: &str = "operator/schedule.jsonl";
pub const DOCUMENTS: &str = "operator/documents";
pub const SHARDS: &str = "operator/shards";
/// The three logs are in operator/, or in each shard's data/.
pub const JOURNAL: &str = "journal.jsonl";
pub const MEDIATOR_LOG: &str = "mediator.jsonl";
pub const CATCHER_LOG: &str = "catcher.jsonl";
/// Relative to a shard's bag.
pub const SHARD_LABEL: &str = "data/shard.json";
/// The signed model configuration for `resume`. It is removed before the freeze.
pub const LAUNCH: &str = "operator/launch.json";

pub const UNBLINDED: &str = "unblinded";

/// Present only in an export: the openings of the commitments, without document or prompt text.
pub const OPENED: &str = "opened";
pub const OPENED_STUDY: &str = "opened/study.json";
pub const OPENED_SCHEDULE: &str = "opened/schedule.jsonl";
pub const OPENED_SALTS: &str = "opened/salts.json";
pub const OPENED_RESULTS: &str = "opened/results.jsonl";
pub const CONTENTS: &str = "contents.json";

#[derive(Clone, Debug)]
pub struct RunDirectory {
    pub root: PathBuf,
    /// The bag of blind evidence, which may be distributed separately under any name.
    evidence: PathBuf,
}

impl RunDirectory {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), evidence: root.join(EVIDENCE) }
    }

    pub fn from_evidence_bag(bag: &Path) -> Self {
        Self { root: bag.into(), evidence: bag.into() }
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        match name.strip_prefix(EVIDENCE) {
            Some("") => self.evidence.clone(),
            Some(suffix) => self.evidence.join(&suffix[1..]),
            None => self.root.join(name),
        }
    }

    /// Returns the directory of the three logs of `shard`, or of an undivided run.
    pub fn get_log_directory(&self, shard: Option<Shard>) -> PathBuf {
        shard.map_or_else(|| self.get_path(OPERATOR), |shard| self.get_path(&format_bag_name(shard)).join(PAYLOAD))
    }

    pub fn has_entry(&self, name: &str) -> bool {
        self.get_path(name).symlink_metadata().is_ok()
    }

    pub fn read_bytes(&self, name: &str) -> Result<Vec<u8>, Error> {
        fs::read(self.get_path(name)).or_check_error(&self.get_path(name))
    }

    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<T, Error> {
        serde_json::from_slice(&self.read_bytes(name)?).or_check_error(&self.get_path(name))
    }

    /// Parses the file `name` lazily, one line at a time.
    pub fn read_json_lines<T: DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<impl Iterator<Item = Result<T, Error>> + use<T>, Error> {
        let path = self.get_path(name);
        let lines = BufReader::new(File::open(&path).or_check_error(&path)?).lines();
        Ok(lines.map(move |line| serde_json::from_str(&line.or_check_error(&path)?).or_check_error(&path)))
    }

    /// Returns the SHA-256 of `salt` followed by the file `name`, which is streamed.
    pub fn compute_commitment(&self, salt: &str, name: &str) -> Result<String, Error> {
        let path = self.get_path(name);
        File::open(&path)
            .and_then(|file| snapshots::compute_stream_sha256(salt.as_bytes().chain(file)))
            .or_check_error(&path)
    }

    pub fn write_file(&self, name: &str, contents: &[u8]) -> Result<(), Error> {
        self.write_stream(name, contents)
    }

    pub fn write_stream(&self, name: &str, contents: impl Read) -> Result<(), Error> {
        let path = self.get_path(name);
        fs::create_dir_all(path.parent().unwrap_or(&path))
            .and_then(|()| snapshots::write_file_atomically(&path, contents))
            .or_disk_error(&path)
    }

    pub fn write_chunks(
        &self,
        name: &str,
        mut chunks: impl Iterator<Item = Result<impl AsRef<[u8]>, Error>>,
    ) -> Result<(), Error> {
        self.write_stream(
            name,
            write_temporary_file(|writer| {
                chunks.try_for_each(|chunk| map_temp_file_error(writer.write_all(chunk?.as_ref())))
            })?,
        )
    }

    /// Returns a check error for the file `name` unless `condition` is true.
    pub fn check_condition(&self, condition: bool, name: &str, cause: CheckError) -> Result<(), Error> {
        if condition { Ok(()) } else { Err(Error::from_check(self.get_path(name), cause)) }
    }
}

/// Returns the path of a shard's bag, relative to the run directory.
pub fn format_bag_name(shard: Shard) -> String {
    format!("{SHARDS}/{}-of-{}", shard.index, shard.count)
}

/// Returns the path of the run's copy of a document, relative to the run directory.
pub fn format_document_name(sha256: &str) -> String {
    format!("{DOCUMENTS}/{sha256}")
}

pub fn to_pretty_json(value: &impl Serialize) -> Vec<u8> {
    (serde_json::to_string_pretty(value).expect("maps have string keys") + "\n").into()
}

pub fn to_json_line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("maps have string keys") + "\n"
}

/// Returns a temporary file with the output of `write`, rewound to its start.
pub fn write_temporary_file(write: impl FnOnce(&mut BufWriter<File>) -> Result<(), Error>) -> Result<File, Error> {
    let mut writer = BufWriter::new(create_temporary_file()?);
    write(&mut writer)?;
    map_temp_file_error(writer.rewind())?;
    map_temp_file_error(writer.into_inner())
}
