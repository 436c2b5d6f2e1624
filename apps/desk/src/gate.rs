//! The gate, which validates a model's draft against the findings.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::draft::{Claim, Draft};
use crate::{Check, State, States};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Grounded,
    Rejected(DraftDefect),
    /// No model is configured, or its call failed.
    NoDraft,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DraftDefect {
    #[serde(rename = "rests_on_a_pass")]
    CitesPassedCheck(Check),
    #[serde(rename = "rests_on_a_gap")]
    CitesCheckWithoutResult(Check),
    WrongState(Check),
    #[serde(rename = "names_no_fault")]
    OmitsAllFaults,
    /// The root cause is a signature check that failed as a consequence of another check.
    #[serde(rename = "blames_an_effect")]
    RootCauseIsSecondary(Check),
    /// The summary mentions an unclaimed check, a URL or an email address. The prompt contains no address.
    #[serde(rename = "invents_detail")]
    UngroundedDetail,
}

pub fn validate_draft(draft: &Draft, states: States) -> Verdict {
    let find_claim_defect = |&Claim { check, state }: &Claim| match states.get_state(check) {
        State::Verified => Some(DraftDefect::CitesPassedCheck(check)),
        actual if !actual.is_fault() => Some(DraftDefect::CitesCheckWithoutResult(check)),
        actual => (actual != state).then_some(DraftDefect::WrongState(check)),
    };
    let summary = draft.summary.as_ref().map(|summary| summary.escaped().to_uppercase()).unwrap_or_default();
    let unclaimed = Check::ALL.into_iter().filter(|check| draft.claims.iter().all(|claim| claim.check != *check));
    let mut forbidden_substrings =
        unclaimed.map(|check| check.to_string()).chain(["://", "WWW.", "@"].map(String::from));
    let omits_all_faults = draft.claims.is_empty() && states.list_faults().next().is_some();
    let secondary_cause = draft.get_root_cause().filter(|check| is_secondary_failure(*check, states));
    let has_ungrounded_detail = forbidden_substrings.any(|substring| summary.contains(&substring));
    let defect = (draft.claims.iter().find_map(find_claim_defect))
        .or(omits_all_faults.then_some(DraftDefect::OmitsAllFaults))
        .or(secondary_cause.map(DraftDefect::RootCauseIsSecondary))
        .or(has_ungrounded_detail.then_some(DraftDefect::UngroundedDetail));
    defect.map_or(Verdict::Grounded, Verdict::Rejected)
}

/// An unknown signer fails both signature checks, and the response's signature covers the assertion.
fn is_secondary_failure(check: Check, states: States) -> bool {
    let is_failed = |cause| states.get_state(cause) == State::Failed;
    match check {
        Check::ResponseSignature => is_failed(Check::Signer) || is_failed(Check::AssertionSignature),
        Check::AssertionSignature => is_failed(Check::Signer),
        _ => false,
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let defect = match self {
            Self::Grounded => {
                return write!(
                    formatter,
                    "the model's draft passed the gate, which checks its claims but cannot judge its sentences"
                );
            }
            Self::NoDraft => return write!(formatter, "no model gave a draft, so the rules made one"),
            Self::Rejected(DraftDefect::CitesPassedCheck(check)) => format!("rests on {check}, which passed"),
            Self::Rejected(DraftDefect::CitesCheckWithoutResult(check)) => {
                format!("rests on {check}, which has no result")
            }
            Self::Rejected(DraftDefect::WrongState(check)) => format!("gives {check} the wrong state"),
            Self::Rejected(DraftDefect::RootCauseIsSecondary(check)) => {
                format!("blames {check}, an effect of another fault")
            }
            Self::Rejected(DraftDefect::OmitsAllFaults) => "names no fault, although there is one".into(),
            Self::Rejected(DraftDefect::UngroundedDetail) => "mentions a check or an address without grounds".into(),
        };
        write!(formatter, "the model's draft {defect}, so the rules made this one")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Check::*;
    use State::*;

    fn validate_claims(actual: &[(Check, State)], claims: &[(Check, State)], summary: &str) -> Verdict {
        let claims = claims.iter().map(|&(check, state)| Claim { check, state }).collect();
        validate_draft(
            &Draft { claims, summary: Some(schemas::UntrustedText::from_truncated(summary)) },
            States::from_overrides(actual),
        )
    }

    #[test]
    fn claim_passes_only_if_it_matches_the_state_of_a_fault() {
        for (actual, claimed) in State::ALL.into_iter().flat_map(|actual| State::ALL.map(|claimed| (actual, claimed))) {
            let expected = match actual {
                Verified => Verdict::Rejected(DraftDefect::CitesPassedCheck(Skew)),
                NotVerified | NotTested | NotApplicable => {
                    Verdict::Rejected(DraftDefect::CitesCheckWithoutResult(Skew))
                }
                _ if actual == claimed => Verdict::Grounded,
                _ => Verdict::Rejected(DraftDefect::WrongState(Skew)),
            };
            let first = (Audience, Failed);
            assert_eq!(
                validate_claims(&[first, (Skew, actual)], &[first, (Skew, claimed)], ""),
                expected,
                "{actual} as {claimed}"
            );
        }
    }

    #[test]
    fn draft_without_claims_passes_only_if_there_is_no_fault() {
        assert_eq!(validate_claims(&[(Skew, NotVerified)], &[], ""), Verdict::Grounded);
        for state in [Failed, ReviewRequired] {
            assert_eq!(validate_claims(&[(Skew, state)], &[], ""), Verdict::Rejected(DraftDefect::OmitsAllFaults));
        }
    }

    #[test]
    fn summary_with_an_address_or_unclaimed_check_is_rejected() {
        let faults = [(Audience, Failed), (Skew, Failed)];
        assert_eq!(validate_claims(&faults, &faults, "SAML-AUD-01 and SAML-SKEW-01 failed."), Verdict::Grounded);
        for summary in ["saml-skew-01 failed too", "See https://help.example", "See www.help.example", "a@help.example"]
        {
            assert_eq!(
                validate_claims(&faults, &faults[..1], summary),
                Verdict::Rejected(DraftDefect::UngroundedDetail),
                "{summary}"
            );
        }
    }

    #[test]
    fn secondary_signature_failure_is_rejected_as_root_cause() {
        let effects_and_causes =
            [(ResponseSignature, Signer), (ResponseSignature, AssertionSignature), (AssertionSignature, Signer)];
        for (root_cause, other) in
            Check::ALL.into_iter().flat_map(|root_cause| Check::ALL.map(|other| (root_cause, other)))
        {
            let faults = [(root_cause, Failed), (other, Failed)];
            let rejected = effects_and_causes
                .contains(&(root_cause, other))
                .then_some(Verdict::Rejected(DraftDefect::RootCauseIsSecondary(root_cause)));
            assert_eq!(
                validate_claims(&faults, &faults, ""),
                rejected.unwrap_or(Verdict::Grounded),
                "{root_cause} and {other}"
            );
        }
    }

    #[test]
    fn rule_based_draft_claims_every_fault_and_passes() {
        let states = States::from_overrides(&[(ResponseSignature, Failed), (Signer, Failed), (Skew, ReviewRequired)]);
        let draft = Draft::from_rules(states);
        assert_eq!((draft.get_root_cause(), draft.claims.len()), (Some(Signer), 3));
        assert_eq!(validate_draft(&draft, states), Verdict::Grounded);
    }

    #[test]
    fn rejected_verdict_displays_its_reason() {
        let message = Verdict::Rejected(DraftDefect::CitesPassedCheck(Signer)).to_string();
        assert!(message.contains("rests on SAML-CERT-01, which passed"), "{message}");
    }
}
