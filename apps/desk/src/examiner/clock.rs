//! The time checks, evaluated at the response's arrival time.

use jiff::Timestamp;

use super::confirmation::ConfirmedAssertion;
use super::finding::Finding;
use super::timestamp::{compute_elapsed_ms, get_issue_instant, parse_timestamp};
use super::xml::{ASSERTION, Element};
use crate::{Settings, State};

pub const ARRIVAL_TIME_EVIDENCE: &str = "the time when the response arrived, or a HAR file";

/// If the allowed clock drift is unknown, a limit exceeded by at most this much is `review_required`.
const DEFAULT_TOLERANCE_MS: i64 = 60_000;

/// The minimum lifetime of a response, used if no assertion sets a longer one.
const MIN_LIFETIME_MS: i64 = 300_000;

/// Returns all values of the time attribute `attribute_name`, or a failed finding if one is not a timestamp.
fn parse_time_limits(confirmed: ConfirmedAssertion<'_>, attribute_name: &str) -> Result<Vec<Timestamp>, Finding> {
    let elements = confirmed.assertion.find_all(ASSERTION, &["Conditions"]).into_iter().chain(confirmed.data);
    let build_failure = |text| Finding::new(State::Failed).with_expected("a date and time").with_observed(text);
    elements
        .filter_map(|element| element.get_attribute(attribute_name))
        .map(|text| parse_timestamp(text).ok_or_else(|| build_failure(text)))
        .collect()
}

pub struct Clock {
    pub arrival_time: Option<Timestamp>,
    drift_ms: Option<i64>,
}

impl Clock {
    pub fn new(settings: &Settings) -> Self {
        let drift_ms = settings.drift.map(|seconds| i64::from(seconds) * 1000);
        Self { arrival_time: settings.arrival_time.as_deref().and_then(parse_timestamp), drift_ms }
    }

    /// Evaluates a time limit that was exceeded by `excess_ms`, which is zero or negative if the limit was met.
    fn evaluate_excess(&self, excess_ms: i64) -> Finding {
        match self.drift_ms {
            None if (1..=DEFAULT_TOLERANCE_MS).contains(&excess_ms) => Finding::new(State::ReviewRequired)
                .with_note("a service provider that allows no clock drift refuses this"),
            drift => Finding::from_condition(excess_ms <= drift.unwrap_or(0)),
        }
    }

    pub fn check_skew(&self, response: Element<'_>, confirmed: Option<ConfirmedAssertion<'_>>) -> Finding {
        let Some(issue_time) = get_issue_instant(response) else {
            let observed = response.get_attribute("IssueInstant").unwrap_or("none");
            return Finding::new(State::Failed).with_expected("an IssueInstant").with_observed(observed);
        };
        let Some(arrival_time) = self.arrival_time else {
            return Finding::from_missing_evidence(ARRIVAL_TIME_EVIDENCE)
                .with_observed(format!("issued at {issue_time}"));
        };
        let age_ms = compute_elapsed_ms(issue_time, arrival_time);
        let end = confirmed.and_then(|confirmed| parse_time_limits(confirmed, "NotOnOrAfter").ok()?.into_iter().min());
        let lifetime_ms = end.map_or(0, |end| compute_elapsed_ms(issue_time, end)).max(MIN_LIFETIME_MS);
        let tolerance_ms = self.drift_ms.unwrap_or(0).max(DEFAULT_TOLERANCE_MS);
        let direction = if age_ms < 0 { "after" } else { "before" };
        Finding::from_condition((-tolerance_ms..=lifetime_ms + tolerance_ms).contains(&age_ms))
            .with_expected(format!("issued shortly before {arrival_time}"))
            .with_observed(format!("issued at {issue_time}, {} ms {direction} it arrived", age_ms.abs()))
    }

    pub fn check_not_before(&self, confirmed: ConfirmedAssertion<'_>) -> Finding {
        match parse_time_limits(confirmed, "NotBefore").map(|limits| limits.into_iter().max()) {
            Err(failure) => failure,
            Ok(None) => Finding::new_not_applicable("the assertion sets no NotBefore"),
            Ok(Some(start)) => self
                .check_time_limit(start, |time| compute_elapsed_ms(time, start))
                .with_expected(format!("arrival from {start}")),
        }
    }

    pub fn check_not_on_or_after(&self, confirmed: ConfirmedAssertion<'_>) -> Finding {
        match parse_time_limits(confirmed, "NotOnOrAfter").map(|limits| limits.into_iter().min()) {
            Err(failure) => failure,
            Ok(None) => {
                Finding::new(State::ReviewRequired).with_expected("a NotOnOrAfter").with_observed("it never expires")
            }
            Ok(Some(end)) => {
                let mut finding = match get_issue_instant(confirmed.assertion)
                    .filter(|issue_time| self.arrival_time.is_none() && *issue_time >= end)
                {
                    Some(issue_time) => {
                        Finding::new(State::Failed).with_observed(format!("expired when issued, at {issue_time}"))
                    }
                    // `NotOnOrAfter` is exclusive.
                    None => self.check_time_limit(end, |time| compute_elapsed_ms(end, time) + 1),
                };
                let statements = confirmed.assertion.find_all(ASSERTION, &["AuthnStatement"]);
                let session_end = statements
                    .iter()
                    .filter_map(|statement| parse_timestamp(statement.get_attribute("SessionNotOnOrAfter")?))
                    .min();
                if let Some(session_end) = session_end.filter(|session_end| Some(*session_end) <= self.arrival_time) {
                    finding.require_review(format!("its SessionNotOnOrAfter, {session_end}, had passed"));
                }
                finding.with_expected(format!("arrival before {end}"))
            }
        }
    }

    /// Without an arrival time, the current time can prove that `limit` was met, but not that it was exceeded.
    fn check_time_limit(&self, limit: Timestamp, compute_excess_ms: impl Fn(Timestamp) -> i64) -> Finding {
        let Some(arrival_time) = self.arrival_time else {
            let now = Timestamp::now();
            return match compute_excess_ms(now) <= 0
                && compute_elapsed_ms(limit, now) <= MIN_LIFETIME_MS + DEFAULT_TOLERANCE_MS
            {
                true => Finding::new(State::Verified).with_note("judged by the present time"),
                false => Finding::from_missing_evidence(ARRIVAL_TIME_EVIDENCE),
            };
        };
        let offset_ms = compute_elapsed_ms(limit, arrival_time);
        let direction = if offset_ms < 0 { "before" } else { "after" };
        self.evaluate_excess(compute_excess_ms(arrival_time))
            .with_observed(format!("arrival at {arrival_time}, {} ms {direction} that", offset_ms.abs()))
    }
}
