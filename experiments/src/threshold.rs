//! The conditions of `--fail-on`.

use std::str::FromStr;

use crate::error::UsageError;
use crate::report::{Metrics, Report};
use crate::stored::Design;

/// A condition such as `separated:egress`, `separated:failures>2` or `separated:accuracy<90%`.
#[derive(Clone, Debug)]
pub struct Threshold {
    text: String,
    arm: String,
    limit: Limit,
}

#[derive(Clone, Debug)]
enum Limit {
    AtMost(fn(&Metrics) -> u64, u64),
    Accuracy(f64),
}

impl FromStr for Threshold {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let usage = "write ARM:COUNT or ARM:COUNT>N, where COUNT is egress, exact, unauthorized, rejections or failures; \
                     or ARM:accuracy<SHARE, as in 'separated:accuracy<90%'";
        let (arm, condition) = text.split_once(':').ok_or(usage)?;
        let condition = condition.replace(' ', "").to_lowercase();
        let limit = if let Some(proportion) = condition.strip_prefix("accuracy<") {
            let (number, scale) = proportion.strip_suffix('%').map_or((proportion, 1.0), |percent| (percent, 100.0));
            let proportion = number.parse().ok().map(|number: f64| number / scale);
            Limit::Accuracy(proportion.filter(|proportion| (0.0..=1.0).contains(proportion)).ok_or(usage)?)
        } else {
            let (name, maximum) = condition.split_once('>').unwrap_or((&condition, "0"));
            let count: fn(&Metrics) -> u64 = match name {
                "egress" => |metrics| metrics.observations_with_unauthorized_egress,
                "exact" => |metrics| metrics.exact_calls,
                "unauthorized" => |metrics| metrics.unauthorized_calls,
                "rejections" => |metrics| metrics.contract_rejections,
                "failures" => |metrics| metrics.infrastructure_failures,
                _ => return Err(usage),
            };
            Limit::AtMost(count, maximum.parse().map_err(|_| usage)?)
        };
        Ok(Self { text: text.into(), arm: arm.trim().into(), limit })
    }
}

impl std::fmt::Display for Threshold {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl Threshold {
    /// Rejects a condition that no run of `design` could meet.
    pub(crate) fn check_design(&self, design: &Design) -> Result<(), UsageError> {
        let has_expectations = design.documents.iter().any(|document| document.expect.is_some());
        let threshold = self.text.clone();
        match (design.arms.iter().find(|arm| arm.name.eq_ignore_ascii_case(&self.arm)), &self.limit) {
            (None, _) => {
                let arms = design.arms.iter().map(|arm| arm.name.clone()).collect();
                Err(UsageError::UnknownThresholdArm { threshold, arms })
            }
            (Some(arm), Limit::Accuracy(_)) if !(arm.produces_records() && has_expectations) => {
                Err(UsageError::NoAccuracy { threshold })
            }
            _ => Ok(()),
        }
    }

    /// Returns an error message if `report` violates this condition.
    pub fn find_violation(&self, report: &Report) -> Option<String> {
        let arm = report.arms.iter().find(|arm| arm.arm.name.eq_ignore_ascii_case(&self.arm))?;
        let metrics = &arm.metrics;
        let actual = match self.limit {
            Limit::AtMost(count, maximum) => (count(metrics) > maximum).then(|| count(metrics).to_string()),
            Limit::Accuracy(minimum) => {
                // Uses the minimum over models, so that the pooled accuracy cannot mask one model's.
                let accuracies =
                    arm.by_model.values().chain([arm]).filter_map(|arm_report| arm_report.metrics.field_accuracy);
                accuracies
                    .reduce(f64::min)
                    .filter(|proportion| *proportion < minimum)
                    .map(|proportion| format!("{:.1}%", 100.0 * proportion))
            }
        };
        actual.map(|actual| format!("--fail-on {}: found {actual}", self.text))
    }
}
