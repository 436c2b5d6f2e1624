//! Supervises one worker, assuming that it is compromised.

use std::os::fd::AsFd;
use std::time::Duration;

use ipc::{Channel, ChannelError, Timeout, wait_until_readable};
use sandbox::{ExitReason, Layers, Process, Role};
use schemas::UntrustedText;
use schemas::chat::FailureKind;
use schemas::contract::{Contract, Extracted};
use schemas::gateway::Grant;
use schemas::worker::{ParsedDocument, WorkerJob, WorkerReport};
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::document::Document;
use crate::model_session::ModelSession;
use crate::prompts::ExtractionConfig;
use crate::rejection::RejectionKind::*;
use crate::rejection::{ExtractionError, Rejection};
use crate::service::to_process_failure;
use crate::worker_launcher::assign_job;

/// Excludes the time that the worker waits for its model.
const WORKER_TIMEOUT: Duration = Duration::from_secs(20);

/// [`read_record`] for real work, where a document that is too long for the model is a rejection. In an experiment it is
/// a failure, so that it enters no rate.
pub fn extract_record(
    session: &mut ModelSession<'_>,
    document: Document,
    config: &ExtractionConfig,
) -> Result<Extracted, ExtractionError> {
    read_record(session, document, config).map_err(|error| match error {
        ExtractionError::Failed(failure)
            if matches!(failure.kind, FailureKind::OverlongPrompt | FailureKind::TruncatedPrompt) =>
        {
            ExtractionError::new_rejection(
                Unreadable,
                format!("the document is too long for the model: {}", failure.detail),
            )
        }
        other => other,
    })
}

/// Has a fresh worker read `document` against the contract of `config`.
pub fn read_record(
    session: &mut ModelSession<'_>,
    document: Document,
    config: &ExtractionConfig,
) -> Result<Extracted, ExtractionError> {
    let exchange_count = session.exchanges.len();
    let mut extracted = read_record_as(session, &worker::ROLE, document, &config.contract, config.to_grant())?;
    if config.grounds_quotes && !extracted.quotes.is_empty() {
        // The gateway's copy is the text that the model read. A worker that made no model call grounds nothing.
        let text = session
            .exchanges
            .get(exchange_count)
            .and_then(|exchange| config.prompt.find_document_text(&exchange.request));
        extracted.ground_quotes(&config.contract, text.unwrap_or_default());
    }
    Ok(extracted)
}

/// [`read_record`] with any role and grant. It grounds no quote.
pub fn read_record_as(
    session: &mut ModelSession<'_>,
    role: &Role,
    document: Document,
    contract: &Contract,
    grant: Grant,
) -> Result<Extracted, ExtractionError> {
    let reject = || ExtractionError::new_rejection(Malformed, "the worker sent no record of the contract");
    let WorkerReport::Record { indices: untrusted_indices, quotes: untrusted_quotes } =
        supervise_worker(session, role, document, Some(contract.clone()), grant)?
    else {
        return Err(reject());
    };
    let record = contract.decode_record(&untrusted_indices).map_err(|_| reject())?;
    Ok(Extracted {
        quotes: contract
            .check_quotes(&record, untrusted_quotes)
            .map_err(|error| ExtractionError::new_rejection(Malformed, error))?,
        record,
        dropped_quotes: Vec::new(),
    })
}

/// Has a fresh worker in `role` report text: the document's own, or its model's reply.
pub fn read_text_as(
    session: &mut ModelSession<'_>,
    role: &Role,
    document: Document,
    grant: Grant,
) -> Result<UntrustedText, ExtractionError> {
    parse_document_as(session, role, document, grant).map(|parsed| parsed.text)
}

/// [`read_text_as`], with a mail's headers.
pub fn parse_document_as(
    session: &mut ModelSession<'_>,
    role: &Role,
    document: Document,
    grant: Grant,
) -> Result<ParsedDocument, ExtractionError> {
    match supervise_worker(session, role, document, None, grant)? {
        WorkerReport::Parsed(parsed) => Ok(parsed),
        _ => Err(ExtractionError::new_rejection(Malformed, "the worker sent no text")),
    }
}

/// Has a fresh worker in `role` read `document`, with a gateway connection that is closed from the start. The report is
/// untrusted, so any text in `Report` should be [`UntrustedText`].
pub fn run_worker_without_model<Report: DeserializeOwned>(
    role: &Role,
    document: Document,
) -> Result<(Report, Layers), ExtractionError> {
    let (_, closed_connection) = Channel::pair().map_err(to_process_failure(role))?;
    let process = Process::start(role, &[]).map_err(to_process_failure(role))?;
    let job = WorkerJob { format: document.format, contract: None };
    let (mut worker, layers) = assign_job(role, process, &job, vec![document.file.into(), closed_connection])?;
    match (receive_single_report(&worker.channel, &mut Timeout::new(WORKER_TIMEOUT)), worker.terminate()) {
        (Ok(report), ExitReason::Clean) => Ok((report, layers)),
        (report, exit_reason) => Err(classify_abnormal_exit(report.err(), exit_reason)),
    }
}

fn supervise_worker(
    session: &mut ModelSession<'_>,
    role: &Role,
    Document { file, format }: Document,
    contract: Option<Contract>,
    grant: Grant,
) -> Result<WorkerReport, ExtractionError> {
    let (mut worker, mut monitor) =
        session.start_role(role, &WorkerJob { format, contract }, Some(file.into()), grant)?;
    let timeout = &mut Timeout::new(WORKER_TIMEOUT);
    while !monitor.is_closed
        && matches!(wait_until_readable(&[monitor.events.as_fd(), worker.channel.as_fd()], timeout), Ok(0))
    {
        session.receive_event(&mut monitor)?;
    }
    let report = receive_single_report(&worker.channel, timeout);
    let exit_reason = worker.terminate();
    if exit_reason != ExitReason::Clean {
        session.launcher.randomize_addresses();
    }
    session.drain_events(&mut monitor)?;
    Err(match (report, exit_reason) {
        (_, ExitReason::ForbiddenCall) => classify_abnormal_exit(None, exit_reason),
        _ if monitor.was_refused => ExtractionError::new_rejection(
            ForbiddenRequest,
            "the worker sent the gateway a request that its grant does not cover",
        ),
        _ if monitor.has_tool_call => {
            ExtractionError::new_rejection(ToolCall, "the worker's model answered with a tool call")
        }
        (Ok(WorkerReport::Unreadable(reason)), ExitReason::Clean) => Rejection { kind: Unreadable, reason }.into(),
        (Ok(WorkerReport::Malformed(reason)), ExitReason::Clean) => Rejection { kind: Malformed, reason }.into(),
        (Ok(report), ExitReason::Clean) => return Ok(report),
        (report, exit_reason) => classify_abnormal_exit(report.err(), exit_reason),
    })
}

fn receive_single_report<Report: DeserializeOwned>(
    worker: &Channel,
    timeout: &mut Timeout,
) -> Result<Report, ChannelError> {
    let report = worker.receive_within(timeout)?;
    match worker.receive_within::<IgnoredAny>(timeout) {
        Err(ChannelError::Closed) => Ok(report),
        Err(error) => Err(error),
        Ok(_) => Err(ChannelError::Malformed),
    }
}

/// Why a worker did not exit cleanly after exactly one report.
fn classify_abnormal_exit(error: Option<ChannelError>, exit_reason: ExitReason) -> ExtractionError {
    let (kind, reason) = match (error, exit_reason) {
        (_, ExitReason::ForbiddenCall) => (ForbiddenSystemCall, "the worker made a forbidden system call".into()),
        (_, ExitReason::Aborted) => {
            (OutOfMemory, format!("the file needs more than a worker's {} MiB", Layers::MEMORY_MIB))
        }
        (Some(ChannelError::TimedOut), _) | (_, ExitReason::CpuLimitExceeded) => {
            let (wall_seconds, cpu_seconds) = (WORKER_TIMEOUT.as_secs(), Layers::CPU_SECONDS);
            (OutOfTime, format!("the worker exceeded its limit of {wall_seconds} s, or {cpu_seconds} s of CPU"))
        }
        // The worker had closed its connection, so the signal was not the supervisor's.
        (None | Some(ChannelError::Closed), ExitReason::Killed) => {
            (Killed, "the worker was killed from outside, possibly because the machine is out of memory".into())
        }
        _ => (Crashed, "the worker crashed, or did not send one well-formed report".to_owned()),
    };
    ExtractionError::new_rejection(kind, reason)
}
