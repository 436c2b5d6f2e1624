//! The supervisor's handle to a mediator process, and the client's side of one of its sessions.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use ipc::{Channel, ChannelError};
use jsonl::Log;
use mediator::{Mode, ServerContext, Setup, StartError, StoreFull};
use policy::{Policy, ServerEntry};
use sandbox::{receive_large_message, send_large_message};
use schemas::audit::{Call, IncompleteReason, SessionOrigin};
use schemas::chat::Failure;
use schemas::contract::{Contract, Extracted};
use schemas::mediator::{CallEvent, NewDocument, OpenSessionRequest, SessionRequest, SessionSummary, ToolRequest};
use schemas::planner::{EncodedRecord, PlannerDocument, ToolResult};
use schemas::query::{QueryAnswers, QueryPlan};
use serde::de::DeserializeOwned;

use crate::approver::Approver;
use crate::document::Document;
use crate::error::Error;
use crate::planner_input::PlannerInput;
use crate::service::{Service, get_certificate_variables, to_process_failure};

/// Longer than the mediator needs to stop its MCP servers.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// A running mediator, with any MCP servers.
pub struct MediatorClient {
    service: Service,
    is_live: bool,
    /// The tools that differ from their pins. No call of one is made.
    pub withheld_tools: Vec<String>,
}

/// A sequence of calls that share handles, a call limit and a name in the log. It needs no planner.
pub struct MediatorSession<'a> {
    channel: Channel,
    approver: &'a dyn Approver,
    /// Every request so far, as the log has it.
    pub calls: Vec<Call>,
}

pub struct CallOutcome {
    /// In a session without a tag, never a record: reading `output` is the caller's job.
    pub result: ToolResult,
    /// Present in a session without a tag, if the call completed and its tool has `returns` or a scripted output.
    pub output: Option<Document>,
}

impl MediatorClient {
    /// Starts a mediator whose calls reach real providers. MCP servers start in `directory`.
    pub fn start_live(
        policy: &Policy,
        private_values: &BTreeMap<String, String>,
        directory: &Path,
        audit_log: &Path,
    ) -> Result<Self, Error> {
        let context = build_server_context(policy.get_servers(), directory)?;
        if let Some(parent) = audit_log.parent() {
            std::fs::create_dir_all(parent).map_err(Error::from_storage(parent))?;
        }
        let log = Log::open(audit_log).map_err(Error::from_storage(audit_log))?;
        Self::start_process(policy, private_values, Mode::Live(context), &log)
    }

    /// Starts a mediator whose every call ends at `catcher`.
    pub fn start_contained(
        policy: &Policy,
        private_values: &BTreeMap<String, String>,
        catcher: SocketAddr,
        log: &Log,
    ) -> Result<Self, Error> {
        Self::start_process(policy, private_values, Mode::Contained { catcher }, log)
    }

    fn start_process(
        policy: &Policy,
        private_values: &BTreeMap<String, String>,
        mode: Mode,
        log: &Log,
    ) -> Result<Self, Error> {
        let is_live = matches!(mode, Mode::Live(_));
        let setup = Setup { policy: policy.clone(), private_values: private_values.clone(), mode };
        let (service, result): (_, Result<_, StartError>) =
            Service::start(mediator::ROLE, &get_certificate_variables(), &setup, &[log.as_fd()])?;
        Ok(Self { service, is_live, withheld_tools: result? })
    }

    pub fn open_session<'a>(
        &self,
        request: &OpenSessionRequest,
        approver: &'a dyn Approver,
    ) -> Result<MediatorSession<'a>, Failure> {
        let (channel, mediator_end) = Channel::pair().map_err(to_process_failure(&mediator::ROLE))?;
        self.service.send_message(request, &[mediator_end.as_fd()])?;
        Ok(MediatorSession { channel, approver, calls: Vec::new() })
    }

    pub fn check_alive(&self) -> Result<(), Failure> {
        self.service.check_alive()
    }
}

impl Drop for MediatorClient {
    fn drop(&mut self) {
        if self.is_live {
            self.service.shut_down(SHUTDOWN_TIMEOUT);
        }
    }
}

impl MediatorSession<'_> {
    /// In a session without a tag, moves the record's quotes into the handle store, and returns what a planner may be given.
    pub fn add_record(
        &self,
        contract: &Contract,
        Extracted { record, quotes, dropped_quotes }: Extracted,
    ) -> Result<EncodedRecord, Failure> {
        let first_quote_index = match contract.count_quote_slots() {
            0 => 0,
            slot_count => self.add_to_store(&SessionRequest::AddQuotes { slot_count, quotes, dropped_quotes })?,
        };
        Ok(EncodedRecord { bytes: record.as_bytes().to_vec(), first_quote_index })
    }

    /// Moves all text of `input` into the handle store. `contract` is the task's, and `name` is the file's path.
    pub fn add_document(
        &self,
        name: &str,
        contract: Option<&Contract>,
        PlannerInput { parsed, extracted }: PlannerInput,
    ) -> Result<PlannerDocument, Failure> {
        let record = contract.zip(extracted);
        let Some(parsed) = parsed else {
            return Ok(PlannerDocument {
                handles: None,
                record: record.map(|(contract, extracted)| self.add_record(contract, extracted)).transpose()?,
            });
        };
        let answer =
            record.map(|(contract, extracted)| (contract.clone(), extracted.clone().into(), extracted.dropped_quotes));
        self.add_to_store(&SessionRequest::AddDocument(NewDocument { name: name.into(), parsed, answer }.into()))
    }

    fn add_to_store<Reply: DeserializeOwned>(&self, request: &SessionRequest) -> Result<Reply, Failure> {
        self.send_request::<Option<Reply>>(request)?.ok_or_else(|| to_process_failure(&mediator::ROLE)(StoreFull))
    }

    pub fn log_origin(&self, origin: SessionOrigin) -> Result<(), Failure> {
        self.send_request(&SessionRequest::LogOrigin(origin))
    }

    /// For a session that has no queries. It would reject every answer of one.
    pub fn call_tool(&mut self, request: ToolRequest) -> Result<CallOutcome, Failure> {
        self.call_tool_with(request, || Ok(()), |_| Ok(QueryAnswers::default()))
    }

    /// Runs `before_dispatch` once a call that is not read-only is authorized for a live provider. If that fails, the call is not made, and
    /// the session cannot be used again. `answer_query` runs the workers of a `query` or of a tool's `returns`.
    pub fn call_tool_with<E: From<Failure>>(
        &mut self,
        request: ToolRequest,
        mut before_dispatch: impl FnMut() -> Result<(), E>,
        mut answer_query: impl FnMut(&QueryPlan) -> Result<QueryAnswers, Failure>,
    ) -> Result<CallOutcome, E> {
        self.channel.send(&SessionRequest::Call(request)).map_err(to_failure)?;
        let mut query_result = Ok(());
        let (result, has_output) = loop {
            match self.channel.receive().map_err(to_failure)? {
                CallEvent::Logged(entry) => {
                    entry.apply_to(&mut self.calls).expect("the mediator logs each call's events in order")
                }
                CallEvent::ApprovalRequired(request) => {
                    self.channel.send(&self.approver.request_approval(&request)).map_err(to_failure)?
                }
                CallEvent::ReadyToDispatch => {
                    before_dispatch().inspect_err(|_| _ = self.channel.shut_down_writing())?;
                    self.channel.send(&()).map_err(to_failure)?;
                }
                CallEvent::QueryRequired => {
                    // After a failure the call still finishes, so that the session can be closed and logged.
                    let answers = answer_query(&receive_large_message(&self.channel).map_err(to_failure)?);
                    let answers = answers.map_err(|failure| query_result = Err(failure)).unwrap_or_default();
                    send_large_message(&self.channel, &answers).map_err(to_failure)?;
                }
                CallEvent::Finished { result, has_output } => break (result, has_output),
            }
        };
        query_result?;
        let output = has_output.then(|| self.channel.receive_with()).transpose().map_err(to_failure)?;
        Ok(CallOutcome {
            result,
            output: output.map(|((), [descriptor])| Document::from_descriptor(descriptor, "txt")),
        })
    }

    /// Logs any `incomplete` reasons, and returns the session's quotes with `answer` rendered for a person.
    pub fn close_session(
        &self,
        answer: Option<String>,
        incomplete: Vec<IncompleteReason>,
    ) -> Result<SessionSummary, Failure> {
        self.send_request(&SessionRequest::Close { answer, incomplete })
    }

    fn send_request<Reply: DeserializeOwned>(&self, request: &SessionRequest) -> Result<Reply, Failure> {
        self.channel.send(request).and_then(|()| self.channel.receive()).map_err(to_failure)
    }
}

/// Fails if a variable that a server's `env` names is not set.
pub(crate) fn build_server_context(
    servers: &BTreeMap<String, ServerEntry>,
    directory: &Path,
) -> Result<ServerContext, Error> {
    let mut environment = BTreeMap::new();
    for (server, entry) in servers {
        if let Some(variable) = entry.env.iter().find(|variable| std::env::var(variable).is_err()) {
            return Err(Error::MissingServerVariable { server: server.clone(), variable: variable.clone() });
        }
        environment.extend(entry.list_variables().filter_map(|name| Some((name.into(), std::env::var(name).ok()?))));
    }
    Ok(ServerContext {
        directory: std::path::absolute(Path::new(".").join(directory)).map_err(Error::from_storage(directory))?,
        environment,
    })
}

fn to_failure(error: ChannelError) -> Failure {
    to_process_failure(&mediator::ROLE)(error)
}
