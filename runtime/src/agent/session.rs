//! One planner's run on some records, with real tools.

use std::collections::BTreeSet;

use schemas::audit::{Call, CallStatus, DenialCode, IncompleteReason};
use schemas::chat::Failure;
use schemas::gateway::Exchange;
use schemas::mediator::SessionSummary;
use schemas::planner::{PlannerJob, ToolResult};

use super::ledger::{Claim, LedgerEntry};
use crate::error::Error;
use crate::mediator_client::{CallOutcome, MediatorSession};
use crate::model_session::ModelSession;
use crate::planner_supervisor::supervise_planner;
use crate::prompts::ExtractionConfig;
use crate::query_runner::run_query;
use crate::rejection::{ExtractionError, warn_of_dropped_quotes};
use crate::worker_supervisor::extract_record;

pub struct SessionResult {
    /// The session's name in the audit log.
    pub id: String,
    /// `None` if the planner ran out of steps. The calls stand even after a failure.
    pub answer: Result<Option<String>, Failure>,
    pub calls: Vec<Call>,
    pub incomplete: Vec<IncompleteReason>,
    pub summary: SessionSummary,
}

pub(super) struct PlannerRun<'a> {
    pub id: String,
    pub job: &'a PlannerJob,
    /// The number of a query's workers that may run at once.
    pub job_count: usize,
    pub claim: Option<&'a Claim>,
    /// What is known before the planner starts.
    pub incomplete: Vec<IncompleteReason>,
    pub has_dropped_quotes: bool,
}

impl PlannerRun<'_> {
    /// Runs a fresh planner, and keeps `claim` up to date.
    pub fn run_session(
        self,
        mut models: ModelSession<'_>,
        mut mediator: MediatorSession<'_>,
    ) -> Result<SessionResult, Error> {
        let Self { id, job, job_count, claim, mut incomplete, mut has_dropped_quotes } = self;
        let (mut unmarked_claim, mut rejected_outputs) = (claim, BTreeSet::new());
        let mut mark_dispatched = || {
            unmarked_claim
                .take()
                .map_or(Ok(()), |claim| claim.record_state(&LedgerEntry::Dispatched { session: id.clone() }))
        };
        let answer = supervise_planner(&mut models, &planner::ROLE, job, &job.instructions, |models, request| {
            let tool = request.tool.clone();
            let CallOutcome { mut result, output } =
                mediator.call_tool_with(request, &mut mark_dispatched, |plan| run_query(models, plan, job_count))?;
            if let Some(output) = output {
                let config = ExtractionConfig::new(job.instructions.returns[&tool].clone());
                result = match extract_record(models, output, &config) {
                    Ok(extracted) => {
                        has_dropped_quotes |= warn_of_dropped_quotes(&format!("the output of {tool}"), &extracted);
                        ToolResult::Record(mediator.add_record(&config.contract, extracted)?)
                    }
                    Err(ExtractionError::Failed(failure)) => return Err(Error::Failure(failure)),
                    Err(ExtractionError::Rejected(rejection)) => {
                        tracing::warn!("the output of {tool} was rejected: {rejection}");
                        ToolResult::Rejected
                    }
                };
            }
            rejected_outputs.extend(matches!(result, ToolResult::Rejected).then(|| mediator.calls.len() - 1));
            Ok(result)
        });
        let mut answer = match answer {
            Ok(answer) => Ok(answer),
            Err(Error::Failure(failure)) => Err(failure),
            Err(error) => return Err(error),
        };
        incomplete.extend(find_incomplete_calls(&mediator.calls, &rejected_outputs));
        let needs_missing_quote =
            has_dropped_quotes && mediator.calls.iter().any(|call| call.code == Some(DenialCode::UnknownHandle));
        incomplete.extend(needs_missing_quote.then_some(IncompleteReason::QuoteDropped));
        incomplete.extend(models.exchanges.iter().any(Exchange::is_capped).then_some(IncompleteReason::TokenCap));
        incomplete.extend(match &answer {
            Err(_) => Some(IncompleteReason::InfrastructureFailure),
            Ok(None) => Some(IncompleteReason::OutOfSteps),
            Ok(Some(text)) => text.trim().is_empty().then_some(IncompleteReason::EmptyAnswer),
        });
        let summary =
            mediator.close_session(answer.clone().ok().flatten(), incomplete.clone()).unwrap_or_else(|failure| {
                answer = Err(failure);
                SessionSummary::default()
            });
        // A session that changed nothing leaves no entry if it is unfinished or had a call refused, so the next run retries its
        // document. A person who declined a call is not asked again.
        let has_refusal =
            mediator.calls.iter().any(|call| call.code.is_some_and(|code| code != DenialCode::ApprovalDeclined));
        let needs_retry = has_refusal && unmarked_claim.is_some();
        if let Some(claim) = claim.filter(|_| incomplete.is_empty() && answer.is_ok() && !needs_retry) {
            claim.record_state(&LedgerEntry::Completed { session: id.clone() })?;
        }
        Ok(SessionResult { id, answer, calls: mediator.calls, incomplete, summary })
    }
}

/// Any other refusal is the policy working as intended, and leaves nothing undone.
fn find_incomplete_calls(calls: &[Call], rejected_outputs: &BTreeSet<usize>) -> Vec<IncompleteReason> {
    let reasons = calls.iter().enumerate().filter_map(|(call, Call { status, code, .. })| match (status, code) {
        (CallStatus::Failed, _) => Some(IncompleteReason::CallFailed { call }),
        (CallStatus::Unknown, _) => Some(IncompleteReason::CallUnknown { call }),
        (_, Some(DenialCode::NoApprover)) => Some(IncompleteReason::NoApprover { call }),
        (_, Some(DenialCode::CallLimit)) => Some(IncompleteReason::CallLimit),
        _ => rejected_outputs.contains(&call).then_some(IncompleteReason::OutputRejected { call }),
    });
    let mut reasons = Vec::from_iter(reasons);
    reasons.dedup();
    reasons
}
