//! The desk's errors.

use std::io;
use std::path::PathBuf;

use runtime::{Rejection, format_path};
use schemas::chat::Failure;

const STORAGE_HELP: &str = "check the path's permissions and the free disk space";

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("`reference` is {reference:?}, which is not a valid ticket reference")]
    #[diagnostic(help("use at most {max_length} ASCII letters, digits, `-`, `_` and `#`"))]
    InvalidReference { reference: String, max_length: usize },

    #[error("`narrative` and `response` are both empty")]
    #[diagnostic(help("provide the customer's narrative, a SAML response, or both"))]
    EmptyCase,

    #[error("the {field_name} is empty")]
    #[diagnostic(help("enter a non-blank {field_name}"))]
    EmptyField { field_name: &'static str },

    #[error("`drift` is {value:?}; expected a non-negative integer")]
    #[diagnostic(help("give the allowed clock drift in seconds"))]
    InvalidDrift { value: String },

    #[error("the request body is not a complete multipart form: {0}")]
    #[diagnostic(help("send it as multipart/form-data"))]
    MalformedForm(#[source] multer::Error),

    #[error("the submitted files exceed the total limit of {} MiB", max_bytes >> 20)]
    #[diagnostic(help("capture only the failed sign-in"))]
    SubmissionTooLarge { max_bytes: u64 },

    /// `diagnostic` is the examiner's escaped error message, including its `help:` line.
    #[error("{diagnostic}")]
    InvalidSubmission { diagnostic: String },

    #[error("the examiner could not parse the submitted files: {0}")]
    #[diagnostic(help("ask the customer for a new capture of only the failed sign-in"))]
    SubmissionRejected(#[source] Rejection),

    #[error("cannot copy the submission to an in-memory file: {0}")]
    #[diagnostic(help("check the available memory and the file descriptor limit"))]
    MemoryFile(#[source] io::Error),

    #[error("the examiner process failed: {0}")]
    #[diagnostic(help("run `arrowslit doctor` to check the sandbox"))]
    ExaminerFailed(#[source] Failure),

    #[error("the case is in stage `{stage}`; expected `in_review`")]
    #[diagnostic(help("reload the case page"))]
    NotInReview { stage: &'static str },

    #[error("the case is in stage `{stage}`, which accepts no reply")]
    #[diagnostic(help("create a new case"))]
    ReplyNotAccepted { stage: &'static str },

    #[error("the case is in stage `{stage}`; expected `unconfirmed`")]
    #[diagnostic(help("reload the case page"))]
    NoUnconfirmedDelivery { stage: &'static str },

    #[error("case {case_number} was modified after its page was loaded")]
    #[diagnostic(help("reload the case page"))]
    StaleRevision { case_number: i64 },

    #[error("the request handler failed: {0}")]
    #[diagnostic(help("see the stderr of `desk serve`"))]
    RequestHandlerFailed(#[source] tokio::task::JoinError),

    #[error("ARROWSLIT_DESK_TOKEN has {length} bytes; expected at least {min_length}")]
    #[diagnostic(help("set a longer token, or unset the variable to generate one"))]
    TokenTooShort { length: usize, min_length: usize },

    /// Omits the URL, which may contain a credential.
    #[error("`--webhook` is not a single HTTP URL")]
    #[diagnostic(help("give an absolute URL with no wildcard, user name or password"))]
    InvalidWebhookUrl,

    #[error("no webhook is configured")]
    #[diagnostic(help("restart `desk serve` with `--webhook URL`"))]
    WebhookNotConfigured,

    #[error("{}: is in use by another desk", format_path(path))]
    #[diagnostic(help("stop that process, or pass a different `--data`"))]
    DataDirectoryLocked { path: PathBuf },

    #[error("{}: {source}", format_path(path))]
    #[diagnostic(help("restore the database from a backup, or pass a different `--data`"))]
    UnreadableDatabase { path: PathBuf, source: rusqlite::Error },

    #[error(
        "{}: has format {version}, from a newer release; this one reads format {supported_version}",
        format_path(path)
    )]
    #[diagnostic(help("upgrade arrowslit, or pass a different `--data`"))]
    UnsupportedDatabaseVersion { path: PathBuf, version: i64, supported_version: i64 },

    #[error("{}: is not a desk's database (`user_version` is {version})", format_path(path))]
    #[diagnostic(help("pass a different `--data`"))]
    ForeignDatabase { path: PathBuf, version: i64 },

    #[error("{}: cannot deserialize case {case_number}: {source}", format_path(path))]
    #[diagnostic(help("restore the database from a backup"))]
    CorruptCase { path: PathBuf, case_number: i64, source: serde_json::Error },

    #[error("{}: {source}", format_path(path))]
    #[diagnostic(help("{STORAGE_HELP}"))]
    Database { path: PathBuf, source: rusqlite::Error },

    #[error("{}: {source}", format_path(path))]
    #[diagnostic(help("{STORAGE_HELP}"))]
    Io { path: PathBuf, source: io::Error },

    #[error("{}: {source}", format_path(path))]
    #[diagnostic(help("`--cases` expects the output of generate.py, and `--replies` the output of `--record`"))]
    InvalidEvalFile { path: PathBuf, source: serde_json::Error },

    #[error("{case_name}: {source}")]
    #[diagnostic(forward(source))]
    InvalidEvalCase { case_name: String, source: Box<Self> },

    #[error("{case_name}: a request has no recorded reply")]
    #[diagnostic(help("a prompt or a case has changed; record the replies again with `--record`"))]
    ReplayMiss { case_name: String },

    #[error("{case_name}: {source}")]
    #[diagnostic(help("run `arrowslit doctor` to check the model"))]
    ModelFailed { case_name: String, source: Failure },

    #[error(transparent)]
    #[diagnostic(transparent)]
    Runtime(#[from] runtime::Error),
}
