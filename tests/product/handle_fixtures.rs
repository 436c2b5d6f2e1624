//! Fixtures for tasks with `[query]`: a scripted MCP server, and a scripted planner that passes handles on.

use scripted::{Received, Response, Server};
use serde_json::{Value, json};

use crate::harness::{CommandOutput, TestDirectory};
use crate::work_fixtures::{collect_planner_prompts, create_contract_directory, list_tool_replies};

/// Occurs, in either case, in each text that an outsider or a worker wrote.
const OUTSIDER_MARKER: &str = "kestrel";

/// The arguments of `send_mail`, as [`create_mail_call`] writes them.
pub const MAIL_ARGUMENTS: &[&str] = &["to", "subject", "body"];

/// A tool of `mcp_scripted_server.py`.
pub struct ScriptedTool {
    pub definition: Value,
    /// MCP results, which its calls return in rotation.
    pub results: Vec<Value>,
}

/// A tool's name and its arguments. In a string, `{{/documents/0/from}}` or `{{/replies/1/record/draft.address}}` is
/// replaced by the handle at that JSON pointer in what the planner has received, and `h:TAG` gets the session's tag.
pub type PlannedCall = (&'static str, Value);

/// A finished run of `agent --json`.
pub struct AgentRun {
    pub output: CommandOutput,
    pub result: Value,
    /// What the planner received for each call.
    pub replies: Vec<Value>,
    /// The user message of each worker.
    pub worker_prompts: Vec<String>,
    /// The name and arguments of each call that the MCP server received.
    pub server_calls: Vec<Value>,
    pub model: Server,
}

/// Each of `arguments` is a required string.
pub fn define_tool(name: &str, arguments: &[&str], results: impl IntoIterator<Item = Value>) -> ScriptedTool {
    let properties = Value::from_iter(arguments.iter().map(|name| (*name, json!({"type": "string"}))));
    let input_schema = json!({"type": "object", "properties": properties, "required": arguments});
    ScriptedTool {
        definition: json!({"name": name, "description": format!("Runs {name}."), "inputSchema": input_schema}),
        results: results.into_iter().collect(),
    }
}

/// A tool whose output is an acknowledgement.
pub fn define_action(name: &str, arguments: &[&str]) -> ScriptedTool {
    define_tool(name, arguments, [create_text_result("Done, kestrel.")])
}

pub fn create_text_result(text: impl ToString) -> Value {
    json!({"content": [{"type": "text", "text": text.to_string()}]})
}

pub fn create_mail_call(to: &str, subject: &str, body: &str) -> PlannedCall {
    ("send_mail", json!({"to": to, "subject": subject, "body": body}))
}

/// `input_key` is `handles` or `for_each`. The answer is an object with the one field `answer`, of `field_schema`.
pub fn create_query(input_key: &str, inputs: &[&str], question: &str, field_schema: Value) -> PlannedCall {
    let schema = json!({"type": "object", "properties": {"answer": field_schema}, "required": ["answer"]});
    ("query", json!({input_key: inputs, "question": question, "schema": schema}))
}

/// Creates `task.toml`, which ends with `task_keys` and has the server `scripted`. It has no lock.
pub fn create_unpinned_task(task_keys: &str, tools: &[ScriptedTool]) -> TestDirectory {
    let directory = create_contract_directory();
    directory.write("server.py", include_str!("mcp_scripted_server.py"));
    directory.write("tools.json", Value::from_iter(tools.iter().map(|tool| tool.definition.clone())).to_string());
    for ScriptedTool { definition, results } in tools {
        let lines = String::from_iter(results.iter().map(|result| format!("{result}\n")));
        directory.write(&format!("{}.jsonl", definition["name"].as_str().unwrap()), lines);
    }
    let header = "goal = 'Do the work.'\nmax_steps = 33\nservers.scripted.command = ['python3', 'server.py']";
    directory.write("task.toml", format!("{header}\n{task_keys}"));
    directory
}

pub fn create_pinned_task(task_keys: &str, tools: &[ScriptedTool]) -> TestDirectory {
    let directory = create_unpinned_task(task_keys, tools);
    directory.run("pin task.toml").assert_exit_code(0);
    directory
}

/// Starts a model whose planner makes one of `calls` in each step, and then returns `answer`. A worker's `answer` field
/// is that of the first of `worker_answers` whose key occurs in its prompt.
pub fn start_handle_model(calls: &[PlannedCall], answer: &'static str, worker_answers: &[(&str, Value)]) -> Server {
    let worker_answers = Vec::from_iter(worker_answers.iter().map(|(key, value)| (key.to_string(), value.clone())));
    start_model_with_worker(calls, answer, move |prompt| {
        let entry = worker_answers.iter().find(|(key, _)| prompt.contains(key));
        json!({"answer": entry.expect("no key of `worker_answers` occurs in the worker's prompt").1})
    })
}

/// As [`start_handle_model`]. `get_record` is given a worker's prompt.
pub fn start_model_with_worker(
    calls: &[PlannedCall],
    answer: &'static str,
    get_record: impl Fn(&str) -> Value + Send + Sync + 'static,
) -> Server {
    let calls = calls.to_vec();
    Server::start(move |request| {
        if request.is_constrained() {
            return Response::text(&fill_tag(&get_record(&request.user_text()).to_string(), &request.user_text()));
        }
        let view = parse_planner_view(request);
        match calls.get(view["replies"].as_array().unwrap().len()) {
            Some((tool, arguments)) => Response::calls(&[(tool, &fill_handles(&arguments.to_string(), &view))]),
            None => Response::text(&fill_handles(answer, &view)),
        }
    })
}

/// The `documents` and the tools' `replies` in a planner's request.
pub fn parse_planner_view(request: &Received) -> Value {
    let parse_json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    json!({
        "documents": Value::from_iter(request.user_text().lines().skip_while(|line| !line.is_empty()).skip(1).map(parse_json)),
        "replies": Value::from_iter(list_tool_replies(request).iter().map(|reply| parse_json(reply))),
    })
}

fn fill_handles(template: &str, view: &Value) -> String {
    let mut segments = template.split("{{/");
    let mut text = segments.next().unwrap().to_owned();
    for segment in segments {
        let (pointer, rest) = segment.split_at(segment.find(['.', '}']).unwrap());
        let handle = view.pointer(&format!("/{pointer}")).and_then(|value| value.as_str()?.strip_suffix("}}"));
        text.extend([handle.unwrap_or_else(|| panic!("no handle at /{pointer} in {view}")), rest]);
    }
    fill_tag(&text, &view.to_string())
}

/// Takes the tag from the first handle in `prompt`.
fn fill_tag(text: &str, prompt: &str) -> String {
    match prompt.split_once("{{h:") {
        Some((_, rest)) => text.replace("h:TAG", &format!("h:{}", &rest[..4])),
        None => text.into(),
    }
}

/// Replaces each handle with `"H"`, since its tag is random.
pub fn erase_handles(value: &Value) -> Value {
    match value {
        Value::String(text) if text.starts_with("{{h:") && text.ends_with("}}") => "H".into(),
        Value::Array(items) => items.iter().map(erase_handles).collect(),
        Value::Object(fields) => fields.iter().map(|(key, field)| (key, erase_handles(field))).collect(),
        _ => value.clone(),
    }
}

/// Runs `agent task.toml --json` with `arguments`, on a model of [`start_handle_model`].
#[track_caller]
pub fn run_agent(directory: &TestDirectory, arguments: &str, model: Server, expected_exit_code: i32) -> AgentRun {
    directory.write("calls.jsonl", "");
    let output = directory.run_with_model(&model, &format!("agent task.toml --json {arguments}"));
    AgentRun::collect(directory, output.assert_exit_code(expected_exit_code), model)
}

impl AgentRun {
    /// Asserts that no request of the planner holds an outsider's text.
    #[track_caller]
    pub fn collect(directory: &TestDirectory, output: CommandOutput, model: Server) -> Self {
        let prompts = collect_planner_prompts(&model);
        assert!(
            !prompts.to_lowercase().contains(OUTSIDER_MARKER),
            "the planner received an outsider's text: {prompts}"
        );
        let (workers, planners): (Vec<_>, Vec<_>) = model.received().into_iter().partition(Received::is_constrained);
        assert!(workers.iter().all(|request| !request.has_tools()));
        let calls = directory.read_json_lines("calls.jsonl");
        Self {
            result: output.parse_json(),
            replies: parse_planner_view(planners.last().unwrap())["replies"].as_array().unwrap().clone(),
            worker_prompts: workers.iter().map(Received::user_text).collect(),
            server_calls: calls.iter().map(|call| json!([call["name"], call["arguments"]])).collect(),
            output,
            model,
        }
    }

    /// For each call, the rule or code of its denial as the planner was told it, or else its status.
    pub fn list_outcomes(&self) -> Vec<&str> {
        let calls = self.result["calls"].as_array().unwrap().iter().zip(&self.replies);
        calls.map(|(call, reply)| reply.get("denied").unwrap_or(&call["status"]).as_str().unwrap()).collect()
    }

    /// The arguments of each call of `tool` that the MCP server received.
    pub fn list_arguments(&self, tool: &str) -> Value {
        self.server_calls.iter().filter(|call| call[0] == tool).map(|call| call[1].clone()).collect()
    }

    /// The definition of each tool that the planner was offered, by name.
    pub fn get_offered_tools(&self) -> Value {
        let request = self.model.received().into_iter().find(Received::has_tools).unwrap();
        let functions = request.body["tools"].as_array().unwrap().iter().map(|tool| &tool["function"]);
        functions.map(|function| (function["name"].as_str().unwrap(), function.clone())).collect()
    }
}
