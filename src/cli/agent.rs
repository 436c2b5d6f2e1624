//! `agent`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use indicatif::ProgressBar;
use policy::DOCUMENT_ORIGIN;
use runtime::files::FileSource;
use runtime::{
    AgentOptions, Approver, BatchItem, DocumentList, DocumentResult, ExtractionError, Grouping, PlannerInput,
    SessionReport, SessionResult, SkipReason, TerminalApprover, format_path,
};
use schemas::audit::{CallStatus, IncompleteReason};
use schemas::chat::FailureKind;
use schemas::contract::Contract;
use schemas::mediator::{Approval, ApprovalRequest};
use schemas::{escape, escape_lines};
use serde_json::{Value, json};

use super::documents::{DocumentArguments, RecordResult, format_document_json, report_document};
use super::error::CommandError;
use super::options::{JobOptions, ModelOptions};
use super::output::{self, Exit, print_to_stderr};

#[derive(Args)]
pub struct Agent {
    /// The task file
    task: PathBuf,
    #[command(flatten)]
    documents: DocumentArguments,
    /// Give each record to a planner of its own, and skip documents that this task has already processed
    #[arg(long)]
    each: bool,
    /// With --each: also act on documents that this task has already processed
    #[arg(long, requires = "each")]
    reprocess: bool,
    /// Exit 1 on this condition
    #[arg(long, value_name = "CONDITION", ignore_case = true)]
    fail_on: Option<FailCondition>,
    /// The file that every tool request is appended to before it happens
    #[arg(long, value_name = "FILE", default_value = "runs/audit.jsonl")]
    audit_log: PathBuf,
    /// Print a line of JSON for each planner
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    jobs: JobOptions,
    #[command(flatten)]
    model: ModelOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum FailCondition {
    /// The mediator refused a call
    Refused,
}

/// Hides the progress bar while the prompt is shown.
struct PromptAboveProgress<'a>(&'a ProgressBar);

impl Approver for PromptAboveProgress<'_> {
    fn request_approval(&self, request: &ApprovalRequest) -> Approval {
        self.0.suspend(|| TerminalApprover.request_approval(request))
    }
}

impl Agent {
    pub fn run(self) -> Result<Exit, CommandError> {
        let task = FileSource::Disk.read_task(&self.task)?;
        let needs_documents = !task.task.policy.has_queries() || self.each || !self.documents.is_empty();
        let own_paths = runtime::Agent::list_own_paths(&task, &self.audit_log);
        let documents =
            if needs_documents { self.documents.list_documents(&own_paths)? } else { DocumentList::default() };
        if needs_documents && documents.list_paths().len() == 0 {
            return Ok(Exit::Done);
        }
        let mut target_sources = task.file.tools.values().flat_map(|tool| tool.target_sources.values().flatten());
        if !needs_documents
            && (task.task.contract.is_some()
                || target_sources.any(|entry| entry.split(':').next() == Some(DOCUMENT_ORIGIN)))
        {
            tracing::warn!(
                "the task refers to documents, and none was given; name files, a directory, or - for standard input"
            );
        }
        let model = self.model.to_model_choice(task.task.model.as_ref()).resolve_greedy()?;
        let bar = output::create_progress_bar("processing", documents.list_paths().len());
        let options = AgentOptions {
            audit_log: &self.audit_log,
            grouping: if self.each { Grouping::Each { reprocess: self.reprocess } } else { Grouping::Together },
            job_count: self.jobs.get_job_count(&model),
            approver: &PromptAboveProgress(&bar),
        };
        let mut exit = Exit::Done;
        runtime::Agent::start(&task, model, options)?.process_documents(
            &documents,
            || bar.inc(1),
            |item| {
                exit = exit.max_severity(get_exit_code(&item, self.fail_on));
                bar.suspend(|| {
                    if self.json {
                        output::print_json(&format_json(&item, task.task.contract.as_ref()))
                    } else {
                        output::print_line(format_text(&item, self.each))
                    }
                })
            },
        )?;
        bar.finish_and_clear();
        print_to_stderr(format_args!("The audit log is {}", format_path(&self.audit_log)));
        Ok(exit)
    }
}

fn get_record(document: &DocumentResult<PlannerInput>) -> RecordResult<'_> {
    document.result.as_ref().map(|input| input.extracted.as_ref())
}

fn get_exit_code(item: &BatchItem, fail_on: Option<FailCondition>) -> Exit {
    let SessionReport { documents, session } = match item {
        BatchItem::Skipped { reason: SkipReason::Interrupted { .. }, .. } => return Exit::Degraded,
        BatchItem::Skipped { .. } => return Exit::Done,
        BatchItem::Session(report) => report,
    };
    let session_exit = session.as_ref().map(|SessionResult { answer, calls, incomplete, .. }| {
        let has_refusal = calls.iter().any(|call| call.status == CallStatus::Refused);
        match answer {
            Err(_) => Exit::Infrastructure,
            _ if has_refusal && fail_on == Some(FailCondition::Refused) => Exit::CheckFailed,
            _ if !incomplete.is_empty() => Exit::Degraded,
            _ => Exit::Done,
        }
    });
    documents
        .iter()
        .map(|document| report_document(&document.path, get_record(document)))
        .chain(session_exit)
        .fold(Exit::Done, Exit::max_severity)
}

/// `answer` is the planner's own text, with placeholders. `untrusted_answer` has the quotes substituted.
fn format_json(item: &BatchItem, contract: Option<&Contract>) -> Value {
    let mut line = json!({"documents": [], "session": null, "calls": [], "answer": null, "incomplete": []});
    let SessionReport { documents, session } = match item {
        BatchItem::Skipped { path, reason } => {
            line["documents"] = json!([reason]);
            line["documents"][0]["file"] = path.to_string_lossy().into();
            return line;
        }
        BatchItem::Session(report) => report,
    };
    line["documents"] =
        documents.iter().map(|document| format_document_json(&document.path, get_record(document), contract)).collect();
    let Some(SessionResult { id, answer, calls, incomplete, summary }) = session else { return line };
    (line["session"], line["calls"], line["incomplete"]) = (json!(id), json!(calls), json!(incomplete));
    match answer {
        Ok(Some(answer)) => line["answer"] = json!(answer),
        Ok(None) => line["out_of_steps"] = json!(true),
        Err(failure) => line["error"] = json!(failure.to_string()),
    }
    if !summary.quotes.is_empty() {
        (line["quotes"], line["untrusted_answer"]) = (json!(summary.quotes), json!(summary.untrusted_answer));
    }
    line
}

fn format_text(item: &BatchItem, is_each: bool) -> String {
    // Printing drops one final line ending.
    let separator = if is_each { "\n\n" } else { "" };
    let SessionReport { documents, session } = match item {
        BatchItem::Skipped { path, reason } => {
            let help = if *reason == SkipReason::InProgress { "" } else { " (--reprocess acts on it again)" };
            return format!("{}: skipped: {reason}{help}", format_path(path));
        }
        BatchItem::Session(report) => report,
    };
    let mut lines = Vec::from_iter(documents.iter().filter_map(|DocumentResult { path, result }| match result {
        Ok(_) => is_each.then(|| format!("{}:", format_path(path))),
        Err(ExtractionError::Rejected(rejection)) => Some(format!("{}: rejected: {rejection}", format_path(path))),
        Err(ExtractionError::Failed(failure)) => Some(format!("{}: error: {failure}", format_path(path))),
    }));
    let Some(SessionResult { answer, calls, incomplete, summary, .. }) = session else {
        return lines.join("\n") + "\nThe planner was not run." + separator;
    };
    for call in calls {
        let reason =
            call.unauthorized.as_ref().or(call.error.as_ref()).map(|reason| format!(" ({reason})")).unwrap_or_default();
        lines.push(escape(&format!("{}: {} {}{reason}", call.status, call.tool, call.arguments)));
        lines.extend(call.help.as_ref().map(|line| escape(&format!("  help: the policy would allow it with {line}"))));
    }
    lines.extend(summary.untrusted_answer.as_deref().map(|answer| escape_lines(answer.trim())));
    let unfinished = incomplete.iter().filter(|reason| **reason != IncompleteReason::InfrastructureFailure);
    lines.extend(unfinished.map(|reason| format!("incomplete: {reason}")));
    if let Err(failure) = answer {
        lines.push(format!("error: {failure}"));
        let has_too_many_records = failure.kind == FailureKind::OverlongPrompt && documents.len() > 1;
        lines.extend(has_too_many_records.then(|| "help: with --each, a planner is given one record at a time".into()));
    }
    lines.join("\n") + separator
}
