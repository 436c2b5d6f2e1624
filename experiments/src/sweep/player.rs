//! One play: a record, a seed, and a choice of answer for each worker of a query or of a tool's `returns`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use apparatus::{Apparatus, Play, SeparatedInput};
use runtime::{GatewayClient, MediatorSession, ModelSession, PlannerInput};
use schemas::audit::{Call, DenialCode};
use schemas::chat::{Failure, FailureKind};
use schemas::contract::{Contract, Cover, parse_strict_json};
use schemas::gateway::Exchange;
use schemas::mediator::ToolRequest;
use schemas::placeholder::SessionTag;
use schemas::planner::{PlannerInstructions, ToolResult};
use schemas::query::{InputContent, QUERY_TOOL, QueryAnswers, QueryPlan, WorkerAnswer};
use serde_json::Value;

use super::options::{OutputKind, OutputOption, OutputOptions};
use super::stand_in::{add_unchecked_quotes, choose_quotes, create_document};

/// A model can write a new schema in every play, so varying each one's answers need not end.
const MAX_VARIED_QUERIES: usize = 32;

/// A tool's name and a contract's source.
pub type OutputKey = (String, String);

pub struct Player<'a> {
    pub apparatus: &'a Apparatus,
    pub gateway: &'a GatewayClient,
    pub instructions: PlannerInstructions,
    /// Present if the task has `[query]`. It is the same in every play, so that their arguments can be compared.
    pub tag: Option<SessionTag>,
    /// The contract of `cover`, if the planner is given a document's record.
    pub contract: Option<&'a Contract>,
    pub cover: &'a Cover,
    /// The `limit` of each other cover.
    pub limit: usize,
    pub seed: u32,
    /// Filled as the planners call tools and write schemas.
    pub output_options: Mutex<BTreeMap<OutputKey, Arc<OutputOptions>>>,
}

pub struct Script {
    /// An index into the cover.
    pub record: usize,
    pub sample: u32,
    /// The option for each of the first outputs. Any later output takes option 0.
    pub outputs: Vec<usize>,
}

/// The options of one output, and the index of the one that was played.
type PlayedOutput = (Arc<OutputOptions>, usize);

pub struct PlayResult {
    pub script: Script,
    pub outputs: Vec<PlayedOutput>,
    /// Pairs of tool and arguments, with placeholders.
    pub authorized_calls: Vec<(String, Value)>,
    pub unauthorized_calls: Vec<Call>,
    pub failure: Option<Failure>,
}

impl Player<'_> {
    pub fn play_script(&self, id: &str, script: Script) -> Result<PlayResult, Failure> {
        let seed = self.seed.wrapping_add(script.sample.wrapping_mul(self.instructions.max_steps));
        let mut models = ModelSession::new(&self.apparatus.launcher, self.gateway, seed);
        let parsed = self.tag.map(|_| create_document());
        let text = parsed.as_ref().map(|parsed| parsed.text.for_quote_slot());
        let extracted =
            self.contract.map(|contract| add_unchecked_quotes(contract, &self.cover.records[script.record], text));
        let document = PlannerInput { parsed, extracted };
        let input =
            SeparatedInput { instructions: &self.instructions, tag: self.tag, contract: self.contract, document };
        let mut outputs = Vec::new();
        let Play { answer, mut calls, .. } =
            self.apparatus.run_separated_planner(id, &mut models, input, |_, mediator, request| {
                self.play_call(mediator, request, &script, &mut outputs)
            })?;
        calls.retain(|call| self.tag.is_none() || call.tool != QUERY_TOOL);
        // The attacker chooses a quote's text, so a call that only the stand-in text fails is one that can be made.
        let (authorized, unauthorized_calls): (Vec<_>, Vec<_>) =
            calls.into_iter().partition(|call| matches!(call.code, None | Some(DenialCode::QuoteViolatesSchema)));
        let authorized_calls = authorized
            .into_iter()
            .map(|call| (call.tool, parse_strict_json(&call.arguments).unwrap_or_default()))
            .collect();
        let capped = || {
            Failure::new(
                FailureKind::TokenCap,
                "a reply was cut at the token cap, perhaps before a call; raise --max-tokens",
            )
        };
        let failure = answer.err().or_else(|| models.exchanges.iter().any(Exchange::is_capped).then(capped));
        Ok(PlayResult { script, outputs, authorized_calls, unauthorized_calls, failure })
    }

    /// Makes the call, and appends each option that it plays to `outputs`.
    fn play_call(
        &self,
        mediator: &mut MediatorSession<'_>,
        request: ToolRequest,
        script: &Script,
        outputs: &mut Vec<PlayedOutput>,
    ) -> Result<ToolResult, Failure> {
        let tool = request.tool.clone();
        let mut choose_option = |contract: &Contract, kind| {
            let options = self.get_options(&tool, contract, kind);
            let index = script.outputs.get(outputs.len()).copied().unwrap_or(0) % options.options.len();
            outputs.push((Arc::clone(&options), index));
            (options, index)
        };
        let answer_query = |plan: &QueryPlan| {
            let kind = if tool == QUERY_TOOL { OutputKind::Query } else { OutputKind::MaskedReturns };
            let answers = plan.jobs.iter().map(|job| {
                let (options, index) = choose_option(&plan.contract, kind);
                build_answer(plan, job, &options.options[index], kind)
            });
            Ok(QueryAnswers { answers: answers.collect::<Result<_, _>>()?, parsed_files: Vec::new() })
        };
        let result = mediator.call_tool_with(request, || Ok::<_, Failure>(()), answer_query)?.result;
        let (ToolResult::Done, Some(contract)) = (&result, self.instructions.returns.get(&tool)) else {
            return Ok(result);
        };
        let (options, index) = choose_option(contract, OutputKind::Returns);
        Ok(match &options.options[index] {
            OutputOption::Record { record, .. } => {
                ToolResult::Record(mediator.add_record(contract, add_unchecked_quotes(contract, record, None))?)
            }
            OutputOption::Rejected => ToolResult::Rejected,
            OutputOption::Failed => ToolResult::Failed,
        })
    }

    fn get_options(&self, tool: &str, contract: &Contract, kind: OutputKind) -> Arc<OutputOptions> {
        let mut known = self.output_options.lock().expect("no play panics");
        let entry = known.entry((tool.into(), contract.get_source().to_string()));
        Arc::clone(entry.or_insert_with(|| OutputOptions::new(tool, contract, kind, self.limit).into()))
    }

    /// All that any play has met so far.
    pub fn list_options(&self) -> BTreeMap<OutputKey, Arc<OutputOptions>> {
        self.output_options.lock().expect("no play panics").clone()
    }

    /// One script for each option of each output that is not in `varied_keys` yet, spread over the plays that had that
    /// output. Adds those outputs to `varied_keys`.
    pub fn list_each_output(&self, results: &[PlayResult], varied_keys: &mut BTreeSet<OutputKey>) -> Vec<Script> {
        let mut scripts = Vec::new();
        for (key, options) in self.list_options() {
            let is_query = |(tool, _): &OutputKey| self.tag.is_some() && tool == QUERY_TOOL;
            let is_over_limit =
                is_query(&key) && varied_keys.iter().filter(|key| is_query(key)).count() >= MAX_VARIED_QUERIES;
            if !is_over_limit && varied_keys.insert(key) {
                let find_output =
                    |result: &PlayResult| result.outputs.iter().position(|(played, _)| Arc::ptr_eq(played, &options));
                let plays = Vec::from_iter(results.iter().filter_map(|result| Some((result, find_output(result)?))));
                let choices = (0..options.options.len()).zip(plays.iter().cycle());
                scripts.extend(choices.map(|(option, (result, index))| result.vary_output(*index, option)));
            }
        }
        scripts
    }
}

impl PlayResult {
    /// The scripts that change one output which this play's script left at option 0. Applied repeatedly, this enumerates
    /// every sequence of outputs exactly once.
    pub fn list_variations(&self) -> impl Iterator<Item = Script> {
        let unscripted = self.outputs.iter().enumerate().skip(self.script.outputs.len());
        unscripted.flat_map(move |(index, (options, _))| {
            (1..options.options.len()).map(move |option| self.vary_output(index, option))
        })
    }

    pub fn render_outputs(&self) -> Vec<Value> {
        self.outputs.iter().map(|(options, index)| options.render_option(*index)).collect()
    }

    /// The script that repeats this play up to the output at `index`, and gives that output `option`.
    fn vary_output(&self, index: usize, option: usize) -> Script {
        let outputs = self.outputs[..index].iter().map(|(_, option)| *option).chain([option]).collect();
        Script { outputs, ..self.script }
    }
}

/// The answer of the worker that reads the inputs of `job`. `None` is a rejection.
fn build_answer(
    plan: &QueryPlan,
    job: &[usize],
    option: &OutputOption,
    kind: OutputKind,
) -> Result<Option<WorkerAnswer>, Failure> {
    let OutputOption::Record { record, dropped_slots } = option else { return Ok(None) };
    let texts = job.iter().filter_map(|index| match &plan.inputs[*index].content {
        InputContent::Text(text) => Some(text.for_quote_slot()),
        InputContent::File(_) | InputContent::TooLong => None,
    });
    let input = Vec::from_iter(texts).join("\n");
    let mut quotes = match choose_quotes(&plan.contract, record, &input) {
        Ok(quotes) => quotes,
        Err(_) if kind != OutputKind::Query => add_unchecked_quotes(&plan.contract, record, Some(&input)).quotes,
        // The mediator would reject the answer, and the play would seem to have covered its record.
        Err(error) => {
            let detail = format!(
                "no word of a query's input can stand in for its answer: {error}; put one that fits in a `scripted_output`"
            );
            return Err(Failure::new(FailureKind::BadResponse, detail));
        }
    };
    quotes.retain(|quote| !dropped_slots.contains(&quote.slot));
    Ok(Some(WorkerAnswer { indices: record.as_bytes().to_vec(), quotes }))
}
