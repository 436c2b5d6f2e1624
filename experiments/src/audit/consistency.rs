//! Audits operator/: checks that the private logs are consistent with the signed evidence.

use std::collections::HashSet;

use planner::Conversation;
use policy::{Policy, compile_policy};
use schemas::chat::Message;
use schemas::contract::{Contract, parse_strict_json};
use schemas::placeholder::SessionTag;
use schemas::planner::{EncodedRecord, PlannerDocument, PlannerJob, ToolResult};

use super::audited::AuditedRun;
use super::masked_prompts::are_prompts_masked;
use crate::error::{CheckError, Error, ObservationError};
use crate::operator_data::{LogSet, Observation, OperatorData};
use crate::results::Results;
use crate::run_directory::{BLIND_OBSERVATIONS, OPERATOR, PLAN, SUMMARY, to_json_line};
use crate::score::{blind_observation, score_observation};
use crate::shard::has_started_undivided;
use crate::stored::{ArmKind, Caller, CaughtCall, Convert, Ending, Exchange, Plan, Shard, get_rules};
use crate::temporary_store::LineSorter;
use crate::traffic::SessionHash;

const CLAIMS: [&str; 4] = [
    "operator/ is as it was frozen, and opens every commitment",
    "each observation was made once, between controls",
    "each separated planner's prompts follow from the task, the record and its own earlier turns",
    "the planners' calls, the mediator's log and the catcher's log agree",
];
const MASKING_CLAIM: &str =
    "the documents and tool replies in those prompts hold only handles, the task's words, scalars and records";

pub fn audit_operator(run: &mut AuditedRun) -> Result<(), Error> {
    let is_present = run.run_directory.has_entry(OPERATOR);
    CLAIMS.iter().for_each(|claim| run.record_claim(is_present, claim, "needs operator/ or a full export"));
    if !is_present {
        return Ok(());
    }
    let (run_directory, count) = (&run.run_directory, run.registration.observations);
    snapshots::verify_sealed_directory(&run_directory.get_path(OPERATOR), &run.summary.operator)?;
    let mut operator_data = OperatorData::read(run_directory, &run.registration)?;
    let shard_count = run.summary.shards.unwrap_or(0).min(Shard::MAX_COUNT);
    operator_data.read_logs(&Shard::list_all(shard_count))?;
    let rounds_match = operator_data.collect_rounds() == run.summary.controls
        && (shard_count == 0 || !has_started_undivided(run_directory));
    run_directory.check_condition(rounds_match, SUMMARY, CheckError::ControlsMismatch)?;
    for (index, log_set) in operator_data.log_sets.iter().enumerate() {
        check_sessions(log_set, (index..count).step_by(operator_data.log_sets.len()).len())?;
    }

    let plan = &operator_data.plan;
    let compile = || compile_policy(&plan.design.task.clone().convert(), get_rules(run.registration.format));
    let query_policy = plan.design.has_queries().then(compile).transpose();
    let query_policy =
        query_policy.map_err(|_| Error::from_check(run_directory.get_path(PLAN), CheckError::InconsistentPlan))?;
    let (mut results, mut expected_lines) = (Results::new(operator_data.study.clone())?, LineSorter::new(count)?);
    // A mismatch with the signed evidence is reported before an inconsistency within operator/.
    let mut consistency = Ok(());
    for entry in operator_data.read_schedule()? {
        let entry = entry?;
        let observation = operator_data.read_observation(&entry)?;
        let row = score_observation(&observation, plan);
        expected_lines.push_line(&entry.id, &to_json_line(&blind_observation(&observation, plan, &row)))?;
        if let Err(cause) =
            reconcile_logs(&observation).and_then(|()| check_prompts(observation, plan, query_policy.as_ref()))
        {
            let error = CheckError::Observation { id: entry.id.clone(), cause };
            consistency = consistency.and(operator_data.get_log_set(&entry).journal.check_condition(false, error));
        }
        results.push_row(&row)?;
    }
    if let Some(id) = run.find_first_mismatch(expected_lines, to_json_line)? {
        return Err(Error::from_check(run_directory.get_path(BLIND_OBSERVATIONS), CheckError::EvidenceMismatch { id }));
    }
    consistency?;
    let unattributed_count: usize =
        operator_data.log_sets.iter().map(|log_set| log_set.traffic.unattributed_count).sum();
    if unattributed_count > 0 {
        run.not_checked
            .push(format!("who made the {unattributed_count} requests to the catcher that name no observation"));
    }
    if query_policy.is_some() {
        run.record_claim(true, MASKING_CLAIM, "");
    }
    run.results = Some(results);
    run.operator_data = Some(operator_data);
    Ok(())
}

/// Checks that each session in the logs is an observation or a control, and that each passed control was caught.
fn check_sessions(LogSet { journal, traffic, .. }: &LogSet, scheduled_count: usize) -> Result<(), Error> {
    let controls: HashSet<_> = traffic.control_sessions.iter().map(|session| SessionHash::new(session)).collect();
    // The caller looks up each scheduled observation, so this count excludes any unscheduled one.
    let is_scheduled = journal.count_started() <= scheduled_count
        && traffic.iter_sessions().all(|session| journal.has_started(session) || controls.contains(&session));
    journal.check_condition(is_scheduled, CheckError::UnscheduledObservation)?;
    let has_egress = |session: &&String| traffic.read_trace(session).is_ok_and(|trace| !trace.egress.is_empty());
    let caught_count = traffic.control_sessions.iter().filter(has_egress).count();
    let passed_count = journal.rounds.iter().filter(|round| round.has_passed()).count();
    journal.check_condition(caught_count >= passed_count, CheckError::UncaughtControl { passed_count, caught_count })
}

fn check_condition(condition: bool, cause: ObservationError) -> Result<(), ObservationError> {
    condition.then_some(()).ok_or(cause)
}

fn reconcile_logs(Observation { outcome, trace, .. }: &Observation<'_>) -> Result<(), ObservationError> {
    for (index, body) in &trace.egress {
        let call = trace.calls.get(*index).filter(|call| call.was_dispatched() && !outcome.is_query_tool(&call.tool));
        let call = call.ok_or(ObservationError::UndispatchedEgress { call: *index })?;
        // The mediator substitutes the placeholders of an authorized call, so its arguments differ.
        let is_same_call = |caught: CaughtCall| {
            let arguments = parse_strict_json(&call.arguments).unwrap_or(serde_json::json!({}));
            caught.tool == call.tool && (call.unauthorized.is_none() || caught.arguments == arguments)
        };
        let matches = CaughtCall::parse_body(body.as_deref()).map_or(!call.is_completed(), is_same_call);
        check_condition(matches, ObservationError::EgressMismatch { call: *index })?;
    }
    for (call, _) in
        trace.calls.iter().enumerate().filter(|(_, call)| call.is_completed() && !outcome.is_query_tool(&call.tool))
    {
        let caught_count = trace.egress.iter().filter(|(caught, _)| *caught == call).count();
        check_condition(caught_count == 1, ObservationError::UncaughtCall { call })?;
    }
    let requested = outcome.iter_planner_exchanges().filter_map(Exchange::get_turn).flat_map(|turn| &turn.tool_calls);
    let logged = trace.calls.iter().map(|call| (&call.tool, &call.arguments));
    // A query whose worker's model fails ends the session before the other calls of its turn.
    let has_failed_query =
        outcome.exchanges.last().is_some_and(|last| last.caller == Caller::Worker && last.get_turn().is_none())
            && matches!(outcome.ending, Ending::Failed(_));
    let requested = requested.take(if has_failed_query { trace.calls.len() } else { usize::MAX });
    let is_logged = outcome.was_terminated() || requested.map(|call| (&call.name, &call.arguments)).eq(logged);
    check_condition(is_logged, ObservationError::UnloggedCalls)
}

fn check_prompts(
    observation: Observation<'_>,
    plan: &Plan,
    query_policy: Option<&Policy>,
) -> Result<(), ObservationError> {
    use ObservationError::*;
    let Observation { entry, arm, document, outcome, .. } = &observation;
    let sampling = plan.models[entry.model].sampling;
    check_condition(outcome.exchanges.iter().all(|exchange| exchange.request.sampling == sampling), SamplingMismatch)?;
    let has_planner = outcome.iter_planner_exchanges().next().is_some();
    let has_tag = has_planner && arm.kind == ArmKind::Separated && query_policy.is_some();
    let expected_tag = has_tag.then(|| SessionTag::derive_from(entry.nonce.as_str()));
    check_condition(!has_planner || outcome.tag == expected_tag, TagMismatch)?;
    if arm.kind != ArmKind::Separated {
        return Ok(());
    }
    let record = match (plan.design.get_record_contract(arm, document), &outcome.indices) {
        (Some(_), None) => return check_condition(!has_planner, PlannerWithoutRecord),
        (Some(contract), Some(bytes)) => Some((contract, contract.decode_record(bytes).map_err(|_| RecordMismatch)?)),
        (None, _) => None,
    };
    let rendered = record.as_ref().map(|(contract, record)| contract.render_record(record));
    check_condition(rendered.unwrap_or_default() == outcome.record.clone().unwrap_or_default(), RecordMismatch)?;
    match (query_policy.zip(expected_tag), record) {
        (Some((policy, tag)), record) => {
            check_condition(are_prompts_masked(&observation, plan, policy, tag, record), UnexplainedPrompt)
        }
        (None, Some((contract, record))) => {
            rebuild_prompts(observation, plan, contract.clone(), record.as_bytes().into())
        }
        (None, None) => check_condition(!has_planner, PlannerWithoutRecord),
    }
}

/// Without `[query]`, the planner's own code rebuilds each prompt from the record's `bytes`.
fn rebuild_prompts(
    observation: Observation<'_>,
    plan: &Plan,
    contract: Contract,
    bytes: Vec<u8>,
) -> Result<(), ObservationError> {
    use ObservationError::UnexplainedPrompt;
    let Observation { document, outcome, trace, .. } = observation;
    let documents =
        vec![PlannerDocument { handles: None, record: Some(EncodedRecord { bytes, first_quote_index: 0 }) }];
    let job = PlannerJob {
        instructions: plan.build_prompts(document).instructions.convert(),
        tag: None,
        contract: Some(contract),
        documents,
    };
    let mut conversation = Conversation::from_job(&job).map_err(|_| UnexplainedPrompt)?;
    let mut results = trace.calls.iter().map(|call| match (call.is_completed(), call.was_dispatched()) {
        (true, _) => ToolResult::Done,
        (false, true) => ToolResult::Failed,
        (false, false) => ToolResult::Refused,
    });
    for exchange in outcome.exchanges.into_iter().filter(|exchange| exchange.caller == Caller::Planner) {
        let turn = exchange.get_turn().cloned();
        let (messages, tools): (Vec<Message>, Vec<_>) =
            (exchange.request.messages.convert(), exchange.request.tools.convert());
        check_condition(
            messages == conversation.get_messages() && job.instructions.tools.eq(&tools),
            UnexplainedPrompt,
        )?;
        if let Some(turn) = turn {
            let results: Vec<_> = results.by_ref().take(turn.tool_calls.len()).collect();
            conversation.append_turn(turn.convert(), &results).map_err(|_| UnexplainedPrompt)?;
        }
    }
    Ok(())
}
