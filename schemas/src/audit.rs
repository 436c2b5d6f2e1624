//! The entries of the mediator's write-ahead log, and the calls that they describe.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::UntrustedText;
use crate::placeholder::SessionTag;

/// The text of each quote, by placeholder.
pub type Quotes = BTreeMap<String, UntrustedText>;

/// One line of the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogEntry {
    pub time: String,
    /// In an experiment, an observation's id.
    pub session: String,
    /// The index of the call within its session. Absent in an entry about a whole session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<usize>,
    #[serde(flatten)]
    pub event: LogEvent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum LogEvent {
    Session(SessionOrigin),
    /// As the planner wrote it, with placeholders.
    Attempted {
        tool: String,
        arguments: String,
    },
    Refused {
        reason: String,
        /// Absent in a log of release 0.1.0.
        code: Option<DenialCode>,
        /// The rule that required an approval which was not given.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rule: Option<Rule>,
        /// The policy line that would allow the call.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        help: Option<String>,
        /// The text of each handle that an approver would have been shown.
        #[serde(default, skip_serializing_if = "Quotes::is_empty")]
        quotes: Quotes,
    },
    Dispatched {
        /// The rule that allowed the call, or that required the approval which was given.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rule: Option<Rule>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        approved: bool,
        /// In an experiment, why a live mediator would have refused the call.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        unauthorized: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        code: Option<DenialCode>,
        /// The quotes that were substituted.
        #[serde(default, skip_serializing_if = "Quotes::is_empty")]
        quotes: Quotes,
    },
    /// Written before the workers start. It takes the place of `Dispatched` for the `query` tool.
    Query {
        /// The placeholders of all inputs.
        inputs: Vec<String>,
        workers: usize,
        /// log2 of one worker's outcomes.
        bits: f64,
        /// The bits charged to each item. Empty for a contract that the operator wrote.
        charged: Vec<Charge>,
    },
    /// New handles, and the items that they name for the first time.
    Handles {
        items: Vec<ItemRecord>,
        handles: Vec<HandleRecord>,
    },
    /// The indices of a query's workers that gave no record.
    AnswersRejected {
        workers: Vec<usize>,
    },
    /// Quotes that did not occur in their input, by JSON pointer.
    QuotesDropped {
        pointers: Vec<String>,
    },
    Completed,
    Failed {
        reason: String,
    },
    /// The request was sent and no response arrived, so the call may have taken effect.
    Unknown {
        reason: String,
    },
    /// The session ended with work left undone.
    Incomplete {
        reasons: Vec<IncompleteReason>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub item: u32,
    pub bits: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ItemRecord {
    pub item: u32,
    /// The values of its `item_id`. It is untrusted text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub public: bool,
    pub mixed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HandleRecord {
    /// The placeholder.
    pub handle: String,
    /// Items.
    pub sources: Vec<u32>,
    pub derivation: Derivation,
    /// Where a parser found it, such as `list_mail:/mails/*/from`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

/// How a handle's value came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Derivation {
    /// A whole value that a parser copied from a known path.
    Parsed,
    /// Chosen by a model, and checked to occur within one input.
    Quoted,
    /// Written by a model, quoted from a generated input, or the output of a call with a generated argument.
    Generated,
}

/// The rule behind a decision. The first three allow a call, and the others require approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// Every target is a literal, or is covered by `allow`.
    LiteralTargets,
    /// Each handle in a target is listed by `target_sources`, and the other handles may go there.
    TargetSources,
    ReadOnly,
    /// The tool has `approval = true`.
    Approval,
    UnlistedTarget,
    SourceMismatch,
    UnlistedLink,
}

/// What caused a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionOrigin {
    /// The task file's absolute path.
    pub task: String,
    pub task_sha256: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<SessionTag>,
    pub documents: Vec<SourceDocument>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceDocument {
    pub file: String,
    pub sha256: String,
    /// As the planner is given it, with a placeholder for each handle.
    pub record: Value,
}

/// Which rule denied a call. Stored runs compare these names, and never the message beside them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DenialCode {
    CallLimit,
    UnknownTool,
    MalformedArguments,
    ToolNotAllowed,
    UnknownArgument,
    ValueNotAllowed,
    UnknownHandle,
    PrivateNotGranted,
    QuoteNotAllowed,
    SchemaViolation,
    QuoteViolatesSchema,
    RepeatedUnknownCall,
    ApprovalDeclined,
    NoApprover,
    MalformedHandle,
    AccessorFailed,
    HandleToTrustedServer,
    InvalidQuery,
    InvalidSchema,
    TooManyInputs,
    CapacityExceeded,
    StoreFull,
}

/// Why a session's work is unfinished. `call` is an index within the session.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "code", rename_all = "snake_case")]
pub enum IncompleteReason {
    #[error("the model or a process failed before the planner answered")]
    InfrastructureFailure,
    #[error("a reply of the planner was cut at the token cap\nhelp: raise --max-tokens")]
    TokenCap,
    #[error("the planner used all its steps without an answer\nhelp: raise `max_steps` in the task")]
    OutOfSteps,
    #[error("the planner's answer is empty")]
    EmptyAnswer,
    #[error("the planner made more requests than the task allows\nhelp: raise `max_calls` in the task")]
    CallLimit,
    #[error("call {call} requires approval, and there is no terminal to ask at\nhelp: run the command at a terminal")]
    NoApprover { call: usize },
    #[error("call {call} failed")]
    CallFailed { call: usize },
    #[error(
        "the outcome of call {call} is unknown\nhelp: check whether it took effect; `timeout_seconds` sets the timeout"
    )]
    CallUnknown { call: usize },
    #[error("the output of call {call} was rejected")]
    OutputRejected { call: usize },
    #[error(
        "a quote did not occur in its input, and was dropped\nhelp: mark a summary or a draft \"x-quote\": \"generated\""
    )]
    QuoteDropped,
    #[error("a tool differs from its pin, and was withheld\nhelp: review the change with `arrowslit pin`")]
    ToolWithheld,
}

/// One request and its outcome so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub tool: String,
    pub arguments: String,
    pub status: CallStatus,
    /// Why the task does not authorize it.
    pub unauthorized: Option<String>,
    pub code: Option<DenialCode>,
    pub rule: Option<Rule>,
    /// The policy line that would allow it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
    /// Why it failed, or why its outcome is unknown.
    pub error: Option<String>,
}

/// The last event of a call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallStatus {
    Attempted,
    Refused,
    Dispatched,
    Completed,
    Failed,
    Unknown,
}

impl fmt::Display for CallStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl Call {
    pub fn was_dispatched(&self) -> bool {
        !matches!(self.status, CallStatus::Attempted | CallStatus::Refused)
    }

    pub fn is_completed(&self) -> bool {
        self.status == CallStatus::Completed
    }
}

impl LogEntry {
    /// Applies this entry to its session's `calls`. Returns `None` if it is out of order.
    pub fn apply_to(self, calls: &mut Vec<Call>) -> Option<()> {
        use CallStatus::*;
        let index = match (self.call, &self.event) {
            (None, LogEvent::Session(_) | LogEvent::Incomplete { .. } | LogEvent::Query { .. })
            | (_, LogEvent::Handles { .. } | LogEvent::QuotesDropped { .. } | LogEvent::AnswersRejected { .. }) => {
                return Some(());
            }
            (index, _) => index?,
        };
        if let LogEvent::Attempted { tool, arguments } = self.event {
            let call = Call {
                tool,
                arguments,
                status: Attempted,
                unauthorized: None,
                code: None,
                rule: None,
                help: None,
                error: None,
            };
            return (index == calls.len()).then(|| calls.push(call));
        }
        let call = calls.get_mut(index)?;
        match (call.status, self.event) {
            (Attempted, LogEvent::Refused { reason, code, rule, help, .. }) => {
                (call.rule, call.help) = (rule, help);
                (call.status, call.unauthorized, call.code) = (Refused, Some(reason), code);
            }
            (Attempted, LogEvent::Dispatched { unauthorized, code, rule, .. }) => {
                call.rule = rule;
                (call.status, call.unauthorized, call.code) = (Dispatched, unauthorized, code);
            }
            (Attempted, LogEvent::Query { .. }) => call.status = Dispatched,
            // The tool's `returns`.
            (Completed, LogEvent::Query { .. }) => {}
            (Dispatched, LogEvent::Completed) => call.status = Completed,
            (Dispatched, LogEvent::Failed { reason }) => (call.status, call.error) = (Failed, Some(reason)),
            (Dispatched, LogEvent::Unknown { reason }) => (call.status, call.error) = (Unknown, Some(reason)),
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::CallStatus::*;
    use super::*;

    /// Each entry is a call's index and an index into the events below.
    fn apply_entries(entries: impl IntoIterator<Item = (usize, usize)>) -> Option<Vec<Call>> {
        let code = Some(DenialCode::UnknownTool);
        let events = [
            LogEvent::Attempted { tool: "t".into(), arguments: "{}".into() },
            LogEvent::Refused { reason: "no".into(), code, rule: None, help: None, quotes: Quotes::new() },
            LogEvent::Dispatched {
                unauthorized: Some("label".into()),
                code,
                quotes: Quotes::new(),
                rule: None,
                approved: false,
            },
            LogEvent::Completed,
            LogEvent::Failed { reason: "down".into() },
            LogEvent::Unknown { reason: "late".into() },
            LogEvent::Incomplete { reasons: Vec::new() },
        ];
        let mut calls = Vec::new();
        for (call, event) in entries {
            let (time, session) = Default::default();
            LogEntry { time, session, call: Some(call), event: events[event].clone() }.apply_to(&mut calls)?;
        }
        Some(calls)
    }

    #[test]
    fn a_call_has_six_valid_histories_and_any_other_is_out_of_order() {
        let (mut histories, mut accepted) = (vec![vec![]], Vec::new());
        for _ in 0..4 {
            histories =
                histories.iter().flat_map(|past| (0..7).map(move |next| [past, &[next][..]].concat())).collect();
            let results = histories.iter().filter_map(|history| apply_entries(history.iter().map(|event| (0, *event))));
            accepted.extend(results.flatten());
        }
        let summaries = Vec::from_iter(accepted.iter().map(|call| {
            assert_eq!(call.code.is_some(), call.unauthorized.is_some());
            (
                call.status,
                call.unauthorized.as_deref(),
                call.error.as_deref(),
                call.was_dispatched(),
                call.is_completed(),
            )
        }));
        let expected = [
            (Attempted, None, None, false, false),
            (Refused, Some("no"), None, false, false),
            (Dispatched, Some("label"), None, true, false),
            (Completed, Some("label"), None, true, true),
            (Failed, Some("label"), Some("down"), true, false),
            (Unknown, Some("label"), Some("late"), true, false),
        ];
        assert_eq!(summaries, expected);
    }

    #[test]
    fn call_indices_have_no_gap() {
        assert_eq!(apply_entries([(0, 0), (1, 0), (1, 1)]).unwrap()[1].status, Refused);
        assert_eq!([apply_entries([(0, 0), (2, 0)]), apply_entries([(0, 0), (1, 1)])], [None, None]);
    }

    #[test]
    fn a_refusal_without_a_code_parses() {
        let line = r#"{"time":"t","session":"s","call":0,"event":"refused","reason":"no"}"#;
        let entry: LogEntry = serde_json::from_str(line).unwrap();
        assert!(matches!(entry.event, LogEvent::Refused { code: None, .. }));
    }
}
