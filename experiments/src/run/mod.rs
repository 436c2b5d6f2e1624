//! A run's state machine: registered, running, frozen, verified, unblinded.

mod commands;
mod lock;
mod method;
mod options;
mod registered;
mod registration;
mod result;
mod running;
mod slurm;

pub use commands::{merge_run, register_run, resume_run, start_run};
pub use options::{Execution, KeyFile, Monitor, NewRun, Progress, RunOptions, SlurmOptions};
pub use registration::is_run_directory;
pub use result::{RegistrationSummary, RunResult, SlurmJobs};
pub use slurm::validate_sbatch_option;
