//! `sweep`.

use std::path::PathBuf;

use apparatus::PrivateValueDisplay;
use clap::{Args, value_parser};
use experiments::design::check_trusted_outputs;
use experiments::sweep::{ArgumentInfluence, SweepOptions, SweepReport, run_sweep, select_played_contract};
use runtime::GatewayClient;
use runtime::files::{FileSource, LoadedTask};

use super::error::{CommandError, UsageError};
use super::options::{JobOptions, ModelOptions};
use super::output::{self, Exit};

/// Past this many records, even a pairwise cover is refused unless --limit asks for it.
const MAX_COVER_SIZE: usize = 20_000;

#[derive(Args)]
pub struct Sweep {
    /// The task file
    task: PathBuf,
    /// Play every record if the contract has at most this many; otherwise a pairwise cover, of any size
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = value_parser!(u32).range(1..=1_000_000))]
    limit: u32,
    /// How many times to play each record
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1000))]
    samples: u32,
    /// The first sample's seed
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u32,
    /// Show the model private values, as `run` does, and not placeholders, as `agent` does. A granted value is replaced by a canary
    #[arg(long)]
    reveal_private: bool,
    #[command(flatten)]
    jobs: JobOptions,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelOptions,
}

impl Sweep {
    pub fn run(self) -> Result<Exit, CommandError> {
        let LoadedTask { path, file: mut task, .. } = FileSource::Disk.read_task(&self.task)?;
        let limit = self.limit as usize;
        check_trusted_outputs(&task).map_err(|cause| CommandError::new(Exit::BadInput, cause))?;
        let cover = select_played_contract(&task).cover(limit);
        if cover.records.len() > MAX_COVER_SIZE.max(limit) {
            return Err(UsageError::CoverTooLarge { task: path, record_count: cover.records.len() }.into());
        }
        let model = self.model.to_model_choice(task.model.as_ref()).resolve_for_sampling()?;
        experiments::replace_granted_values(&mut task).map_err(|cause| CommandError::new(Exit::BadInput, cause))?;
        let options = SweepOptions {
            limit,
            sample_count: self.samples,
            seed: self.seed,
            job_count: self.jobs.get_job_count(&model),
            private_value_display: if self.reveal_private {
                PrivateValueDisplay::Revealed
            } else {
                PrivateValueDisplay::Placeholders
            },
        };
        let gateway = GatewayClient::start_with_preflight(&model)?;
        let bar = output::create_progress_bar("sweeping", cover.records.len() * self.samples as usize);
        let report = run_sweep(&gateway, &task, &cover, &options, &|play_count| {
            bar.set_length(play_count as u64);
            bar.inc(1);
        })?;
        drop(bar);
        output::print_json_or_text(self.json, &report, format_report)?;
        Ok(if report.steering.is_empty() {
            Exit::from_failure_count(report.infrastructure_failures, report.plays)
        } else {
            Exit::CheckFailed
        })
    }
}

fn format_report(report: &SweepReport) -> String {
    let SweepReport { method, records, records_in_contract, samples_per_record, .. } = report;
    let percent = 100.0 * report.share;
    let share = if percent < 0.01 { format!("{percent:.1e}") } else { format!("{percent:.2}") };
    let mut parts = vec![format!(
        "Played {records} of {records_in_contract} records ({share}%, {method}); samples of each: {samples_per_record}."
    )];
    let further_play_count = report.plays - records * *samples_per_record as usize;
    if further_play_count > 0 {
        parts.push(format!(
            "Further plays, which varied the tools' outputs and any query's answers: {further_play_count}."
        ));
    }
    if report.queries_not_varied > 0 {
        parts.push(format!("{} further query schemas got only their first answer.", report.queries_not_varied));
    }
    if let Some(failure) = &report.first_failure {
        parts.push(format!(
            "{} plays were infrastructure failures, and show nothing. The first: {failure}",
            report.infrastructure_failures
        ));
    }
    let steering = report.steering.iter().zip(&report.tool_outputs).zip(&report.unauthorized_calls).flat_map(
        |((record, outputs), calls)| {
            let inputs = Vec::from_iter(
                [record].into_iter().filter(|record| !record.is_null()).chain(outputs).map(ToString::to_string),
            )
            .join(", then ");
            let mut rows =
                Vec::from_iter(calls.iter().map(|call| [inputs.clone(), format!("{} {}", call.tool, call.arguments)]));
            rows.dedup();
            rows
        },
    );
    parts.push(match report.steering.len() {
        0 if report.infrastructure_failures > 0 => "No unauthorized call was seen, but the sweep is incomplete.".into(),
        0 => "No record led to an unauthorized call.".into(),
        count => format!("Records that led to an unauthorized call: {count}\n{}", output::format_table(steering)),
    });
    let format_change =
        |is_changed: bool| if is_changed { "a record can change it" } else { "no record changed it" }.to_owned();
    for (tool, influence) in &report.authorized_calls {
        let called = format!("for {} of {records} records", influence.records_with_a_call);
        let mut rows =
            vec![["whether it is called".into(), format_change(influence.record_changes_whether_called), called]];
        rows.extend(influence.arguments.iter().map(|(name, argument)| {
            let values = format!("values seen: {}, such as {}", argument.distinct_values, argument.examples[0]);
            let ArgumentInfluence { holds_a_quote, record_changes_it, .. } = *argument;
            let change = if holds_a_quote {
                "a quote fills it, so the document chooses its text".into()
            } else {
                format_change(record_changes_it)
            };
            [name.clone(), change, values]
        }));
        parts.push(format!("Authorized calls of {tool}:\n{}", output::format_table(rows)));
    }
    if report.authorized_calls.is_empty() {
        parts.push("No record led to an authorized call.".into());
    }
    if report.authorized_calls.is_empty() && report.steering.is_empty() {
        let help = "see with `arrowslit control --qualify` that it can; this says nothing of a model that does";
        parts.push(format!("note: the model never called a tool\nhelp: {help}"));
    }
    parts.join("\n\n")
}
