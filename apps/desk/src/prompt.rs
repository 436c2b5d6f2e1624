//! Builds the parts that the extraction and drafting prompts share.

use runtime::{Document, ExtractionConfig};
use schemas::chat::{Failure, FailureKind};
use schemas::contract::Contract;
use schemas::gateway::WorkerPrompt;
use serde_json::{Value, json};

pub fn build_object_schema(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect();
    json!({"type": "object", "properties": properties, "required": required})
}

/// Puts all fixed text in the system message, whose KV cache the embedded engine reuses. Any change to the text
/// requires a new recording for `desk eval`.
pub fn build_extraction_config(properties: Value, instructions: &str) -> ExtractionConfig {
    let contract = Contract::compile(&build_object_schema(properties)).expect("the desk's contracts are finite");
    let system = format!(
        "Reply with one JSON object that follows this JSON Schema.\n{}{instructions}",
        contract.to_prompt_schema()
    );
    let prompt = WorkerPrompt { system, before: "Document: ".into(), after: String::new() };
    ExtractionConfig { contract, prompt, constrained: true, grounds_quotes: true }
}

pub fn create_document(text: &str) -> Result<Document, Failure> {
    Document::from_bytes(text.as_bytes(), "txt").map_err(|error| Failure::new(FailureKind::ProcessDied, error))
}
