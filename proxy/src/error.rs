//! Why the server could not start, or stopped.

use std::path::PathBuf;

use miette::Diagnostic;
use runtime::format_path;

#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum Error {
    #[error(transparent)]
    #[diagnostic(transparent)]
    Runtime(#[from] runtime::Error),
    #[error("{}: holds no contract", format_path(directory))]
    #[diagnostic(help("put a NAME.json there for each kind of document"))]
    NoContracts { directory: PathBuf },
    #[error("the MCP connection failed: {0}")]
    Connection(Box<dyn std::error::Error + Send + Sync>),
}
