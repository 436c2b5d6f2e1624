//! The checks that compare a field with the service provider's settings.

use std::collections::HashSet;

use super::finding::Finding;
use super::message::Message;
use super::metadata::IdentityProvider;
use super::near_miss::describe_near_miss;
use super::xml::{ASSERTION, DSIG, Element};
use crate::display::format_list;
use crate::{Settings, State};

const ENTITY_FORMAT: &str = "urn:oasis:names:tc:SAML:2.0:nameid-format:entity";
const UNSPECIFIED_FORMAT: &str = "urn:oasis:names:tc:SAML:1.1:nameid-format:unspecified";
pub const ACS_EVIDENCE: &str = "the service provider's ACS URL";
pub const REQUEST_ID_EVIDENCE: &str = "the ID of the sign-in request, or a HAR file that has it";
pub const UNSOLICITED_NOTE: &str = "it answers no request, as in a sign-in that starts at the identity provider";

/// Passes if any `observed` value equals `expected`. If `expected` is `None`, the finding requests `evidence`.
pub fn compare_values(expected: Option<&str>, observed: &[impl AsRef<str>], evidence: &str) -> Finding {
    let observed: Vec<&str> = observed.iter().map(AsRef::as_ref).collect();
    let finding = match expected {
        None => Finding::from_missing_evidence(evidence),
        Some(expected) if observed.contains(&expected) => Finding::new(State::Verified).with_expected(expected),
        Some(expected) => {
            let note = observed.iter().find_map(|observed| describe_near_miss(expected, observed));
            Finding { note, ..Finding::new(State::Failed).with_expected(expected) }
        }
    };
    finding.with_observed(format_list(&observed))
}

fn collect_texts(elements: Vec<Element<'_>>) -> Vec<String> {
    elements.into_iter().map(Element::get_text).collect()
}

pub fn collect_attribute_values<'a>(elements: &[Element<'a>], attribute: &str) -> Vec<&'a str> {
    elements.iter().filter_map(|element| element.get_attribute(attribute)).collect()
}

pub fn check_issuer(element: Element<'_>, provider: Option<&IdentityProvider>) -> Finding {
    let issuer = element.find_first(ASSERTION, &["Issuer"]);
    let expected = provider.map(|provider| &*provider.entity_id);
    let mut finding =
        compare_values(expected, issuer.map(Element::get_text).as_slice(), "the identity provider's metadata");
    if let Some(format) =
        issuer.and_then(|issuer| issuer.get_attribute("Format")).filter(|format| *format != ENTITY_FORMAT)
    {
        finding.require_review(format!("its Format is {format}, where SAML allows only entity"));
    }
    finding
}

pub fn check_response_issuer(message: &Message<'_>, provider: Option<&IdentityProvider>) -> Finding {
    let response = message.response;
    match response.find_first(ASSERTION, &["Issuer"]) {
        Some(_) => check_issuer(response, provider),
        None if message.is_encrypted() || response.find_first(DSIG, &["Signature"]).is_some() => {
            let note = "a response that is signed, or has an encrypted assertion, must name its issuer";
            Finding::new(State::ReviewRequired).with_observed("none").with_note(note)
        }
        None => Finding::new_not_applicable("the response leaves its issuer to the assertion"),
    }
}

/// Every `AudienceRestriction` must list the service provider.
pub fn check_audience(assertion: Element<'_>, settings: &Settings) -> Finding {
    let compare_audiences =
        |names| compare_values(settings.audience.as_deref(), &collect_texts(names), "the service provider's entity ID");
    let restrictions = assertion.find_all(ASSERTION, &["Conditions", "AudienceRestriction"]);
    let findings =
        restrictions.iter().map(|restriction| compare_audiences(restriction.find_all(ASSERTION, &["Audience"])));
    findings.min_by_key(|finding| finding.state == State::Verified).unwrap_or_else(|| compare_audiences(Vec::new()))
}

pub fn check_destination(response: Element<'_>, settings: &Settings) -> Finding {
    match response.get_attribute("Destination") {
        Some(observed) => compare_values(settings.acs.as_deref(), &[observed], ACS_EVIDENCE),
        None if response.find_first(DSIG, &["Signature"]).is_none() => {
            Finding::new_not_applicable("an unsigned response need not name its destination")
        }
        None => Finding::new(State::ReviewRequired)
            .with_observed("none")
            .with_note("a signed response must name its destination"),
    }
}

pub fn check_in_response_to(response: Element<'_>, settings: &Settings) -> Finding {
    match (settings.request_id.as_deref(), collect_attribute_values(&[response], "InResponseTo")) {
        (None, observed) if observed.is_empty() => Finding::new_not_applicable(UNSOLICITED_NOTE),
        (request_id, observed) => compare_values(request_id, &observed, REQUEST_ID_EVIDENCE),
    }
}

pub fn check_name_id(assertion: Element<'_>) -> Finding {
    let finding = match assertion.find_first(ASSERTION, &["Subject", "NameID"]).map(Element::get_text) {
        Some(name) if name.is_empty() => Finding::new(State::Failed).with_observed("an empty one"),
        Some(name) => Finding::new(State::Verified).with_observed(name),
        None if assertion.find_first(ASSERTION, &["Subject", "EncryptedID"]).is_some() => {
            Finding::new(State::Verified).with_observed("an encrypted one")
        }
        None => Finding::new(State::Failed).with_observed("none"),
    };
    finding.with_expected("a NameID")
}

pub fn check_name_id_format(assertion: Element<'_>, settings: &Settings) -> Finding {
    let Some(name) = assertion.find_first(ASSERTION, &["Subject", "NameID"]).filter(|name| !name.get_text().is_empty())
    else {
        return match assertion.find_first(ASSERTION, &["Subject", "EncryptedID"]).and(settings.name_id_format.as_ref())
        {
            Some(_) => Finding::from_missing_evidence("a response whose NameID is not encrypted"),
            None => Finding::new_not_applicable("there is no NameID to read"),
        };
    };
    let format = name.get_attribute("Format").unwrap_or(UNSPECIFIED_FORMAT);
    let finding = match settings.name_id_format.as_deref() {
        None => Finding::new(State::NotTested).with_note("no format was asked for"),
        Some(expected) => {
            let matches_expected = |urn: &str| {
                urn == expected || urn.rsplit(':').next().is_some_and(|suffix| suffix.eq_ignore_ascii_case(expected))
            };
            Finding::from_condition(matches_expected(format) || matches_expected(UNSPECIFIED_FORMAT))
                .with_expected(expected)
        }
    };
    if finding.state != State::Failed && format.ends_with(":emailAddress") && !name.get_text().contains('@') {
        let note = "its format says that it is an email address";
        return Finding::new(State::ReviewRequired)
            .with_expected("an email address")
            .with_observed(name.get_text())
            .with_note(note);
    }
    finding.with_observed(format)
}

/// Reports only attribute names, because values are personal data and may be credentials.
pub fn check_attributes(assertions: &[Element<'_>], settings: &Settings) -> Finding {
    let find_in_statements = |name| {
        Vec::from_iter(
            assertions.iter().flat_map(|assertion| assertion.find_all(ASSERTION, &["AttributeStatement", name])),
        )
    };
    let attributes = find_in_statements("Attribute");
    let names = collect_attribute_values(&attributes, "Name");
    let has_value =
        |attribute: &Element<'_>| collect_texts(attribute.find_all(ASSERTION, &["AttributeValue"])).concat() != "";
    let non_empty: Vec<_> = attributes.iter().copied().filter(has_value).collect();
    let non_empty =
        [collect_attribute_values(&non_empty, "Name"), collect_attribute_values(&non_empty, "FriendlyName")].concat();
    let missing: Vec<_> = settings.attributes.iter().filter(|name| !non_empty.contains(&name.as_str())).collect();
    let mut seen_names = HashSet::new();
    let finding = if !missing.is_empty() && !find_in_statements("EncryptedAttribute").is_empty() {
        Finding::from_missing_evidence("a response whose attributes are not encrypted")
    } else if let Some(first_missing) = missing.first() {
        let near_miss_note = names
            .iter()
            .find_map(|name| describe_near_miss(first_missing, name))
            .map(|near_miss_note| format!("; {near_miss_note}"));
        Finding::new(State::Failed).with_note(format!(
            "missing or empty: {}{}",
            format_list(&missing),
            near_miss_note.unwrap_or_default()
        ))
    } else if let Some(duplicate) = names.iter().find(|name| !seen_names.insert(**name)) {
        Finding::new(State::ReviewRequired)
            .with_note(format!("{duplicate} is sent twice, which some service providers refuse"))
    } else if settings.attributes.is_empty() {
        Finding::new(State::NotTested).with_note("no attribute was asked for")
    } else {
        Finding::new(State::Verified)
    };
    Finding { expected: (!settings.attributes.is_empty()).then(|| format_list(&settings.attributes)), ..finding }
        .with_observed(format_list(&names))
}
