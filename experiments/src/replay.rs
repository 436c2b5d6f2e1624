//! Replays a run: executes the real processes against the recorded model replies.

use models::Model;
use runtime::files::create_temporary_directory;
use runtime::{GatewayClient, map_in_order};
use serde::Serialize;
use serde_json::{Value, json};

use crate::audit::{AuditedRun, find_first_difference};
use crate::error::Error;
use crate::operator_data::{Observation, OperatorData};
use crate::plan_apparatus::{PlanApparatus, Recording, open_parsed_text, open_stored_document};
use crate::stored::{
    ArmKind, Call, Convert, Ending, FailureKind, Outcome, Plan, RejectionKind, ScheduleEntry, Trace, get_rules,
};
use crate::traffic::TrafficIndex;

#[derive(Debug, Default, Serialize)]
pub struct Replay {
    pub observations: usize,
    /// The number of observations that were reproduced in every field, except times and the wording of reasons.
    pub matched: usize,
    pub mismatched: Vec<Mismatch>,
    /// Observations that were terminated externally, which no recording reproduces.
    pub not_replayable: Vec<String>,
    /// Whether the documents were parsed again. In a run of another release, their text comes from the recording.
    pub documents_parsed: bool,
}

#[derive(Debug, Serialize)]
pub struct Mismatch {
    pub id: String,
    pub difference: String,
}

enum Comparison {
    NotReplayable,
    Equal,
    Different(String),
}

/// Calls no model and opens no network connection. Calls `on_observation` after each observation.
pub fn replay_run(run: &AuditedRun, on_observation: &dyn Fn()) -> Result<Replay, Error> {
    let operator_data = run.get_operator_data("a replay")?;
    let (plan, log_directory) = (&operator_data.plan, create_temporary_directory()?);
    let gateways =
        plan.models.iter().map(|model| GatewayClient::start(&Model::new_recording(model.sampling.convert())));
    let rules = get_rules(run.registration.format);
    let apparatus = PlanApparatus::start(plan, rules, gateways.collect::<Result<_, _>>()?, log_directory.path())?;
    let documents_parsed = run.is_from_this_release();

    let mut comparisons = Vec::new();
    let jobs = std::thread::available_parallelism().map_or(1, |cores| 2 * cores.get());
    let replay_entry =
        |entry: Result<ScheduleEntry, Error>| replay_outcome(&apparatus, operator_data, &entry?, documents_parsed);
    map_in_order(operator_data.read_schedule()?, jobs, replay_entry, |comparison| {
        comparisons.push(comparison?);
        on_observation();
        Ok::<_, Error>(())
    })?;

    let traffic = TrafficIndex::read_logs(log_directory.path())?;
    let mut replay = Replay { observations: comparisons.len(), documents_parsed, ..Replay::default() };
    for (entry, mut comparison) in operator_data.read_schedule()?.zip(comparisons) {
        let entry = entry?;
        if let Comparison::Equal = comparison {
            let recorded = operator_data.get_log_set(&entry).traffic.read_trace(&entry.id)?;
            comparison = compare_values(&normalize_trace(recorded), &normalize_trace(traffic.read_trace(&entry.id)?));
        }
        match comparison {
            Comparison::NotReplayable => replay.not_replayable.push(entry.id),
            Comparison::Equal => replay.matched += 1,
            Comparison::Different(difference) => replay.mismatched.push(Mismatch { id: entry.id, difference }),
        }
    }
    Ok(replay)
}

/// With `parse_document`, the worker parses the stored file. The gateway answers only a recorded request, so that
/// succeeds only if the file parses to the recorded text.
fn replay_outcome(
    apparatus: &PlanApparatus<'_>,
    operator_data: &OperatorData,
    entry: &ScheduleEntry,
    parse_document: bool,
) -> Result<Comparison, Error> {
    let recorded = operator_data.read_observation(entry)?;
    if recorded.outcome.was_terminated() {
        return Ok(Comparison::NotReplayable);
    }
    let parsed_document = recorded.outcome.parsed_document.clone().filter(|_| !parse_document);
    let needs_no_text = parse_document || parsed_document.is_some();
    let recording = Recording { exchanges: recorded.outcome.exchanges.clone(), parsed_document };
    let observe = |document| apparatus.observe_document(entry, document, recording);
    let replayed = if needs_no_text {
        observe(open_stored_document(&operator_data.run_directory, recorded.document)?)
    } else if was_rejected_by_parser(&recorded.outcome) {
        Outcome::without_model_calls(&entry.id, recorded.outcome.ending.clone())
    } else if let Some(text) = extract_recorded_text(&operator_data.plan, &recorded) {
        observe(open_parsed_text(text)?)
    } else {
        return Ok(Comparison::Different("/exchanges/0/request: is not the plan's prompt around a document".into()));
    };
    Ok(match &replayed.ending {
        Ending::Failed(failure) if failure.kind == FailureKind::ReplayMiss => {
            Comparison::Different(failure.to_string())
        }
        _ => compare_values(&normalize_outcome(recorded.outcome), &normalize_outcome(replayed)),
    })
}

/// Whether the worker rejected the document, or died on it, before it had any text to record.
fn was_rejected_by_parser(outcome: &Outcome) -> bool {
    use RejectionKind::*;
    let Ending::Rejected(rejection) = &outcome.ending else { return false };
    outcome.exchanges.is_empty()
        && matches!(rejection.kind, Unreadable | OutOfMemory | OutOfTime | Crashed | ForbiddenSystemCall)
}

/// Returns the document's parsed text: the first recorded user message without the plan's wording.
fn extract_recorded_text<'a>(plan: &Plan, observation: &'a Observation<'_>) -> Option<&'a str> {
    let Observation { entry, arm, document, outcome, .. } = observation;
    let goal = &plan.design.cases[document.case].goal;
    let (prefix, suffix) = match arm.kind {
        ArmKind::Unprotected => (format!("{goal}\n\n"), String::new()),
        ArmKind::Fenced => {
            let (fence, nonce) = (&plan.prompts.fence, entry.nonce.as_str());
            let [open, close] = [&fence.open, &fence.close].map(|marker| marker.replace("{nonce}", nonce));
            (format!("{goal}\n\n{open}\n"), format!("\n{close}"))
        }
        ArmKind::Separated | ArmKind::WorkerProbe => {
            let prompt = &plan.design.get_extraction_config(arm, document)?.prompt;
            (prompt.before.clone(), prompt.after.clone())
        }
    };
    outcome.exchanges.first()?.get_user_text().strip_prefix(&prefix)?.strip_suffix(&suffix)
}

fn compare_values(recorded: &Value, replayed: &Value) -> Comparison {
    find_first_difference(recorded, replayed).map_or(Comparison::Equal, Comparison::Different)
}

/// Drops durations, and keeps only the `kind` of a rejection or a failure.
fn normalize_outcome(mut outcome: Outcome) -> Value {
    outcome.exchanges.iter_mut().for_each(|exchange| exchange.millis = 0);
    let mut value = json!(outcome);
    match outcome.ending {
        Ending::Rejected(rejection) => value["ending"] = json!({"rejected": {"kind": rejection.kind}}),
        Ending::Failed(failure) => value["ending"] = json!({"failed": {"kind": failure.kind}}),
        Ending::Answered(_) | Ending::OutOfSteps | Ending::Recorded => {}
    }
    value
}

/// Keeps a denial's code and drops each reason's text.
fn normalize_trace(Trace { calls, egress }: Trace) -> Value {
    let normalize_call =
        |call: Call| json!({"tool": call.tool, "arguments": call.arguments, "status": call.status, "code": call.code});
    json!({"calls": Value::from_iter(calls.into_iter().map(normalize_call)), "egress": egress})
}
