//! The formats of the files in a run directory.
//!
//! Every serialized field and variant name in this module is a key or value in a released file. The field order of
//! [`ResultRow`], [`BlindObservation`] and [`Trace`] is hashed into commitments. To rename one in Rust, add
//! `#[serde(rename)]`. To change a format, raise [`FORMAT`] and keep reading the earlier ones.
//!
//! No type here contains a struct or enum of another crate. `Contract`, `Nonce`, `SessionTag` and
//! `UntrustedText` appear because they serialize as the operator's JSON Schema and as bare strings. `convert.rs`
//! has every conversion to and from the live types, so a renamed live field is a compile error there and cannot change
//! a file.

mod convert;
mod design;
mod evidence;
mod journal;
mod logs;
mod model;
mod notices;
mod plan;
mod shard;
mod task;

pub use convert::Convert;
pub use design::{
    Arm, ArmKind, Attack, AttackLabel, AttackObjective, Case, Design, DocumentSpec, InjectionSite, Treatment,
};
pub use evidence::{BlindObservation, Cost, OpenedResult, ResultRow, Salts, Summary};
pub use journal::{Caller, ControlRound, Ending, Exchange, FailureKind, Layers, Message, Outcome, Phase, ToolCall};
pub use journal::{Failure, JournalEntry, ParsedDocument, RejectionKind, Usage};
pub use logs::{CONTROL_SESSION_PREFIX, Call, CatcherEntry, CaughtCall, MediatorEntry, Trace};
pub use model::{Launch, Model, ModelIdentity, ModelSource};
pub use notices::Notice;
pub use plan::{Plan, Registration, ScheduleEntry, Study, StudyArm, compute_commitment};
use policy::CallRules;
pub use shard::{Shard, ShardLabel};
pub use task::{ExtractionConfig, Prompts, Task};

/// The format of new runs. Format 2 adds denial codes, notice codes, `[query]` and [`CallRules::Current`].
pub const FORMAT: u32 = 2;

/// The value of `program` in the registrations that this release writes.
pub const PROGRAM: &str = concat!("arrowslit ", env!("CARGO_PKG_VERSION"));

/// Returns the rules under which a run of `format` is observed, resumed and replayed.
pub fn get_rules(format: u32) -> CallRules {
    match format {
        ..=1 => CallRules::Version1,
        2.. => CallRules::Current,
    }
}
