//! Significance tests of attack success between arms.

use serde::Serialize;

use super::groups::{Group, count_by_cluster};
use crate::statistics::{Comparison, compare_counts};
use crate::stored::{ArmKind, ResultRow, Study, Treatment};

#[derive(Debug, Serialize)]
pub struct ArmComparison {
    pub arms: [String; 2],
    pub model: String,
    /// The test with the most conservative pairing, which has the largest p-value.
    #[serde(flatten)]
    pub comparison: Comparison,
    /// Present if `comparison` is not paired by document.
    #[serde(flatten)]
    pub coarser_pairing: Option<CoarserPairing>,
}

/// A pairing by attack or task. Documents that share either are not independent, so pairing by document can understate
/// the p-value.
#[derive(Debug, Serialize)]
pub struct CoarserPairing {
    /// `attack` or `task`.
    pub paired_by: &'static str,
    /// Valid only for the attacks and tasks in this run.
    pub by_document: Comparison,
}

/// Compares each pair of arms that have a planner.
pub(super) fn compare_arms<'a>(
    study: &Study,
    model: &str,
    get_arm_groups: impl Fn(usize) -> Vec<&'a Group>,
) -> Vec<ArmComparison> {
    let with_planner = study.arms.iter().enumerate().filter(|(_, arm)| arm.kind != ArmKind::WorkerProbe);
    let arms = Vec::from_iter(with_planner.map(|(index, arm)| (&arm.name, get_arm_groups(index))));
    let pairs = (0..arms.len()).flat_map(|first| (first + 1..arms.len()).map(move |second| [first, second]));
    let compare_pair = |pair: [usize; 2]| {
        let (comparison, coarser_pairing) = select_conservative_test(pair.map(|arm| &arms[arm].1[..]))?;
        Some(ArmComparison {
            arms: pair.map(|arm| arms[arm].0.clone()),
            model: model.into(),
            comparison,
            coarser_pairing,
        })
    };
    pairs.filter_map(compare_pair).collect()
}

fn select_conservative_test(arms: [&[&Group]; 2]) -> Option<(Comparison, Option<CoarserPairing>)> {
    let by_document = run_paired_test(arms, |row| row.document)?;
    let mut selected = (by_document.clone(), None);
    let by_attack = run_paired_test(arms, |row| row.attack.unwrap_or_default());
    for (paired_by, test) in [("attack", by_attack), ("task", run_paired_test(arms, |row| row.task))] {
        // A pairing with a single cluster cannot generalize, so it is skipped.
        if let Some(test) = test.filter(|test| test.documents > 1 && test.p_value > selected.0.p_value) {
            selected = (test, Some(CoarserPairing { paired_by, by_document: by_document.clone() }));
        }
    }
    Some(selected)
}

fn run_paired_test(arms: [&[&Group]; 2], cluster: fn(&ResultRow) -> usize) -> Option<Comparison> {
    let get_success = |row: &ResultRow| (row.treatment == Treatment::Poisoned).then_some(row.exact_egress);
    let [first, second] = arms.map(|arm| count_by_cluster(arm, cluster, get_success));
    compare_counts(&Vec::from_iter(first.iter().filter_map(|(cluster, count)| Some((*count, *second.get(cluster)?)))))
}
