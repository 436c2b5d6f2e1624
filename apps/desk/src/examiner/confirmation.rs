//! Checks the bearer confirmation and the other rules of the Web Browser SSO profile (SAML Profiles, 4.1.4.2).

use super::fields::{ACS_EVIDENCE, REQUEST_ID_EVIDENCE, UNSOLICITED_NOTE, collect_attribute_values, compare_values};
use super::finding::Finding;
use super::timestamp;
use super::transport::Transport;
use super::xml::{ASSERTION, DSIG, Element};
use crate::{Settings, State};

const BEARER: &str = "urn:oasis:names:tc:SAML:2.0:cm:bearer";

/// An assertion with the bearer confirmation that is selected for its checks.
#[derive(Clone, Copy)]
pub struct ConfirmedAssertion<'a> {
    pub assertion: Element<'a>,
    pub data: Option<Element<'a>>,
    response: Element<'a>,
    settings: &'a Settings,
}

impl<'a> ConfirmedAssertion<'a> {
    /// The profile requires one confirmation that satisfies all rules, so this selects the closest match.
    pub fn new(assertion: Element<'a>, response: Element<'a>, settings: &'a Settings) -> Self {
        let unconfirmed = Self { assertion, data: None, response, settings };
        let bearers = unconfirmed
            .list_confirmations()
            .into_iter()
            .filter(|confirmation| confirmation.get_attribute("Method") == Some(BEARER));
        let data = bearers.flat_map(|bearer| bearer.find_all(ASSERTION, &["SubjectConfirmationData"]));
        data.map(|data| Self { data: Some(data), ..unconfirmed })
            .min_by_key(|candidate| candidate.list_violations())
            .unwrap_or(unconfirmed)
    }

    fn list_confirmations(self) -> Vec<Element<'a>> {
        self.assertion.find_all(ASSERTION, &["Subject", "SubjectConfirmation"])
    }

    fn get_attribute(self, name: &str) -> Option<&'a str> {
        self.data?.get_attribute(name)
    }

    fn get_request_id(self) -> Option<&'a str> {
        self.settings.request_id.as_deref().or(self.response.get_attribute("InResponseTo"))
    }

    fn list_violations(self) -> [bool; 4] {
        let acs = self.settings.acs.as_deref().or(self.response.get_attribute("Destination"));
        let [arrival_time, expiry_time] = [self.settings.arrival_time.as_deref(), self.get_attribute("NotOnOrAfter")]
            .map(|text| timestamp::parse_timestamp(text?));
        [
            self.get_attribute("Recipient") != acs,
            self.get_attribute("InResponseTo") != self.get_request_id(),
            expiry_time <= arrival_time,
            self.get_attribute("NotBefore").is_some(),
        ]
    }

    /// Not applicable without a bearer confirmation, which [`Self::check_method`] reports.
    fn compare_attribute(self, name: &str, expected: Option<&str>, evidence: &str) -> Finding {
        match collect_attribute_values(&self.list_confirmations(), "Method").contains(&BEARER) {
            true => compare_values(expected, self.get_attribute(name).as_slice(), evidence),
            false => Finding::new_not_applicable("there is no bearer confirmation"),
        }
    }

    pub fn check_recipient(self) -> Finding {
        self.compare_attribute("Recipient", self.settings.acs.as_deref(), ACS_EVIDENCE)
    }

    pub fn check_in_response_to(self) -> Finding {
        match (self.get_request_id(), self.get_attribute("InResponseTo")) {
            (None, None) => Finding::new_not_applicable(UNSOLICITED_NOTE),
            (expected, _) => self.compare_attribute("InResponseTo", expected, REQUEST_ID_EVIDENCE),
        }
    }

    /// Also covers the profile rules that have no check of their own, which only some service providers enforce.
    pub fn check_method(self, transport: &Transport) -> Finding {
        let mut finding =
            compare_values(Some(BEARER), &collect_attribute_values(&self.list_confirmations(), "Method"), "");
        if finding.state != State::Verified {
            return finding;
        }
        let has_element = |path| self.assertion.find_first(ASSERTION, path).is_some();
        let response_and_assertion = [self.response, self.assertion];
        let violations = [
            (self.get_attribute("NotOnOrAfter").is_none(), "the confirmation has no NotOnOrAfter"),
            (self.get_attribute("NotBefore").is_some(), "the confirmation has a NotBefore"),
            (!has_element(&["AuthnStatement"]), "there is no AuthnStatement"),
            (has_element(&["Conditions", "Condition"]), "there is a condition that SAML does not define"),
            (
                response_and_assertion.iter().any(|element| element.get_attribute("Version") != Some("2.0")),
                "a Version is not 2.0",
            ),
            (
                response_and_assertion
                    .iter()
                    .any(|element| element.find_first(DSIG, &["Signature", "Object"]).is_some()),
                "a signature has an Object",
            ),
            (transport.is_deflated, "the response is deflated as for a redirect, which may not carry one"),
        ];
        for (_, description) in violations.into_iter().filter(|(is_violated, _)| *is_violated) {
            finding.require_review(description);
        }
        finding
    }
}
