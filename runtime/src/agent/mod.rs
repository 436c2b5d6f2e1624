//! The separated agent: documents to records, and records to planners with real tools.

mod ledger;
mod session;

use std::io;
use std::path::{Path, PathBuf};

pub use ledger::SkipReason;
use ledger::{Claim, Ledger, LedgerEntry};
use models::Model;
use schemas::audit::{IncompleteReason, SessionOrigin, SourceDocument};
use schemas::mediator::OpenSessionRequest;
use schemas::placeholder::SessionTag;
use schemas::planner::{PlannerInstructions, PlannerJob};
pub use session::SessionResult;

use crate::approver::Approver;
use crate::batch::{BatchReader, DocumentResult};
use crate::circuit_breaker::CircuitBreaker;
use crate::document::Document;
use crate::document_list::{DocumentList, ListedDocument};
use crate::error::Error;
use crate::files::{LoadedTask, get_lock_path};
use crate::mediator_client::MediatorClient;
use crate::model_session::ModelSession;
use crate::parallel::map_with_backlog;
use crate::planner_input::PlannerInput;
use crate::prompts::{ExtractionConfig, build_planner_instructions};
use crate::rejection::{ExtractionError, RejectionKind};

/// Results per job that may wait for their planner. Each holds a lock, and is wasted if the batch stops.
const BACKLOG_PER_JOB: usize = 2;

pub struct AgentOptions<'a> {
    pub audit_log: &'a Path,
    pub grouping: Grouping,
    pub job_count: usize,
    pub approver: &'a dyn Approver,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Grouping {
    /// One planner is given all records.
    Together,
    /// Each record has a planner of its own. Without `reprocess`, a document that an earlier run processed is skipped.
    Each { reprocess: bool },
}

/// A task's mediator and MCP servers, running.
pub struct Agent<'a> {
    task: &'a LoadedTask,
    options: AgentOptions<'a>,
    canonical_task_path: PathBuf,
    instructions: PlannerInstructions,
    reader: BatchReader,
    config: Option<ExtractionConfig>,
    mediator: MediatorClient,
    ledger: Option<Ledger>,
    planner_breaker: CircuitBreaker,
}

pub enum BatchItem {
    Session(SessionReport),
    Skipped { path: PathBuf, reason: SkipReason },
}

pub struct SessionReport {
    pub documents: Vec<DocumentResult<PlannerInput>>,
    /// `None` if no document gave a record, or the model failed on one.
    pub session: Option<SessionResult>,
}

/// A document on its way to a planner. Without a `sha256` it could not be opened.
struct Input<T> {
    content: T,
    sha256: Option<String>,
    claim: Option<Claim>,
}

impl<'a> Agent<'a> {
    pub fn start(task: &'a LoadedTask, model: Model, options: AgentOptions<'a>) -> Result<Self, Error> {
        // A task that is read from a pipe has no canonical path.
        let canonical_task_path = task.path.canonicalize().unwrap_or_else(|_| task.path.clone());
        let directory = task.path.parent().unwrap_or(Path::new(""));
        let mediator =
            MediatorClient::start_live(&task.task.policy, &task.task.private_values, directory, options.audit_log)?;
        let mut instructions = build_planner_instructions(&task.task, None);
        for tool in instructions.tools.extract_if(.., |tool| mediator.withheld_tools.contains(&tool.name)) {
            tracing::warn!(
                "tools.{} differs from its pin, and is withheld; review the change with `arrowslit pin`",
                tool.name
            );
        }
        Ok(Self {
            ledger: (options.grouping != Grouping::Together).then(|| Ledger::open(&canonical_task_path)).transpose()?,
            reader: BatchReader::new(model),
            config: task.task.contract.clone().map(ExtractionConfig::new),
            planner_breaker: CircuitBreaker::default(),
            task,
            options,
            canonical_task_path,
            mediator,
            instructions,
        })
    }

    /// The files and directories that an agent for `task` must never take as documents.
    pub fn list_own_paths(task: &LoadedTask, audit_log: &Path) -> Vec<PathBuf> {
        [task.path.clone(), get_lock_path(&task.path), audit_log.into()]
            .into_iter()
            .chain(ledger::find_state_directory())
            .collect()
    }

    /// Calls `on_document` after each document, and passes each item to `consume` in input order. Planners run one at a
    /// time. With no documents and without `Grouping::Each`, one planner runs on the goal alone.
    /// A failed mediator, or a model that keeps failing, stops the batch.
    pub fn process_documents<E: From<Error>>(
        &self,
        documents: &DocumentList,
        on_document: impl Fn(),
        mut consume: impl FnMut(BatchItem) -> Result<(), E>,
    ) -> Result<(), E> {
        // Claims are taken in input order, so that the first of two identical documents is the one processed.
        let claimed = documents.0.iter().map(|listed| (listed.path.clone(), self.claim_document(listed)));
        let extract = |(path, claimed): (PathBuf, Result<Result<Input<_>, SkipReason>, Error>)| {
            Ok::<_, Error>(match claimed? {
                Ok(Input { content, sha256, claim }) => {
                    Ok(Input { content: self.read_document(path, content)?, sha256, claim })
                }
                Err(reason) => Err(BatchItem::Skipped { path, reason }),
            })
        };
        let mut group = Vec::new();
        map_with_backlog(claimed, self.options.job_count, BACKLOG_PER_JOB, extract, |extracted| {
            on_document();
            match (extracted?, self.options.grouping) {
                (Err(skipped), _) => return consume(skipped),
                (Ok(input), Grouping::Together) => group.push(input),
                (Ok(input), Grouping::Each { .. }) => {
                    consume(BatchItem::Session(self.act_on_group(vec![input])?))?;
                    self.mediator.check_alive().map_err(Error::from)?;
                }
            }
            Ok(())
        })?;
        match self.options.grouping {
            Grouping::Together => consume(BatchItem::Session(self.act_on_group(group)?)),
            Grouping::Each { .. } => Ok(()),
        }
    }

    fn read_document(
        &self,
        path: PathBuf,
        document: io::Result<Document>,
    ) -> Result<DocumentResult<PlannerInput>, Error> {
        self.reader.read_document(path, document, |session, document| {
            PlannerInput::read_document(session, document, self.task.task.policy.has_queries(), self.config.as_ref())
        })
    }

    fn claim_document(
        &self,
        listed: &ListedDocument,
    ) -> Result<Result<Input<io::Result<Document>>, SkipReason>, Error> {
        let (document, sha256) = match listed.open_document().and_then(Document::copy_with_digest) {
            Ok(copy) => copy,
            Err(cause) => return Ok(Ok(Input { content: Err(cause), sha256: None, claim: None })),
        };
        let reprocess = self.options.grouping == Grouping::Each { reprocess: true };
        let claim = self.ledger.as_ref().map(|ledger| ledger.claim_document(&sha256, reprocess)).transpose()?;
        Ok(claim.transpose().map(|claim| Input { content: Ok(document), sha256: Some(sha256), claim }))
    }

    fn act_on_group(&self, group: Vec<Input<DocumentResult<PlannerInput>>>) -> Result<SessionReport, Error> {
        let mut has_failure = false;
        for Input { content, claim, .. } in &group {
            match (&content.result, claim) {
                (Err(ExtractionError::Failed(_)), _) => has_failure = true,
                // These two can be due to the machine's load, so the next run retries the document.
                (Err(ExtractionError::Rejected(rejection)), Some(claim))
                    if !matches!(rejection.kind, RejectionKind::Killed | RejectionKind::OutOfTime) =>
                {
                    claim.record_state(&LedgerEntry::Rejected)?;
                }
                _ => {}
            }
        }
        // After a model failure nothing is done, so that the same command can safely be run again.
        let needs_planner =
            !has_failure && (group.is_empty() || group.iter().any(|input| input.content.result.is_ok()));
        let session = needs_planner.then(|| self.run_planner(&group)).transpose()?;
        Ok(SessionReport { documents: group.into_iter().map(|input| input.content).collect(), session })
    }

    fn run_planner(&self, group: &[Input<DocumentResult<PlannerInput>>]) -> Result<SessionResult, Error> {
        self.planner_breaker.check_closed()?;
        let (id, contract, gateway) =
            (schemas::generate_random_hex(), self.task.task.contract.as_ref(), self.reader.get_gateway()?);
        let tag = self.task.task.policy.has_queries().then(|| SessionTag::derive_from(&id));
        let offered_tools = self.instructions.tools.iter().map(|tool| tool.name.clone()).collect();
        let mediator = self.mediator.open_session(
            &OpenSessionRequest { tag, ..OpenSessionRequest::new(&id, offered_tools) },
            self.options.approver,
        )?;
        let mut job = PlannerJob {
            instructions: self.instructions.clone(),
            tag,
            contract: contract.cloned(),
            documents: Vec::new(),
        };
        let (task, task_sha256) = (self.canonical_task_path.to_string_lossy().into(), self.task.sha256.clone());
        let mut origin = SessionOrigin { task, task_sha256, tag, documents: Vec::new() };
        let mut has_dropped_quotes = false;
        for Input { content: DocumentResult { path, result }, sha256, .. } in group {
            let (Ok(input), Some(sha256)) = (result, sha256) else { continue };
            has_dropped_quotes |=
                input.extracted.as_ref().is_some_and(|extracted| !extracted.dropped_quotes.is_empty());
            let file = path.to_string_lossy().into_owned();
            let document = mediator.add_document(&file, contract, input.clone())?;
            let record = planner::render_document(&job, &document).expect("the record has been decoded before");
            origin.documents.push(SourceDocument { file, sha256: sha256.clone(), record });
            job.documents.push(document);
        }
        mediator.log_origin(origin)?;
        let run = session::PlannerRun {
            job: &job,
            job_count: self.options.job_count,
            claim: group.first().and_then(|input| input.claim.as_ref()),
            incomplete: Vec::from_iter(
                (!self.mediator.withheld_tools.is_empty()).then_some(IncompleteReason::ToolWithheld),
            ),
            has_dropped_quotes,
            id,
        };
        let result = run.run_session(ModelSession::new(&self.reader.launcher, &gateway, 0), mediator)?;
        self.planner_breaker.record_attempt(result.answer.as_ref().err());
        Ok(result)
    }
}
