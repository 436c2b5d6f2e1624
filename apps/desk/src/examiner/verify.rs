//! Runs the twenty checks.

use super::clock::Clock;
use super::confirmation::ConfirmedAssertion;
use super::finding::Finding;
use super::message::Message;
use super::metadata::IdentityProvider;
use super::transport::Transport;
use super::trust::SignatureChecker;
use super::{fields, timestamp};
use crate::{Check, Settings};

pub fn run_checks(
    message: &Message<'_>,
    provider: Option<&IdentityProvider>,
    settings: &Settings,
    transport: &Transport,
) -> [Finding; 20] {
    let (response, clock) = (message.response, Clock::new(settings));
    let signatures =
        SignatureChecker::new(message, provider, clock.arrival_time.or_else(|| timestamp::get_issue_instant(response)));
    let confirmed = message.get_assertion().map(|assertion| ConfirmedAssertion::new(assertion, response, settings));
    let check_assertion =
        |check: &dyn Fn(ConfirmedAssertion<'_>) -> Finding| confirmed.clone().map_or_else(|finding| finding, check);
    let mut findings = Check::ALL.map(|check| match check {
        Check::ResponseSignature => signatures.check_response_signature(),
        Check::AssertionSignature => signatures.check_assertion_signature(settings.signed_assertions),
        Check::Signer => signatures.check_signer(),
        Check::CertificateValidity => signatures.check_certificate_validity(),
        Check::ResponseIssuer => fields::check_response_issuer(message, provider),
        Check::AssertionIssuer => check_assertion(&|confirmed| fields::check_issuer(confirmed.assertion, provider)),
        Check::Audience => check_assertion(&|confirmed| fields::check_audience(confirmed.assertion, settings)),
        Check::Destination => fields::check_destination(response, settings),
        Check::Recipient => check_assertion(&|confirmed| confirmed.check_recipient()),
        Check::ResponseRequest => fields::check_in_response_to(response, settings),
        Check::AssertionRequest => check_assertion(&|confirmed| confirmed.check_in_response_to()),
        Check::Skew => clock.check_skew(response, confirmed.clone().ok()),
        Check::NotBefore => check_assertion(&|confirmed| clock.check_not_before(confirmed)),
        Check::NotOnOrAfter => check_assertion(&|confirmed| clock.check_not_on_or_after(confirmed)),
        Check::NameId => check_assertion(&|confirmed| fields::check_name_id(confirmed.assertion)),
        Check::NameIdFormat => {
            check_assertion(&|confirmed| fields::check_name_id_format(confirmed.assertion, settings))
        }
        Check::Confirmation => check_assertion(&|confirmed| confirmed.check_method(transport)),
        Check::Status => message.check_status(),
        Check::Attributes => check_assertion(&|_| fields::check_attributes(&message.list_assertions(), settings)),
        Check::Encryption => message.check_encryption(),
    });
    transport.annotate_findings(&mut findings);
    findings
}
