//! Parses and subtracts SAML timestamps.

use jiff::Timestamp;

use super::xml::Element;

/// Parses `text` as UTC if it has no offset, as SAML specifies.
pub fn parse_timestamp(text: &str) -> Option<Timestamp> {
    let text = text.trim();
    // .NET writes this date for "no expiry". It is slightly above the maximum `Timestamp`.
    let no_expiry = text.starts_with("9999-12-31T").then_some(Timestamp::MAX);
    text.parse().or_else(|_| format!("{text}Z").parse()).ok().or(no_expiry)
}

pub fn get_issue_instant(element: Element<'_>) -> Option<Timestamp> {
    parse_timestamp(element.get_attribute("IssueInstant")?)
}

pub fn compute_elapsed_ms(from: Timestamp, to: Timestamp) -> i64 {
    to.as_millisecond() - from.as_millisecond()
}
