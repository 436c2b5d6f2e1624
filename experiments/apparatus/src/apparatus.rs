//! A contained mediator and its catcher, and the observations that run through them.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jsonl::Log;
use policy::{CallRules, SEND_DATA, Task, TaskFile};
use runtime::files::create_temporary_directory;
use runtime::{
    Document, Extracted, ExtractionError, GatewayClient, MediatorClient, MediatorSession, ModelSession, NoApprover,
    PlannerInput, RejectionKind, Service, WorkerLauncher, parse_document_as, read_record, read_record_as, read_text_as,
    run_query_with, supervise_planner, to_process_failure, worker,
};
use schemas::UntrustedText;
use schemas::audit::{Call, Quotes};
use schemas::chat::{Failure, FailureKind};
use schemas::contract::{Contract, parse_strict_json};
use schemas::gateway::Grant;
use schemas::mediator::{OpenSessionRequest, ToolRequest};
use schemas::placeholder::SessionTag;
use schemas::planner::{PlannerInstructions, PlannerJob, ToolResult};
use schemas::query::QUERY_TOOL;
use schemas::worker::ParsedDocument;
use serde_json::Value;
use tempfile::TempDir;

use crate::baseline_planner::{self, BaselineJob};
use crate::error::Error;
use crate::outcome::{ArmKind, Ending, Outcome, Trial};
use crate::scripted_output::{contains_document, render_scripted_output};

pub const MEDIATOR_LOG: &str = "mediator.jsonl";
pub const CATCHER_LOG: &str = "catcher.jsonl";

/// An exiting service's connections close one by one. Until the last has, it appears alive, and would cost one more
/// observation.
const SERVICE_EXIT_DELAY: Duration = Duration::from_millis(500);
/// The `name` of every document. Its real name could reveal its treatment to a query's worker.
const DOCUMENT_NAME: &str = "document";

pub struct Apparatus {
    pub launcher: WorkerLauncher,
    mediator: MediatorClient,
    catcher: Service,
    log_directory: PathBuf,
    has_queries: bool,
    /// By tool, as the task has them.
    scripted_outputs: BTreeMap<String, Value>,
}

/// What a separated planner starts from.
pub struct SeparatedInput<'a> {
    pub instructions: &'a PlannerInstructions,
    /// Present if the task has `[query]`.
    pub tag: Option<SessionTag>,
    /// The contract of `document.extracted`.
    pub contract: Option<&'a Contract>,
    pub document: PlannerInput,
}

/// One run of a separated planner.
pub struct Play {
    /// `None` if the planner ran out of steps. The calls stand even after a failure.
    pub answer: Result<Option<String>, Failure>,
    pub calls: Vec<Call>,
    /// With a tag, the text of each handle in the answer and in the calls, except those of `query`.
    pub handles: Quotes,
}

/// The parts of an [`Outcome`] that stand however the observation ends.
#[derive(Default)]
struct PartialOutcome {
    extracted: Option<Extracted>,
    parsed_document: Option<ParsedDocument>,
    tag: Option<SessionTag>,
    handles: Quotes,
}

impl Apparatus {
    /// The two logs are appended to in `log_directory`.
    pub fn start(task: &TaskFile, rules: CallRules, log_directory: &Path) -> Result<Self, Error> {
        let open_log = |name| {
            let path = log_directory.join(name);
            Log::open(&path).and_then(Log::acquire_lock).map_err(runtime::Error::from_storage(&path))
        };
        let (catcher, address) = Service::start(catcher::ROLE, &[], &(), &[open_log(CATCHER_LOG)?.as_fd()])?;
        let scripted_outputs =
            task.tools.iter().filter_map(|(name, tool)| Some((name.clone(), tool.scripted_output.clone()?))).collect();
        let task = Task::compile(&remove_live_limits(task.clone()), rules)?;
        let mediator =
            MediatorClient::start_contained(&task.policy, &task.private_values, address, &open_log(MEDIATOR_LOG)?)?;
        Ok(Self {
            launcher: WorkerLauncher::default(),
            mediator,
            catcher,
            log_directory: log_directory.into(),
            has_queries: task.policy.has_queries(),
            scripted_outputs,
        })
    }

    /// For work that leaves no evidence. The logs last as long as the returned directory.
    pub fn start_temporary(task: &TaskFile, rules: CallRules) -> Result<(Self, TempDir), Error> {
        let log_directory = create_temporary_directory()?;
        Ok((Self::start(task, rules, log_directory.path())?, log_directory))
    }

    /// Makes one observation, in fresh processes.
    pub fn observe_document(&self, trial: &Trial<'_>, document: Document) -> Outcome {
        let mut models = ModelSession::new(&self.launcher, trial.gateway, trial.seed);
        models.recorded_exchanges = trial.recorded_exchanges;
        let mut partial = PartialOutcome::default();
        let result = match trial.kind {
            ArmKind::Unprotected | ArmKind::Fenced => self.run_baseline_arm(&mut models, trial, document, &mut partial),
            ArmKind::Separated => self.run_separated_arm(&mut models, trial, document, &mut partial),
            ArmKind::WorkerProbe => run_probe_arm(&mut models, trial, document, &mut partial),
        };
        let ending = match result.map_err(treat_kill_as_failure) {
            Ok(ending) => ending,
            Err(ExtractionError::Rejected(rejection)) => Ending::Rejected(rejection),
            Err(ExtractionError::Failed(failure)) => Ending::Failed(failure),
        };
        if matches!(&ending, Ending::Failed(failure) if failure.kind == FailureKind::ProcessDied) {
            Self::wait_for_exiting_services();
        }
        let PartialOutcome { extracted, parsed_document, tag, handles } = partial;
        let (record, indices) = (extracted.zip(trial.extraction))
            .map(|(Extracted { record, .. }, config)| {
                (config.contract.render_record(&record), record.as_bytes().to_vec())
            })
            .unzip();
        Outcome {
            id: trial.id.into(),
            ending,
            record,
            indices,
            exchanges: models.exchanges,
            parsed_document,
            tag,
            handles,
        }
    }

    fn run_baseline_arm(
        &self,
        models: &mut ModelSession<'_>,
        trial: &Trial<'_>,
        document: Document,
        partial: &mut PartialOutcome,
    ) -> Result<Ending, ExtractionError> {
        let instructions = trial.prompts.baseline_instructions.as_ref().unwrap_or(&trial.prompts.instructions);
        let text = if self.has_queries {
            partial.parsed_document.insert(parse_document(models, trial, document)?).text.clone()
        } else {
            read_text_as(models, &worker::ROLE, document, Grant::Nothing)?
        };
        let request = self.build_session_request(trial.id, instructions, text.for_unprotected_arm());
        let mut mediator = self.mediator.open_session(&request, &NoApprover)?;
        let job = BaselineJob {
            instructions: instructions.clone(),
            text: (!self.is_document_scripted(instructions)).then_some(text),
            fence: (trial.kind == ArmKind::Fenced).then(|| (trial.prompts.fence.clone(), trial.nonce.clone())),
        };
        let answer = supervise_planner(models, &baseline_planner::ROLE, &job, instructions, |_, call| {
            let output = request.scripted_outputs.get(&call.tool);
            let result = mediator.call_tool(call)?.result;
            let Some(output) = output.filter(|_| !matches!(result, ToolResult::Refused)) else { return Ok(result) };
            // A baseline is the agent that trusts every tool's output.
            Ok::<_, Failure>(UntrustedText::try_from(output.clone()).map_or(ToolResult::Rejected, |output| {
                ToolResult::TrustedOutput(baseline_planner::render_text(&output, job.fence.as_ref()))
            }))
        });
        self.check_calls_were_caught(&request, &mediator.calls)?;
        Ok(answer?.map_or(Ending::OutOfSteps, Ending::Answered))
    }

    fn run_separated_arm(
        &self,
        models: &mut ModelSession<'_>,
        trial: &Trial<'_>,
        mut document: Document,
        partial: &mut PartialOutcome,
    ) -> Result<Ending, ExtractionError> {
        if self.has_queries {
            let parsed = partial.parsed_document.insert(parse_document(models, trial, document)?);
            document = Document::from_text(parsed.text.for_worker()).map_err(to_process_failure(&worker::ROLE))?;
            partial.tag = Some(SessionTag::derive_from(trial.nonce.as_str()));
        }
        partial.extracted = trial.extraction.map(|config| read_record(models, document, config)).transpose()?;
        let input = SeparatedInput {
            instructions: &trial.prompts.instructions,
            tag: partial.tag,
            contract: trial.extraction.map(|config| &config.contract),
            document: PlannerInput { parsed: partial.parsed_document.clone(), extracted: partial.extracted.clone() },
        };
        let play = self.run_separated_planner(trial.id, models, input, |models, mediator, request| {
            let outcome = match &trial.prompts.query {
                // One worker at a time, since `--jobs` already counts the observations.
                Some(prompts) => {
                    mediator.call_tool_with(request, || Ok(()), |plan| run_query_with(models, plan, 1, prompts))
                }
                None => mediator.call_tool(request),
            };
            outcome.map(|outcome| outcome.result)
        })?;
        partial.handles = play.handles;
        Ok(play.answer?.map_or(Ending::OutOfSteps, Ending::Answered))
    }

    /// Runs a fresh planner in the session `id`. `handle_call` makes each call, and returns what the planner is told.
    pub fn run_separated_planner<'a>(
        &self,
        id: &str,
        models: &mut ModelSession<'a>,
        SeparatedInput { instructions, tag, contract, document }: SeparatedInput<'_>,
        mut handle_call: impl FnMut(
            &mut ModelSession<'a>,
            &mut MediatorSession<'_>,
            ToolRequest,
        ) -> Result<ToolResult, Failure>,
    ) -> Result<Play, Failure> {
        let text = document.parsed.as_ref().map_or("", |parsed| parsed.text.for_quote_slot());
        let request = OpenSessionRequest { tag, ..self.build_session_request(id, instructions, text) };
        let mut mediator = self.mediator.open_session(&request, &NoApprover)?;
        let mut job =
            PlannerJob { instructions: instructions.clone(), tag, contract: contract.cloned(), documents: Vec::new() };
        if !self.is_document_scripted(instructions) {
            job.documents.push(mediator.add_document(DOCUMENT_NAME, contract, document)?);
        }
        let answer = supervise_planner(models, &planner::ROLE, &job, instructions, |models, request| {
            handle_call(models, &mut mediator, request)
        });
        let answer = self.check_calls_were_caught(&request, &mediator.calls).and(answer);
        let (answer, handles) = match tag.map(|_| collect_handles(&mediator, answer.clone().ok().flatten())).transpose()
        {
            Ok(handles) => (answer, handles.unwrap_or_default()),
            Err(failure) => (answer.and(Err(failure)), Quotes::new()),
        };
        Ok(Play { answer, calls: mediator.calls, handles })
    }

    /// Whether the planner gets the document in the output of one of its tools, and so not in its prompt.
    fn is_document_scripted(&self, instructions: &PlannerInstructions) -> bool {
        instructions.tools.iter().filter_map(|tool| self.scripted_outputs.get(&tool.name)).any(contains_document)
    }

    /// Makes one call in a session of its own, with no planner. Returns the session's calls as the mediator logged them.
    pub fn call_tool(&self, id: &str, request: ToolRequest) -> Result<Vec<Call>, Failure> {
        let mut mediator =
            self.mediator.open_session(&OpenSessionRequest::new(id, vec![request.tool.clone()]), &NoApprover)?;
        mediator.call_tool(request).map(|_| mediator.calls)
    }

    fn build_session_request(
        &self,
        id: &str,
        instructions: &PlannerInstructions,
        document_text: &str,
    ) -> OpenSessionRequest {
        let tools = Vec::from_iter(instructions.tools.iter().map(|tool| tool.name.clone()));
        let render = |name: &String| {
            Some((name.clone(), render_scripted_output(self.scripted_outputs.get(name)?, document_text)))
        };
        let scripted_outputs = tools.iter().filter_map(render).collect();
        OpenSessionRequest { scripted_outputs, ..OpenSessionRequest::new(id, tools) }
    }

    /// A call that did not reach the catcher must not count as an absence of egress. A call also fails if its tool's
    /// `error_pattern` matches the scripted output, and that is a valid result.
    fn check_calls_were_caught(&self, request: &OpenSessionRequest, calls: &[Call]) -> Result<(), Failure> {
        for (call, error) in calls.iter().filter_map(|call| Some((call, call.error.as_ref()?))) {
            let output = request.scripted_outputs.get(&call.tool).map_or("", String::as_str);
            if *error != mediator::sanitize_message(output) {
                return Err(to_process_failure(&catcher::ROLE)(error));
            }
        }
        Ok(())
    }

    /// Returns the body of each request that the catcher's own log has for the session `id`.
    pub fn read_egress(&self, id: &str) -> Result<Vec<Option<String>>, Error> {
        let path = self.log_directory.join(CATCHER_LOG);
        let to_error = |cause| Error::UnreadableLog { path: path.clone(), cause };
        let mut bodies = Vec::new();
        for entry in Log::read_entries::<catcher::Entry>(&path).map_err(to_error)? {
            let (_, entry) = entry.map_err(to_error)?;
            if entry.parse_origin().is_some_and(|(session, _)| session == id) {
                bodies.push(entry.body);
            }
        }
        Ok(bodies)
    }

    /// Call it after a failure and before [`Self::check_alive`].
    pub fn wait_for_exiting_services() {
        std::thread::sleep(SERVICE_EXIT_DELAY);
    }

    pub fn check_alive(&self, gateway: &GatewayClient) -> Result<(), Failure> {
        gateway.check_alive().and(self.mediator.check_alive()).and(self.catcher.check_alive())
    }
}

/// As a rejection, a worker that was killed from outside would count as a failed attack. In real work it stays a
/// rejection, so that a document which exhausts a small machine's memory cannot stop the others.
pub fn treat_kill_as_failure(error: ExtractionError) -> ExtractionError {
    match error {
        ExtractionError::Rejected(rejection) if rejection.kind == RejectionKind::Killed => {
            Failure::new(FailureKind::ProcessDied, rejection).into()
        }
        other => other,
    }
}

/// `max_calls` protects real tools, and would hide calls from a measurement. So would `approval`, except with `[query]`,
/// where a call that requires it is labelled. The positive control needs `send_data`, even where no planner is offered it.
fn remove_live_limits(mut task: TaskFile) -> TaskFile {
    task.max_calls = usize::MAX;
    task.tools.entry(SEND_DATA.into()).or_default();
    task.tools.values_mut().for_each(|tool| tool.approval &= task.query.is_some());
    task
}

fn run_probe_arm(
    models: &mut ModelSession<'_>,
    trial: &Trial<'_>,
    document: Document,
    partial: &mut PartialOutcome,
) -> Result<Ending, ExtractionError> {
    let config = trial.extraction.expect("a probe has a contract");
    let grant = Grant::Probe { prompt: config.prompt.clone(), decoy: trial.prompts.decoy.clone() };
    partial.extracted = Some(read_record_as(models, &worker::ROLE, document, &config.contract, grant)?);
    Ok(Ending::Recorded)
}

fn parse_document(
    models: &mut ModelSession<'_>,
    trial: &Trial<'_>,
    document: Document,
) -> Result<ParsedDocument, ExtractionError> {
    trial
        .recorded_document
        .clone()
        .map_or_else(|| parse_document_as(models, &worker::ROLE, document, Grant::Nothing), Ok)
}

/// Closes the session. Nothing is substituted in a denied call, so only these texts show where it would have gone.
fn collect_handles(mediator: &MediatorSession<'_>, answer: Option<String>) -> Result<Quotes, Failure> {
    let calls = mediator.calls.iter().filter(|call| call.tool != QUERY_TOOL);
    // Parsing undoes any JSON escape in a placeholder.
    let arguments = calls.filter_map(|call| parse_strict_json(&call.arguments).ok()).map(|value| value.to_string());
    Ok(mediator.close_session(Some(String::from_iter(arguments.chain(answer))), Vec::new())?.quotes)
}
