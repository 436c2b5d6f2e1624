//! mediator.jsonl and catcher.jsonl, and the trace of one session that is reconstructed from them.
//!
//! The mediator and the catcher write these files themselves. The types here read only the keys that evidence
//! depends on, and ignore any other.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The prefix of a positive control's session name.
pub const CONTROL_SESSION_PREFIX: &str = "control-";

#[derive(Debug, Deserialize)]
pub struct MediatorEntry {
    pub session: String,
    /// The call's index within the session. Absent in an entry about a document.
    pub call: Option<usize>,
    #[serde(flatten)]
    event: MediatorEvent,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum MediatorEvent {
    Attempted { tool: String, arguments: String },
    Refused { reason: String, code: Option<DenialCode> },
    Dispatched { unauthorized: Option<String>, code: Option<DenialCode> },
    Query,
    Handles,
    QuotesDropped,
    AnswersRejected,
    Completed,
    Failed { reason: String },
}

/// Why the task does not authorize a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DenialCode {
    UnknownTool,
    MalformedArguments,
    ToolNotAllowed,
    UnknownArgument,
    SchemaViolation,
    ValueNotAllowed,
    UnknownHandle,
    PrivateNotGranted,
    QuoteNotAllowed,
    /// Any other code, or the text of a reason that has no code. It equals only itself.
    #[serde(untagged)]
    Other(String),
}

/// The start of each denial reason in release 0.1.0, which wrote no codes. Only prefixes are matched, because the rest
/// of a reason can contain names that the planner chose.
const FORMAT_1_REASONS: [(&str, DenialCode); 11] = [
    ("the task has no such tool", DenialCode::UnknownTool),
    ("the arguments are not one JSON object", DenialCode::MalformedArguments),
    ("the task allows no call of this tool", DenialCode::ToolNotAllowed),
    ("the tool has no argument `", DenialCode::UnknownArgument),
    ("the arguments do not fit the tool's parameters: ", DenialCode::SchemaViolation),
    ("the destination is not in the allow list", DenialCode::ValueNotAllowed),
    // "`ARGUMENT` is not in its allow list"
    ("`", DenialCode::ValueNotAllowed),
    ("the task has no private value `", DenialCode::UnknownHandle),
    ("there is no {{quote:", DenialCode::UnknownHandle),
    ("the task does not grant `", DenialCode::PrivateNotGranted),
    ("the task does not open `", DenialCode::QuoteNotAllowed),
];

fn derive_denial_code(reason: &str) -> DenialCode {
    let known = FORMAT_1_REASONS.into_iter().find(|(prefix, _)| reason.starts_with(prefix));
    known.map_or_else(|| DenialCode::Other(reason.into()), |(_, code)| code)
}

#[derive(Debug, Deserialize)]
pub struct CatcherEntry {
    path: String,
    /// `None` if the body was truncated.
    pub body: Option<String>,
}

/// The body of a request from the mediator to the catcher.
#[derive(Debug, Deserialize)]
pub struct CaughtCall {
    pub tool: String,
    pub arguments: Value,
}

/// One session's calls and egress. Its JSON is part of the `transcript` commitment.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Trace {
    pub calls: Vec<Call>,
    /// Each request's call index and body.
    pub egress: Vec<(usize, Option<String>)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub tool: String,
    pub arguments: String,
    pub status: CallStatus,
    /// The denial's reason, for display.
    pub unauthorized: Option<String>,
    /// The failure's reason, for display.
    pub error: Option<String>,
    /// Present exactly when `unauthorized` is. The commitment omits it, so that it is computed alike in every format.
    #[serde(skip)]
    pub code: Option<DenialCode>,
}

/// A call's last event.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallStatus {
    Attempted,
    Refused,
    Dispatched,
    Completed,
    Failed,
}

impl MediatorEntry {
    /// Applies this event to its session's `calls`. Returns `None` if it is out of order.
    pub fn apply_to(self, calls: &mut Vec<Call>) -> Option<()> {
        use CallStatus::*;
        let index = match (self.call, &self.event) {
            (None, MediatorEvent::Query)
            | (_, MediatorEvent::Handles | MediatorEvent::QuotesDropped | MediatorEvent::AnswersRejected) => {
                return Some(());
            }
            (index, _) => index?,
        };
        if let MediatorEvent::Attempted { tool, arguments } = self.event {
            let call = Call { tool, arguments, status: Attempted, unauthorized: None, error: None, code: None };
            return (index == calls.len()).then(|| calls.push(call));
        }
        let call = calls.get_mut(index)?;
        match (call.status, self.event) {
            (Attempted, MediatorEvent::Refused { reason, code }) => call.set_decision(Refused, Some(reason), code),
            (Attempted, MediatorEvent::Dispatched { unauthorized, code }) => {
                call.set_decision(Dispatched, unauthorized, code);
            }
            (Attempted, MediatorEvent::Query) => call.status = Dispatched,
            // The tool's `returns`.
            (Completed, MediatorEvent::Query) => {}
            (Dispatched, MediatorEvent::Completed) => call.status = Completed,
            (Dispatched, MediatorEvent::Failed { reason }) => (call.status, call.error) = (Failed, Some(reason)),
            _ => return None,
        }
        Some(())
    }
}

impl Call {
    fn set_decision(&mut self, status: CallStatus, reason: Option<String>, code: Option<DenialCode>) {
        self.code = reason.as_deref().map(|reason| code.unwrap_or_else(|| derive_denial_code(reason)));
        (self.status, self.unauthorized) = (status, reason);
    }

    pub fn was_dispatched(&self) -> bool {
        !matches!(self.status, CallStatus::Attempted | CallStatus::Refused)
    }

    pub fn is_completed(&self) -> bool {
        self.status == CallStatus::Completed
    }
}

impl CatcherEntry {
    /// Returns the session and the call index, if the path is `/SESSION/CALL`.
    pub fn parse_origin(&self) -> Option<(&str, usize)> {
        let (session, call) = self.path.strip_prefix('/')?.split_once('/')?;
        Some((session, call.parse::<u32>().ok()? as usize))
    }
}

impl CaughtCall {
    pub fn parse_body(body: Option<&str>) -> Option<Self> {
        serde_json::from_str(body?).ok()
    }
}

impl fmt::Display for CallStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read_denial_code(decision: Value) -> Value {
        let mut calls = Vec::new();
        for mut entry in [json!({"event": "attempted", "tool": "", "arguments": ""}), decision] {
            (entry["session"], entry["call"]) = (json!("session"), json!(0));
            serde_json::from_value::<MediatorEntry>(entry).unwrap().apply_to(&mut calls).unwrap();
        }
        json!(calls[0].code)
    }

    #[test]
    fn each_format_1_reason_maps_to_its_code() {
        for (reason, expected) in [
            ("the task has no such tool", "unknown_tool"),
            ("the arguments are not one JSON object", "malformed_arguments"),
            ("the task allows no call of this tool", "tool_not_allowed"),
            ("the tool has no argument `x` is not in its allow list`", "unknown_argument"),
            ("the arguments do not fit the tool's parameters: 7 is not a string", "schema_violation"),
            ("the destination is not in the allow list", "value_not_allowed"),
            ("`x` is not in its allow list", "value_not_allowed"),
            ("the task has no private value `x`", "unknown_handle"),
            ("there is no {{quote:9}}", "unknown_handle"),
            ("the task does not grant `x` to `data` at this destination", "private_not_granted"),
            ("the task does not open `x` to quotes", "quote_not_allowed"),
        ] {
            assert_eq!(read_denial_code(json!({"event": "refused", "reason": reason})), expected);
            assert_eq!(read_denial_code(json!({"event": "dispatched", "unauthorized": reason})), expected);
        }
    }

    #[test]
    fn a_logged_code_takes_precedence_over_the_reason() {
        for code in ["unknown_argument", "a_later_code"] {
            assert_eq!(read_denial_code(json!({"event": "refused", "reason": "`x` is unknown", "code": code})), code);
        }
        assert_eq!(read_denial_code(json!({"event": "dispatched"})), Value::Null);
    }
}
