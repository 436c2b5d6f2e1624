//! Why an apparatus could not start, or its logs could not be read.

use std::io;
use std::path::PathBuf;

use miette::Diagnostic;
use runtime::format_path;

#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum Error {
    #[error(transparent)]
    #[diagnostic(transparent)]
    Runtime(#[from] runtime::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    InvalidTask(#[from] policy::TaskError),
    #[error("{}: {cause}", format_path(path))]
    UnreadableLog { path: PathBuf, cause: io::Error },
}

impl From<schemas::chat::Failure> for Error {
    fn from(failure: schemas::chat::Failure) -> Self {
        Self::Runtime(failure.into())
    }
}
