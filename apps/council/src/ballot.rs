//! Requests one reviewer's ranking as a record of a contract.

use runtime::{ExtractionError, ModelSession, RejectionKind};
use schemas::UntrustedText;
use schemas::contract::Contract;
use serde_json::json;

use crate::prompts::{self, LABELS};
use crate::question::Question;

/// Asks the session's model to rank up to 12 `answers`. Returns their indices, best first, or a rejection if the ballot
/// is void.
pub fn request_ballot(
    session: &mut ModelSession<'_>,
    question: &Question,
    answers: &[&UntrustedText],
) -> Result<Vec<usize>, ExtractionError> {
    let labels = &LABELS[..answers.len()];
    let contract = build_ballot_contract(labels);
    let record = contract
        .render_record(&prompts::build_review_prompt(question, answers).request_record(session, &contract)?.record);
    let ranked_labels: Vec<&str> = (0..labels.len()).filter_map(|index| record["ranking"][index].as_str()).collect();
    if !labels.iter().all(|label| ranked_labels.contains(label)) {
        return Err(ExtractionError::new_rejection(
            RejectionKind::Malformed,
            format!("{} is not a full ranking", ranked_labels.join(", ")),
        ));
    }
    Ok(ranked_labels.iter().filter_map(|ranked_label| labels.iter().position(|label| label == ranked_label)).collect())
}

/// Strict servers reject `uniqueItems`, so duplicate labels are detected after decoding.
fn build_ballot_contract(labels: &[&str]) -> Contract {
    let ranking =
        json!({"type": "array", "items": {"enum": labels}, "minItems": labels.len(), "maxItems": labels.len()});
    Contract::compile(&json!({"type": "object", "properties": {"ranking": ranking}, "required": ["ranking"]}))
        .expect("a bounded list of letters is finite")
}
