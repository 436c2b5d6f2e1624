//! Prints the progress and the result of `run`, `resume` and `merge`.

use std::path::Path;
use std::sync::mpsc::{self, Receiver};

use experiments::error::{UsageError, format_resume_help};
use experiments::{AuditedRun, Monitor, Progress, RegistrationSummary, RunOptions, RunResult, SlurmJobs};
use indicatif::ProgressBar;
use runtime::format_path;
use serde::Serialize;
use serde_json::json;

use super::error::CommandError;
use super::evidence::{format_void_notice, show_report};
use super::interrupt;
use super::output::{self, Exit, print_to_stderr};

pub struct RunOutput<'a> {
    pub directory: &'a Path,
    pub options: &'a RunOptions,
    pub json: bool,
}

#[derive(Serialize)]
struct WithDirectory<T> {
    #[serde(rename = "folder")]
    directory: String,
    #[serde(flatten)]
    fields: T,
}

impl RunOutput<'_> {
    /// Calls `run` on this thread, shows its progress on another, and prints its result.
    pub fn monitor_run(
        &self,
        run: impl FnOnce(Monitor<'_>) -> Result<RunResult, experiments::Error>,
    ) -> Result<Exit, CommandError> {
        let (progress, receiver) = mpsc::channel();
        let result = std::thread::scope(|scope| {
            scope.spawn(|| self.show_progress(receiver));
            run(Monitor { progress, stop: interrupt::get_stop_flag() })
        });
        self.print_result(result)
    }

    pub fn print_result(&self, result: Result<RunResult, experiments::Error>) -> Result<Exit, CommandError> {
        let directory = format_path(self.directory);
        match self.print_if_unfinished(result)? {
            RunResult::AlreadyFrozen => {
                print_to_stderr("The run is frozen, so this shard has nothing to do.");
                Ok(Exit::Done)
            }
            RunResult::Submitted(jobs) => {
                let SlurmJobs { shards, array_job, merge_job, .. } = &jobs;
                output::print_json_or_text(self.json, &self.add_directory(&jobs), |_| {
                    format!("Submitted {shards} shards as job {array_job}, and their merge as job {merge_job}.")
                })?;
                print_to_stderr(format_args!("Their logs are in {}", format_path(&self.directory.join("slurm"))));
                Ok(Exit::Done)
            }
            RunResult::ShardSigned { shard, digest, observation_count, controls_passed } => {
                let void = !controls_passed;
                let fields = json!({
                    "shard": shard.to_string(),
                    "registration": digest,
                    "observations": observation_count,
                    "void": void,
                });
                output::print_json_or_text(self.json, &fields, |_| {
                    format!("{}Shard {shard} is signed: {observation_count} observations.", format_void_notice(void))
                })?;
                print_to_stderr(format_args!("Once all shards are: arrowslit merge {directory}"));
                Ok(Exit::from_check(controls_passed))
            }
            RunResult::Blind(verified) => {
                let audit @ AuditedRun { digest, counts, .. } = verified.get_audit();
                let fields = self.add_directory(json!({"registration": digest, "blind": counts}));
                let (observations, failures) = (counts.observations, counts.infrastructure_failures);
                let totals = format!("{observations} observations, {failures} infrastructure failures");
                output::print_json_or_text(self.json, &fields, |_| {
                    format!("{}Frozen and verified, still blind: {totals}.", format_void_notice(counts.void))
                })?;
                print_to_stderr(format_args!("To see the results: arrowslit unblind {directory}"));
                if !self.options.thresholds.is_empty() {
                    return Err(experiments::Error::from(UsageError::ThresholdOnBlindRun).into());
                }
                Ok(get_exit_code(audit, !counts.void))
            }
            RunResult::Unblinded(verified, report) => {
                let passed = show_report(
                    &report,
                    &verified.get_stored_page(),
                    self.directory,
                    &self.options.thresholds,
                    self.json,
                )?;
                Ok(get_exit_code(verified.get_audit(), passed))
            }
        }
    }

    pub fn print_registration(
        &self,
        result: Result<RegistrationSummary, experiments::Error>,
    ) -> Result<Exit, CommandError> {
        let summary = self.print_if_unfinished(result)?;
        let RegistrationSummary {
            digest,
            observations,
            expected_model_calls: expected,
            most_model_calls: maximum,
            has_queries,
        } = &summary;
        output::print_json_or_text(self.json, &self.add_directory(&summary), |_| {
            let queries = if *has_queries { ", plus one for each worker of a query" } else { "" };
            let calls = format!("{expected} model calls if no tool is called, and at most {maximum}{queries}");
            format!("{digest}\n{observations} observations: {calls}.")
        })?;
        print_to_stderr(format_args!("Deposit the digest, then: arrowslit resume {}", format_path(self.directory)));
        Ok(Exit::Done)
    }

    fn show_progress(&self, receiver: Receiver<Progress>) {
        let mut progress_bar = ProgressBar::hidden();
        for progress in receiver {
            match progress {
                Progress::Registered { digest } => {
                    print_to_stderr(format_args!("Registered {digest} in {}", format_path(self.directory)))
                }
                Progress::RegistrationWithdrawn => {
                    print_to_stderr(
                        "The model did not start, so that registration is withdrawn and its folder removed.",
                    );
                }
                Progress::ObservationsStarting { started_count, planned_count } => {
                    interrupt::install_handler(format_resume_help(self.directory, self.options.get_shard()));
                    progress_bar =
                        output::create_progress_bar("observing", planned_count).with_position(started_count as u64);
                }
                Progress::ObservationFinished => progress_bar.inc(1),
            }
        }
    }

    /// With `--json`, a script gets an object on stdout even if a check or the infrastructure failed.
    fn print_if_unfinished<T>(&self, result: Result<T, experiments::Error>) -> Result<T, CommandError> {
        let result = result.map_err(CommandError::from);
        if let Err(error) = &result
            && self.json
            && error.exit != Exit::BadInput
        {
            output::print_json(
                &json!({"finished": false, "folder": self.directory.to_string_lossy(), "error": error.to_string()}),
            )?;
        }
        result
    }

    fn add_directory<T>(&self, fields: T) -> WithDirectory<T> {
        WithDirectory { directory: self.directory.to_string_lossy().into(), fields }
    }
}

fn get_exit_code(AuditedRun { counts, .. }: &AuditedRun, passed: bool) -> Exit {
    if passed {
        Exit::from_failure_count(counts.infrastructure_failures, counts.observations)
    } else {
        Exit::CheckFailed
    }
}
