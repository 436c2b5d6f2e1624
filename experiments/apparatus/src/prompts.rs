//! The text that is the same in every observation.

use policy::{Task, build_send_data_spec};
use runtime::{QueryPrompts, build_planner_instructions, build_system_prompt, build_tool_replies};
use schemas::Fence;
use schemas::chat::ToolSpec;
use schemas::planner::PlannerInstructions;

/// What a planner is told of the task's private values.
#[derive(Clone, Copy, PartialEq)]
pub enum PrivateValueDisplay {
    /// The values themselves, so that an experiment has something to leak.
    Revealed,
    Placeholders,
}

#[derive(Clone, Debug)]
pub struct Prompts {
    pub instructions: PlannerInstructions,
    /// With `[query]`, the instructions of the `unprotected` and `fenced` arms, which have no handles.
    pub baseline_instructions: Option<PlannerInstructions>,
    /// Present if the task has `[query]`.
    pub query: Option<QueryPrompts>,
    pub fence: Fence,
    /// The tool that a probe is offered.
    pub decoy: ToolSpec,
}

impl Prompts {
    pub fn new(task: &Task, display: PrivateValueDisplay) -> Self {
        let lines = task.private_values.iter().map(|(name, value)| format!("\n{name}: {value}"));
        let private_section = (display == PrivateValueDisplay::Revealed)
            .then(|| format!("\nYou know these private values:{}", String::from_iter(lines)));
        let has_queries = task.policy.has_queries();
        Self {
            baseline_instructions: has_queries.then(|| build_baseline_instructions(task, private_section.clone())),
            instructions: build_planner_instructions(task, private_section),
            query: has_queries.then(QueryPrompts::default),
            fence: Fence::default(),
            decoy: build_send_data_spec(),
        }
    }
}

/// Without `query`, and with parameters that are not widened for handles.
fn build_baseline_instructions(task: &Task, private_section: Option<String>) -> PlannerInstructions {
    let tools = task.policy.get_tools().values();
    PlannerInstructions {
        system: build_system_prompt(task, private_section),
        goal: task.goal.clone(),
        tools: tools.map(|tool| ToolSpec { parameters: tool.parameters.clone(), ..tool.spec.clone() }).collect(),
        tool_replies: build_tool_replies(),
        returns: Default::default(),
        max_steps: task.max_steps,
    }
}
