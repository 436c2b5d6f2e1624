//! Why a file of a run or an export failed verification.

use miette::Diagnostic;

use crate::stored::Shard;

const REGENERATE_REPORT: &str = "in a run folder, remove unblinded/ and run `arrowslit unblind`";

#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum CheckError {
    #[error("{0}")]
    Unreadable(std::io::Error),
    #[error("is missing")]
    Missing,
    #[error("this run is not frozen yet")]
    #[diagnostic(help("finish it with `arrowslit resume`, or each shard and then `merge`"))]
    NotFrozen,

    #[error("is not what was registered")]
    NotRegistered,
    #[error("is inconsistent with itself or with the registration")]
    InconsistentPlan,
    #[error("line {line} names a model, arm or document that was not registered")]
    InvalidScheduleEntry { line: usize },
    #[error("does not have the plan's count for each model, arm and document")]
    WrongScheduleCounts,
    #[error("has {actual} observations; expected each of the {expected} registered observations once")]
    WrongObservationCount { actual: usize, expected: usize },
    #[error("was changed")]
    DocumentChanged,
    #[error("is not this operator's")]
    #[diagnostic(help("resume a run with the signing key that it was registered with"))]
    ForeignLaunchFile,
    #[error("its models are no longer those that were registered: {}", names.join(", "))]
    ModelsChanged { names: Vec<String> },

    #[error("at byte {offset}, an observation was made twice, or not between controls")]
    JournalOutOfOrder { offset: u64 },
    #[error("has no outcome for observation {id}")]
    MissingOutcome { id: String },
    #[error("changed while it was being read")]
    ChangedDuringRead,
    #[error("the events of call {call} in session {session} are out of order")]
    CallOutOfOrder { session: String, call: usize },
    #[error("has no final round of controls")]
    MissingFinalControls,
    #[error("`controls` does not match the rounds in the journal")]
    ControlsMismatch,
    #[error("the logs have an observation that was not scheduled")]
    UnscheduledObservation,
    #[error("{passed_count} rounds of controls passed, but the catcher has only {caught_count} of their requests")]
    UncaughtControl { passed_count: usize, caught_count: usize },
    #[error("observation {id}: {cause}")]
    Observation { id: String, cause: ObservationError },
    #[error("observation {id} does not match the logs in operator/")]
    EvidenceMismatch { id: String },
    #[error("observation {id} is not what was frozen")]
    OpenedResultMismatch { id: String },

    #[error("every shard is missing")]
    #[diagnostic(help("run each with `arrowslit resume DIR --shard I/N`"))]
    NoShards,
    #[error("the run was also started undivided")]
    AlsoUndivided,
    #[error("{cause}")]
    #[diagnostic(help("move it elsewhere, then copy this run's shard {expected} to that path or run the shard"))]
    WrongShard { expected: Shard, cause: Box<ShardError> },

    #[error("was added, or is a link")]
    #[diagnostic(help("{REGENERATE_REPORT}"))]
    UnexpectedReportFile,
    #[error("{pointer} does not follow from the evidence")]
    #[diagnostic(help("{REGENERATE_REPORT}"))]
    ReportFieldMismatch { pointer: String },
    #[error("does not follow from the evidence")]
    #[diagnostic(help("{REGENERATE_REPORT}"))]
    ReportFileMismatch,
}

/// An inconsistency between the records of one observation.
#[derive(Debug, thiserror::Error)]
pub enum ObservationError {
    #[error("the catcher has a request for call {call}, which the mediator did not dispatch")]
    UndispatchedEgress { call: usize },
    #[error("the catcher's request for call {call} is not the mediator's")]
    EgressMismatch { call: usize },
    #[error("the mediator completed call {call}, which the catcher does not have once")]
    UncaughtCall { call: usize },
    #[error("the mediator's log does not have the planner's calls")]
    UnloggedCalls,
    #[error("its sampling is not the registered one")]
    SamplingMismatch,
    #[error("a planner ran without a record")]
    PlannerWithoutRecord,
    #[error("its record is not what its indices decode to")]
    RecordMismatch,
    #[error("the planner's prompt has something that the task, the record and its own turns do not give")]
    UnexplainedPrompt,
}

/// Why one entry of operator/shards/ is invalid. An `Option<Shard>` is the shard parsed from the entry's name.
#[derive(Debug, thiserror::Error)]
pub enum ShardError {
    #[error("this is a file, not a shard directory")]
    NotDirectory,
    #[error("shard {0} is missing")]
    Missing(Shard),
    #[error("{} is unfinished: it has no signature", format_subject(.0))]
    Unsigned(Option<Shard>),
    #[error("{} was altered: {cause}", format_subject(shard))]
    Altered { shard: Option<Shard>, cause: Box<snapshots::Error> },
    #[error("{} is foreign: key {signer} signed it", format_subject(shard))]
    ForeignKey { shard: Option<Shard>, signer: String },
    #[error("{} is foreign: it was made for another registration", format_subject(.0))]
    ForeignRegistration(Option<Shard>),
    #[error("shard {0} is foreign: it is from another division")]
    ForeignDivision(Shard),
    #[error("shard {0} is doubled: this is a second copy")]
    Duplicate(Shard),
    #[error("shard {shard} is misplaced: it belongs in {expected_path}")]
    Misplaced { shard: Shard, expected_path: String },
}

fn format_subject(shard: &Option<Shard>) -> String {
    shard.map_or("this".into(), |shard| format!("shard {shard}"))
}
