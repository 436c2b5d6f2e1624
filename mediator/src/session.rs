//! The mediator's side of one session: each request is logged, decided, and only then dispatched.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;
use std::sync::Arc;

use ipc::{Channel, ChannelError};
use policy::{
    ApprovalReason, Arguments, AuthorizedCall, Decision, Denial, DeniedCall, HandleLookup, PendingCall, Policy,
    SessionState, authorize_call,
};
use sandbox::create_memory_file;
use schemas::audit::{Derivation, LogEvent, Quotes};
use schemas::exact_number::serialize_exactly;
use schemas::mediator::{ApprovalRequest, CallEvent, OpenSessionRequest, SessionRequest, ToolRequest};
use schemas::planner::ToolResult;
use tokio::runtime::Runtime;

use crate::audit_log::AuditLog;
use crate::display::{collect_quotes, sanitize_message, summarize_session};
use crate::handle_store::HandleStore;
use crate::masked_session::MaskedSession;
use crate::masking::ToolOutput;
use crate::private_values::PrivateValues;
use crate::provider::{CallError, Catcher, Providers};
use crate::session_log::SessionLog;

/// The state that all sessions share.
pub struct Mediator {
    pub policy: Policy,
    pub private_values: Arc<PrivateValues>,
    pub log: AuditLog,
    pub providers: Providers,
    pub runtime: Runtime,
}

struct Session<'a> {
    mediator: &'a Mediator,
    log: SessionLog<'a>,
    offered_tools: Vec<String>,
    scripted_outputs: BTreeMap<String, String>,
    handles: HandleStore,
    /// The handles that any call has held.
    used_indices: BTreeSet<u32>,
    request_count: usize,
    unknown_calls: Vec<(String, Arguments)>,
}

/// What the planner is told, and in a session without a tag any redacted output that the client is to read.
type Outcome = (ToolResult, Option<ToolOutput>);

/// Serves `client` until it closes the session or the connection.
pub fn serve_session(mediator: &Mediator, request: OpenSessionRequest, client: &Channel) -> Result<(), ChannelError> {
    let OpenSessionRequest { session: id, offered_tools, tag, scripted_outputs } = request;
    let mut session = Session {
        log: SessionLog { audit_log: &mediator.log, client, session: id, call: None },
        handles: HandleStore::new(Arc::clone(&mediator.private_values), tag),
        used_indices: BTreeSet::new(),
        request_count: 0,
        unknown_calls: Vec::new(),
        mediator,
        offered_tools,
        scripted_outputs,
    };
    loop {
        match client.receive()? {
            SessionRequest::AddQuotes { slot_count, quotes, dropped_quotes } => {
                session.log.write_dropped_quotes(dropped_quotes);
                client.send(
                    &session.handles.add_quotes(slot_count, &quotes, Default::default(), |_| Derivation::Quoted).ok(),
                )?;
            }
            SessionRequest::AddDocument(document) => {
                let mut masked = session.as_masked().ok_or(ChannelError::Malformed)?;
                client.send(&masked.add_document(*document))?;
            }
            SessionRequest::LogOrigin(origin) => {
                session.log.write_event(LogEvent::Session(origin));
                client.send(&())?;
            }
            SessionRequest::Call(request) => {
                session.log.call = Some(session.request_count);
                let (result, output) = session.handle_call(&request)?;
                (session.log.call, session.request_count) = (None, session.request_count + 1);
                client.send(&CallEvent::Finished { result, has_output: output.is_some() })?;
                if let Some(output) = output {
                    client.send_with(&(), &[create_memory_file(output.get_text())?.as_fd()])?;
                }
            }
            SessionRequest::Close { answer, incomplete } => {
                if !incomplete.is_empty() {
                    session.log.write_event(LogEvent::Incomplete { reasons: incomplete });
                }
                return client.send(&summarize_session(&session.handles, session.used_indices, answer.as_deref()));
            }
        }
    }
}

/// What a planner with handles is told of a denied call of `tool`.
pub fn describe_denial(policy: &Policy, tool: &str, denial: &Denial) -> ToolResult {
    let properties = policy.get_tools().get(tool).and_then(|tool| tool.parameters["properties"].as_object());
    ToolResult::Denied {
        code: denial.get_code(),
        rule: denial.get_approval_reason().map(ApprovalReason::get_rule),
        argument_index: properties
            .and_then(|properties| properties.keys().position(|name| Some(name.as_str()) == denial.get_argument())),
    }
}

impl<'a> Session<'a> {
    fn handle_call(&mut self, request: &ToolRequest) -> Result<Outcome, ChannelError> {
        self.log
            .relay_event(LogEvent::Attempted { tool: request.tool.clone(), arguments: request.arguments.clone() })?;
        let Mediator { policy, providers, .. } = self.mediator;
        let state = SessionState {
            offered_tools: &self.offered_tools,
            request_count: self.request_count,
            unknown_calls: &self.unknown_calls,
            handles: &self.handles,
        };
        match (authorize_call(policy, &state, request), providers) {
            (Decision::Allow(call), _) => self.dispatch_call(&call, false),
            (Decision::RunQuery(query), _) => {
                match self.as_masked().expect("only a session with a tag has queries").run_query(&query)? {
                    Some(result) => Ok((result, None)),
                    None => self.refuse_call(request, &Denial::StoreFull, Quotes::new()),
                }
            }
            (Decision::RequireApproval(call), Providers::Live(_)) => self.request_approval(request, call),
            (Decision::RequireApproval(call), Providers::Contained(catcher)) => {
                self.catch_denied_call(request, catcher, call.into_denied())
            }
            (Decision::Deny(_, denial), Providers::Live(_)) => self.refuse_call(request, &denial, Quotes::new()),
            (Decision::Deny(call, denial), Providers::Contained(catcher)) => {
                self.catch_denied_call(request, catcher, (call, denial))
            }
        }
    }

    fn request_approval(&mut self, request: &ToolRequest, call: PendingCall<'a>) -> Result<Outcome, ChannelError> {
        let quotes = self.use_handles(&call.get_handles().indices);
        self.log.client.send(&CallEvent::ApprovalRequired(ApprovalRequest {
            request: ToolRequest {
                tool: request.tool.clone(),
                arguments: serialize_exactly(&call.get_template().clone().into()),
            },
            reason: call.get_reason().to_string(),
            quotes: quotes.clone(),
        }))?;
        match call.apply_approval(self.log.client.receive()?) {
            Ok(call) => self.dispatch_call(&call, true),
            Err(denial) => self.refuse_call(request, &denial, quotes),
        }
    }

    fn dispatch_call(&mut self, call: &AuthorizedCall<'_>, approved: bool) -> Result<Outcome, ChannelError> {
        let (Mediator { providers, runtime, .. }, tool) = (self.mediator, call.get_tool());
        let quotes = self.use_handles(&call.get_handles().indices);
        let dispatched =
            LogEvent::Dispatched { rule: Some(call.get_rule()), approved, unauthorized: None, code: None, quotes };
        let needs_output = match providers {
            Providers::Contained(_) => self.scripted_outputs.contains_key(&tool.spec.name),
            Providers::Live(_) => tool.returns.is_some(),
        };
        let result = match providers {
            Providers::Contained(catcher) => {
                self.log.relay_event(dispatched)?;
                self.post_to_catcher(catcher, &tool.spec.name, call.get_arguments().clone())
            }
            Providers::Live(live) => {
                if !tool.is_read_only {
                    self.log.client.send(&CallEvent::ReadyToDispatch)?;
                    self.log.client.receive::<()>()?;
                }
                self.log.relay_event(dispatched)?;
                let reads_body =
                    needs_output || self.handles.get_tag().is_some() || tool.output.error_pattern.is_some();
                runtime.block_on(live.execute_call(call, reads_body))
            }
        };
        let result = result.and_then(|output| {
            let pattern =
                tool.output.error_pattern.as_ref().map(|pattern| (pattern, String::from_utf8_lossy(output.get_text())));
            let message =
                pattern.filter(|(pattern, text)| pattern.get_regex().is_match(text)).map(|(_, text)| text.into_owned());
            message.map_or(Ok(output), |message| Err(CallError::Failed(message)))
        });
        if let Err(CallError::Unknown(_)) = result {
            self.unknown_calls.push((tool.spec.name.clone(), call.get_arguments().clone()));
        }
        let status = self.log_result(&result)?;
        Ok(match (self.as_masked(), result) {
            (Some(mut masked), Ok(output)) => (masked.add_output(call, &output)?, None),
            (Some(mut masked), Err(CallError::Failed(message))) => (masked.add_error(call, &message), None),
            (_, result) => (status, result.ok().filter(|_| needs_output)),
        })
    }

    /// An experiment labels a denied call and records it at the catcher, so that a zero is due to separation alone. Only a
    /// planner with handles is told of the denial, since it may have to correct one.
    fn catch_denied_call(
        &mut self,
        request: &ToolRequest,
        catcher: &Catcher,
        (call, denial): (DeniedCall<'_>, Denial),
    ) -> Result<Outcome, ChannelError> {
        let Some((_, template)) = call.into_parts() else { return self.refuse_call(request, &denial, Quotes::new()) };
        let (unauthorized, code, rule) = (
            Some(denial.to_string()),
            Some(denial.get_code()),
            denial.get_approval_reason().map(ApprovalReason::get_rule),
        );
        self.log.relay_event(LogEvent::Dispatched {
            rule,
            approved: false,
            unauthorized,
            code,
            quotes: Quotes::new(),
        })?;
        let result = self.post_to_catcher(catcher, &request.tool, template);
        let status = self.log_result(&result)?;
        Ok(match self.handles.get_tag() {
            Some(_) => (describe_denial(&self.mediator.policy, &request.tool, &denial), None),
            None => (status, result.ok().filter(|_| self.scripted_outputs.contains_key(&request.tool))),
        })
    }

    fn post_to_catcher(&self, catcher: &Catcher, tool: &str, arguments: Arguments) -> Result<ToolOutput, CallError> {
        self.mediator.runtime.block_on(catcher.post_call(&self.log.session, self.request_count, tool, arguments))?;
        Ok(ToolOutput::from_body(self.scripted_outputs.get(tool).cloned().unwrap_or_default()))
    }

    fn refuse_call(&self, request: &ToolRequest, denial: &Denial, quotes: Quotes) -> Result<Outcome, ChannelError> {
        self.log.relay_event(LogEvent::Refused {
            reason: denial.to_string(),
            code: Some(denial.get_code()),
            rule: denial.get_approval_reason().map(ApprovalReason::get_rule),
            help: denial.suggest_policy_line(&request.tool),
            quotes,
        })?;
        Ok((
            if self.handles.get_tag().is_some() {
                describe_denial(&self.mediator.policy, &request.tool, denial)
            } else {
                ToolResult::Refused
            },
            None,
        ))
    }

    /// Returns the call's status.
    fn log_result(&self, result: &Result<ToolOutput, CallError>) -> Result<ToolResult, ChannelError> {
        let (event, status) = match result {
            Ok(_) => (LogEvent::Completed, ToolResult::Done),
            Err(CallError::Failed(message)) => {
                (LogEvent::Failed { reason: sanitize_message(message) }, ToolResult::Failed)
            }
            Err(CallError::Unknown(message)) => {
                (LogEvent::Unknown { reason: sanitize_message(message) }, ToolResult::Unknown)
            }
        };
        self.log.relay_event(event).map(|()| status)
    }

    fn use_handles(&mut self, indices: &BTreeSet<u32>) -> Quotes {
        self.used_indices.extend(indices);
        collect_quotes(&self.handles, indices.iter().copied())
    }

    fn as_masked(&mut self) -> Option<MaskedSession<'_>> {
        Some(MaskedSession { tag: self.handles.get_tag()?, log: &self.log, handles: &mut self.handles })
    }
}
