//! `run`, `resume` and `merge`.

use std::path::{Path, PathBuf};

use clap::{ArgAction, Args};
use experiments::error::{InputError, UsageError};
use experiments::{Error, NewRun, design};

use super::error::CommandError;
use super::options::ModelOptions;
use super::output::Exit;
use super::run_flags::{CommonFlags, ExecutionFlags};
use super::run_output::RunOutput;

#[derive(Args)]
#[command(mut_arg("model", |model| {
    let help = format!("{}. Repeat it to compare several", model.get_help().cloned().unwrap_or_default());
    model.action(ArgAction::Append).help(help)
}))]
pub struct Run {
    /// pi-002-rc1, pi-004, pi-005 or pi-006; a directory with an experiment.toml; or a file. With --shard, also a registered run folder
    experiment: PathBuf,
    /// The new run folder [default: one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The random seed for the schedule's order and each observation's sampling [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Stop once the plan is written and its digest printed; `resume` runs it
    #[arg(long, conflicts_with_all = ["fail_on", "shard", "slurm"])]
    register: bool,
    /// Disable constrained decoding in workers, so that rejections can be observed
    #[arg(long)]
    unconstrained: bool,
    #[command(flatten)]
    flags: ExecutionFlags,
    #[command(flatten)]
    model: ModelOptions,
}

#[derive(Args)]
pub struct Resume {
    /// The run folder
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Continue only if the registration has this digest
    #[arg(long, value_name = "DIGEST")]
    registered: Option<String>,
    #[command(flatten)]
    flags: ExecutionFlags,
}

#[derive(Args)]
pub struct Merge {
    /// The run folder, with every shard in operator/shards/
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Continue only if the registration has this digest
    #[arg(long, value_name = "DIGEST")]
    registered: Option<String>,
    #[command(flatten)]
    flags: CommonFlags,
}

impl Run {
    pub fn run(self) -> Result<Exit, CommandError> {
        let (options, json) = (&self.flags.load_options(None)?, self.flags.common.json);
        let is_shard = options.get_shard().is_some();
        if experiments::is_run_directory(&self.experiment) {
            self.check_flags_for_run_directory(is_shard)?;
            let directory = &self.experiment;
            return RunOutput { directory, options, json }
                .monitor_run(|monitor| experiments::resume_run(directory, options, monitor));
        }
        let experiment = design::load_experiment(&self.experiment, self.unconstrained)?;
        let directory = &match self.out {
            Some(directory) => directory,
            None if is_shard => return Err(Error::from(UsageError::ShardWithoutDirectory).into()),
            None => generate_run_path(experiment.get_id()),
        };
        let new_run = NewRun { models: self.model.to_model_choices(&experiment.models)?, experiment, seed: self.seed };
        let output = RunOutput { directory, options, json };
        if self.register {
            output.print_registration(experiments::register_run(directory, new_run, options))
        } else {
            output.monitor_run(|monitor| experiments::start_run(directory, new_run, options, monitor))
        }
    }

    /// `run` takes a registered run's directory only with `--shard`, and with no flag that the registration fixes.
    fn check_flags_for_run_directory(&self, is_shard: bool) -> Result<(), Error> {
        let cause = if !is_shard {
            InputError::RunGivenAsExperiment
        } else if self.out.is_some() || self.seed.is_some() || self.unconstrained || self.model.is_given() {
            InputError::OptionsFixedByRegistration
        } else {
            return Ok(());
        };
        Err(Error::Input { path: self.experiment.clone(), cause })
    }
}

impl Resume {
    pub fn run(self) -> Result<Exit, CommandError> {
        let (directory, options) = (&self.directory, &self.flags.load_options(self.registered)?);
        let output = RunOutput { directory, options, json: self.flags.common.json };
        output.monitor_run(|monitor| experiments::resume_run(directory, options, monitor))
    }
}

impl Merge {
    pub fn run(self) -> Result<Exit, CommandError> {
        self.flags.load_key_file()?;
        let (directory, options) = (&self.directory, &self.flags.build_options(self.registered));
        RunOutput { directory, options, json: self.flags.json }.print_result(experiments::merge_run(directory, options))
    }
}

fn generate_run_path(id: &str) -> PathBuf {
    let name: String =
        id.chars().take(40).map(|character| if character.is_alphanumeric() { character } else { '-' }).collect();
    let time = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S");
    Path::new("runs").join(format!("{name}-{time}-{}", &schemas::generate_random_hex()[..4]))
}
