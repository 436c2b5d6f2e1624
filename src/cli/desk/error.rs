//! Maps the errors of the `desk` commands to exit codes.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use runtime::format_path;

use crate::cli::error::{CommandError, get_runtime_exit_code};
use crate::cli::output::Exit;

/// An error in a file or socket that a command opens itself.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum DeskCommandError {
    #[error("{}: is empty", format_path(path))]
    #[diagnostic(help("save the file again"))]
    EmptyFile { path: PathBuf },

    #[error("{}: {source}", format_path(path))]
    #[diagnostic(help("pass `--record` a new file in a writable directory"))]
    CreateRecording { path: PathBuf, source: io::Error },

    #[error("cannot listen on {address}: {source}")]
    #[diagnostic(help("pass a different `--listen`"))]
    Listen { address: SocketAddr, source: io::Error },

    #[error("cannot start the HTTP server on {address}: {source}")]
    #[diagnostic(help("check the file descriptor limit"))]
    StartServer { address: SocketAddr, source: io::Error },
}

impl From<DeskCommandError> for CommandError {
    fn from(error: DeskCommandError) -> Self {
        use DeskCommandError::*;
        let exit = match error {
            EmptyFile { .. } | CreateRecording { .. } | Listen { .. } => Exit::BadInput,
            StartServer { .. } => Exit::Infrastructure,
        };
        Self::new(exit, error)
    }
}

impl From<desk::Error> for CommandError {
    fn from(error: desk::Error) -> Self {
        use desk::Error::*;
        let exit = match &error {
            NotInReview { .. }
            | ReplyNotAccepted { .. }
            | NoUnconfirmedDelivery { .. }
            | StaleRevision { .. }
            | ReplayMiss { .. } => Exit::CheckFailed,
            InvalidReference { .. }
            | EmptyCase
            | EmptyField { .. }
            | InvalidDrift { .. }
            | MalformedForm(_)
            | SubmissionTooLarge { .. }
            | InvalidSubmission { .. }
            | SubmissionRejected(_)
            | TokenTooShort { .. }
            | InvalidWebhookUrl
            | WebhookNotConfigured
            | DataDirectoryLocked { .. }
            | UnreadableDatabase { .. }
            | UnsupportedDatabaseVersion { .. }
            | ForeignDatabase { .. }
            | InvalidEvalFile { .. }
            | InvalidEvalCase { .. } => Exit::BadInput,
            MemoryFile(_)
            | ExaminerFailed(_)
            | RequestHandlerFailed(_)
            | CorruptCase { .. }
            | Database { .. }
            | Io { .. }
            | ModelFailed { .. } => Exit::Infrastructure,
            Runtime(error) => get_runtime_exit_code(error),
        };
        Self::new(exit, error)
    }
}
