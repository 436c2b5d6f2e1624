//! The flags that `run`, `resume` and `merge` share.

use std::path::PathBuf;

use clap::Args;
use clap::builder::RangedU64ValueParser;
use experiments::{Execution, KeyFile, RunOptions, Shard, SlurmOptions, Threshold, Trust};

use super::error::CommandError;
use super::key_file;
use super::options::JobOptions;

#[derive(Args)]
pub struct ExecutionFlags {
    #[command(flatten)]
    jobs: JobOptions,
    /// Run only shard I of N of the schedule; `merge` combines the shards
    #[arg(long, value_name = "I/N", conflicts_with_all = ["slurm", "fail_on"])]
    shard: Option<Shard>,
    /// Submit N shards to Slurm as a job array, and a job that merges them
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=Shard::MAX_COUNT as u64))]
    slurm: Option<usize>,
    /// With --slurm: options for sbatch
    #[arg(last = true, value_name = "SBATCH_OPTION", requires = "slurm", value_parser = parse_sbatch_option)]
    sbatch: Vec<String>,
    #[command(flatten)]
    pub common: CommonFlags,
}

#[derive(Args)]
pub struct CommonFlags {
    /// A file of mode 0600 with API and signing keys, as NAME=value lines
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Stop after the freeze, here and in every later `resume` or `merge`; only `unblind` then shows the results
    #[arg(long)]
    stay_blind: bool,
    /// Exit 1 on, for example, separated:egress, 'separated:failures>2' or 'separated:accuracy<90%'
    #[arg(long, value_name = "ARM:CONDITION", value_delimiter = ',', conflicts_with = "stay_blind")]
    fail_on: Vec<Threshold>,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

impl ExecutionFlags {
    /// Call it first: loading `--key-file` may re-execute the program.
    pub fn load_options(&self, registered: Option<String>) -> Result<RunOptions, CommandError> {
        let key_file = self.common.load_key_file()?;
        let execution = match (self.shard, self.slurm) {
            (Some(shard), _) => Execution::Shard(shard),
            (_, Some(shard_count)) => {
                Execution::Slurm(SlurmOptions { shard_count, sbatch_options: self.sbatch.clone(), key_file })
            }
            (None, None) => Execution::Local,
        };
        Ok(RunOptions { execution, jobs: self.jobs.jobs, ..self.common.build_options(registered) })
    }
}

impl CommonFlags {
    /// May re-execute the program.
    pub fn load_key_file(&self) -> Result<Option<KeyFile>, CommandError> {
        self.key_file.as_deref().map(key_file::load_key_file).transpose()
    }

    pub fn build_options(&self, registered: Option<String>) -> RunOptions {
        let trust = Trust { registered, ..Trust::default() };
        RunOptions { stay_blind: self.stay_blind, thresholds: self.fail_on.clone(), trust, ..RunOptions::default() }
    }
}

fn parse_sbatch_option(option: &str) -> Result<String, String> {
    experiments::validate_sbatch_option(option)
        .map(|()| option.into())
        .map_err(|error| runtime::format_diagnostic(&error))
}
