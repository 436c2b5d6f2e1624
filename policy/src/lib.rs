//! Compiles a task file to a [`Policy`], and decides each tool call with [`authorize_call`].
//! It trusts the operator's task file, and neither a planner's requests nor a quote's text.
//! It performs no I/O.
//!
//! An audit starts at `authorize.rs`. With `[query]` it continues in `masked_call.rs`, `call_table.rs` and `query.rs`.
//! `compile.rs` shows how a task file becomes a policy.

mod allow;
mod authorize;
mod call_table;
mod compile;
mod compile_tool;
mod decision;
mod denial;
mod error;
mod links;
mod lock;
mod masked_call;
mod normalize;
mod output_rules;
mod placeholder_repair;
mod policy;
mod provenance;
mod query;
mod query_schema;
mod resolve;
mod substitute;
mod task_file;
mod widen;

pub use authorize::{SessionState, authorize_call};
pub use compile::{Task, compile_policy, compile_webhook_policy};
pub use compile_tool::build_send_data_spec;
pub use decision::{Arguments, AuthorizedCall, Decision, DeniedCall, PendingCall, ProviderRequest, SubstitutedHandles};
pub use denial::{ApprovalReason, Denial};
pub use error::{TaskError, TaskProblem};
pub use lock::{LOCK_FORMAT, Lock, Pin};
pub use normalize::parse_destination;
pub use output_rules::{ItemIdPart, OutputRules, Pattern};
pub use placeholder_repair::contains_quote;
pub use policy::{CallRules, Policy, Provider, Tool};
pub use provenance::{
    DOCUMENT_ORIGIN, Handle, HandleLookup, MAX_HARMLESS_VALUE_COUNT, Source, ValueKind, list_document_keys,
    matches_path, to_comparison_key,
};
pub use query::{AuthorizedQuery, MAX_FAN_OUT, MAX_QUERY_INPUTS, count_outcome_bits};
pub use query_schema::compile_query_schema;
pub use resolve::{ResolvedHandle, resolve_handle};
pub use task_file::{Allow, OutputFormat, PrivateGrant, QuerySettings, SEND_DATA, ServerEntry, TaskFile, ToolEntry};
