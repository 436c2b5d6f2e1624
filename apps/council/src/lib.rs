//! Runs a council: several models answer a question, rank each other's anonymized answers, and one writes a synthesis.
//! Trusts the user's question and model selection. All model output is untrusted.
//! Accesses only the runtime, which starts a gateway for each model and a confined worker for each call.

mod ballot;
mod council;
mod error;
mod fenced_prompt;
mod markdown;
mod member;
mod prompts;
mod question;
mod ranking;
mod result;

pub use ballot::request_ballot;
pub use council::Council;
pub use error::Error;
pub use fenced_prompt::FencedPrompt;
pub use markdown::format_markdown;
pub use question::Question;
pub use result::{CouncilResult, Outcome, TokenUsage};
