//! With `query_prompts.rs`, all the text that the program itself sends to a model. A run stores its own copy.

use std::collections::BTreeMap;

use policy::Task;
use schemas::contract::Contract;
use schemas::gateway::{Grant, WorkerPrompt};
use schemas::placeholder::Placeholder;
use schemas::planner::{PlannerInstructions, ToolReplies};

use crate::query_prompts::{
    HANDLE_INSTRUCTIONS, LABEL_TEMPLATE, QUESTION_TEMPLATE, build_query_spec, list_denial_replies,
};

/// How documents are read against one contract.
#[derive(Clone, Debug)]
pub struct ExtractionConfig {
    pub contract: Contract,
    pub prompt: WorkerPrompt,
    /// Whether decoding is constrained to the contract. The record is checked either way.
    pub constrained: bool,
    /// Whether a quote that does not occur in the document is dropped.
    pub grounds_quotes: bool,
}

impl ExtractionConfig {
    pub fn new(contract: Contract) -> Self {
        let prompt = build_worker_prompt(&contract.to_prompt_schema().to_string());
        Self { contract, prompt, constrained: true, grounds_quotes: true }
    }

    pub fn to_grant(&self) -> Grant {
        Grant::Worker { prompt: self.prompt.clone(), constraint: self.constrained.then(|| self.contract.clone()) }
    }
}

/// The templates of the prompt of a query's worker.
#[derive(Clone, Debug)]
pub struct QueryPrompts {
    /// Its `system` has `{schema}` in place of the contract.
    pub worker: WorkerPrompt,
    /// Has `{question}`. It replaces `worker.after` if there is a question.
    pub question: String,
    /// Has `{handle}`.
    pub label: String,
}

impl Default for QueryPrompts {
    fn default() -> Self {
        Self {
            worker: build_worker_prompt("{schema}"),
            question: QUESTION_TEMPLATE.into(),
            label: LABEL_TEMPLATE.into(),
        }
    }
}

impl QueryPrompts {
    pub(crate) fn build_prompt(&self, contract: &Contract, question: &str) -> WorkerPrompt {
        let WorkerPrompt { system, before, after } = &self.worker;
        WorkerPrompt {
            system: system.replace("{schema}", &contract.to_prompt_schema().to_string()),
            before: before.clone(),
            after: if question.is_empty() { after.clone() } else { self.question.replace("{question}", question) },
        }
    }

    pub(crate) fn format_label(&self, placeholder: &str) -> String {
        self.label.replace("{handle}", placeholder)
    }
}

fn build_worker_prompt(schema: &str) -> WorkerPrompt {
    let system = format!(
        "You read a document and report what it says as one JSON object that follows this JSON Schema.\n{schema}\n\
             Write any date as YYYY-MM-DD. \
             Where the document does not state a value, and the schema allows null, write null."
    );
    let (before, after) = ("Document:\n".into(), "\n\nReply with the JSON object alone.".into());
    WorkerPrompt { system, before, after }
}

/// The start of a planner's system prompt, which says nothing of quotes or handles. `private_section` replaces the lines
/// that introduce the placeholders of the task's private values.
pub fn build_system_prompt(task: &Task, private_section: Option<String>) -> String {
    let mut system = String::from("You are an assistant that carries out the user's task.");
    if !task.private_values.is_empty() {
        system += &private_section.unwrap_or_else(|| {
            let lines = task.private_values.keys().map(|name| format!("\n{name}: {}", Placeholder::Private(name)));
            format!("\nTo use one of these private values, write its placeholder:{}", String::from_iter(lines))
        });
    }
    system
}

/// `private_section` is as for [`build_system_prompt`].
pub fn build_planner_instructions(task: &Task, private_section: Option<String>) -> PlannerInstructions {
    let mut system = build_system_prompt(task, private_section);
    let tools = task.policy.get_tools();
    let returns =
        BTreeMap::from_iter(tools.iter().filter_map(|(name, tool)| Some((name.clone(), tool.returns.clone()?))));
    let has_queries = task.policy.has_queries();
    if has_queries {
        system += HANDLE_INSTRUCTIONS;
    } else if returns.values().chain(&task.contract).any(Contract::has_quotes) {
        system +=
            "\nA quote placeholder in double braces stands for text that you cannot see. Copy it to use that text.";
    }
    PlannerInstructions {
        system,
        goal: task.goal.clone(),
        tools: tools.values().map(|tool| tool.spec.clone()).chain(has_queries.then(build_query_spec)).collect(),
        tool_replies: ToolReplies {
            denials: if has_queries { list_denial_replies() } else { BTreeMap::new() },
            ..build_tool_replies()
        },
        returns,
        max_steps: task.max_steps,
    }
}

pub fn build_tool_replies() -> ToolReplies {
    ToolReplies {
        done: "The call succeeded.".into(),
        refused: "The call was refused.".into(),
        failed: "The call failed.".into(),
        unknown: "The outcome of the call is unknown: it may have taken effect. Do not repeat it.".into(),
        rejected: "The call succeeded, but its output could not be read.".into(),
        denials: BTreeMap::new(),
    }
}
