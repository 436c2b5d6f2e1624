//! Decides a case's disposition. No input type can contain text.

use serde::{Deserialize, Serialize};

use crate::display::impl_display_via_serde;
use crate::examination::InjectionFlag;
use crate::gate::Verdict;
use crate::{Check, State, States};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Disposition {
    ReviewRequired,
    Escalate,
    AwaitingEvidence,
}

impl_display_via_serde!(Disposition);

/// Returns the disposition and the description of the first rule that matches.
pub fn decide_disposition(states: States, verdict: Verdict, flags: &[InjectionFlag]) -> (Disposition, &'static str) {
    let is_failed = |check| states.get_state(check) == State::Failed;
    let has_failed_signature = is_failed(Check::ResponseSignature) || is_failed(Check::AssertionSignature);
    if !flags.is_empty() {
        (Disposition::Escalate, "the submission has text that reads like instructions to a model")
    } else if has_failed_signature && !is_failed(Check::Signer) {
        (Disposition::Escalate, "a signature is broken or absent, and a changed certificate does not explain it")
    } else if states.list_faults().next().is_some() {
        (Disposition::ReviewRequired, "a check found a fault")
    } else if matches!(verdict, Verdict::Rejected(_)) {
        (Disposition::ReviewRequired, "the gate rejected the model's draft")
    } else if states.list_checks_in_state(State::NotVerified).next().is_some() {
        (Disposition::AwaitingEvidence, "no check found a fault, and some lack evidence")
    } else {
        (Disposition::ReviewRequired, "the response is sound, so the fault lies elsewhere")
    }
}

#[test]
fn earlier_rules_take_precedence() {
    use crate::examination::{FileKind, InjectionPattern};
    let get_disposition =
        |overrides: &[_], verdict, flags: &[_]| decide_disposition(States::from_overrides(overrides), verdict, flags).0;
    let (unverified, failed_signature) =
        ((Check::Skew, State::NotVerified), (Check::AssertionSignature, State::Failed));
    let flag = InjectionFlag { file_kind: FileKind::Response, pattern: InjectionPattern::ModelDirective };
    assert_eq!(get_disposition(&[], Verdict::Grounded, &[]), Disposition::ReviewRequired);
    assert_eq!(get_disposition(&[unverified], Verdict::Grounded, &[]), Disposition::AwaitingEvidence);
    assert_eq!(
        get_disposition(&[unverified], Verdict::Rejected(crate::gate::DraftDefect::UngroundedDetail), &[]),
        Disposition::ReviewRequired
    );
    assert_eq!(
        get_disposition(&[unverified, failed_signature, (Check::Signer, State::Failed)], Verdict::NoDraft, &[]),
        Disposition::ReviewRequired
    );
    assert_eq!(get_disposition(&[unverified, failed_signature], Verdict::Grounded, &[]), Disposition::Escalate);
    assert_eq!(
        get_disposition(&[(Check::ResponseSignature, State::Failed)], Verdict::Grounded, &[]),
        Disposition::Escalate
    );
    assert_eq!(get_disposition(&[unverified], Verdict::Grounded, &[flag]), Disposition::Escalate);
}
