//! One task, and the decisions on its calls.

use arrowslit_policy::{
    Arguments, CallRules, Decision, Denial, Handle, Policy, SessionState, Task, TaskError, TaskFile, ValueKind,
    authorize_call,
};
use schemas::audit::Derivation;
use schemas::mediator::ToolRequest;
use serde_json::{Value, json};

use crate::handle_table::{HandleTable, KEY};

pub const BILLS: &str = "https://hooks.example/bills";
pub const NOTES: &str = "https://hooks.example/notes";

/// Compiles a task with two private values and the server `mail`. `overrides` replaces top-level keys.
pub fn compile_task(overrides: Value, rules: CallRules) -> Result<Task, TaskError> {
    let mut file = json!({
        "goal": "Go.", "contract": {"type": "boolean"}, "max_calls": 3, "private": {"key": KEY, "pin": "p\"4"},
        "servers": {"mail": {"command": ["mail"]}},
    });
    file.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    Task::compile(&serde_json::from_value::<TaskFile>(file).unwrap(), rules)
}

/// The inputs of one decision.
pub struct Session {
    pub policy: Policy,
    pub offered_tools: Vec<String>,
    pub request_count: usize,
    pub unknown_calls: Vec<(String, Arguments)>,
    pub handles: HandleTable,
}

impl Session {
    /// A session without `[query]`. `quote` is the text of quote 0.
    pub fn new(quote: &'static str, rules: CallRules) -> Self {
        let text = json!({"type": "string"});
        let mail = json!({"type": "object", "properties": {"to": text, "subject": text, "body": {}}});
        let invoice = json!({"type": "object", "properties": {
            "number": {"type": "string", "pattern": "^QP-[0-9]+$"}, "note": {"maxLength": 11}, "count": {"type": "integer"},
            "lines": {"maxItems": 1},
        }});
        let tools = json!({
            "send_data": {
                "allow": [BILLS, NOTES], "quotes": ["data"],
                "grants": [{"private": "key", "argument": "data", "destination": "hooks.example/bills"}],
            },
            "mail": {
                "server": "mail", "description": "", "parameters": mail, "destination": "to", "quotes": ["body"],
                "allow": {"to": ["ops", "all"]}, "grants": [{"private": "key", "argument": "body", "destination": "ops"}],
            },
            "draft": {"server": "mail", "description": "", "parameters": mail, "grants": [{"private": "pin", "argument": "body"}]},
            "pay": {"server": "mail", "description": "", "parameters": mail, "quotes": ["body"], "approval": true},
            "file": {
                "server": "mail", "description": "", "parameters": invoice, "quotes": ["number", "note", "count", "lines"],
                "grants": [{"private": "key", "argument": "number"}],
            },
            "contained": {"description": "", "parameters": mail},
            "contained_open": {"description": "", "parameters": mail, "allow": {}},
        });
        let policy = compile_task(json!({"tools": tools}), rules).unwrap().policy;
        let quote = Handle {
            text: quote,
            kind: ValueKind::Text,
            derivation: Derivation::Quoted,
            path: None,
            sources: &[],
            charged_sources: &[],
        };
        Self::from_policy(policy, HandleTable { handles: vec![quote], ..HandleTable::default() })
    }

    pub fn from_policy(policy: Policy, handles: HandleTable) -> Self {
        let offered_tools = policy.get_tools().keys().cloned().collect();
        Self { policy, offered_tools, request_count: 0, unknown_calls: Vec::new(), handles }
    }

    pub fn decide_call(&self, tool: &str, arguments: impl ToString) -> Decision<'_> {
        let state = SessionState {
            offered_tools: &self.offered_tools,
            request_count: self.request_count,
            unknown_calls: &self.unknown_calls,
            handles: &self.handles,
        };
        authorize_call(&self.policy, &state, &ToolRequest { tool: tool.into(), arguments: arguments.to_string() })
    }

    /// The final arguments of an allowed call.
    pub fn get_arguments(&self, tool: &str, arguments: impl ToString) -> Result<Value, Denial> {
        match self.decide_call(tool, arguments) {
            Decision::Allow(call) => Ok(call.get_arguments().clone().into()),
            Decision::Deny(_, denial) => Err(denial),
            Decision::RequireApproval(call) => panic!("{tool} requires approval: {}", call.get_reason()),
            Decision::RunQuery(_) => panic!("{tool} is a query"),
        }
    }

    /// The body of an allowed `send_data`.
    pub fn get_body(&self, destination: &str, data: &str) -> Result<String, Denial> {
        let arguments = self.get_arguments("send_data", json!({"destination": destination, "data": data}))?;
        Ok(arguments["data"].as_str().unwrap().into())
    }
}
