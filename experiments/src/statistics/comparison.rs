//! Exact two-sided tests of whether two arms differ.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, Discrete, DiscreteCDF, Hypergeometric};

use super::EventCount;

/// Log-probabilities within this tolerance are equal, so that rounding does not exclude the mirror of the observed
/// table.
const TIE_TOLERANCE: f64 = 1e-7;

/// The outcome of a test between two arms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub test: Test,
    /// Two-sided.
    pub p_value: f64,
    /// The distinct documents that had trials in both arms.
    pub documents: usize,
}

/// Which test was used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    /// For one document.
    FisherExact,
    /// The sign test on the per-document differences in rate. With one trial each, it is the exact McNemar test. Its
    /// p-value is above 0.05 with fewer than six documents.
    PairedSign,
}

/// Compares two arms, given one pair of counts for each document. `None` if no document had trials in both.
pub fn compare_counts(pairs: &[(EventCount, EventCount)]) -> Option<Comparison> {
    let pairs: Vec<_> = pairs.iter().copied().filter(|(first, second)| first.trials > 0 && second.trials > 0).collect();
    let (test, p_value) = match pairs[..] {
        [] => return None,
        [(first, second)] => (Test::FisherExact, compute_fisher_p_value(first, second)),
        _ => (Test::PairedSign, compute_sign_p_value(&pairs)),
    };
    Some(Comparison { test, p_value: p_value.min(1.0), documents: pairs.len() })
}

/// Returns the total probability of the tables with the same margins that are at most as probable as the observed one.
/// It sums from logarithms, because the test in statrs overflows on large tables and loses precision in small tails.
fn compute_fisher_p_value(first: EventCount, second: EventCount) -> f64 {
    let events = first.events + second.events;
    let distribution = Hypergeometric::new(first.trials + second.trials, events, first.trials)
        .expect("a count has no more events than trials");
    let observed = distribution.ln_pmf(first.events);
    let support = events.saturating_sub(second.trials)..=events.min(first.trials);
    support
        .map(|events| distribution.ln_pmf(events))
        .filter(|&log_probability| log_probability <= observed + TIE_TOLERANCE)
        .map(f64::exp)
        .sum()
}

fn compute_sign_p_value(pairs: &[(EventCount, EventCount)]) -> f64 {
    // Cross-multiplied, so that equal rates tie exactly.
    let cross_multiply = |count: &EventCount, other: &EventCount| u128::from(count.events) * u128::from(other.trials);
    let count_documents =
        |order| pairs.iter().filter(|(a, b)| cross_multiply(a, b).cmp(&cross_multiply(b, a)) == order).count() as u64;
    let (higher, lower) = (count_documents(Ordering::Greater), count_documents(Ordering::Less));
    2.0 * Binomial::new(0.5, higher + lower).expect("a half is a probability").cdf(higher.min(lower))
}
