//! Reads the files that users write.

use std::fs::{File, Permissions};
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use policy::{CallRules, LOCK_FORMAT, Lock, Task, TaskFile};
use schemas::contract::Contract;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::error::{Error, FileProblem};

/// The size limit of a contract, task, experiment or models file, and of one line of a JSON Lines file.
const MAX_BYTES: u64 = 8 << 20;

const LOCK_EXTENSION: &str = "lock";

/// Where files are read from.
#[derive(Clone, Copy)]
pub enum FileSource {
    Disk,
    /// Pairs of name and content that are compiled into the program.
    Bundled(&'static [(&'static str, &'static str)]),
}

/// A task file that compiles.
pub struct LoadedTask {
    pub path: PathBuf,
    /// The digest of the file's bytes.
    pub sha256: String,
    /// As written, with its contracts loaded.
    pub file: TaskFile,
    pub task: Task,
}

impl FileSource {
    pub fn read_bytes(self, path: &Path, limit_bytes: u64) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        let result = match self {
            Self::Disk => match File::open(path).and_then(|file| file.take(limit_bytes + 1).read_to_end(&mut bytes)) {
                Err(cause) => Err(FileProblem::Unreadable(cause)),
                Ok(length) if length as u64 > limit_bytes => Err(FileProblem::TooLarge { limit_bytes }),
                Ok(_) => Ok(bytes),
            },
            Self::Bundled(files) => {
                let file = files.iter().find(|(name, _)| Path::new(name) == path);
                file.map(|(_, text)| text.as_bytes().to_vec()).ok_or(FileProblem::NotBundled)
            }
        };
        result.map_err(|problem| problem.into_error(path))
    }

    pub fn read_text(self, path: &Path) -> Result<String, Error> {
        decode_text(&self.read_bytes(path, MAX_BYTES)?).map_err(|problem| problem.into_error(path))
    }

    pub fn read_toml<T: DeserializeOwned>(self, path: &Path) -> Result<T, Error> {
        parse_toml(&self.read_bytes(path, MAX_BYTES)?).map_err(|problem| problem.into_error(path))
    }

    pub fn read_contract(self, path: &Path) -> Result<Contract, Error> {
        Contract::parse(&self.read_text(path)?).map_err(|error| FileProblem::Contract(error).into_error(path))
    }

    /// With `[query]`, also reads the lock file beside it.
    pub fn read_task(self, path: &Path) -> Result<LoadedTask, Error> {
        let (mut file, sha256) = self.read_task_file(path)?;
        if file.query.is_some()
            && let Some(lock) = self.read_lock(path)?
        {
            file.apply_lock(&lock);
        }
        let task =
            Task::compile(&file, CallRules::Current).map_err(|error| FileProblem::Task(error).into_error(path))?;
        Ok(LoadedTask { path: path.into(), sha256, file, task })
    }

    /// Returns the file with its contracts loaded, and the digest of its bytes.
    pub(crate) fn read_task_file(self, path: &Path) -> Result<(TaskFile, String), Error> {
        if matches!(self, Self::Disk) && (path.is_dir() || path.extension() == Some(LOCK_EXTENSION.as_ref())) {
            return Err(FileProblem::NotTask.into_error(path));
        }
        let bytes = self.read_bytes(path, MAX_BYTES)?;
        let file: TaskFile<PathBuf> = parse_toml(&bytes).map_err(|problem| problem.into_error(path))?;
        Ok((
            file.map_contracts(|contract| self.read_contract(&resolve_relative_to(path, &contract)))?,
            compute_sha256(&bytes),
        ))
    }

    /// Returns `None` if the task has no lock file.
    pub(crate) fn read_lock(self, task_path: &Path) -> Result<Option<Lock>, Error> {
        let path = get_lock_path(task_path);
        if matches!(self, Self::Bundled(_)) || !path.exists() {
            return Ok(None);
        }
        match serde_json::from_str::<Lock>(&self.read_text(&path)?) {
            Ok(lock) if lock.format == LOCK_FORMAT => Ok(Some(lock)),
            Ok(lock) => Err(format!("its format is {}; expected {LOCK_FORMAT}", lock.format)),
            Err(error) => Err(error.to_string()),
        }
        .map_err(|cause| FileProblem::InvalidLock(cause).into_error(&path))
    }
}

/// `task.toml` has the lock file `task.lock`.
pub fn get_lock_path(task_path: &Path) -> PathBuf {
    task_path.with_extension(LOCK_EXTENSION)
}

fn parse_toml<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, FileProblem> {
    let text = decode_text(bytes)?;
    toml::from_str(&text).map_err(|error| FileProblem::AtLine {
        line: error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1),
        problem: Box::new(match error.message() {
            message if message.ends_with("expected a sequence") => FileProblem::NotList(message.into()),
            message => FileProblem::InvalidValue(message.into()),
        }),
    })
}

/// Decodes text with any byte order mark, and converts CRLF to LF.
pub fn decode_text(bytes: &[u8]) -> Result<String, FileProblem> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.replace("\r\n", "\n")),
        _ => Err(FileProblem::NotUtf8),
    }
}

/// Streams the values of a JSON Lines file, each with its line number. Blank lines are skipped.
pub fn read_json_lines<T: DeserializeOwned>(
    path: &Path,
) -> Result<impl Iterator<Item = Result<(usize, T), Error>>, Error> {
    let mut file = BufReader::new(File::open(path).map_err(|cause| FileProblem::Unreadable(cause).into_error(path))?);
    let lines = std::iter::from_fn(move || {
        let mut line = String::new();
        match file.by_ref().take(MAX_BYTES + 1).read_line(&mut line) {
            Ok(0) => None,
            Ok(length) if length as u64 > MAX_BYTES => Some(Err(FileProblem::TooLarge { limit_bytes: MAX_BYTES })),
            Err(cause) if cause.kind() == ErrorKind::InvalidData => Some(Err(FileProblem::NotUtf8)),
            result => Some(result.map(|_| line).map_err(FileProblem::Unreadable)),
        }
    });
    Ok((1..).zip(lines).filter_map(move |(line, text)| {
        let value = text.and_then(|text| parse_json_line(&text)).transpose()?;
        let locate = |problem: FileProblem| FileProblem::AtLine { line, problem: problem.into() }.into_error(path);
        Some(value.map(|value| (line, value)).map_err(locate))
    }))
}

fn parse_json_line<T: DeserializeOwned>(line: &str) -> Result<Option<T>, FileProblem> {
    let line = line.trim_start_matches('\u{feff}').trim_end();
    (!line.is_empty()).then(|| serde_json::from_str(line)).transpose().map_err(|error| {
        let message = error.to_string().replace(" at line 1 column ", " at column ");
        if error.is_data() { FileProblem::InvalidValue(message) } else { FileProblem::InvalidJsonLine(message) }
    })
}

/// Resolves a `path` that is written in `file`.
pub fn resolve_relative_to(file: &Path, path: &Path) -> PathBuf {
    file.parent().unwrap_or(file).join(path)
}

/// Creates a directory of mode 0700 that is removed when dropped.
pub fn create_temporary_directory() -> Result<TempDir, Error> {
    let result = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir();
    result.map_err(Error::from_storage(&std::env::temp_dir()))
}

pub(crate) fn compute_sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
