//! Persists `--stay-blind` when it is given after registration, since the plan cannot change.
//!
//! The marker is an empty file in operator/, and in a shard's bag so that it reaches a merge on another machine. Once
//! operator/ is sealed, it goes into the run directory itself.

use std::fs::File;
use std::path::Path;

use crate::error::{Error, IoResultExt};
use crate::operator_data::OperatorData;
use crate::run_directory::{OPERATOR, UNBLINDED};

const MARKER: &str = "stay-blind";

pub fn write_marker(directory: &Path) -> Result<(), Error> {
    let path = directory.join(MARKER);
    if path.exists() {
        return Ok(());
    }
    File::create(&path).and_then(|_| File::open(directory)?.sync_all()).or_disk_error(&path)
}

/// Whether any command on this run had `--stay-blind`, and the run has not been unblinded since.
pub fn must_stay_blind(operator_data: &OperatorData) -> bool {
    let run_directory = &operator_data.run_directory;
    let log_directories = operator_data.log_sets.iter().map(|log_set| run_directory.get_log_directory(log_set.shard));
    let mut directories = log_directories.chain([run_directory.get_path(OPERATOR), run_directory.root.clone()]);
    !run_directory.has_entry(UNBLINDED)
        && (operator_data.plan.stay_blind || directories.any(|directory| directory.join(MARKER).exists()))
}
