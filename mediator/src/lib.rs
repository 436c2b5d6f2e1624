//! Stands between a session's client and its tools: it logs each request, has `policy` decide it, and only then acts.
//! It trusts the policy, and neither a request nor a tool's output.
//! It accesses its log, and either the catcher alone or the policy's allowed URLs and MCP servers.

mod answers;
mod audit_log;
mod display;
mod error;
mod handle_store;
mod items;
mod masked_session;
mod masking;
mod private_values;
mod provider;
mod redact;
mod role;
mod session;
mod session_log;

pub use answers::{Query, StoredAnswers};
pub use display::sanitize_message;
pub use error::{ServerError, StartError};
pub use handle_store::{HandleStore, MAX_HANDLE_COUNT, MAX_STORE_BYTES, StoreFull};
pub use masking::{
    MAX_OUTPUT_BYTES, MAX_VALUE_COUNT, OutputError, OutputOrigin, ToolOutput, mask_document, mask_output,
    mask_output_with, store_error,
};
pub use private_values::PrivateValues;
pub use provider::{CaughtCall, Mode, ServerContext, find_offered_tool};
pub use role::{LISTING_ROLE, ListingSetup, ROLE, Setup};
pub use session::describe_denial;
