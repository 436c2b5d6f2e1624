//! A session with `[query]` in one process. The test supplies each tool's output and each worker's answer.

use std::collections::BTreeSet;
use std::convert::Infallible;

use arrowslit_mediator::{HandleStore, OutputError, OutputOrigin, PrivateValues, Query, ToolOutput, mask_output};
use policy::{
    AuthorizedCall, AuthorizedQuery, CallRules, Decision, Handle, HandleLookup, Lock, Pin, Policy, SessionState,
    TaskFile, authorize_call, compile_policy, resolve_handle,
};
use schemas::contract::Contract;
use schemas::mediator::ToolRequest;
use schemas::placeholder::{SessionTag, parse_whole_placeholder, replace_placeholders};
use schemas::planner::{PlannerInstructions, ToolReplies, ToolResult};
use schemas::query::{QUERY_TOOL, QueryAnswers, WorkerAnswer};
use serde_json::{Value, json};

pub fn get_tag() -> SessionTag {
    SessionTag::try_from("k7qx".to_owned()).unwrap()
}

/// Compiles the TOML `policy`. A tool's server defaults to `mail`, and every tool has the same pin.
pub fn compile_toml(policy: &str) -> Policy {
    let servers = "private.key = 'hunter-7391'\nservers = { mail.command = ['mail'], chat.command = ['chat'] }";
    let mut file: TaskFile = toml::from_str(&format!("{servers}\n{policy}")).unwrap_or_else(|error| panic!("{error}"));
    file.query.get_or_insert_default();
    let pins = file.tools.iter_mut().map(|(name, tool)| {
        let pin = Pin {
            server: tool.server.get_or_insert("mail".into()).clone(),
            remote_name: name.clone(),
            description: String::new(),
            input_schema: json!({"type": "object", "properties": {"to": {}, "cc": {}, "id": {}, "amount": {}, "body": {}}}),
            output_schema: Some(json!({"properties": {"state": {"enum": ["open", "closed"]}}})),
        };
        (name.clone(), pin)
    });
    let lock = Lock { format: 1, tools: pins.collect() };
    file.apply_lock(&lock);
    compile_policy(&file, CallRules::Current).unwrap_or_else(|error| panic!("{error}"))
}

/// What the supervisor would make of a worker's reply `value`.
pub fn encode_answer(contract: &Contract, value: &Value) -> WorkerAnswer {
    let encoded = contract.encode_record(value).unwrap_or_else(|error| panic!("{value}: {error}"));
    let quotes = contract.check_quotes(&contract.decode_record(&encoded.indices).unwrap(), encoded.quotes).unwrap();
    WorkerAnswer { indices: encoded.indices, quotes }
}

pub fn to_query(query: &AuthorizedQuery) -> Query<'_> {
    let AuthorizedQuery { question, contract, reply_contract, inputs, jobs, .. } = query;
    Query { question, contract, reply_contract, inputs, jobs }
}

pub struct Session {
    pub policy: &'static Policy,
    pub store: HandleStore,
    /// The JSON pointers of the last query's dropped quotes.
    pub dropped_quotes: Vec<String>,
    instructions: PlannerInstructions,
}

impl Session {
    pub fn new(policy: &str) -> Self {
        // Leaked, so that a decision does not borrow the session.
        let policy: &Policy = Box::leak(compile_toml(policy).into());
        let [done, refused, failed, unknown, rejected] =
            ["Done.", "Refused.", "Failed.", "Unknown.", "Rejected."].map(String::from);
        let instructions = PlannerInstructions {
            system: String::new(),
            goal: String::new(),
            tools: policy.get_tools().values().map(|tool| tool.spec.clone()).collect(),
            tool_replies: ToolReplies { done, refused, failed, unknown, rejected, denials: Default::default() },
            returns: Default::default(),
            max_steps: 1,
        };
        let private_values = PrivateValues::new([("key".into(), "hunter-7391".into())].into());
        Self {
            policy,
            store: HandleStore::new(private_values.into(), Some(get_tag())),
            dropped_quotes: Vec::new(),
            instructions,
        }
    }

    pub fn decide_call(&self, tool: &str, arguments: &Value) -> Decision<'static> {
        let offered_tools = Vec::from_iter(self.policy.get_tools().keys().cloned());
        let state =
            SessionState { offered_tools: &offered_tools, request_count: 0, unknown_calls: &[], handles: &self.store };
        authorize_call(self.policy, &state, &ToolRequest { tool: tool.into(), arguments: arguments.to_string() })
    }

    /// The name of the call's rule, or of its denial's code.
    pub fn get_verdict(&self, tool: &str, arguments: Value) -> String {
        name_decision(&self.decide_call(tool, &arguments))
    }

    /// The text that the planner's model gets.
    pub fn render_result(&self, tool: &str, result: &ToolResult) -> String {
        planner::render_result(&self.instructions, Some(get_tag()), tool, result).unwrap()
    }

    #[track_caller]
    pub fn expect_call(&self, tool: &str, arguments: &Value) -> AuthorizedCall<'static> {
        match self.decide_call(tool, arguments) {
            Decision::Allow(call) => call,
            decision => panic!("{tool} {arguments}: {}", name_decision(&decision)),
        }
    }

    #[track_caller]
    pub fn expect_query(&self, arguments: &Value) -> AuthorizedQuery {
        match self.decide_call(QUERY_TOOL, arguments) {
            Decision::RunQuery(query) => query,
            decision => panic!("{arguments}: {}", name_decision(&decision)),
        }
    }

    pub fn add_output(&mut self, call: &AuthorizedCall<'_>, output: &ToolOutput) -> Result<String, OutputError> {
        let masked = mask_output(&mut self.store, OutputOrigin::from_call(call), output)?;
        Ok(self.render_result(&call.get_tool().spec.name, &ToolResult::Output(masked)))
    }

    /// Makes an allowed call that returns `body`, and returns what the planner gets.
    #[track_caller]
    pub fn call_tool(&mut self, tool: &str, arguments: Value, body: impl ToString) -> Value {
        let call = self.expect_call(tool, &arguments);
        self.add_output(&call, &ToolOutput::from_body(body.to_string())).unwrap().parse().unwrap()
    }

    pub fn add_answers(&mut self, query: &AuthorizedQuery, answers: QueryAnswers) -> String {
        self.store.charge_accounts(&query.charges);
        let stored = to_query(query).store_answers(&mut self.store, answers);
        let (contract, mut records) = (query.reply_contract.clone(), stored.records);
        self.dropped_quotes = stored.dropped_quotes;
        let result = match query.is_for_each {
            true => ToolResult::Answers { contract, records },
            false => ToolResult::Answer { contract, record: records.pop().flatten() },
        };
        self.render_result(QUERY_TOOL, &result)
    }

    /// Runs an allowed query with one worker that replies `reply`, and returns the planner's record.
    #[track_caller]
    pub fn run_query(&mut self, handles: &[&Value], schema: Value, reply: Value) -> Value {
        let query = self.expect_query(&json!({"handles": handles, "question": "", "schema": schema}));
        let answers =
            QueryAnswers { answers: vec![Some(encode_answer(&query.contract, &reply))], parsed_files: Vec::new() };
        self.add_answers(&query, answers).parse::<Value>().unwrap()["record"].take()
    }

    #[track_caller]
    pub fn get_handle(&self, placeholder: &Value) -> Handle<'_> {
        let parsed = placeholder.as_str().and_then(parse_whole_placeholder);
        resolve_handle(&self.store, parsed.unwrap_or_else(|| panic!("{placeholder} is not a handle"))).unwrap().handle
    }

    #[track_caller]
    pub fn get_items(&self, placeholder: &Value) -> BTreeSet<u32> {
        self.get_handle(placeholder).sources.iter().map(|source| source.item).collect()
    }

    pub fn get_spent_bits(&self, placeholder: &Value) -> f64 {
        self.store.get_spent_bits(self.get_handle(placeholder).sources[0].account)
    }

    /// Replaces each handle in the JSON `rendered` with its text in angle brackets.
    pub fn reveal_handles(&self, rendered: &str) -> String {
        let Ok(revealed) = replace_placeholders(rendered, |placeholder| {
            Ok::<_, Infallible>(Some(format!("<{}>", resolve_handle(&self.store, placeholder).unwrap().text)))
        });
        revealed
    }
}

pub fn name_decision(decision: &Decision<'_>) -> String {
    let name = match decision {
        Decision::Allow(call) => json!(call.get_rule()),
        Decision::RequireApproval(call) => json!(call.get_reason().get_rule()),
        Decision::Deny(_, denial) => json!(denial.get_code()),
        Decision::RunQuery(_) => json!(QUERY_TOOL),
    };
    name.as_str().unwrap().into()
}
