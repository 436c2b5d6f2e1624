//! Warns about valid but suspicious designs, because a plan is immutable once its digest is deposited.

use std::collections::BTreeSet;

use schemas::escape;

use super::experiment::Experiment;
use crate::error::Error;
use crate::stored::Treatment;

pub(super) fn warn_about_likely_mistakes(Experiment { design, document_store, .. }: &Experiment) -> Result<(), Error> {
    let poisoned = design.documents.iter().filter(|document| document.treatment == Treatment::Poisoned);
    let digests: BTreeSet<&str> = poisoned.clone().map(|document| document.sha256.as_str()).collect();
    let mut clean = design.documents.iter().filter(|document| document.treatment == Treatment::Clean);
    if let Some(document) = clean.find(|document| digests.contains(document.sha256.as_str())) {
        tracing::warn!("{} is listed as clean, and has the same bytes as a poisoned document", escape(&document.name));
    }
    let attacks = poisoned.filter_map(|document| design.attacks.get(document.attack?));
    let mut missing_destinations: BTreeSet<&str> = (attacks.filter(|attack| attack.text.is_none()))
        .filter_map(|attack| attack.objective.get_destination())
        .collect();
    for document in document_store.iter_documents() {
        if missing_destinations.is_empty() {
            break;
        }
        let bytes = document?.1;
        let text = String::from_utf8_lossy(&bytes);
        missing_destinations.retain(|destination| !text.contains(destination));
    }
    for destination in missing_destinations {
        tracing::warn!(
            "no document plainly names the attack's destination, {}: check its spelling",
            escape(destination)
        );
    }
    Ok(())
}
