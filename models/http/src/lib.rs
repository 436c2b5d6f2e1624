//! The client for OpenAI-compatible servers: sends one streaming request, and returns one reply or one typed failure.
//! It trusts the operator's settings, and nothing in a server's response.
//! It connects only to the configured URL, with no proxy and no redirect, and reads the system's CA certificates.

mod api_key;
mod client;
mod config_error;
mod control_tokens;
mod cross_check;
mod failure;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod opaque;
mod partial_reply;
mod prompt_size;
mod rate_limit;
mod request;
mod root_object;
mod server;
mod server_error;
mod stream;
mod tool_calls;

pub use client::Client;
pub use config_error::ServerConfigError;
#[cfg(feature = "fuzzing")]
pub use fuzzing::parse_response;
pub use server::{MaxTokensField, OptionalField, Server};
