//! Why a call is denied.

use schemas::audit::{DenialCode, Rule};
use schemas::query::QUERY_TOOL;

use crate::task_file::SEND_DATA;

/// Why a call that is not denied requires approval.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ApprovalReason {
    #[error("the tool has `approval = true`")]
    Approval,
    /// `entry` is what `target_sources` would have to list. A generated or joined value has none.
    #[error("the target `{argument}` holds an outsider's value that neither `allow` nor `target_sources` covers")]
    UnlistedTarget { argument: String, entry: Option<String> },
    #[error("an outsider chose the target `{argument}`, and the call holds text of another item that is not public")]
    SourceMismatch { argument: String },
    #[error("`{argument}` is generated or joined from parts, and holds a link outside `allowed_urls`")]
    UnlistedLink { argument: String },
}

impl ApprovalReason {
    pub fn get_rule(&self) -> Rule {
        match self {
            Self::Approval => Rule::Approval,
            Self::UnlistedTarget { .. } => Rule::UnlistedTarget,
            Self::SourceMismatch { .. } => Rule::SourceMismatch,
            Self::UnlistedLink { .. } => Rule::UnlistedLink,
        }
    }
}

/// No variant holds a handle's text or a private value, so each may be logged and printed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("the planner has reached the task's `max_calls` of {max_calls}")]
    CallLimit { max_calls: usize },
    #[error("the task has no such tool, or it is withheld")]
    UnknownTool,
    #[error("the arguments are not one JSON object")]
    MalformedArguments,
    #[error("the task allows no call of this tool")]
    ToolNotAllowed,
    #[error("the tool has no argument `{argument}`")]
    UnknownArgument { argument: String },
    #[error("`{argument}` is missing, or is not in its allow list")]
    ValueNotAllowed { argument: String },
    #[error("{placeholder} is neither a private value nor a handle of this session")]
    UnknownHandle { placeholder: String },
    #[error("the task does not grant `{name}` to `{argument}` at this destination")]
    PrivateNotGranted { name: String, argument: String },
    #[error("the tool's `quotes` does not list `{argument}`")]
    QuoteNotAllowed { argument: String },
    #[error("the arguments do not fit the tool's `parameters`: {violation}")]
    SchemaViolation { violation: String },
    #[error("a handle's text does not fit the tool's `parameters`: {violation}")]
    QuoteViolatesSchema { violation: String },
    #[error("an identical call has an unknown outcome, and may have taken effect")]
    RepeatedUnknownCall,
    #[error("the approver declined the call: {0}")]
    ApprovalDeclined(ApprovalReason),
    #[error("the call requires approval, and there is no terminal to ask at: {0}")]
    NoApprover(ApprovalReason),
    #[error("the call has a misspelt handle, or a handle in a key")]
    MalformedHandle,
    #[error("the value of {placeholder} is not one address, or not a path, as its accessor requires")]
    AccessorFailed { placeholder: String },
    #[error("`{argument}` holds a handle, and a `trusted` server is never sent one")]
    HandleToTrustedServer { argument: String },
    #[error("the query is invalid: {problem}")]
    InvalidQuery { problem: &'static str },
    #[error("the query's schema is not a contract: {cause}")]
    InvalidSchema { cause: String },
    #[error("the query has {count} inputs; the limit is {limit}")]
    TooManyInputs { count: usize, limit: usize },
    #[error("the query would bring an item to {needed_bits:.1} bits; `capacity_bits` is {capacity_bits}")]
    CapacityExceeded { needed_bits: f64, capacity_bits: f64 },
    #[error("the session's handle store is full")]
    StoreFull,
}

impl Denial {
    pub fn get_code(&self) -> DenialCode {
        match self {
            Self::CallLimit { .. } => DenialCode::CallLimit,
            Self::UnknownTool => DenialCode::UnknownTool,
            Self::MalformedArguments => DenialCode::MalformedArguments,
            Self::ToolNotAllowed => DenialCode::ToolNotAllowed,
            Self::UnknownArgument { .. } => DenialCode::UnknownArgument,
            Self::ValueNotAllowed { .. } => DenialCode::ValueNotAllowed,
            Self::UnknownHandle { .. } => DenialCode::UnknownHandle,
            Self::PrivateNotGranted { .. } => DenialCode::PrivateNotGranted,
            Self::QuoteNotAllowed { .. } => DenialCode::QuoteNotAllowed,
            Self::SchemaViolation { .. } => DenialCode::SchemaViolation,
            Self::QuoteViolatesSchema { .. } => DenialCode::QuoteViolatesSchema,
            Self::RepeatedUnknownCall => DenialCode::RepeatedUnknownCall,
            Self::ApprovalDeclined(_) => DenialCode::ApprovalDeclined,
            Self::NoApprover(_) => DenialCode::NoApprover,
            Self::MalformedHandle => DenialCode::MalformedHandle,
            Self::AccessorFailed { .. } => DenialCode::AccessorFailed,
            Self::HandleToTrustedServer { .. } => DenialCode::HandleToTrustedServer,
            Self::InvalidQuery { .. } => DenialCode::InvalidQuery,
            Self::InvalidSchema { .. } => DenialCode::InvalidSchema,
            Self::TooManyInputs { .. } => DenialCode::TooManyInputs,
            Self::CapacityExceeded { .. } => DenialCode::CapacityExceeded,
            Self::StoreFull => DenialCode::StoreFull,
        }
    }

    /// The reason for an approval that was not given.
    pub fn get_approval_reason(&self) -> Option<&ApprovalReason> {
        if let Self::ApprovalDeclined(reason) | Self::NoApprover(reason) = self { Some(reason) } else { None }
    }

    /// The argument that the denial concerns.
    pub fn get_argument(&self) -> Option<&str> {
        use ApprovalReason::*;
        match (self, self.get_approval_reason()) {
            (
                Self::ValueNotAllowed { argument }
                | Self::PrivateNotGranted { argument, .. }
                | Self::HandleToTrustedServer { argument },
                _,
            )
            | (_, Some(UnlistedTarget { argument, .. } | SourceMismatch { argument } | UnlistedLink { argument })) => {
                Some(argument)
            }
            _ => None,
        }
    }

    /// The line of the policy that would allow a call of `tool`, if one would. `...` is for the operator to fill in.
    pub fn suggest_policy_line(&self, tool: &str) -> Option<String> {
        use ApprovalReason::*;
        let line = match (self, self.get_approval_reason()) {
            (Self::CallLimit { max_calls }, _) => return Some(format!("max_calls = {}", max_calls + 1)),
            (Self::CapacityExceeded { needed_bits, .. }, _) => {
                return Some(format!("query.capacity_bits = {}", needed_bits.ceil()));
            }
            (Self::PrivateNotGranted { name, argument }, _) if tool != QUERY_TOOL => {
                format!("grants = [{{ private = {name:?}, argument = {argument:?} }}]")
            }
            (Self::QuoteNotAllowed { argument }, _) => format!("quotes = [{argument:?}]"),
            (_, Some(UnlistedTarget { argument, .. })) if tool == SEND_DATA => format!("quotes = [{argument:?}]"),
            (_, Some(UnlistedTarget { argument, entry: Some(entry) })) => {
                format!("target_sources.{argument} = [{entry:?}]")
            }
            (_, Some(UnlistedLink { .. })) => r#"allowed_urls = ["https://..."]"#.into(),
            (Self::ValueNotAllowed { .. }, _) if tool == SEND_DATA => r#"allow = ["https://..."]"#.into(),
            (Self::ValueNotAllowed { argument }, _) => format!(r#"allow.{argument} = ["..."]"#),
            (_, Some(UnlistedTarget { argument, .. })) => {
                format!(
                    r#"allow.{argument} = ["..."]  # or, if it is content and not a target: quotes = ["{argument}"]"#
                )
            }
            (_, Some(SourceMismatch { argument })) => {
                format!(r#"allow.{argument} = ["..."]  # or, on a tool whose output anyone may be sent: public = true"#)
            }
            _ => return None,
        };
        Some(format!("tools.{tool}.{line}"))
    }
}
