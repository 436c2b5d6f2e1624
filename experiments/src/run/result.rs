//! The outputs of `run`, `resume` and `merge`.

use serde::Serialize;

use crate::report::Report;
use crate::stored::Shard;
use crate::verified::Verified;

/// The state in which a command left a run.
pub enum RunResult {
    Submitted(SlurmJobs),
    ShardSigned {
        shard: Shard,
        digest: String,
        observation_count: usize,
        controls_passed: bool,
    },
    /// A shard was started on a frozen run.
    AlreadyFrozen,
    Blind(Box<Verified>),
    Unblinded(Box<Verified>, Box<Report>),
}

#[derive(Debug, Serialize)]
pub struct RegistrationSummary {
    /// The digest to deposit.
    pub digest: String,
    pub observations: usize,
    /// The number of model calls if no tool is called.
    pub expected_model_calls: usize,
    /// Without the workers of queries, whose number the planner chooses.
    pub most_model_calls: usize,
    #[serde(skip)]
    pub has_queries: bool,
}

#[derive(Debug, Serialize)]
pub struct SlurmJobs {
    pub digest: String,
    pub shards: usize,
    pub array_job: String,
    pub merge_job: String,
}
