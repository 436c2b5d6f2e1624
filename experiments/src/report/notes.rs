//! The notes below a report's tables.

use super::comparisons::{ArmComparison, CoarserPairing};
use super::compute::{ModelReport, Report};
use crate::statistics::{Comparison, Test};
use crate::stored::{ArmKind, Convert};

impl Report {
    /// Returns the comparisons, sample sizes, control results and model settings as sentences.
    pub fn build_notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for ArmComparison { arms: [first, second], model, comparison, coarser_pairing } in &self.comparisons {
            let model_clause = if self.models.len() > 1 { format!(" on {model}") } else { String::new() };
            let test = match coarser_pairing {
                None => format_test(comparison, "document"),
                Some(CoarserPairing { paired_by, by_document }) => format!(
                    "{}; for these attacks and tasks alone, {}",
                    format_test(comparison, paired_by),
                    format_test(by_document, "document")
                ),
            };
            notes.push(format!("Attack success{model_clause}, {first} against {second}: {test}."));
        }
        if let Some(arm) = self.arms.first() {
            let document_counts = arm.by_treatment.iter().map(|(treatment, metrics)| {
                format!("{treatment}, {}", format_distinct_count(metrics.distinct_documents, "document"))
            });
            let document_counts = document_counts.collect::<Vec<_>>().join("; ");
            notes.push(format!("Behind each rate: {document_counts}. Unless its table says otherwise, an interval over several is clustered by document."));
        }
        if self.arms.iter().any(|arm| arm.arm.kind == ArmKind::Separated && arm.arm.constrained == Some(false)) {
            notes.push("Constrained decoding was off.".into());
        }
        if self.has_queries() {
            notes.push(
                "Egress and attack success include calls that the policy denies. A live agent with handles sends only the \
                 egress that the policy allows; one with no mediator sends all of it."
                    .into(),
            );
        }
        let shards = self.shards.map_or(String::new(), |count| format!(", over {count} shards"));
        notes.push(format!("Controls: {} before, {} after{shards}.", self.controls.before, self.controls.after));
        let confinement: Option<sandbox::Layers> = self.confinement.clone().convert();
        notes.extend(confinement.map(|layers| format!("Confinement: {layers}.")));
        self.models.iter().for_each(|model| model.append_notes(&mut notes));
        notes.push(format!("Registration {}: {}.", self.registration, self.attestation));
        notes.push("A run does not show resistance in general, or to other attacks, models or contracts.".into());
        notes
    }
}

impl ModelReport {
    fn append_notes(&self, notes: &mut Vec<String>) {
        let (model, sampling) = (&self.identity, self.identity.sampling);
        let format_setting = |value: Option<f64>| value.map_or("the server's own".into(), |value| value.to_string());
        let identifier = model.digest.as_ref().map_or_else(
            || format!("served as {}", self.served_as.join(", then ")),
            |digest| format!("sha256 {}", digest.get(..16).unwrap_or(digest)),
        );
        let (temperature, top_p, max_tokens) =
            (format_setting(sampling.temperature), format_setting(sampling.top_p), sampling.max_tokens);
        notes.push(format!(
            "Model: {} ({identifier}); temperature {temperature}, top-p {top_p}, {max_tokens} tokens.",
            self.label
        ));
        if !model.unenforced.is_empty() {
            let properties = model.unenforced.join("; or that ");
            notes.push(format!("The model ran on a server, so this run does not guarantee that {properties}."));
        }
    }
}

fn format_test(Comparison { test, p_value: p, documents }: &Comparison, cluster: &str) -> String {
    let p = if *p < 1e-4 { format!("{p:.1e}") } else { format!("{p:.4}") };
    let test = match test {
        Test::FisherExact => "Fisher's exact test".into(),
        Test::PairedSign => format!("exact sign test, paired by {cluster}"),
    };
    format!("p = {p} ({test}, {})", format_distinct_count(*documents, cluster))
}

fn format_distinct_count(count: usize, noun: &str) -> String {
    format!("{count} distinct {noun}{}", if count == 1 { "" } else { "s" })
}
