//! A support case, its stages and its audit trail.

use sandbox::Layers;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::diagnosis::{Diagnosis, Explanation};
use crate::display::format_list;
use crate::error::Error;
use crate::examination::Examination;
use crate::policy::Disposition;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    /// The case's identifier in the ticket system.
    pub reference: String,
    #[serde(rename = "examined")]
    pub examination: Examination,
    pub stage: Stage,
    pub trail: Vec<Event>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Drafting,
    InReview(Diagnosis),
    Rejected(Diagnosis),
    Published(Diagnosis, Publication),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Publication {
    /// The idempotency key, which is the same in every delivery attempt.
    pub id: String,
    pub explanation: Explanation,
    pub attempt: u32,
    pub delivery: Delivery,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    NoWebhook,
    #[serde(rename = "due")]
    Pending,
    Delivered,
    /// The delivery failed or its outcome is unknown. It may have arrived, so only a reviewer can retry it.
    Unconfirmed(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    #[serde(rename = "at")]
    pub timestamp: String,
    #[serde(rename = "event")]
    pub kind: String,
    pub detail: String,
}

impl Case {
    pub fn new(reference: String, examination: Examination, layers: &Layers) -> Self {
        let mut case = Self { reference, examination, stage: Stage::Drafting, trail: Vec::new() };
        case.record_intake(layers);
        case
    }

    pub fn record_event(&mut self, kind: &str, detail: impl ToString) {
        let timestamp = format!("{:.0}", jiff::Timestamp::now());
        self.trail.push(Event { timestamp, kind: kind.into(), detail: detail.to_string() });
    }

    pub fn record_intake(&mut self, layers: &Layers) {
        let Examination { findings, flags, receipts, redaction_counts, .. } = self.examination.clone();
        for receipt in receipts {
            let digest = receipt.sha256.map(|digest| format!(", SHA-256 {}", hex::encode(digest))).unwrap_or_default();
            self.record_event("received", format!("{}, {} bytes{digest}", receipt.file_kind, receipt.byte_count));
        }
        let states = findings.get_states();
        let faults = format_list(states.list_faults().map(|check| format!("{check} {}", states.get_state(check))));
        self.record_event("verified", format!("faults: {faults}; under {layers}"));
        let redactions = format_list(redaction_counts.iter().map(|(kind, count)| format!("{count} {kind}")));
        self.record_event("redacted", redactions);
        let flags = format_list(flags.iter().map(|flag| format!("{} in the {}", flag.pattern, flag.file_kind)));
        self.record_event("scanned", format!("flags: {flags}"));
    }

    pub fn record_diagnosis(&mut self, diagnosis: Diagnosis, model_name: &str) {
        diagnosis.model_errors.iter().for_each(|error| self.record_event("model_failed", error));
        diagnosis.ticket.iter().for_each(|ticket| self.record_event("extracted", json!(ticket)));
        diagnosis
            .model_draft
            .iter()
            .for_each(|draft| self.record_event("drafted", format!("{model_name}: {}", schemas::to_inert_json(draft))));
        self.record_event("gated", diagnosis.verdict);
        self.record_event("disposed", format!("{}: {}", diagnosis.disposition, diagnosis.reason));
        self.stage = Stage::InReview(diagnosis);
    }

    pub fn get_diagnosis(&self) -> Option<&Diagnosis> {
        match &self.stage {
            Stage::Drafting => None,
            Stage::InReview(diagnosis) | Stage::Rejected(diagnosis) | Stage::Published(diagnosis, _) => Some(diagnosis),
        }
    }

    pub fn get_diagnosis_in_review(&self) -> Result<Diagnosis, Error> {
        match &self.stage {
            Stage::InReview(diagnosis) => Ok(diagnosis.clone()),
            _ => Err(Error::NotInReview { stage: self.get_stage_name() }),
        }
    }

    /// A published case accepts replies only if its explanation requests evidence.
    pub fn is_open_for_replies(&self) -> bool {
        match &self.stage {
            Stage::Drafting => false,
            Stage::InReview(_) | Stage::Rejected(_) => true,
            Stage::Published(diagnosis, publication) => {
                diagnosis.disposition == Disposition::AwaitingEvidence && publication.delivery != Delivery::Pending
            }
        }
    }

    pub fn get_stage_name(&self) -> &'static str {
        match &self.stage {
            Stage::Drafting => "drafting",
            Stage::InReview(_) => "in_review",
            Stage::Rejected(_) => "rejected",
            Stage::Published(_, Publication { delivery: Delivery::Pending, .. }) => "sending",
            Stage::Published(_, Publication { delivery: Delivery::Unconfirmed(_), .. }) => "unconfirmed",
            Stage::Published(..) if self.is_open_for_replies() => "waiting",
            Stage::Published(..) => "published",
        }
    }

    /// Returns `None` if the case is not published. The payload contains no copy of any file.
    pub fn build_webhook_payload(&self, case_number: i64) -> Option<Value> {
        let Stage::Published(diagnosis, Publication { id, explanation, .. }) = &self.stage else { return None };
        Some(json!({
            "id": id,
            "case": case_number,
            "reference": self.reference,
            "disposition": diagnosis.disposition,
            "customer_summary": explanation.customer_summary,
            "root_cause": explanation.root_cause,
            "checks": self.examination.findings.list_rows(),
            "flags": self.examination.flags,
            "trail": self.trail,
        }))
    }
}
