//! Turns an examination into a diagnosis: ticket extraction, drafting, gate, disposition and explanation.

use runtime::{ExtractionError, ModelSession};
use schemas::UntrustedText;
use serde::{Deserialize, Serialize};

use crate::draft::{Draft, Facts};
use crate::examination::{Examination, InjectionFlag};
use crate::gate::{Verdict, validate_draft};
use crate::policy::{Disposition, decide_disposition};
use crate::ticket::Ticket;
use crate::{Check, Findings, State, States};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    pub ticket: Option<Ticket>,
    /// The model's draft, regardless of the gate's verdict.
    #[serde(rename = "proposed")]
    pub model_draft: Option<Draft>,
    pub verdict: Verdict,
    /// The model's draft if it is grounded, otherwise the rule-based draft.
    pub draft: Draft,
    pub disposition: Disposition,
    pub reason: String,
    /// The errors of failed model calls.
    #[serde(rename = "troubles")]
    pub model_errors: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    pub customer_summary: String,
    pub root_cause: String,
}

impl Diagnosis {
    /// Uses only the rules if `session` is `None`.
    pub fn from_examination(examination: &Examination, mut session: Option<&mut ModelSession<'_>>) -> Self {
        let states = examination.findings.get_states();
        let mut model_errors = Vec::new();
        let mut record_error = |stage, error: ExtractionError| model_errors.push(format!("{stage}: {error}"));

        let extraction_input = session.as_mut().zip(examination.copies.narrative.as_ref());
        let ticket = extraction_input.and_then(|(session, text)| {
            Ticket::extract_from_narrative(session, text).map_err(|error| record_error("extract", error)).ok()
        });
        let facts = Facts { states, ticket: ticket.unwrap_or_default() };
        let model_draft = session.and_then(|session| {
            Draft::request_from_model(session, facts).map_err(|error| record_error("draft", error)).ok()
        });
        Self::from_model_output(ticket, model_draft, model_errors, states, &examination.flags)
    }

    /// Selects `model_draft` only if it passes the gate.
    fn from_model_output(
        ticket: Option<Ticket>,
        model_draft: Option<Draft>,
        model_errors: Vec<String>,
        states: States,
        flags: &[InjectionFlag],
    ) -> Self {
        let verdict = model_draft.as_ref().map_or(Verdict::NoDraft, |draft| validate_draft(draft, states));
        let draft =
            model_draft.clone().filter(|_| verdict == Verdict::Grounded).unwrap_or_else(|| Draft::from_rules(states));
        let (disposition, reason) = decide_disposition(states, verdict, flags);
        Self { ticket, model_draft, verdict, draft, disposition, reason: reason.into(), model_errors }
    }

    /// Adds the expected and observed values to the draft. No model call follows, so they reach no prompt.
    pub fn build_explanation(&self, findings: &Findings) -> Explanation {
        let states = findings.get_states();
        let format_values = |check| {
            let finding: &crate::Finding = &findings[check];
            let parts = [("Expected", &finding.expected), ("Observed", &finding.observed), ("Note", &finding.note)];
            let format_line =
                |(label, text): (_, &Option<UntrustedText>)| Some(format!("\n  {label}: {}", text.as_ref()?.escaped()));
            parts.into_iter().filter_map(format_line).collect::<String>()
        };
        let mut evidence_requests: Vec<_> = states
            .list_checks_in_state(State::NotVerified)
            .filter_map(|check| Some(findings[check].note.as_ref()?.escaped()))
            .collect();
        evidence_requests.sort();
        // If one request is a prefix of another, keep only the longer one.
        evidence_requests.reverse();
        evidence_requests.dedup_by(|shorter, longer| longer.starts_with(shorter.as_str()));
        evidence_requests.reverse();
        if findings[Check::Signer].state == State::NotVerified
            && evidence_requests.iter().any(|request| request.contains("metadata"))
        {
            evidence_requests.push("with it, the response once more, since signature values are not kept".into());
        }
        let evidence_requests: String =
            evidence_requests.iter().map(|request| format!("\n  - {}", request.trim_start_matches("needs "))).collect();

        let Some(root_cause) = self.draft.get_root_cause() else {
            // A model's summary is discarded if no claim supports it.
            let (customer_text, internal_text) = match evidence_requests.is_empty() {
                true => ("The response that you sent passes every check that applies to it.", "No check failed."),
                false => ("We have found no fault so far. To go on, we need:", "No check failed. Still needed:"),
            };
            return Explanation {
                customer_summary: format!("{customer_text}{evidence_requests}"),
                root_cause: format!("{internal_text}{evidence_requests}"),
            };
        };
        let summary = self.draft.summary.as_ref().map(UntrustedText::escaped).filter(|text| !text.trim().is_empty());
        let summary =
            summary.unwrap_or_else(|| format!("Sign-in fails because {}.", states.get_fault(root_cause).cause));
        // Faults that the draft omits are listed too.
        let faults = [root_cause].into_iter().chain(states.list_faults().filter(|check| *check != root_cause));
        let faults = faults.map(|check| {
            format!("{check} {}: {}.{}", states.get_state(check), states.get_fault(check).cause, format_values(check))
        });
        Explanation {
            customer_summary: format!(
                "{summary}{}\n{}",
                format_values(root_cause),
                states.get_fault(root_cause).remediation
            ),
            root_cause: faults.collect::<Vec<_>>().join("\n"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds the explanation for the findings in `overrides` and a model draft that claims `claimed_checks` failed.
    fn build_test_explanation(
        overrides: &[(Check, State, &str)],
        claimed_checks: &[Check],
        summary: &str,
    ) -> Explanation {
        let findings = Findings(Check::ALL.map(|check| {
            let entry = overrides.iter().find(|entry| entry.0 == check);
            let (state, note) = entry.map_or((State::Verified, None), |&(_, state, note)| {
                (state, Some(UntrustedText::from_truncated(note)))
            });
            crate::Finding { state, expected: None, observed: None, note }
        }));
        let claims = Draft::from_rules(States::from_overrides(&Vec::from_iter(
            claimed_checks.iter().map(|check| (*check, State::Failed)),
        )));
        let model_draft = Draft { summary: Some(UntrustedText::from_truncated(summary)), ..claims };
        Diagnosis::from_model_output(None, Some(model_draft), Vec::new(), findings.get_states(), &[])
            .build_explanation(&findings)
    }

    #[test]
    fn model_summary_is_used_only_with_a_grounded_claim() {
        let fault = [(Check::Audience, State::Failed, "a slash")];
        let get_summary = |overrides, claimed_checks, model_summary| {
            build_test_explanation(overrides, claimed_checks, model_summary).customer_summary
        };
        assert!(get_summary(&fault, &[Check::Audience], "Words.").starts_with("Words.\n  Note: a slash"));
        assert!(get_summary(&fault, &[Check::Audience], " ").starts_with("Sign-in fails because the audience"));
        assert!(get_summary(&fault, &[Check::Skew], "Words.").starts_with("Sign-in fails because the audience"));
        assert!(get_summary(&[], &[], "Words.").starts_with("The response that you sent passes"));
    }

    #[test]
    fn root_cause_lists_faults_that_the_draft_omits() {
        let faults = [Check::Audience, Check::Skew].map(|check| (check, State::Failed, ""));
        let root_cause = build_test_explanation(&faults, &[Check::Skew], "").root_cause;
        let ids = root_cause.lines().filter_map(|line| line.split_once(" failed:")).map(|(id, _)| id);
        assert_eq!(Vec::from_iter(ids), ["SAML-SKEW-01", "SAML-AUD-01"]);
    }

    #[test]
    fn response_is_requested_again_only_if_signer_check_needs_metadata() {
        let is_response_requested = |check, note| {
            build_test_explanation(&[(check, State::NotVerified, note)], &[], "").root_cause.contains("once more")
        };
        assert!(is_response_requested(Check::Signer, "needs the metadata"));
        assert!(
            !is_response_requested(Check::Signer, "needs a certificate")
                && !is_response_requested(Check::ResponseIssuer, "needs the metadata")
        );
    }
}
