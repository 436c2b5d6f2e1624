//! Selects the response and assertion elements. All checks read only the selected elements.

use uppsala::Document;

use super::error::ParseError;
use super::finding::Finding;
use super::xml::{ASSERTION, Element, PROTOCOL};
use crate::State;
use crate::display::format_list;

const SUCCESS_STATUS: &str = "urn:oasis:names:tc:SAML:2.0:status:Success";
const DECRYPTION_KEY_EVIDENCE: &str = "the service provider's decryption key, sent together with the response";

pub struct Message<'a> {
    /// The response as received, before decryption.
    pub response: Element<'a>,
    /// Whether this is a stored copy, whose signature values are redacted.
    pub is_redacted_copy: bool,
    /// The response after decryption. Equal to `response` if nothing was decrypted.
    decrypted_response: Element<'a>,
    /// The error if decryption was attempted and failed.
    decryption_error: Option<String>,
}

impl<'a> Message<'a> {
    pub fn new(
        original: &'a Document<'a>,
        decrypted: Option<&'a Document<'a>>,
        decryption_error: Option<String>,
        is_redacted_copy: bool,
    ) -> Result<Self, ParseError> {
        let response = Element::from_root(original);
        if !response.is_named(PROTOCOL, "Response") {
            return Err(ParseError::UnexpectedRootElement { root_name: response.get_name().into() });
        }
        Ok(Self {
            response,
            is_redacted_copy,
            decrypted_response: decrypted.map_or(response, Element::from_root),
            decryption_error,
        })
    }

    pub fn get_issuer(&self) -> Option<String> {
        let mut elements = [self.response].into_iter().chain(self.get_assertion().ok());
        elements.find_map(|element| element.find_first(ASSERTION, &["Issuer"])).map(Element::get_text)
    }

    /// Returns the plaintext assertions, those with an `AuthnStatement` first. The others may contain only attributes.
    pub fn list_assertions(&self) -> Vec<Element<'a>> {
        let paths = [&["Assertion"][..], &["EncryptedAssertion", "Assertion"]];
        let mut assertions = paths.map(|path| self.decrypted_response.find_all(ASSERTION, path)).concat();
        assertions.sort_by_key(|assertion| assertion.find_first(ASSERTION, &["AuthnStatement"]).is_none());
        assertions
    }

    pub fn is_encrypted(&self) -> bool {
        self.response.find_first(ASSERTION, &["EncryptedAssertion"]).is_some()
    }

    /// Returns the selected assertion, or the finding that all assertion checks report if there is none.
    pub fn get_assertion(&self) -> Result<Element<'a>, Finding> {
        self.list_assertions().first().copied().ok_or_else(|| match self.is_encrypted() {
            true => Finding::from_missing_evidence(DECRYPTION_KEY_EVIDENCE),
            false => Finding::new_not_applicable("the response has no assertion"),
        })
    }

    /// Whether the response has more than one assertion in valid positions.
    pub fn has_multiple_assertions(&self) -> bool {
        ["Assertion", "EncryptedAssertion"].iter().flat_map(|name| self.response.find_all(ASSERTION, &[name])).count()
            > 1
            || self.list_assertions().len() > 1
    }

    /// Whether a response or assertion is in an invalid position, which indicates signature wrapping.
    pub fn has_misplaced_elements(&self) -> bool {
        let count_with_advice =
            |assertion: &Element<'_>| 1 + assertion.find_all(ASSERTION, &["Advice", "Assertion"]).len();
        self.decrypted_response.find_descendants(PROTOCOL, "Response").len() > 1
            || self.decrypted_response.find_descendants(ASSERTION, "Assertion").len()
                > self.list_assertions().iter().map(count_with_advice).sum()
    }

    pub fn check_status(&self) -> Finding {
        let status = self.response.find_first(PROTOCOL, &["Status"]);
        let codes = status.iter().flat_map(|status| status.find_descendants(PROTOCOL, "StatusCode"));
        let codes: Vec<_> = codes.filter_map(|code| code.get_attribute("Value")).collect();
        let finding = Finding::from_condition(codes.first() == Some(&SUCCESS_STATUS))
            .with_expected(SUCCESS_STATUS)
            .with_observed(format_list(&codes));
        if finding.state == State::Verified && self.list_assertions().is_empty() && !self.is_encrypted() {
            return Finding { state: State::Failed, ..finding }.with_note("it reports success, but has no assertion");
        }
        Finding {
            note: status.and_then(|status| status.find_first(PROTOCOL, &["StatusMessage"])).map(Element::get_text),
            ..finding
        }
    }

    pub fn check_encryption(&self) -> Finding {
        let has_plaintext =
            self.decrypted_response.find_first(ASSERTION, &["EncryptedAssertion", "Assertion"]).is_some();
        match &self.decryption_error {
            _ if !self.is_encrypted() => Finding::new_not_applicable("the assertion is not encrypted"),
            Some(cause) => {
                Finding::new(State::Failed).with_observed("an assertion that this key does not open").with_note(cause)
            }
            None if has_plaintext
                && (self.is_redacted_copy
                    || !std::ptr::eq(self.decrypted_response.document, self.response.document)) =>
            {
                Finding::new(State::Verified).with_observed("an encrypted assertion, which the key opens")
            }
            None if has_plaintext => {
                Finding::new(State::Failed).with_observed("an EncryptedAssertion whose content is in the clear")
            }
            None => Finding::from_missing_evidence(DECRYPTION_KEY_EVIDENCE).with_observed("an encrypted assertion"),
        }
    }
}
