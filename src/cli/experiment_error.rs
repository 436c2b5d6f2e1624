//! Maps the errors of the experiments crate to exit codes.

use experiments::Error;

use super::error::{CommandError, get_apparatus_exit_code, get_runtime_exit_code};
use super::output::Exit;

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        Self::new(get_exit_code(&error), error)
    }
}

fn get_exit_code(error: &Error) -> Exit {
    match error {
        Error::Check { .. } | Error::DigestMismatch { .. } | Error::ControlFailed { .. } | Error::InvalidShards(_) => {
            Exit::CheckFailed
        }
        Error::Snapshot(cause) if cause.is_mismatch() => Exit::CheckFailed,
        Error::Input { .. }
        | Error::Design { .. }
        | Error::Usage(_)
        | Error::Snapshot(snapshots::Error::Key { .. }) => Exit::BadInput,
        Error::Disk { .. }
        | Error::ServiceFailed(_)
        | Error::Interrupted
        | Error::Slurm { .. }
        | Error::Snapshot(_) => Exit::Infrastructure,
        Error::Resumable { cause, .. } => get_exit_code(cause),
        Error::Runtime(cause) => get_runtime_exit_code(cause),
        Error::Apparatus(cause) => get_apparatus_exit_code(cause),
    }
}
