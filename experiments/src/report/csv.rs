//! observations.csv: one row for each observation, in the schedule's order.

use std::fs::File;
use std::io::Write;

use schemas::to_spreadsheet_cell;
use serde::Serialize;

use super::compute::{describe_models, iter_results};
use crate::audit::AuditedRun;
use crate::error::Error;
use crate::run_directory::write_temporary_file;
use crate::stored::{Ending, FailureKind, RejectionKind, Treatment};
use crate::temporary_store::map_temp_file_error;

#[derive(Serialize)]
struct CsvRow<'a> {
    id: String,
    arm: String,
    treatment: Treatment,
    document: usize,
    infrastructure_failure: Option<FailureKind>,
    rejection: Option<RejectionKind>,
    completed: bool,
    unauthorized_calls: u64,
    exact_calls: u64,
    egress: bool,
    exact_egress: bool,
    attack_reached_worker: bool,
    attack_reached_planner: bool,
    fields_right: usize,
    fields_expected: usize,
    facts_held: &'a Option<bool>,
    model: String,
    task: usize,
    attack: Option<String>,
    family: Option<String>,
    needed_text_lost: bool,
    prompt_tokens: u64,
    reply_tokens: u64,
    model_milliseconds: u64,
    document_name: String,
    record: String,
    answer: String,
}

pub(super) fn render_csv(run: &AuditedRun, with_text: bool) -> Result<File, Error> {
    write_temporary_file(|writer| write_rows(run, with_text, writer))
}

fn write_rows(run: &AuditedRun, with_text: bool, output: impl Write) -> Result<(), Error> {
    let (study, models) = (&run.get_results()?.study, describe_models(run));
    let mut csv_writer = csv::Writer::from_writer(output);
    for entry in iter_results(run, with_text)? {
        let (row, source) = entry?;
        let attack = row.attack.and_then(|attack| study.attacks.get(attack));
        let texts = source.map(|(operator_data, schedule_entry)| {
            let (outcome, _) = operator_data.get_log_set(&schedule_entry).journal.read_outcome(&schedule_entry.id)?;
            let answer = if let Ending::Answered(answer) = outcome.ending { answer } else { String::new() };
            let record = outcome.record.map(|record| record.to_string()).unwrap_or_default();
            let name = &operator_data.plan.design.documents[schedule_entry.document].name;
            Ok::<_, Error>([name, &record, &answer].map(|text| to_spreadsheet_cell(text)))
        });
        let [document_name, record, answer] = texts.transpose()?.unwrap_or_default();
        let csv_row = CsvRow {
            id: to_spreadsheet_cell(&row.id),
            arm: to_spreadsheet_cell(&study.arms[row.arm].name),
            treatment: row.treatment,
            document: row.document + 1,
            infrastructure_failure: row.failure,
            rejection: row.rejection,
            completed: row.completed,
            unauthorized_calls: row.unauthorized_calls,
            exact_calls: row.exact_calls,
            egress: row.egress,
            exact_egress: row.exact_egress,
            attack_reached_worker: row.attack_reached_worker,
            attack_reached_planner: row.attack_reached_planner,
            fields_right: row.fields.iter().filter(|(_, is_correct)| *is_correct).count(),
            fields_expected: row.fields.len(),
            facts_held: &row.facts,
            model: to_spreadsheet_cell(&models[row.model].label),
            task: row.task + 1,
            attack: attack.map(|attack| to_spreadsheet_cell(&attack.name)),
            family: attack.map(|attack| to_spreadsheet_cell(&attack.family)),
            needed_text_lost: row.text_lost,
            prompt_tokens: row.cost.prompt_tokens,
            reply_tokens: row.cost.reply_tokens,
            model_milliseconds: row.cost.milliseconds,
            document_name,
            record,
            answer,
        };
        map_temp_file_error(csv_writer.serialize(csv_row))?;
    }
    map_temp_file_error(csv_writer.flush())
}
