//! The errors of this crate. The command line maps them to exit codes.

mod check;
mod design;
mod input;
mod location;
mod slurm;

use std::io;
use std::path::{Path, PathBuf};

pub use check::{CheckError, ObservationError, ShardError};
pub use design::DesignError;
pub use input::{InputError, UsageError};
pub(crate) use location::format_path;
use miette::Diagnostic;
pub use slurm::SlurmError;

use crate::stored::{Failure, Shard};

#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum Error {
    /// A file of a run or an export failed a check.
    #[error("{}: {cause}", format_path(path))]
    #[diagnostic(forward(cause))]
    Check { path: PathBuf, cause: CheckError },
    #[error("this run's registration digest is {actual}, not {expected}: it is not the plan that was deposited")]
    DigestMismatch { expected: String, actual: String },
    #[error("the control {name} failed, so the run stops: {observed}")]
    ControlFailed { name: String, observed: String },
    #[error("{}", format_shard_errors(.0))]
    #[diagnostic(help(
        "finish a shard with `arrowslit resume DIR --shard I/N`, and remove anything else that is listed"
    ))]
    InvalidShards(Vec<(PathBuf, ShardError)>),

    /// A path from the user is invalid.
    #[error("{}: {cause}", format_path(path))]
    #[diagnostic(forward(cause))]
    Input { path: PathBuf, cause: InputError },
    /// An experiment is invalid. `location` runs from the file to the entry.
    #[error("{}{cause}", String::from_iter(location.iter().map(|part| format!("{part}: "))))]
    #[diagnostic(forward(cause))]
    Design { location: Vec<String>, cause: DesignError },
    #[error(transparent)]
    #[diagnostic(transparent)]
    Usage(#[from] UsageError),

    #[error("{}: {cause}", format_path(path))]
    #[diagnostic(help("check its permissions and the space on its disk"))]
    Disk { path: PathBuf, cause: io::Error },
    #[error("{0}")]
    ServiceFailed(Failure),
    #[error("interrupted")]
    Interrupted,
    #[error("{}", runtime::format_diagnostic(cause))]
    #[diagnostic(help(
        "the run stays registered; continue with `arrowslit resume {} --slurm {shard_count}`",
        format_path(directory)
    ))]
    Slurm { cause: SlurmError, directory: PathBuf, shard_count: usize },
    /// `cause` stopped a run that `resume` can continue.
    #[error("{}", runtime::format_diagnostic(&**cause))]
    #[diagnostic(help("{}", format_resume_help(directory, *shard)))]
    Resumable { cause: Box<Error>, directory: PathBuf, shard: Option<Shard> },

    #[error(transparent)]
    Snapshot(#[from] snapshots::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Runtime(#[from] runtime::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Apparatus(#[from] apparatus::Error),
}

impl Error {
    pub(crate) fn from_check(path: impl Into<PathBuf>, cause: CheckError) -> Self {
        Self::Check { path: path.into(), cause }
    }

    pub(crate) fn from_input(path: impl Into<PathBuf>, cause: InputError) -> Self {
        Self::Input { path: path.into(), cause }
    }

    /// Prepends `outer` to the location of a design error. Any other error already names its file.
    pub(crate) fn with_location(mut self, outer: impl Into<String>) -> Self {
        if let Self::Design { location, .. } = &mut self {
            location.insert(0, outer.into());
        }
        self
    }

    /// Adds the `resume` command as help, unless resuming would reproduce the error.
    pub(crate) fn with_resume_help(self, directory: &Path, shard: Option<Shard>) -> Self {
        match self {
            Self::Disk { .. }
            | Self::ServiceFailed(_)
            | Self::Apparatus(_)
            | Self::Interrupted
            | Self::Snapshot(snapshots::Error::Io { .. })
            | Self::Runtime(_) => Self::Resumable { cause: Box::new(self), directory: directory.into(), shard },
            other => other,
        }
    }
}

impl From<DesignError> for Error {
    fn from(cause: DesignError) -> Self {
        Self::Design { location: Vec::new(), cause }
    }
}

/// Attaches a path to an I/O or JSON error.
pub(crate) trait IoResultExt<T> {
    /// For a file that this program writes.
    fn or_disk_error(self, path: &Path) -> Result<T, Error>;
    /// For a file that is being verified.
    fn or_check_error(self, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> IoResultExt<T> for Result<T, E> {
    fn or_disk_error(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Disk { path: path.into(), cause: cause.into() })
    }

    fn or_check_error(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::from_check(path, CheckError::Unreadable(cause.into())))
    }
}

/// Returns the help for a run in `directory` that stopped before its end.
pub fn format_resume_help(directory: &Path, shard: Option<Shard>) -> String {
    let shard_option = shard.map_or(String::new(), |shard| format!(" --shard {shard}"));
    format!(
        "no finished observation is lost; continue with `arrowslit resume {}{shard_option}`",
        format_path(directory)
    )
}

fn format_shard_errors(errors: &[(PathBuf, ShardError)]) -> String {
    Vec::from_iter(errors.iter().map(|(path, error)| format!("{}: {error}", format_path(path)))).join("\n")
}
