//! Builds a [`Failure`] with a `help:` line, and defines the help texts that several checks share.

use std::fmt::Display;

use schemas::chat::{Failure, FailureKind};

pub const LARGER_CONTEXT_HELP: &str = "shorten the document, or increase the server's context length";
pub const ENABLE_TOOLS_HELP: &str = "use a model whose chat template supports tools; llama-server needs --jinja and \
    accepts another template with --chat-template-file, and vLLM needs --enable-auto-tool-choice and \
    --tool-call-parser";

pub fn build_failure(kind: FailureKind, cause: impl Display, help: &str) -> Failure {
    Failure::new(kind, format!("{cause}\nhelp: {help}"))
}
