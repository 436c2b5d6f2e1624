//! Why a whole command or library call failed.

use std::io;
use std::path::{Path, PathBuf};

use mediator::StartError;
use miette::Diagnostic;
use policy::TaskError;
use schemas::chat::Failure;
use schemas::contract::ContractError;

/// A failure that is not specific to one document. [`Diagnostic::help`] gives the fix.
#[derive(Debug, thiserror::Error, Diagnostic)]
#[non_exhaustive]
pub enum Error {
    #[error("{}: {problem}", format_path(path))]
    #[diagnostic(forward(problem))]
    InvalidFile { path: PathBuf, problem: Box<FileProblem> },
    #[error("no document was given")]
    #[diagnostic(help("name files, a directory, or - for standard input"))]
    NoDocuments,
    #[error("standard input is one document")]
    #[diagnostic(help("give - only once"))]
    RepeatedStdin,
    #[error("servers.{server}.env names {variable}, which is not set")]
    #[diagnostic(help("set it, or remove it from the list"))]
    MissingServerVariable { server: String, variable: String },
    #[error("{variable} is not set")]
    #[diagnostic(help("put the server's API key in that variable"))]
    MissingApiKey { variable: String },
    #[error("the temperature is {0}; expected 0 to 2")]
    #[diagnostic(help("correct --temperature"))]
    InvalidTemperature(f64),
    #[error("the token cap is 0; expected at least 1")]
    #[diagnostic(help("correct --max-tokens"))]
    ZeroMaxTokens,
    #[error("--base-url needs a model's name")]
    #[diagnostic(help("add --model NAME"))]
    BaseUrlWithoutModel,
    #[error("--base-url: {0}")]
    InvalidBaseUrl(models::ServerConfigError),
    #[cfg(feature = "engine")]
    #[error("{cause}")]
    EmbeddedModel {
        cause: models::embedded::PrepareError,
        #[help]
        configured_models: Option<String>,
    },
    #[error("this program was built without the embedded engine, and models.toml has no entry {name:?}")]
    #[diagnostic(help("name a server with `base_url` or in models.toml, or enable the Cargo feature `engine`"))]
    EngineNotBuilt { name: String },
    #[error("{}: {cause}", format_path(path))]
    #[diagnostic(help("check its permissions and the space on its disk"))]
    Storage { path: PathBuf, cause: io::Error },
    #[error("cannot record processed documents in {}: {cause}", format_path(path))]
    #[diagnostic(help("check its permissions and the space on its disk, or set XDG_STATE_HOME to another directory"))]
    Ledger { path: PathBuf, cause: io::Error },
    #[error("cannot create an in-memory file: {0}")]
    #[diagnostic(help("free some memory, or raise `ulimit -n`"))]
    MemoryFile(io::Error),
    #[error(transparent)]
    Sandbox(io::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Mediator(#[from] StartError),
    #[error("{}: {}", .0.kind, .0.detail)]
    Failure(#[from] Failure),
    #[error("stopped after {failure_count} model failures in a row; the last was {last_failure}")]
    ModelUnavailable { failure_count: usize, last_failure: Failure },
}

/// What is wrong with a file that the user wrote or named.
#[derive(Debug, thiserror::Error, Diagnostic)]
#[non_exhaustive]
pub enum FileProblem {
    #[error(transparent)]
    #[diagnostic(help("check the path; one that is written in a file is relative to that file"))]
    Unreadable(io::Error),
    #[error("is not a task file")]
    #[diagnostic(help("name the task's TOML file first, and then any documents"))]
    NotTask,
    #[error("{0}")]
    #[diagnostic(help("write a list of strings in square brackets, as in [\"a\", \"b\"]"))]
    NotList(String),
    #[error("is not built in")]
    NotBundled,
    #[error("is larger than the limit of {} MiB", limit_bytes >> 20)]
    TooLarge { limit_bytes: u64 },
    #[error("is not UTF-8 text")]
    #[diagnostic(help("save it as UTF-8"))]
    NotUtf8,
    #[error("line {line}: {problem}")]
    #[diagnostic(forward(problem))]
    AtLine { line: usize, problem: Box<FileProblem> },
    /// A parser's message, without the source line, which may hold a private value.
    #[error("{0}")]
    InvalidValue(String),
    #[error("{0}")]
    #[diagnostic(help("write one JSON object on each line, and nothing else"))]
    InvalidJsonLine(String),
    #[error("is not a valid lock file: {0}")]
    #[diagnostic(help("write it again with `arrowslit pin --yes`, and read it"))]
    InvalidLock(String),
    #[error(transparent)]
    Contract(ContractError),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Task(TaskError),
    #[error("models.{name}: {cause}")]
    ModelEntry { name: String, cause: models::ServerConfigError },
}

impl Error {
    /// Whether a file or an option is at fault, as opposed to the model, the sandbox or the disk.
    pub fn is_invalid_input(&self) -> bool {
        use Error::*;
        match self {
            InvalidFile { .. } | NoDocuments | RepeatedStdin | MissingServerVariable { .. } | MissingApiKey { .. } => {
                true
            }
            InvalidTemperature(_) | ZeroMaxTokens | BaseUrlWithoutModel | InvalidBaseUrl(_) | EngineNotBuilt { .. } => {
                true
            }
            #[cfg(feature = "engine")]
            EmbeddedModel { cause, .. } => cause.is_usage(),
            Mediator(error) => error.is_invalid_task(),
            Storage { .. } | Ledger { .. } | MemoryFile(_) | Sandbox(_) | Failure(_) | ModelUnavailable { .. } => false,
        }
    }

    /// For `map_err`, on an operation on a file that the program itself keeps.
    pub fn from_storage(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Storage { path: path.into(), cause }
    }
}

impl FileProblem {
    pub fn into_error(self, path: &Path) -> Error {
        Error::InvalidFile { path: path.into(), problem: self.into() }
    }
}

/// Escapes a path for a terminal or a log.
pub fn format_path(path: &Path) -> String {
    schemas::escape(&path.to_string_lossy())
}

/// Formats an error's message, followed by a `help:` line if it has one.
pub fn format_diagnostic(error: &dyn Diagnostic) -> String {
    match error.help() {
        Some(help) => format!("{error}\nhelp: {help}"),
        None => error.to_string(),
    }
}
