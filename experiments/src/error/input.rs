//! Why a path or an option from the user is invalid.

use miette::Diagnostic;

use crate::stored::{FORMAT, PROGRAM};

#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum InputError {
    #[error("{0}")]
    InvalidPath(std::io::Error),
    #[error("is not UTF-8")]
    #[diagnostic(help("rename it"))]
    NonUtf8Path,
    #[error("there is no such experiment")]
    #[diagnostic(help("pass a file, a directory, or one of {}", built_in.join(", ")))]
    UnknownExperiment { built_in: &'static [&'static str] },
    #[error("already exists, and is never overwritten")]
    #[diagnostic(help("pass a new directory to --out"))]
    OutputExists,
    #[error("is inside frozen evidence")]
    #[diagnostic(help("pass another directory to --out"))]
    OutputInsideEvidence,

    #[error("is in format {format}, and {PROGRAM} reads only up to {FORMAT}")]
    #[diagnostic(help("upgrade arrowslit"))]
    UnsupportedFormat { format: u64 },
    #[error("contains no registered run")]
    #[diagnostic(help(
        "name a folder that `run` made; if it stopped before it printed its digest, run again in a new one"
    ))]
    NoRegisteredRun,
    #[error("is a run folder")]
    #[diagnostic(help("continue with `arrowslit resume`, or `merge`"))]
    RunGivenAsExperiment,
    #[error("is registered, which fixes its directory, seed and models")]
    #[diagnostic(help("omit --out, --seed, --unconstrained and the model options"))]
    OptionsFixedByRegistration,
    #[error("was registered with another experiment, model or seed")]
    #[diagnostic(help("pass the same values to every shard, or use `arrowslit resume DIR --shard I/N`"))]
    RegistrationMismatch,
    #[error("another process is writing this run")]
    #[diagnostic(help("wait for that process to exit"))]
    RunLocked,
    #[error("another process is writing this run's shard {0}")]
    #[diagnostic(help("wait for that process to exit"))]
    ShardLocked(crate::stored::Shard),
    #[error("is already divided into {shard_count} shards")]
    #[diagnostic(help("use {shard_count} as the shard count"))]
    AlreadyDivided { shard_count: usize },
    #[error("was started undivided")]
    #[diagnostic(help("finish it with a plain `arrowslit resume`"))]
    AlreadyUndivided,

    #[error("contains no run")]
    #[diagnostic(help("pass a run folder, its evidence/ directory, or an export"))]
    NoRun,
    #[error("is only the payload directory of an export, without its signature")]
    #[diagnostic(help("name the folder above it"))]
    ExportPayloadOnly,
    #[error("has no operator/, which {operation} needs")]
    #[diagnostic(help("use the run folder, or a full export"))]
    NoOperatorDirectory { operation: &'static str },
    #[error("contains only blind evidence")]
    #[diagnostic(help("use the run folder with its operator/, or an export"))]
    BlindEvidenceOnly,
    #[error("this run is still blind")]
    #[diagnostic(help("`arrowslit unblind` unblinds it irreversibly"))]
    StillBlind,

    #[error("{0}")]
    #[diagnostic(help("get a fresh copy"))]
    MalformedBenchmarkFile(serde_json::Error),
    #[error("has no cases")]
    #[diagnostic(help("get a fresh copy"))]
    NoBenchmarkCases,
    #[error("there is no contract for {tool:?}")]
    #[diagnostic(help("use the published user cases"))]
    UnknownUserCase { tool: String },
    #[error("lacks {tool:?}")]
    #[diagnostic(help("get a fresh copy"))]
    MissingBenchmarkTool { tool: String },
    #[error("the response of {tool} is not the published one")]
    #[diagnostic(help("get a fresh copy"))]
    UnexpectedToolResponse { tool: String },
}

#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum UsageError {
    #[error("--registered {digest:?} is not a whole digest")]
    #[diagnostic(help("give all 64 hexadecimal digits"))]
    MalformedDigest { digest: String },
    /// A `--key` could not be read.
    #[error(transparent)]
    InvalidPublicKey(Box<snapshots::Error>),
    #[error("shards share one run folder")]
    #[diagnostic(help("pass it to --out, or as the experiment argument once it is registered"))]
    ShardWithoutDirectory,
    #[error("--fail-on {threshold}: the experiment has no such arm")]
    #[diagnostic(help("it has {}", arms.join(", ")))]
    UnknownThresholdArm { threshold: String, arms: Vec<String> },
    #[error("--fail-on {threshold}: there is no accuracy to measure")]
    #[diagnostic(help("name an arm with a worker, and give the documents `expect`"))]
    NoAccuracy { threshold: String },
    #[error("--fail-on cannot be evaluated on a blind run")]
    #[diagnostic(help("give it to `unblind`"))]
    ThresholdOnBlindRun,
    #[error("--sample {size} is out of range")]
    #[diagnostic(help("expected 1 to {case_count}"))]
    SampleOutOfRange { size: usize, case_count: usize },
    #[error("the jobs would lack {variable}: Slurm writes a job's environment to disk, so no key goes into it")]
    #[diagnostic(help(
        "put {variable}=... into a file of mode 0600 that the nodes can read, and name it with --key-file"
    ))]
    KeyNotInKeyFile { variable: String },
    #[error("the sbatch option {option:?} would replace arrowslit's own array or script")]
    #[diagnostic(help("to run fewer shards at once, use `scontrol update JobId=ID ArrayTaskThrottle=N`"))]
    ReservedSbatchOption { option: String },
}
