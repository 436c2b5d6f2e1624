//! Why the mediator could not start.

use miette::Diagnostic;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error, Diagnostic)]
pub enum StartError {
    #[error("tools.{tool}: `server` names no entry of [servers]")]
    #[diagnostic(help("declare the MCP server that provides it; a tool without one exists only in experiments"))]
    ContainedTool { tool: String },
    #[error(
        "tools.{tool}: the server requires the argument {argument:?}, which `parameters` does not declare, so every call would fail"
    )]
    #[diagnostic(help("put this line in [tools.{tool}]:\nparameters = {parameters_toml}"))]
    UndeclaredRequiredArgument { tool: String, argument: String, parameters_toml: String },
    #[error("servers.{server}: {error}")]
    #[diagnostic(forward(error))]
    Server { server: String, error: ServerError },
    #[error("TLS could not be set up: {cause}")]
    #[diagnostic(help("install the system's CA certificates"))]
    Tls { cause: String },
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error, Diagnostic)]
pub enum ServerError {
    #[error("{program} did not start: {cause}")]
    #[diagnostic(help("install it, or correct `command`"))]
    Spawn { program: String, cause: String },
    #[error("it did not answer as an MCP server on standard input and output")]
    #[diagnostic(help("try its `command` in a terminal"))]
    Handshake,
    #[error("it did not answer as an MCP server within {seconds} s")]
    #[diagnostic(help("try its `command` in a terminal, or raise the task's `timeout_seconds`"))]
    Timeout { seconds: f64 },
    #[error("it has no tool named {tool}")]
    #[diagnostic(help("it has {}", offered_tools.join(", ")))]
    MissingTool { tool: String, offered_tools: Vec<String> },
}

impl StartError {
    /// Whether the task file is at fault, as opposed to a server or the machine.
    pub fn is_invalid_task(&self) -> bool {
        matches!(self, Self::ContainedTool { .. } | Self::UndeclaredRequiredArgument { .. })
    }
}
