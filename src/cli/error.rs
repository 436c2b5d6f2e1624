//! Maps each crate's errors to exit codes, and prints them.

use std::fmt;
use std::path::PathBuf;

use miette::Diagnostic;
use runtime::format_path;

use super::output::{Exit, print_to_stderr};

/// The error that ends a command, with its exit code.
#[derive(Debug)]
pub struct CommandError {
    pub exit: Exit,
    diagnostic: Box<dyn Diagnostic + Send + Sync>,
}

impl CommandError {
    pub fn new(exit: Exit, diagnostic: impl Diagnostic + Send + Sync + 'static) -> Self {
        Self { exit, diagnostic: Box::new(diagnostic) }
    }

    /// Prints the error to stderr and returns its exit code.
    pub fn report(&self) -> Exit {
        print_to_stderr(format_args!("error: {self}"));
        self.exit
    }
}

impl fmt::Display for CommandError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&runtime::format_diagnostic(&*self.diagnostic))
    }
}

impl From<runtime::Error> for CommandError {
    fn from(error: runtime::Error) -> Self {
        Self::new(get_runtime_exit_code(&error), error)
    }
}

pub fn get_runtime_exit_code(error: &runtime::Error) -> Exit {
    if error.is_invalid_input() { Exit::BadInput } else { Exit::Infrastructure }
}

impl From<apparatus::Error> for CommandError {
    fn from(error: apparatus::Error) -> Self {
        Self::new(get_apparatus_exit_code(&error), error)
    }
}

pub fn get_apparatus_exit_code(error: &apparatus::Error) -> Exit {
    match error {
        apparatus::Error::Runtime(error) => get_runtime_exit_code(error),
        apparatus::Error::InvalidTask(_) => Exit::BadInput,
        apparatus::Error::UnreadableLog { .. } => Exit::Infrastructure,
    }
}

/// Options that parse, and cannot be carried out.
#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum UsageError {
    #[error("the model {name:?} is named twice")]
    #[diagnostic(help("to run it more often, raise `count`"))]
    RepeatedModel { name: String },
    #[error("{}: even a pairwise cover of its contract has {record_count} records", format_path(task))]
    #[diagnostic(help("shorten its enums, or pass --limit {record_count}"))]
    CoverTooLarge { task: PathBuf, record_count: usize },
    #[error("{}: already exists, so nothing was written", format_path(path))]
    #[diagnostic(help("run init in an empty directory"))]
    StarterFileExists { path: PathBuf },
}

impl From<UsageError> for CommandError {
    fn from(error: UsageError) -> Self {
        Self::new(Exit::BadInput, error)
    }
}
