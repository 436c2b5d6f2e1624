//! Why a task file does not compile.

use miette::Diagnostic;

use crate::provenance::list_document_keys;
use crate::task_file::{MAX_STEPS_LIMIT, MAX_TIMEOUT_SECONDS};

#[derive(Clone, Debug, PartialEq, thiserror::Error, Diagnostic)]
#[error("{key}: {problem}")]
#[diagnostic(forward(problem))]
pub struct TaskError {
    /// The dotted TOML key, such as `tools.send_data`.
    pub key: String,
    pub problem: TaskProblem,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error, Diagnostic)]
pub enum TaskProblem {
    #[error("is empty")]
    #[diagnostic(help("say what the planner should do"))]
    EmptyGoal,
    #[error("is missing")]
    #[diagnostic(help("name the contract that documents are read against, or add [query]"))]
    MissingContract,
    #[error("is {0}; expected a number from 0 up")]
    #[diagnostic(help("give the number of bits that a planner may learn of one item, or remove the key"))]
    InvalidCapacity(f64),
    #[error("`{0}` has no effect without [query]")]
    #[diagnostic(help("add a [query] table to the task, or remove the key"))]
    NeedsQuery(&'static str),
    #[error("the name {0:?} is reserved")]
    #[diagnostic(help("choose another; for a tool, put the server's own in `remote_name`"))]
    ReservedName(String),
    #[error("the lock file has no pin of this tool")]
    #[diagnostic(help("run `arrowslit pin` on this file, and read the lock file that it writes"))]
    NotPinned,
    #[error("`{key}` is not a valid regular expression: {cause}")]
    #[diagnostic(help("correct it; look-around and backreferences are not supported"))]
    InvalidPattern { key: &'static str, cause: String },
    #[error("`output_pattern` has no named group, or stands beside `output_format`")]
    #[diagnostic(help("name each value, as in (?<id>\\d+), and give only one of the two keys"))]
    UnusableOutputPattern,
    #[error("{0:?} is not a path")]
    #[diagnostic(help("start it with a slash, as in \"/mails/*/from\""))]
    InvalidPath(String),
    #[error("{0:?} in `target_sources` names no tool of this task, and no part of a document")]
    #[diagnostic(help("write \"TOOL:/path\", \"query\", or \"document:/\" and one of {}", list_document_keys().join(", ")))]
    InvalidTargetSource(String),
    #[error(
        "`target_sources` lists {entry:?}, but tools.{tool} has no `item_path`, so nothing says which values belong together"
    )]
    #[diagnostic(help("put this line in [tools.{tool}]:\nitem_path = {suggestion:?}"))]
    MissingItemPath { entry: String, tool: String, suggestion: String },
    #[error("the path {path:?} names the `result` wrapper, and `item_path` is {item_path:?}, which does not")]
    #[diagnostic(help("remove /result from the path: paths refer to the value inside the wrapper"))]
    WrapperInPath { path: String, item_path: String },
    #[error("{0:?} is content, since `quotes` lists it, so `target_sources` does not apply to it")]
    #[diagnostic(help("remove it from one of the two"))]
    ContentWithTargetSources(String),
    #[error("{0} in `allow` is not a valid directory, URL, mail domain or range")]
    #[diagnostic(help(
        "write \"/directory/\", \"@domain.example\" or {{ min = 0, max = 500 }}, with no wildcard or backslash"
    ))]
    InvalidAllowEntry(String),
    #[error("is {0}; expected 1 to {MAX_STEPS_LIMIT}")]
    #[diagnostic(help("give the number of model calls that one planner may make"))]
    MaxStepsOutOfRange(u32),
    #[error("is 0; expected at least 1")]
    #[diagnostic(help("raise it, or remove the tools"))]
    ZeroMaxCalls,
    #[error("`timeout_seconds` is {0}; expected 0.001 to {MAX_TIMEOUT_SECONDS}")]
    #[diagnostic(help("give a number of seconds, or remove the key"))]
    TimeoutOutOfRange(f64),
    #[error("{0:?} is not a valid name")]
    #[diagnostic(help("use up to 64 letters, digits, `_` and `-`"))]
    InvalidName(String),
    #[error("is empty")]
    #[diagnostic(help("give it a value, or remove it"))]
    EmptyPrivateValue,
    #[error("`command` is empty")]
    #[diagnostic(help("list the program and its arguments"))]
    EmptyCommand,
    #[error("`server` is missing, or is not the name of an entry of [servers], which has {0:?}")]
    #[diagnostic(help(
        "declare the MCP server that provides this tool, or for an experiment its `parameters`; only send_data is built in"
    ))]
    UnknownServer(Vec<String>),
    #[error("`description` is missing")]
    #[diagnostic(help("write one: the server's own is never shown"))]
    MissingDescription,
    #[error("this tool is built in")]
    #[diagnostic(help("remove `server`, `parameters`, `destination`, `remote_name` and `fixed_arguments`"))]
    BuiltInToolRedefined,
    #[error("`allow` is a list")]
    #[diagnostic(help("name the argument: allow = {{ path = [\"...\"] }}"))]
    AllowIsList,
    #[error("`allow` is a table")]
    #[diagnostic(help("list URLs: allow = [\"https://...\"]"))]
    AllowIsTable,
    #[error("{0:?} is not one HTTP URL")]
    #[diagnostic(help("write it out in full, with no wildcard, user name or password"))]
    InvalidUrl(String),
    #[error("`parameters` is not the schema of an object")]
    #[diagnostic(help("add type = \"object\""))]
    ParametersNotObject,
    #[error("`parameters` is not a JSON Schema: {0}")]
    #[diagnostic(help("correct that keyword"))]
    InvalidParameters(String),
    #[error("the tool has no argument {0:?}")]
    #[diagnostic(help("check the spelling, or declare it in `parameters`: properties = {{ {0:?} = {{}} }}"))]
    UndeclaredArgument(String),
    #[error("{0:?} is a destination or has an allow list, so nothing may be substituted in it")]
    #[diagnostic(help("remove it from `quotes` and `grants`"))]
    SubstitutionInTarget(String),
    #[error("`destination` is {0:?}, but `allow` does not list its values, so any destination would be accepted")]
    #[diagnostic(help("list them in this table:\nallow = {{ {0:?} = [\"...\"] }}"))]
    UnrestrictedDestination(String),
    #[error("`allow` has no value for {0:?} that `parameters` accepts, so every call would be refused")]
    #[diagnostic(help("list a value of the declared type, or remove the tool"))]
    UnsatisfiableAllowList(String),
    #[error("a grant names {0:?}, which is not a private value")]
    #[diagnostic(help("add it to [private]"))]
    UnknownPrivateValue(String),
    #[error("the grant of {0:?} and the tool disagree on whether there is a destination")]
    #[diagnostic(help("give the grant a `destination` if, and only if, the tool has one"))]
    GrantDestinationMismatch(String),
    #[error("{0:?} is granted to a destination that is not allowed")]
    #[diagnostic(help("add it to `allow`"))]
    GrantDestinationNotAllowed(String),
}
