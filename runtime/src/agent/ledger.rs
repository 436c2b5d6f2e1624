//! Records which documents `agent --each` has acted on, so that a rerun or an overlapping run does not act again.
//!
//! Each task has a directory, named by the digest of its path. In it each document has a JSON Lines file, named by the
//! digest of its bytes, whose last line is its state. An exclusive lock on that file is the right to process it.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;
use jsonl::Log;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::files::compute_sha256;

pub struct Ledger {
    directory: PathBuf,
}

/// The exclusive right to process one document, until it is dropped.
pub struct Claim {
    log: Log,
    path: PathBuf,
}

/// One line of a document's file. These names are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum LedgerEntry {
    /// Written before the first call of `session` is dispatched.
    Dispatched {
        session: String,
    },
    Completed {
        session: String,
    },
    Rejected,
}

/// Why a document is not processed.
#[derive(Clone, Debug, PartialEq, Serialize, thiserror::Error)]
#[serde(tag = "skipped", rename_all = "snake_case")]
pub enum SkipReason {
    #[error("already processed in session {session}")]
    Processed { session: String },
    #[error("rejected by an earlier run")]
    Rejected,
    #[error("session {session} made a call for it and did not finish; see the audit log")]
    Interrupted { session: String },
    #[error("it, or an identical document, is being processed")]
    InProgress,
}

impl Ledger {
    /// `task_path` must be canonical.
    pub fn open(task_path: &Path) -> Result<Self, Error> {
        let state_directory =
            find_state_directory().ok_or_else(|| to_error("~".as_ref())(io::ErrorKind::NotFound.into()))?;
        let directory =
            state_directory.join("processed").join(compute_sha256(task_path.as_os_str().as_encoded_bytes()));
        DirBuilder::new().recursive(true).mode(0o700).create(&directory).map_err(to_error(&directory))?;
        Ok(Self { directory })
    }

    /// With `reprocess`, only a document that is in progress is skipped.
    pub fn claim_document(&self, sha256: &str, reprocess: bool) -> Result<Result<Claim, SkipReason>, Error> {
        let path = self.directory.join(sha256);
        let try_claim = || {
            let log = Log::open(&path)?;
            // A duplicated descriptor shares its lock with the original.
            match File::from(log.as_fd().try_clone_to_owned()?).try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(Err(SkipReason::InProgress)),
                result => result?,
            }
            Ok(match Log::read_entries(&path)?.last().transpose()?.filter(|_| !reprocess) {
                None => Ok(Claim { log, path: path.clone() }),
                Some((_, LedgerEntry::Dispatched { session })) => Err(SkipReason::Interrupted { session }),
                Some((_, LedgerEntry::Completed { session })) => Err(SkipReason::Processed { session }),
                Some((_, LedgerEntry::Rejected)) => Err(SkipReason::Rejected),
            })
        };
        try_claim().map_err(to_error(&path))
    }
}

impl Claim {
    /// Only `Dispatched` is flushed to disk: losing any other entry to a power cut repeats no call.
    pub fn record_state(&self, entry: &LedgerEntry) -> Result<(), Error> {
        let flush_directory = |()| File::open(self.path.with_file_name(""))?.sync_all();
        match entry {
            LedgerEntry::Dispatched { .. } => self.log.commit_entry(entry).and_then(flush_directory),
            _ => self.log.append_entry(entry),
        }
        .map_err(to_error(&self.path))
    }
}

pub fn find_state_directory() -> Option<PathBuf> {
    Some(Xdg::new().ok()?.state_dir()?.join("arrowslit"))
}

fn to_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Ledger { path: path.into(), cause }
}
