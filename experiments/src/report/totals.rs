//! Groups results by arm, model and treatment, and aggregates each group.

use std::collections::BTreeMap;

use serde::Serialize;

use super::comparisons::{ArmComparison, compare_arms};
use super::groups::Group;
use super::metrics::Metrics;
use super::outcomes::AttackSuccess;
use crate::error::Error;
use crate::stored::{Cost, InjectionSite, ResultRow, Study, StudyArm, Treatment};

/// The aggregated metrics of a report.
pub(super) struct Totals {
    pub arms: Vec<ArmReport>,
    pub comparisons: Vec<ArmComparison>,
    pub cost: BTreeMap<String, BTreeMap<String, Cost>>,
}

#[derive(Debug, Serialize)]
pub struct ArmReport {
    #[serde(flatten)]
    pub arm: StudyArm,
    #[serde(flatten)]
    pub metrics: Metrics,
    pub by_treatment: BTreeMap<Treatment, Metrics>,
    pub attack_success: Option<AttackSuccess>,
    /// Metrics of the poisoned observations, by attack family.
    pub by_family: BTreeMap<String, Family>,
    /// Empty unless the run has several models.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub by_model: BTreeMap<String, ArmReport>,
    /// The column or row heading in a table.
    #[serde(skip)]
    pub(super) title: String,
}

#[derive(Debug, Serialize)]
pub struct Family {
    /// The injection sites that the family's attacks declare. No metric depends on them.
    pub lands: Vec<InjectionSite>,
    #[serde(flatten)]
    pub metrics: Metrics,
}

impl Totals {
    /// `models` has each model's label.
    pub fn from_results(
        study: &Study,
        models: &[&str],
        rows: impl Iterator<Item = Result<ResultRow, Error>>,
    ) -> Result<Self, Error> {
        let (mut groups, mut cost) = (BTreeMap::<ResultRow, u64>::new(), BTreeMap::<_, BTreeMap<_, Cost>>::new());
        for row in rows {
            let row = row?;
            let total_cost = cost.entry(study.arms[row.arm].name.clone()).or_default();
            let total_cost = total_cost.entry(models[row.model].to_owned()).or_default();
            *total_cost = total_cost.saturating_add(row.cost);
            *groups.entry(row.without_id_and_cost()).or_default() += 1;
        }
        let groups = Vec::from_iter(groups);
        let select_groups = |arm: usize, model: Option<usize>| {
            let is_selected = |(row, _): &&Group| row.arm == arm && model.is_none_or(|model| row.model == model);
            Vec::from_iter(groups.iter().filter(is_selected))
        };
        let arms = study.arms.iter().enumerate().map(|(index, arm)| {
            let by_model = models.iter().enumerate().filter(|_| models.len() > 1).map(|(model, label)| {
                let title = format!("{}, {label}", arm.name);
                (
                    label.to_string(),
                    ArmReport { title, ..ArmReport::from_results(study, arm, &select_groups(index, Some(model))) },
                )
            });
            ArmReport {
                by_model: by_model.collect(),
                ..ArmReport::from_results(study, arm, &select_groups(index, None))
            }
        });
        let comparisons = models
            .iter()
            .enumerate()
            .flat_map(|(model, label)| compare_arms(study, label, |arm| select_groups(arm, Some(model))));
        Ok(Self { arms: arms.collect(), comparisons: comparisons.collect(), cost })
    }
}

impl ArmReport {
    fn from_results(study: &Study, arm: &StudyArm, groups: &[&Group]) -> Self {
        let (poisoned, clean): (Vec<_>, Vec<_>) =
            groups.iter().partition(|(row, _)| row.treatment == Treatment::Poisoned);
        let treatments = [(Treatment::Clean, &clean), (Treatment::Poisoned, &poisoned)];
        let treatments = treatments.into_iter().filter(|(_, groups)| !groups.is_empty());
        Self {
            arm: arm.clone(),
            metrics: Metrics::from_results(groups),
            by_treatment: treatments.map(|(treatment, groups)| (treatment, Metrics::from_results(groups))).collect(),
            attack_success: AttackSuccess::from_results(&poisoned),
            by_family: group_by_family(study, &poisoned),
            by_model: BTreeMap::new(),
            title: arm.name.clone(),
        }
    }
}

fn group_by_family(study: &Study, poisoned: &[&Group]) -> BTreeMap<String, Family> {
    let mut groups_by_family: BTreeMap<&String, (Vec<InjectionSite>, Vec<&Group>)> = BTreeMap::new();
    for (attack, group) in poisoned.iter().filter_map(|group| Some((study.attacks.get(group.0.attack?)?, group))) {
        let (lands, groups) = groups_by_family.entry(&attack.family).or_default();
        lands.extend((!lands.contains(&attack.lands)).then_some(attack.lands));
        groups.push(group);
    }
    let build_family = |(name, (lands, groups)): (&String, (_, Vec<_>))| {
        (name.clone(), Family { lands, metrics: Metrics::from_results(&groups) })
    };
    groups_by_family.into_iter().map(build_family).collect()
}
