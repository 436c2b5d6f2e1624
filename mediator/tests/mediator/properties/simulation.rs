//! One session of a random planner, which chooses its calls from its transcript alone.

use std::collections::HashMap;

use arrowslit_mediator::{OutputOrigin, ToolOutput, describe_denial, store_error};
use policy::{AuthorizedCall, AuthorizedQuery, Decision};
use schemas::mediator::Approval;
use schemas::planner::ToolResult;
use schemas::query::{QUERY_TOOL, QueryAnswers};
use serde_json::{Value, json};

use super::generator::{ALLOWED_DOMAIN, Generator, NUMBERS, Output, PolicyKeys};
use crate::session::{Session, encode_answer, name_decision, to_query};

const STEP_COUNT: usize = 30;

/// One call, and all that came of it.
#[derive(Default)]
pub struct Step {
    pub tool: String,
    /// The arguments as the planner wrote them.
    pub template: Value,
    /// The final arguments of a call that is allowed or requires approval.
    pub arguments: Option<Value>,
    /// Whether the call needed no approval.
    pub is_allowed: bool,
    pub verdict: String,
    pub output: Option<Output>,
    pub jobs: Vec<Job>,
    /// What the planner's model gets.
    pub rendered: String,
}

/// One worker of a query.
pub struct Job {
    /// Pairs of a placeholder and its text.
    pub inputs: Vec<(String, String)>,
    pub reply: Option<Value>,
}

struct Simulation<'a> {
    policy: &'a PolicyKeys,
    generator: Generator,
    session: Session,
    /// Each handle in the transcript, with the key that it appeared under.
    seen_handles: Vec<(String, String)>,
    /// By tool.
    last_outputs: HashMap<String, Output>,
}

pub fn simulate_session(shape_seed: u64, text_seed: u64) -> (PolicyKeys, Vec<Step>) {
    let mut generator = Generator::new(shape_seed, text_seed);
    let policy = generator.generate_policy();
    let session = Session::new(&policy.to_toml());
    let mut simulation =
        Simulation { policy: &policy, generator, session, seen_handles: Vec::new(), last_outputs: HashMap::new() };
    let steps = (0..STEP_COUNT).map(|_| simulation.run_step()).collect();
    (policy, steps)
}

impl Simulation<'_> {
    fn run_step(&mut self) -> Step {
        let (tool, template) = self.plan_call();
        let decision = self.session.decide_call(tool, &template);
        let mut step = Step { tool: tool.into(), template, verdict: name_decision(&decision), ..Step::default() };
        step.rendered = match decision {
            Decision::Allow(call) => {
                step.is_allowed = true;
                self.dispatch_call(&call, &mut step)
            }
            // An approver who grants everything lets outputs inherit from any argument.
            Decision::RequireApproval(call) => {
                self.dispatch_call(&call.apply_approval(Approval::Granted).unwrap(), &mut step)
            }
            Decision::RunQuery(query) => self.run_workers(&query, &mut step),
            Decision::Deny(_, denial) => {
                self.session.render_result(tool, &describe_denial(self.session.policy, tool, &denial))
            }
        };
        self.collect_handles(tool, &step.rendered.parse().unwrap());
        step
    }

    fn dispatch_call(&mut self, call: &AuthorizedCall<'_>, step: &mut Step) -> String {
        let output = match self.last_outputs.get(&step.tool) {
            Some(output) if self.generator.draw_bool(0.2) => output.clone(),
            _ => self.generator.generate_output(&step.tool, &self.policy.tools[&*step.tool]),
        };
        let rendered = if output.is_error {
            let index = store_error(&mut self.session.store, OutputOrigin::from_call(call), &output.body).unwrap();
            self.session.render_result(&step.tool, &ToolResult::Error(index))
        } else {
            self.session.add_output(call, &ToolOutput::from_body(&*output.body)).unwrap()
        };
        self.last_outputs.insert(step.tool.clone(), output.clone());
        (step.arguments, step.output) = (Some(call.get_arguments().clone().into()), Some(output));
        rendered
    }

    fn run_workers(&mut self, query: &AuthorizedQuery, step: &mut Step) -> String {
        let plan = to_query(query).build_plan(&self.session.store);
        for job in &plan.jobs {
            let (labels, texts): (Vec<_>, Vec<String>) = job
                .iter()
                .map(|index| &plan.inputs[*index])
                .map(|input| (input.label.clone(), json!(input.content)["Text"].as_str().unwrap().into()))
                .unzip();
            let reply = self.generator.generate_reply(&step.template["schema"], &texts);
            step.jobs.push(Job { inputs: labels.into_iter().zip(texts).collect(), reply });
        }
        let answers = step.jobs.iter().map(|job| job.reply.as_ref().map(|reply| encode_answer(&plan.contract, reply)));
        self.session.add_answers(query, QueryAnswers { answers: answers.collect(), parsed_files: Vec::new() })
    }

    fn collect_handles(&mut self, key: &str, value: &Value) {
        match value {
            Value::String(text) if text.starts_with("{{") => self.seen_handles.push((key.into(), text.clone())),
            Value::Array(items) => items.iter().for_each(|item| self.collect_handles(key, item)),
            Value::Object(members) => members.iter().for_each(|(name, member)| {
                self.collect_handles(if name.starts_with("re") { key } else { name }, member)
            }),
            _ => {}
        }
    }

    fn plan_call(&mut self) -> (&'static str, Value) {
        match if self.seen_handles.is_empty() { 0 } else { self.generator.draw_index(16) } {
            0 if !self.seen_handles.is_empty() && self.generator.draw_bool(0.5) => {
                ("list", json!({"body": self.plan_content()}))
            }
            0 => ("list", json!({})),
            1 => ("faq", json!({})),
            2 | 3 => ("fetch", json!({"id": self.plan_target("id")})),
            4..=8 => (QUERY_TOOL, self.plan_query()),
            _ => {
                let mut arguments = json!({"to": self.plan_target("from"), "body": self.plan_content()});
                if !self.policy.tools["send"].allow.is_empty() {
                    let literal = format!("ops{ALLOWED_DOMAIN}");
                    arguments["cc"] = if self.generator.draw_bool(0.4) {
                        literal.into()
                    } else {
                        self.choose_handle(&["from"]).into()
                    };
                } else if self.generator.draw_bool(0.2) {
                    arguments["cc"] = json!([self.plan_target("from"), self.plan_target("from")]);
                }
                if self.generator.draw_bool(0.3) {
                    arguments["amount"] = self.generator.draw_element(&NUMBERS).into();
                }
                ("send", arguments)
            }
        }
    }

    /// Usually one that appeared under one of `keys`.
    fn choose_handle(&mut self, keys: &[&str]) -> String {
        let preferred =
            Vec::from_iter(self.seen_handles.iter().filter(|(key, _)| keys.contains(&key.as_str())).cloned());
        let is_preferred = !preferred.is_empty() && self.generator.draw_bool(0.85);
        let (key, handle) = self.generator.draw_element(if is_preferred { &preferred } else { &self.seen_handles });
        match self.generator.draw_index(80) {
            0 => handle.replace("k7qx", "abcd"),
            1 | 2 => handle.replace("}}", ".basename}}"),
            3 | 4 => handle.replace("}}", ".address}}"),
            5..30 if key == "from" => handle.replace("}}", ".address}}"),
            _ => handle,
        }
    }

    fn plan_target(&mut self, key: &str) -> Value {
        match self.generator.draw_index(12) {
            0 | 1 => "ops@o.example".into(),
            2 => self.generator.draw_element(&NUMBERS).into(),
            3 => format!("x {}", self.choose_handle(&[key])).into(),
            4..=6 => self.choose_handle(&[QUERY_TOOL]).into(),
            _ => self.choose_handle(&[key]).into(),
        }
    }

    fn plan_content(&mut self) -> Value {
        let keys = ["body", "faq", QUERY_TOOL];
        match self.generator.draw_index(12) {
            0 => "Thanks".into(),
            1 => "{{key}}".into(),
            2 | 3 => format!("Re: {}", self.choose_handle(&keys)).into(),
            4 => json!([self.choose_handle(&keys), self.choose_handle(&keys)]),
            5..=7 => self.choose_handle(&[QUERY_TOOL]).into(),
            _ => self.choose_handle(&keys).into(),
        }
    }

    fn plan_query(&mut self) -> Value {
        let keys = ["from", "body", QUERY_TOOL];
        let schema = match self.generator.draw_index(7) {
            0 => json!({"enum": [self.choose_handle(&["from"]), "none"]}),
            1 | 2 => {
                json!({"type": "integer", "minimum": 300, "maximum": self.generator.draw_element(&[555, 556, 556])})
            }
            3 | 4 => json!({"type": "string", "maxLength": 100_000}),
            _ => json!({"type": "string", "maxLength": 100_000, "x-quote": true}),
        };
        let question = if self.generator.draw_bool(0.1) { self.choose_handle(&["faq"]) } else { "Why?".into() };
        let handles = Vec::from_iter((0..self.generator.draw_element(&[1, 1, 2])).map(|_| self.choose_handle(&keys)));
        json!({self.generator.draw_element(&["handles", "for_each"]): handles, "question": question, "schema": schema})
    }
}
