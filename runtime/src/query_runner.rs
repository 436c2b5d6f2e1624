//! Runs the workers of a query: first one for each input that is a file, and then one for each job.

use base64::prelude::{BASE64_STANDARD, Engine};
use schemas::UntrustedText;
use schemas::chat::{Failure, FailureKind};
use schemas::gateway::Grant;
use schemas::query::{InputContent, QueryAnswers, QueryInput, QueryPlan, WorkerAnswer};

use crate::document::Document;
use crate::model_session::ModelSession;
use crate::parallel::map_in_order;
use crate::prompts::{ExtractionConfig, QueryPrompts};
use crate::rejection::{ExtractionError, RejectionKind};
use crate::service::to_process_failure;
use crate::worker_supervisor::{extract_record, read_text_as};

/// Runs up to `job_count` workers at once, and appends their model calls to `session` in the plan's order.
pub fn run_query(session: &mut ModelSession<'_>, plan: &QueryPlan, job_count: usize) -> Result<QueryAnswers, Failure> {
    run_query_with(session, plan, job_count, &QueryPrompts::default())
}

/// [`run_query`] with the `prompts` that a run has stored.
pub fn run_query_with(
    session: &mut ModelSession<'_>,
    plan: &QueryPlan,
    job_count: usize,
    prompts: &QueryPrompts,
) -> Result<QueryAnswers, Failure> {
    let files = Vec::from_iter(plan.inputs.iter().enumerate().filter_map(|(index, input)| match &input.content {
        InputContent::File(base64) => Some((index, base64)),
        _ => None,
    }));
    let describe_file = |(index, _): &(usize, _)| format!("{} cannot be read", plan.inputs[*index].label);
    let parsed_files = run_workers(session, &files, job_count, describe_file, |session, (index, base64)| {
        let bytes = BASE64_STANDARD
            .decode(base64)
            .map_err(|error| ExtractionError::new_rejection(RejectionKind::Unreadable, error))?;
        let document = Document::from_bytes(&bytes, "").map_err(to_process_failure(&worker::ROLE))?;
        Ok((*index, read_text_as(session, &worker::ROLE, document, Grant::Nothing)?))
    })?;
    let parsed_files = Vec::from_iter(parsed_files.into_iter().flatten());

    // The mediator grounds the quotes, since it must know which input each came from.
    let prompt = prompts.build_prompt(&plan.contract, &plan.question);
    let config = ExtractionConfig { contract: plan.contract.clone(), prompt, constrained: true, grounds_quotes: false };
    let instructions = format!("{}{}", plan.question, plan.contract.get_source());
    let describe_job = |job: &Vec<usize>| format!("a query of {} has no answer", plan.inputs[job[0]].label);
    let answers = run_workers(session, &plan.jobs, job_count, describe_job, |session, job| {
        let mut text = String::new();
        for index in job {
            let QueryInput { label, content } = &plan.inputs[*index];
            let content = match content {
                InputContent::Text(text) => Some(text),
                _ => parsed_files
                    .binary_search_by_key(index, |(index, _)| *index)
                    .ok()
                    .map(|position| &parsed_files[position].1),
            };
            let content = content.filter(|content| text.len() + content.for_worker().len() <= UntrustedText::MAX_BYTES);
            let content = content.ok_or_else(|| {
                ExtractionError::new_rejection(RejectionKind::Unreadable, "an input is unreadable or too long")
            })?;
            let label =
                if job.len() > 1 || instructions.contains(label) { prompts.format_label(label) } else { String::new() };
            text.extend([if text.is_empty() { "" } else { "\n\n" }, &label, content.for_worker()]);
        }
        let document = Document::from_text(&text).map_err(to_process_failure(&worker::ROLE))?;
        extract_record(session, document, &config).map(WorkerAnswer::from)
    })?;
    Ok(QueryAnswers { answers, parsed_files })
}

/// `None` is a rejection. An input can make a reply reach the token cap, so that too costs only its own answer.
fn run_workers<'a, T: Sync, R: Send>(
    session: &mut ModelSession<'a>,
    jobs: &[T],
    job_count: usize,
    describe_rejection: impl Fn(&T) -> String,
    run_worker: impl Fn(&mut ModelSession<'a>, &T) -> Result<R, ExtractionError> + Sync,
) -> Result<Vec<Option<R>>, Failure> {
    let (template, mut results) = (session.create_sibling(session.exchanges.len()), Vec::new());
    let run_job = |(index, job)| {
        let mut sibling = template.create_sibling(index);
        (run_worker(&mut sibling, job), sibling.exchanges)
    };
    map_in_order(jobs.iter().enumerate(), job_count, run_job, |(result, exchanges)| {
        session.exchanges.extend(exchanges);
        results.push(match result {
            Err(ExtractionError::Failed(failure)) if failure.kind != FailureKind::TokenCap => return Err(failure),
            result => {
                result.inspect_err(|error| tracing::warn!("{}: {error}", describe_rejection(&jobs[results.len()]))).ok()
            }
        });
        Ok(())
    })?;
    Ok(results)
}
