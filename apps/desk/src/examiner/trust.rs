//! The signature and certificate checks.

use jiff::Timestamp;

use super::finding::Finding;
use super::message::Message;
use super::metadata::{Certificate, IdentityProvider};
use super::signature::{Signature, SignatureStatus};
use crate::State;
use crate::display::format_list;

const CERTIFICATE_EVIDENCE: &str = "the identity provider's metadata, with its signing certificate";
const WRAPPING_OBSERVATION: &str = "a response or an assertion is hidden where none belongs, as in signature wrapping";

pub struct SignatureChecker<'a> {
    message: &'a Message<'a>,
    /// `None` if there is no metadata or it lists no certificate.
    provider: Option<&'a IdentityProvider>,
    response: Option<Signature>,
    assertion: Option<Signature>,
    /// The signatures of any additional assertions.
    other_assertions: Vec<Option<Signature>>,
    /// The response's arrival time, or else its issue time.
    reference_time: Option<Timestamp>,
}

impl<'a> SignatureChecker<'a> {
    pub fn new(
        message: &'a Message<'a>,
        provider: Option<&'a IdentityProvider>,
        reference_time: Option<Timestamp>,
    ) -> Self {
        let provider = provider.filter(|provider| !provider.certificates.is_empty());
        let trusted = provider.map_or(&[][..], |provider| &provider.certificates);
        let verify_element = |element| Signature::from_element(element, trusted, message.is_redacted_copy);
        let mut assertions = message.list_assertions().into_iter().map(verify_element);
        let (response, assertion) = (verify_element(message.response), assertions.next().flatten());
        Self { message, provider, response, assertion, other_assertions: assertions.collect(), reference_time }
    }

    pub fn check_response_signature(&self) -> Finding {
        match &self.response {
            Some(signature) => self.evaluate_signature(signature),
            None if self.assertion.is_none() && self.message.get_assertion().is_ok() => build_unsigned_finding(),
            None => Finding::new_not_applicable("the response itself is not signed, and need not be"),
        }
    }

    pub fn check_assertion_signature(&self, is_required: bool) -> Finding {
        let finding = match (self.message.get_assertion(), &self.assertion) {
            _ if self.message.has_misplaced_elements() => {
                return Finding::new(State::Failed).with_observed(WRAPPING_OBSERVATION);
            }
            (Err(finding), _) => return finding,
            (_, Some(signature)) => self.evaluate_signature(signature),
            _ if self.response.is_none() => build_unsigned_finding(),
            _ if is_required => {
                Finding::new(State::Failed).with_expected("a signed assertion").with_observed("only a signed response")
            }
            _ => Finding::new_not_applicable("only the response is signed, and that covers the assertion"),
        };
        if self.message.has_multiple_assertions() && finding.state != State::Failed {
            // Profiles, 4.1.4.5: each assertion must be covered by the response's signature or by its own.
            let is_acceptable = |signature: &Option<Signature>| {
                signature.as_ref().is_some_and(|signature| self.evaluate_signature(signature).state != State::Failed)
            };
            let is_covered = is_acceptable(&self.response) || self.other_assertions.iter().all(is_acceptable);
            let finding = Finding::new(if is_covered { State::ReviewRequired } else { State::Failed });
            return finding.with_expected("one assertion").with_observed(if is_covered {
                "several"
            } else {
                "several, not all validly signed"
            });
        }
        finding
    }

    fn evaluate_signature(&self, signature: &Signature) -> Finding {
        let failed = Finding::new(State::Failed).with_expected("a valid signature by a certificate in the metadata");
        let finding = match &signature.status {
            SignatureStatus::Invalid(reason) => failed.with_observed(reason),
            _ if self.message.has_misplaced_elements() => failed.with_observed(WRAPPING_OBSERVATION),
            SignatureStatus::Trusted => {
                Finding::new(State::Verified).with_observed(format!("a valid {} signature", signature.algorithm))
            }
            SignatureStatus::Untrusted if self.provider.is_some() => {
                failed.with_observed("an intact signature by another certificate")
            }
            SignatureStatus::Untrusted | SignatureStatus::NoCertificate => {
                return Finding::from_missing_evidence(CERTIFICATE_EVIDENCE);
            }
            SignatureStatus::Redacted => {
                return Finding::from_missing_evidence("the response once more, since signature values are not kept");
            }
        };
        let note = signature.weak_hash.map(|hash| format!("it uses {hash}, which some service providers refuse"));
        Finding { note, ..finding }
    }

    /// Returns the signers' certificates, or the finding that all certificate checks report if there are none.
    fn list_signers(&self) -> Result<Vec<&Certificate>, Finding> {
        let signatures: Vec<_> = self.response.iter().chain(&self.assertion).collect();
        let mut signers: Vec<_> = signatures.iter().filter_map(|signature| signature.signer.as_ref()).collect();
        signers.dedup_by_key(|signer| signer.der.clone());
        match self.message.get_assertion() {
            _ if !signers.is_empty() => Ok(signers),
            _ if !signatures.is_empty() => {
                Err(Finding::from_missing_evidence("the signer's certificate, which the response omits"))
            }
            Err(finding) => Err(finding),
            Ok(_) => Err(Finding::new_not_applicable("nothing is signed")),
        }
    }

    pub fn check_signer(&self) -> Finding {
        match (self.list_signers(), self.provider) {
            (Err(finding), _) => finding,
            (Ok(signers), None) => {
                Finding::from_missing_evidence(CERTIFICATE_EVIDENCE).with_observed(format_list(&signers))
            }
            (Ok(signers), Some(provider)) => {
                let mut finding =
                    Finding::from_condition(signers.iter().all(|signer| provider.has_signing_key(signer)));
                if let Some(end) = provider.valid_until.filter(|end| Some(*end) <= self.reference_time) {
                    finding.require_review(format!("the metadata was valid only until {end}"));
                }
                finding.with_expected(format_list(&provider.certificates)).with_observed(format_list(&signers))
            }
        }
    }

    pub fn check_certificate_validity(&self) -> Finding {
        match (self.list_signers(), self.reference_time) {
            (Err(finding), _) => finding,
            (_, None) => Finding::from_missing_evidence(super::clock::ARRIVAL_TIME_EVIDENCE),
            (Ok(signers), Some(reference_time)) => {
                let periods: Vec<_> = signers.iter().map(|signer| signer.get_validity_period()).collect();
                let descriptions: Vec<_> =
                    periods.iter().map(|[from, to]| format!("valid from {from} to {to}")).collect();
                Finding::from_condition(periods.iter().all(|[from, to]| (from..=to).contains(&&reference_time)))
                    .with_expected(format!("valid at {reference_time}"))
                    .with_observed(format_list(&descriptions))
            }
        }
    }
}

fn build_unsigned_finding() -> Finding {
    Finding::new(State::Failed)
        .with_expected("a signature on the response or on the assertion")
        .with_observed("no signature")
}
