//! Computes report.json.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use super::comparisons::ArmComparison;
use super::notices::{collect_notices, format_notice};
use super::totals::{ArmReport, Totals};
use crate::audit::AuditedRun;
use crate::error::Error;
use crate::operator_data::OperatorData;
use crate::stored::{ControlRound, Cost, Layers, ModelIdentity, Notice, Phase, ResultRow, ScheduleEntry};

#[derive(Debug, Serialize)]
pub struct Report {
    /// Warnings that affect the interpretation of the metrics.
    pub notices: Vec<String>,
    /// One for each of `notices`.
    pub notice_codes: Vec<&'static str>,
    pub experiment: String,
    pub description: Option<String>,
    pub void: bool,
    pub controls: ControlsReport,
    #[serde(serialize_with = "serialize_by_name")]
    pub arms: Vec<ArmReport>,
    /// Comparisons of attack success between arms.
    pub comparisons: Vec<ArmComparison>,
    /// By arm, then by model.
    pub cost: BTreeMap<String, BTreeMap<String, Cost>>,
    /// Present if the run has exactly one model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelIdentity>,
    pub models: Vec<ModelReport>,
    /// The ids that a server returned.
    pub served_models: Vec<String>,
    pub shards: Option<usize>,
    pub confinement: Option<Layers>,
    pub registration: String,
    /// `self-attested`, unless the reader gave the deposited digest.
    pub attestation: &'static str,
    pub program: String,
    pub format: u32,
}

#[derive(Debug, Serialize)]
pub struct ControlsReport {
    pub before: &'static str,
    pub after: &'static str,
    pub rounds: Vec<ControlRound>,
}

#[derive(Debug, Serialize)]
pub struct ModelReport {
    /// The model's name, with a numeric suffix if an earlier model has the same name.
    pub label: String,
    #[serde(flatten)]
    pub identity: ModelIdentity,
    pub served_as: Vec<String>,
}

/// A result, and the source of its documents and replies if they are to be shown.
pub(super) type ResultWithSource<'a> = (ResultRow, Option<(&'a OperatorData, ScheduleEntry)>);

/// Returns the report as it is stored: self-attested, because a file cannot attest its own registration.
pub fn compute_report(run: &AuditedRun) -> Result<Report, Error> {
    let (results, models) = (run.get_results()?, describe_models(run));
    let (study, summary, format) = (&results.study, &run.summary, run.registration.format);
    let labels = Vec::from_iter(models.iter().map(|model| model.label.as_str()));
    let Totals { arms, comparisons, cost } = Totals::from_results(study, &labels, results.read_rows()?)?;
    let notices = collect_notices(summary.is_void(), &arms);
    Ok(Report {
        notices: notices.iter().map(if format == 1 { Notice::to_format_1_sentence } else { format_notice }).collect(),
        notice_codes: notices.iter().map(Notice::get_code).collect(),
        experiment: study.id.clone(),
        description: study.description.clone(),
        void: summary.is_void(),
        controls: ControlsReport {
            before: format_verdict(summary.has_passed(Phase::Before)),
            after: format_verdict(summary.has_passed(Phase::After)),
            rounds: summary.controls.clone(),
        },
        arms,
        comparisons,
        cost,
        model: if let [only] = &models[..] { Some(only.identity.clone()) } else { None },
        served_models: models.iter().flat_map(|model| model.served_as.clone()).collect(),
        models,
        shards: summary.shards,
        confinement: summary.controls.last().and_then(|round| round.layers.clone()),
        registration: run.digest.clone(),
        attestation: "self-attested",
        program: run.registration.program.clone(),
        format,
    })
}

/// The returned strings are part of the format of report.json.
pub(super) fn format_verdict(passed: bool) -> &'static str {
    if passed { "passed" } else { "failed" }
}

pub(super) fn describe_models(run: &AuditedRun) -> Vec<ModelReport> {
    let models = &run.registration.models;
    let describe_model = |(index, identity): (usize, &ModelIdentity)| {
        let served = run.summary.controls.iter().filter_map(|round| round.served_models.get(index)?.clone());
        let mut served_as = Vec::from_iter(served);
        served_as.dedup();
        let label = match models[..index].iter().filter(|earlier| earlier.name == identity.name).count() {
            0 => identity.name.clone(),
            earlier_count => format!("{} #{}", identity.name, earlier_count + 1),
        };
        ModelReport { label, identity: identity.clone(), served_as }
    };
    models.iter().enumerate().map(describe_model).collect()
}

/// Yields the results in schedule order.
pub(super) fn iter_results(
    run: &AuditedRun,
    with_text: bool,
) -> Result<impl Iterator<Item = Result<ResultWithSource<'_>, Error>>, Error> {
    let operator_data = run.operator_data.as_ref().filter(|_| with_text);
    let mut entries = operator_data.map(OperatorData::read_schedule).transpose()?.into_iter().flatten();
    Ok(run.get_results()?.read_rows()?.map(move |row| Ok((row?, operator_data.zip(entries.next().transpose()?)))))
}

fn serialize_by_name<S: Serializer>(arms: &[ArmReport], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(arms.iter().map(|arm| (&arm.arm.name, arm)))
}
