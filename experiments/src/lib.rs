//! Plans, runs, freezes, audits and reports blinded clean/poisoned experiments.
//! It trusts the operator's experiment and key, and nothing in a run directory until its signature is verified.
//! It accesses run directories, and starts only contained processes and `sbatch`.

mod audit;
mod blinding;
mod canary;
pub mod design;
pub mod error;
mod export;
pub mod injecagent;
mod journal;
mod operator_data;
mod output_directory;
mod plan;
mod plan_apparatus;
mod replay;
pub mod report;
mod results;
mod run;
mod run_directory;
mod score;
mod shard;
mod statistics;
mod stored;
pub mod sweep;
mod temporary_store;
mod threshold;
mod traffic;
mod verified;

pub use audit::{AuditedRun, BlindCounts, Trust};
pub use canary::{Canaries, replace_granted_values};
pub use error::Error;
pub use export::ExportManifest;
pub use replay::Replay;
pub use run::{
    Execution, KeyFile, Monitor, NewRun, Progress, RegistrationSummary, RunOptions, RunResult, SlurmJobs, SlurmOptions,
    is_run_directory, merge_run, register_run, resume_run, start_run, validate_sbatch_option,
};
pub use stored::Shard;
pub use threshold::Threshold;
pub use verified::{Frozen, Verified};
