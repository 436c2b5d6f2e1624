//! Why a submission to Slurm failed.

use miette::Diagnostic;

#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum SlurmError {
    #[error("sbatch: {0}")]
    #[diagnostic(help("run this where Slurm's commands are on PATH"))]
    SbatchNotStarted(std::io::Error),
    #[error("sbatch refused the job: {stderr}")]
    JobRefused { stderr: String },
    #[error("the shards are job {array_job}, but nothing will merge them: {cause}")]
    MergeNotSubmitted { array_job: String, cause: Box<SlurmError> },
}
