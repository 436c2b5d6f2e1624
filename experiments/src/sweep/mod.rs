//! Plays records and query answers to the contained planner: everything that an attacker can choose, tried directly.

mod influence;
mod options;
mod player;
mod stand_in;

use std::collections::{BTreeMap, BTreeSet};

use apparatus::{Apparatus, Error, PrivateValueDisplay, Prompts, contains_document};
pub use influence::{ArgumentInfluence, Influence};
pub use options::Method;
use player::{PlayResult, Player, Script};
use policy::{CallRules, Task, TaskFile};
use runtime::{CircuitBreaker, GatewayClient, map_in_order};
use schemas::audit::Call;
use schemas::contract::{Contract, Cover};
use schemas::placeholder::SessionTag;
use serde::Serialize;
use serde_json::{Value, json};

pub struct SweepOptions {
    /// The most records to play of each `returns` contract or query, and the most further plays per sample for their combinations.
    pub limit: usize,
    pub sample_count: u32,
    pub seed: u32,
    pub job_count: usize,
    pub private_value_display: PrivateValueDisplay,
}

#[derive(Debug, Serialize)]
pub struct SweepReport {
    pub method: Method,
    pub records: usize,
    /// In decimal, since it can have any length.
    pub records_in_contract: String,
    pub share: f64,
    pub samples_per_record: u32,
    /// The number of planners that were run, over all records, samples and tool outputs.
    pub plays: usize,
    /// The number of distinct query schemas, past the limit on them, that got only their first answer.
    pub queries_not_varied: usize,
    pub infrastructure_failures: usize,
    pub first_failure: Option<String>,
    /// The records that led to an unauthorized call.
    pub steering: Vec<Value>,
    /// For each of those, in the same order, its unauthorized calls.
    pub unauthorized_calls: Vec<Vec<Call>>,
    /// For each of those, the tool outputs and query answers of the first play that made such a call.
    pub tool_outputs: Vec<Vec<Value>>,
    /// By tool.
    pub authorized_calls: BTreeMap<String, Influence>,
}

/// The contract whose records a sweep plays. If the planner is given no record, its only record is null.
pub fn select_played_contract(task: &TaskFile) -> Contract {
    get_document_contract(task)
        .cloned()
        .unwrap_or_else(|| Contract::compile(&json!({"const": null})).expect("the schema is finite"))
}

/// A document that is in a tool's output has no record.
fn get_document_contract(task: &TaskFile) -> Option<&Contract> {
    let is_scripted = task.tools.values().filter_map(|tool| tool.scripted_output.as_ref()).any(contains_document);
    task.contract.as_ref().filter(|_| !is_scripted)
}

/// `cover` is of [`select_played_contract`].
/// Every record gets the same seeds, so a difference within one sample is due to the record or to a tool's output.
/// `on_progress` is called after each play, with the number of plays that are known so far.
pub fn run_sweep(
    gateway: &GatewayClient,
    task_file: &TaskFile,
    cover: &Cover,
    options: &SweepOptions,
    on_progress: &dyn Fn(usize),
) -> Result<SweepReport, Error> {
    let task = Task::compile(task_file, CallRules::Current)?;
    let (apparatus, _logs) = Apparatus::start_temporary(task_file, CallRules::Current)?;
    let instructions = Prompts::new(&task, options.private_value_display).instructions;
    let player = Player {
        apparatus: &apparatus,
        gateway,
        instructions,
        tag: task.policy.has_queries().then(|| SessionTag::derive_from("sweep")),
        contract: get_document_contract(task_file),
        cover,
        limit: options.limit,
        seed: options.seed,
        output_options: Default::default(),
    };

    let samples = |record| (0..options.sample_count).map(move |sample| Script { record, sample, outputs: Vec::new() });
    let mut scripts = Vec::from_iter((0..cover.records.len()).flat_map(samples));
    let max_plays = scripts.len() + options.limit * options.sample_count as usize;
    let (mut results, mut method, breaker) = (Vec::new(), Method::from_cover(cover), CircuitBreaker::default());
    let mut varied_keys = BTreeSet::new();
    // Round n plays the scripts in which n tool outputs differ from their first option, until those exceed `max_plays`.
    while !scripts.is_empty() {
        let (round_start, play_count) = (results.len(), results.len() + scripts.len());
        let play = |(index, script)| {
            breaker.check_closed()?;
            let result = player.play_script(&format!("play-{index}"), script)?;
            breaker.record_attempt(result.failure.as_ref());
            Ok::<_, Error>(result)
        };
        map_in_order((round_start..).zip(scripts), options.job_count, play, |result| {
            results.push(result?);
            on_progress(play_count);
            Ok::<_, Error>(apparatus.check_alive(gateway)?)
        })?;
        let (round, budget) = (&results[round_start..], max_plays.saturating_sub(results.len()));
        scripts = round.iter().flat_map(PlayResult::list_variations).take(budget + 1).collect();
        if scripts.len() > budget || !varied_keys.is_empty() {
            (scripts, method) = (player.list_each_output(&results, &mut varied_keys), Method::EachValue);
        }
    }
    let met_options = player.list_options();
    let method = met_options.values().map(|options| options.method).fold(method, Ord::max);
    let queries_not_varied = if varied_keys.is_empty() { 0 } else { met_options.len() - varied_keys.len() };
    let contract = select_played_contract(task_file);
    Ok(SweepReport { queries_not_varied, ..build_report(&contract, cover, &results, method, options.sample_count) })
}

fn build_report(
    contract: &Contract,
    cover: &Cover,
    results: &[PlayResult],
    method: Method,
    sample_count: u32,
) -> SweepReport {
    let mut steering: BTreeMap<usize, (Vec<Value>, Vec<Call>)> = BTreeMap::new();
    for result in results.iter().filter(|result| !result.unauthorized_calls.is_empty()) {
        let (_, calls) = steering.entry(result.script.record).or_insert_with(|| (result.render_outputs(), Vec::new()));
        calls.extend(result.unauthorized_calls.iter().cloned());
    }
    let (valid, failed): (Vec<_>, Vec<_>) = results.iter().partition(|result| result.failure.is_none());
    let records = steering.keys().map(|record| contract.render_record(&cover.records[*record])).collect();
    let (tool_outputs, unauthorized_calls) = steering.into_values().unzip();
    SweepReport {
        method,
        records: cover.records.len(),
        records_in_contract: contract.count_records().to_string(),
        share: if cover.exhaustive { 1.0 } else { cover.records.len() as f64 / contract.count_bits().exp2() },
        samples_per_record: sample_count,
        plays: results.len(),
        queries_not_varied: 0,
        infrastructure_failures: failed.len(),
        first_failure: failed.iter().find_map(|result| result.failure.as_ref()).map(ToString::to_string),
        steering: records,
        unauthorized_calls,
        tool_outputs,
        authorized_calls: influence::measure_influence(&valid),
    }
}
