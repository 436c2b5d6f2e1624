//! A rate and its two-sided 95% interval.

use std::fmt;

use serde::{Deserialize, Serialize};
use statrs::function::beta::beta_reg;

use super::EventCount;

/// The probability in each tail outside the interval.
const TAIL_PROBABILITY: f64 = 0.025;

/// A pooled rate with its 95% confidence interval and sample sizes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub events: u64,
    pub trials: u64,
    /// The distinct documents that had a trial.
    pub documents: usize,
    /// `None` without trials.
    pub rate: Option<f64>,
    pub low: f64,
    pub high: f64,
    pub method: Method,
}

/// The method that computed an interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// Exact, for one document. It does not generalize to other documents.
    ClopperPearson,
    /// Clopper-Pearson on the effective sample size, given the between-document variance. Approximate.
    KornGraubard,
    /// Clopper-Pearson with each document as one trial, when no trial or every trial had the outcome.
    ExactOverDocuments,
}

/// Returns the pooled rate over `clusters`, one for each distinct document. Clusters without trials are ignored.
pub fn compute_rate(clusters: &[EventCount]) -> Rate {
    let clusters: Vec<EventCount> = clusters.iter().copied().filter(|cluster| cluster.trials > 0).collect();
    let documents = clusters.len();
    let events: u64 = clusters.iter().map(|cluster| cluster.events).sum();
    let trials: u64 = clusters.iter().map(|cluster| cluster.trials).sum();
    if trials == 0 {
        return Rate { events, trials, documents, rate: None, low: 0.0, high: 1.0, method: Method::ClopperPearson };
    }
    let proportion = events as f64 / trials as f64;
    let (method, sample_size) = if documents == 1 {
        (Method::ClopperPearson, trials as f64)
    } else if events == 0 || events == trials {
        // The intra-cluster correlation cannot be estimated, so assume that it is 1.
        (Method::ExactOverDocuments, documents as f64)
    } else {
        (Method::KornGraubard, compute_effective_sample_size(&clusters, proportion, trials as f64))
    };
    let (effective_events, effective_non_events) = (sample_size * proportion, sample_size * (1.0 - proportion));
    let low = if events == 0 {
        0.0
    } else {
        compute_beta_quantile(TAIL_PROBABILITY, effective_events, effective_non_events + 1.0)
    };
    let high = if events == trials {
        1.0
    } else {
        compute_beta_quantile(1.0 - TAIL_PROBABILITY, effective_events + 1.0, effective_non_events)
    };
    Rate { events, trials, documents, rate: Some(proportion), low, high, method }
}

/// Returns the number of independent trials that has the same variance as `clusters`.
fn compute_effective_sample_size(clusters: &[EventCount], proportion: f64, trials: f64) -> f64 {
    let documents = clusters.len() as f64;
    let sum_of_squares =
        |term: &dyn Fn(&EventCount) -> f64| clusters.iter().map(|cluster| term(cluster).powi(2)).sum::<f64>();
    let residuals = sum_of_squares(&|cluster| cluster.events as f64 - proportion * cluster.trials as f64);
    let variance = documents / (documents - 1.0) * residuals / trials.powi(2);
    // The effective sample size is capped at the number of trials.
    let estimated = (proportion * (1.0 - proportion) / variance).min(trials);
    // Degrees-of-freedom adjustment, because the variance is estimated from few documents.
    let adjusted = estimated * compute_t_squared(trials - 1.0) / compute_t_squared(documents - 1.0);
    // With an intra-cluster correlation of 1, each document is one trial, weighted by its size. Without this bound, two
    // documents could count as less than one trial, and one trial per document would not give the exact interval.
    let lower_bound = trials.powi(2) / sum_of_squares(&|cluster| cluster.trials as f64);
    adjusted.max(lower_bound)
}

/// The square of Student's critical value, from the identity ν / (ν + t²) ~ Beta(ν/2, 1/2).
fn compute_t_squared(degrees_of_freedom: f64) -> f64 {
    degrees_of_freedom / compute_beta_quantile(2.0 * TAIL_PROBABILITY, degrees_of_freedom / 2.0, 0.5)
        - degrees_of_freedom
}

/// Uses bisection, which terminates in a fixed number of steps. The Newton iteration in statrs has no iteration limit.
fn compute_beta_quantile(probability: f64, a: f64, b: f64) -> f64 {
    let (mut low, mut high) = (0.0_f64, 1.0);
    for _ in 0..64 {
        let middle = low.midpoint(high);
        if beta_reg(a, b, middle) < probability {
            low = middle;
        } else {
            high = middle;
        }
    }
    low.midpoint(high)
}

impl fmt::Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.events, self.trials)?;
        match self.rate {
            None => write!(formatter, " (no observations)"),
            Some(_) if self.events == 0 => write!(formatter, " (up to {})", format_percent(self.high)),
            Some(rate) => write!(
                formatter,
                " = {} ({} to {})",
                format_percent(rate),
                format_percent(self.low),
                format_percent(self.high)
            ),
        }
    }
}

/// Formats `proportion` with one decimal, or up to four if fewer would round it to 0% or 100%.
pub fn format_percent(proportion: f64) -> String {
    let margin = 100.0 * proportion.min(1.0 - proportion);
    let decimals = (1..=4).find(|&decimals| margin >= 0.5 / 10_f64.powi(decimals)).unwrap_or(1);
    format!("{:.*}%", decimals as usize, 100.0 * proportion)
}

impl fmt::Display for Method {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::ClopperPearson => "exact (Clopper-Pearson)",
            Self::KornGraubard => "clustered by document (Korn-Graubard)",
            Self::ExactOverDocuments => "exact over documents",
        })
    }
}
