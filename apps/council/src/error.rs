//! Errors that prevent a council from running. A failed model call is part of the result, not an error.

use std::path::PathBuf;

use runtime::format_path;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("`--member` count is {member_count}; expected 2 to {max_member_count} members")]
    #[diagnostic(help("pass `--member MODEL` once for each member"))]
    InvalidMemberCount { member_count: usize, max_member_count: usize },

    #[error("{}: is larger than the limit of 1 MiB", format_path(name))]
    #[diagnostic(help("ask a shorter question"))]
    QuestionTooLong { name: PathBuf },

    #[error("{}: is empty", format_path(name))]
    #[diagnostic(help("write a question"))]
    EmptyQuestion { name: PathBuf },

    #[error(transparent)]
    #[diagnostic(transparent)]
    Runtime(#[from] runtime::Error),
}
