//! The write lock of a run: exclusive for the whole run, or one for each shard.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::time::Duration;

use crate::error::{Error, InputError, IoResultExt};
use crate::run_directory::{CATCHER_LOG, JOURNAL, MEDIATOR_LOG, OPERATOR, RunDirectory};
use crate::shard::check_division;
use crate::stored::Shard;

/// A child of a killed run holds the lock until its exec.
const RETRY_DELAY: Duration = Duration::from_millis(250);

/// Released on drop.
pub struct RunLock {
    _run: File,
    _shard: Option<File>,
}

impl RunLock {
    /// Locks the run exclusively, or shared if `shard` is given.
    pub fn acquire(run_directory: &RunDirectory, shard: Option<Shard>) -> Result<Self, Error> {
        let path = run_directory.get_path(OPERATOR);
        let run = File::open(&path).or_disk_error(&path)?;
        lock_with_retry(&run, if shard.is_some() { File::try_lock_shared } else { File::try_lock })
            .map_err(|_| Error::from_input(&run_directory.root, InputError::RunLocked))?;
        Ok(Self { _run: run, _shard: None })
    }

    /// Also locks `shard`, and creates its directory if it is new.
    pub fn acquire_shard(self, run_directory: &RunDirectory, shard: Shard) -> Result<Self, Error> {
        check_division(run_directory, shard.count)?;
        let log_directory = run_directory.get_log_directory(Some(shard));
        // NFS locks a file for all of its clients, and a directory only for one.
        let open_file = || File::options().append(true).create(true).open(log_directory.join("lock"));
        let file = fs::create_dir_all(&log_directory).and_then(|()| open_file()).or_disk_error(&log_directory)?;
        lock_with_retry(&file, File::try_lock)
            .map_err(|_| Error::from_input(&run_directory.root, InputError::ShardLocked(shard)))?;
        Ok(Self { _shard: Some(file), ..self })
    }
}

pub fn list_log_files(run_directory: &RunDirectory, shard: Option<Shard>) -> [PathBuf; 3] {
    [JOURNAL, MEDIATOR_LOG, CATCHER_LOG].map(|name| run_directory.get_log_directory(shard).join(name))
}

fn lock_with_retry(file: &File, try_lock: fn(&File) -> Result<(), TryLockError>) -> Result<(), TryLockError> {
    try_lock(file).or_else(|_| {
        std::thread::sleep(RETRY_DELAY);
        try_lock(file)
    })
}
