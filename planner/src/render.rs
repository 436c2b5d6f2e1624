//! The text that a planner's model gets for a document or for the result of a call.

use schemas::contract::{Contract, DecodeError};
use schemas::placeholder::{Placeholder, SessionTag};
use schemas::planner::{EncodedRecord, PlannerDocument, PlannerInstructions, PlannerJob, ToolResult};
use serde_json::{Value, json};

/// A document's record. With `[query]`, its handles, and any record under `record`.
pub fn render_document(job: &PlannerJob, document: &PlannerDocument) -> Result<Value, DecodeError> {
    let record = document
        .record
        .as_ref()
        .map(|record| render_record(job.contract.as_ref().ok_or(DecodeError)?, job.tag, record))
        .transpose()?;
    let Some((handles, tag)) = document.handles.as_ref().zip(job.tag) else { return record.ok_or(DecodeError) };
    let mut value: Value =
        handles.render_json(tag).ok().and_then(|json| serde_json::from_str(&json).ok()).ok_or(DecodeError)?;
    record.into_iter().for_each(|record| value["record"] = record);
    Ok(value)
}

/// With a `tag`, every result is a JSON object.
pub fn render_result(
    instructions: &PlannerInstructions,
    tag: Option<SessionTag>,
    tool: &str,
    result: &ToolResult,
) -> Result<String, DecodeError> {
    let PlannerInstructions { tool_replies, returns, tools, .. } = instructions;
    let render_status = |status: &str, text: &String| {
        tag.map_or(text.clone(), |_| json!({"status": status, "reason": text}).to_string())
    };
    let render_answer = |contract, record: &Option<EncodedRecord>| {
        record.as_ref().map(|record| render_record(contract, tag, record)).transpose()
    };
    Ok(match result {
        ToolResult::Done => render_status("done", &tool_replies.done),
        ToolResult::Refused => render_status("refused", &tool_replies.refused),
        ToolResult::Failed => render_status("failed", &tool_replies.failed),
        ToolResult::Unknown => render_status("unknown", &tool_replies.unknown),
        ToolResult::Rejected => render_status("rejected", &tool_replies.rejected),
        ToolResult::Record(record) => render_record(returns.get(tool).ok_or(DecodeError)?, tag, record)?.to_string(),
        ToolResult::Denied { code, rule, argument_index } => {
            let name = rule.map_or(json!(code), |rule| json!(rule));
            let reason = name.as_str().and_then(|name| tool_replies.denials.get(name)).unwrap_or(&tool_replies.refused);
            let mut denial = json!({"denied": name, "reason": reason});
            let properties = tools.iter().find(|spec| spec.name == tool).and_then(|spec| spec.parameters["properties"].as_object());
            if let Some(argument) = properties.and_then(|properties| properties.keys().nth((*argument_index)?)) {
                denial["argument"] = argument.as_str().into();
            }
            denial.to_string()
        }
        ToolResult::Output(output) => output.render_json(tag.ok_or(DecodeError)?).map_err(|_| DecodeError)?,
        ToolResult::Error(index) => json!({"error": Placeholder::from_index(tag, *index).to_string()}).to_string(),
        ToolResult::TrustedOutput(json) => json.clone(),
        ToolResult::Answer { contract, record } => json!({"record": render_answer(contract, record)?}).to_string(),
        ToolResult::Answers { contract, records } => {
            json!({"records": records.iter().map(|record| render_answer(contract, record)).collect::<Result<Vec<_>, _>>()?}).to_string()
        }
    })
}

/// A record with a placeholder for each quote.
fn render_record(contract: &Contract, tag: Option<SessionTag>, encoded: &EncodedRecord) -> Result<Value, DecodeError> {
    let record = contract.decode_record(&encoded.bytes)?;
    Ok(contract.render_record_with(&record, |slot| {
        Placeholder::from_index(tag, encoded.first_quote_index + slot).to_string().into()
    }))
}
