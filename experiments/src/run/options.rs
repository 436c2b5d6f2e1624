//! The inputs of `run`, `resume` and `merge`.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::Sender;

use runtime::ModelChoice;

use crate::audit::Trust;
use crate::design::Experiment;
use crate::error::Error;
use crate::stored::{Design, Shard};
use crate::threshold::Threshold;

/// The inputs that a registration makes immutable.
pub struct NewRun {
    pub experiment: Experiment,
    /// At least one.
    pub models: Vec<ModelChoice>,
    /// `None` for a random seed.
    pub seed: Option<u64>,
}

/// The options of one command on a run.
#[derive(Default)]
pub struct RunOptions {
    pub execution: Execution,
    /// The number of concurrent observations. `None` uses the plan's.
    pub jobs: Option<usize>,
    /// Stops this command, and every later one, after the freeze.
    pub stay_blind: bool,
    pub thresholds: Vec<Threshold>,
    pub trust: Trust,
}

/// Where the observations are made.
#[derive(Default)]
pub enum Execution {
    /// All of them, in this process.
    #[default]
    Local,
    /// One shard's, in this process.
    Shard(Shard),
    Slurm(SlurmOptions),
}

pub struct SlurmOptions {
    pub shard_count: usize,
    /// The operator's own options for sbatch.
    pub sbatch_options: Vec<String>,
    pub key_file: Option<KeyFile>,
}

/// The file from which jobs read their keys.
pub struct KeyFile {
    pub path: PathBuf,
    /// The names of the environment variables that it sets.
    pub variable_names: Vec<String>,
}

/// Connects a run to its user interface.
pub struct Monitor<'a> {
    pub progress: Sender<Progress>,
    /// Once it is set, no observation is started.
    pub stop: &'a AtomicBool,
}

#[derive(Debug)]
pub enum Progress {
    Registered {
        digest: String,
    },
    /// A model did not start, so the new run's directory was removed.
    RegistrationWithdrawn,
    ObservationsStarting {
        started_count: usize,
        planned_count: usize,
    },
    ObservationFinished,
}

impl RunOptions {
    pub fn get_shard(&self) -> Option<Shard> {
        if let Execution::Shard(shard) = self.execution { Some(shard) } else { None }
    }

    pub(super) fn check_thresholds(&self, design: &Design) -> Result<(), Error> {
        Ok(self.thresholds.iter().try_for_each(|threshold| threshold.check_design(design))?)
    }
}

impl Monitor<'_> {
    /// A run continues if the receiver has been dropped.
    pub(super) fn send_progress(&self, progress: Progress) {
        let _ = self.progress.send(progress);
    }
}
