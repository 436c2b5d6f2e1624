//! What workers read from a document for a planner.

use schemas::contract::Extracted;
use schemas::gateway::Grant;
use schemas::worker::ParsedDocument;

use crate::document::Document;
use crate::model_session::ModelSession;
use crate::prompts::ExtractionConfig;
use crate::rejection::ExtractionError;
use crate::service::to_process_failure;
use crate::worker_supervisor::{extract_record, parse_document_as};

#[derive(Clone)]
pub struct PlannerInput {
    /// Present if the task has `[query]`.
    pub parsed: Option<ParsedDocument>,
    /// Present if the task has a contract.
    pub extracted: Option<Extracted>,
}

impl PlannerInput {
    /// With `has_queries`, one worker parses the document, and another reads any record from its text. `config` is that of
    /// the task's contract.
    pub(crate) fn read_document(
        session: &mut ModelSession<'_>,
        document: Document,
        has_queries: bool,
        config: Option<&ExtractionConfig>,
    ) -> Result<Self, ExtractionError> {
        if !has_queries {
            return Ok(Self {
                parsed: None,
                extracted: config.map(|config| extract_record(session, document, config)).transpose()?,
            });
        }
        let parsed = parse_document_as(session, &worker::ROLE, document, Grant::Nothing)?;
        let extracted = config.map(|config| {
            let text = Document::from_text(parsed.text.for_worker()).map_err(to_process_failure(&worker::ROLE))?;
            extract_record(session, text, config)
        });
        Ok(Self { extracted: extracted.transpose()?, parsed: Some(parsed) })
    }
}
