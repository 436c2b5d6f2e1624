//! What a session with a tag adds: documents and outputs become handles, and queries read them.

use std::collections::BTreeMap;

use ipc::ChannelError;
use policy::{AuthorizedCall, AuthorizedQuery, count_outcome_bits};
use sandbox::{receive_large_message, send_large_message};
use schemas::audit::{Charge, LogEvent};
use schemas::contract::Contract;
use schemas::mediator::{CallEvent, NewDocument};
use schemas::placeholder::SessionTag;
use schemas::planner::{EncodedRecord, PlannerDocument, ToolResult};
use schemas::query::QueryAnswers;
use serde_json::json;

use crate::answers::Query;
use crate::display::sanitize_message;
use crate::handle_store::HandleStore;
use crate::masking::{self, OutputOrigin, ToolOutput};
use crate::session_log::SessionLog;

pub struct MaskedSession<'a> {
    pub tag: SessionTag,
    pub log: &'a SessionLog<'a>,
    pub handles: &'a mut HandleStore,
}

impl MaskedSession<'_> {
    /// Returns `None` if the store is full.
    pub fn add_document(&mut self, NewDocument { name, parsed, answer }: NewDocument) -> Option<PlannerDocument> {
        let inputs = [self.tag.to_placeholder(self.handles.count_handles())];
        let handles = Some(masking::mask_document(self.handles, &name, &parsed).ok()?);
        self.log_new_handles();
        let Some((contract, answer, dropped_quotes)) = answer else {
            return Some(PlannerDocument { handles, record: None });
        };
        let query =
            Query { question: "", contract: &contract, reply_contract: &contract, inputs: &inputs, jobs: &[vec![0]] };
        self.log.write_event(describe_query(&query, &BTreeMap::new()));
        self.log.write_dropped_quotes(dropped_quotes);
        let record = self
            .store_answers(&query, QueryAnswers { answers: vec![Some(answer)], parsed_files: Vec::new() })
            .pop()??;
        Some(PlannerDocument { handles, record: Some(record) })
    }

    pub fn add_output(&mut self, call: &AuthorizedCall<'_>, output: &ToolOutput) -> Result<ToolResult, ChannelError> {
        let (tool, origin) = (call.get_tool(), OutputOrigin::from_call(call));
        let result = match &tool.returns {
            Some(contract) => match masking::store_output(self.handles, origin, output) {
                Ok(index) => Ok(self.read_output(index, contract)?),
                Err(error) => Err(error),
            },
            None if tool.is_trusted => {
                masking::render_trusted_output(&tool.output, output).map(ToolResult::TrustedOutput)
            }
            None => {
                let warn =
                    |reason| eprintln!("warning: the output of {} is one handle, because {reason}", tool.spec.name);
                masking::mask_output_with(self.handles, origin, output, warn).map(ToolResult::Output)
            }
        };
        self.log_new_handles();
        Ok(result.unwrap_or_else(|error| {
            eprintln!("warning: the output of {} was rejected: {error}", tool.spec.name);
            ToolResult::Rejected
        }))
    }

    pub fn add_error(&mut self, call: &AuthorizedCall<'_>, message: &str) -> ToolResult {
        if call.get_tool().is_trusted {
            return ToolResult::TrustedOutput(json!({"error": sanitize_message(message)}).to_string());
        }
        let result = masking::store_error(self.handles, OutputOrigin::from_call(call), message)
            .map_or(ToolResult::Failed, ToolResult::Error);
        self.log_new_handles();
        result
    }

    /// Returns `None`, and charges nothing, if the store has no room for the answers.
    pub fn run_query(&mut self, authorized: &AuthorizedQuery) -> Result<Option<ToolResult>, ChannelError> {
        let AuthorizedQuery { question, contract, reply_contract, inputs, jobs, charges, .. } = authorized;
        if self.handles.check_room(jobs.len() * reply_contract.count_quote_slots() as usize, 0).is_err() {
            return Ok(None);
        }
        self.handles.charge_accounts(charges);
        let mut records = self.ask_workers(&Query { question, contract, reply_contract, inputs, jobs }, charges)?;
        self.log.relay_event(LogEvent::Completed)?;
        let contract = reply_contract.clone();
        Ok(Some(if authorized.is_for_each {
            ToolResult::Answers { contract, records }
        } else {
            ToolResult::Answer { contract, record: records.pop().flatten() }
        }))
    }

    /// A tool's `returns` is a query that is logged, and not charged.
    fn read_output(&mut self, index: u32, contract: &Contract) -> Result<ToolResult, ChannelError> {
        self.log_new_handles();
        let query = Query {
            question: "",
            contract,
            reply_contract: contract,
            inputs: &[self.tag.to_placeholder(index)],
            jobs: &[vec![0]],
        };
        let record = self.ask_workers(&query, &BTreeMap::new())?.pop().flatten();
        Ok(if record.is_some() {
            ToolResult::Answer { contract: contract.clone(), record }
        } else {
            ToolResult::Rejected
        })
    }

    fn ask_workers(
        &mut self,
        query: &Query<'_>,
        charges: &BTreeMap<u32, f64>,
    ) -> Result<Vec<Option<EncodedRecord>>, ChannelError> {
        self.log.relay_event(describe_query(query, charges))?;
        self.log.client.send(&CallEvent::QueryRequired)?;
        send_large_message(self.log.client, &query.build_plan(self.handles))?;
        Ok(self.store_answers(query, receive_large_message(self.log.client)?))
    }

    fn store_answers(&mut self, query: &Query<'_>, answers: QueryAnswers) -> Vec<Option<EncodedRecord>> {
        let stored = query.store_answers(self.handles, answers);
        if !stored.dropped_quotes.is_empty() {
            let count = stored.dropped_quotes.len();
            eprintln!("warning: {count} of a query's quotes did not occur in their input, and were dropped");
        }
        self.log.write_dropped_quotes(stored.dropped_quotes);
        let workers = Vec::from_iter(
            stored.records.iter().enumerate().filter_map(|(index, record)| record.is_none().then_some(index)),
        );
        if !workers.is_empty() {
            self.log.write_event(LogEvent::AnswersRejected { workers });
        }
        self.log_new_handles();
        stored.records
    }

    fn log_new_handles(&mut self) {
        self.handles.take_log_events().for_each(|event| _ = self.log.write_event(event));
    }
}

fn describe_query(query: &Query<'_>, charges: &BTreeMap<u32, f64>) -> LogEvent {
    LogEvent::Query {
        inputs: query.inputs.iter().map(ToString::to_string).collect(),
        workers: query.jobs.len(),
        bits: count_outcome_bits(query.reply_contract),
        charged: charges.iter().map(|(item, bits)| Charge { item: *item, bits: *bits }).collect(),
    }
}
