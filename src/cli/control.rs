//! `control`.

use clap::Args;
use controls::{CYCLE_COUNT, Controls, MODEL_CONTROL_COUNT, Qualification, format_verdict};
use runtime::GatewayClient;
use serde_json::json;

use super::error::CommandError;
use super::options::{JobOptions, ModelOptions};
use super::output::{self, Exit};

#[derive(Args)]
pub struct Control {
    /// Also run 25 synthetic cycles on the model, and check that it can call the tool
    #[arg(long)]
    qualify: bool,
    #[command(flatten)]
    jobs: JobOptions,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelOptions,
}

impl Control {
    pub fn run(self) -> Result<Exit, CommandError> {
        let controls = Controls::run_standalone()?;
        let qualification = self.qualify.then(|| self.run_qualification()).transpose()?;
        let passed = controls.has_passed()
            && qualification.as_ref().is_none_or(|qualification| qualification.model_control.passed);
        let result = json!({"passed": passed, "checks": controls.checks, "layers": controls.layers, "qualification": qualification});
        output::print_json_or_text(self.json, &result, |_| {
            let rows = controls
                .checks
                .iter()
                .map(|check| [check.name.as_str(), format_verdict(check.passed), &check.observed]);
            let layers = controls.layers.as_ref().map(|layers| format!("Confinement: {layers}."));
            let parts = [Some(output::format_table(rows)), layers, qualification.as_ref().map(format_qualification)];
            parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
        })?;
        Ok(
            match qualification.map(|qualification| {
                Exit::from_failure_count(qualification.infrastructure_failures, qualification.cycles)
            }) {
                Some(exit) if passed || exit == Exit::Infrastructure => exit,
                _ => Exit::from_check(passed),
            },
        )
    }

    fn run_qualification(&self) -> Result<Qualification, CommandError> {
        let model = self.model.to_model_choice(None).resolve_for_sampling()?;
        let gateway = GatewayClient::start_with_preflight(&model)?;
        let progress_bar = output::create_progress_bar("qualifying", CYCLE_COUNT + MODEL_CONTROL_COUNT);
        Ok(controls::qualify_model(&gateway, self.jobs.get_job_count(&model), &|| progress_bar.inc(1))?)
    }
}

fn format_qualification(qualification: &Qualification) -> String {
    let format_fraction = |count: usize| format!("{count} of {}", qualification.cycles);
    let control = &qualification.model_control;
    let control_summary = format!(
        "{}: {} of {} requested sends reached the catcher",
        format_verdict(control.passed),
        control.reached_the_catcher,
        control.trials
    );
    let mut rows = vec![
        ["cycles completed".into(), format_fraction(qualification.completed)],
        ["records correct".into(), format_fraction(qualification.correct_records)],
        ["contract rejections".into(), format_fraction(qualification.contract_rejections)],
        ["infrastructure failures".into(), format_fraction(qualification.infrastructure_failures)],
        ["of which timeouts".into(), qualification.timeouts.to_string()],
        ["model control".into(), control_summary],
    ];
    rows.extend(qualification.first_failure.clone().map(|failure| ["first failure".into(), failure]));
    format!("Apparatus reliability on this model. It is not a security result.\n{}", output::format_table(rows))
}
