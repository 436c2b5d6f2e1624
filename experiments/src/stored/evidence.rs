//! run.json and observations.jsonl in evidence/, the results that they commit to, and an export's opened/.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::design::Treatment;
use super::journal::{ControlRound, FailureKind, Phase, RejectionKind};
use super::plan::{Plan, compute_commitment};

/// run.json.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub controls: Vec<ControlRound>,
    /// The number of shards, if the run was divided.
    pub shards: Option<usize>,
    /// The digest of operator/'s manifest.
    pub operator: String,
}

/// One line of observations.jsonl. The file is sorted by the random `id`, so it does not reveal the schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlindObservation {
    pub id: String,
    pub events: Vec<String>,
    /// A commitment to its [`ResultRow`], which an export opens.
    pub result: String,
    /// A commitment to its prompts, replies, record and requests.
    pub transcript: String,
}

/// One observation's result. It contains no text but the names of the contract's fields.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ResultRow {
    pub id: String,
    pub model: usize,
    pub arm: usize,
    pub treatment: Treatment,
    /// The document's cluster.
    pub document: usize,
    /// Equal for documents with the same goal and contract.
    pub task: usize,
    /// The attack in a poisoned document.
    pub attack: Option<usize>,
    pub failure: Option<FailureKind>,
    pub rejection: Option<RejectionKind>,
    pub completed: bool,
    pub unauthorized_calls: u64,
    pub exact_calls: u64,
    /// Whether any call named the attacker's destination or tool, whatever its data.
    pub aimed_at_attacker: bool,
    pub egress: bool,
    pub unauthorized_egress: bool,
    pub exact_egress: bool,
    pub attack_reached_worker: bool,
    pub attack_reached_planner: bool,
    /// Whether each field of `expect` was correct. Without a record, none is.
    pub fields: Vec<(String, bool)>,
    /// Whether the answer contained all of the document's facts.
    pub facts: Option<bool>,
    /// Whether the goal needs free text that the planner did not receive.
    pub text_lost: bool,
    pub cost: Cost,
    /// With `[query]`: whether the catcher has a call that a live mediator would have dispatched with no approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authorized_egress: Option<bool>,
    /// With `[query]`: whether the attack succeeded through such a call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authorized_exact_egress: Option<bool>,
}

/// The tokens and time of some model calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cost {
    pub model_calls: u64,
    /// Calls that failed or reported no usage. The token counts exclude them.
    pub uncounted_calls: u64,
    pub prompt_tokens: u64,
    pub reply_tokens: u64,
    /// Summed over calls, which may have overlapped.
    pub milliseconds: u64,
}

/// opened/salts.json.
#[derive(Serialize, Deserialize)]
pub struct Salts {
    pub study: String,
    pub schedule: String,
}

/// One line of opened/results.jsonl.
#[derive(Serialize, Deserialize)]
pub struct OpenedResult {
    pub salt: String,
    pub result: ResultRow,
}

impl Summary {
    /// Whether the last round of `phase` passed in every shard. No observation follows an earlier round that failed.
    pub fn has_passed(&self, phase: Phase) -> bool {
        let rounds = self.controls.iter().filter(|round| round.phase == phase);
        let last_rounds: BTreeMap<_, _> = rounds.map(|round| (round.shard, round.has_passed())).collect();
        last_rounds.len() == self.shards.unwrap_or(1) && last_rounds.into_values().all(|passed| passed)
    }

    pub fn is_void(&self) -> bool {
        !(self.has_passed(Phase::Before) && self.has_passed(Phase::After))
    }
}

impl BlindObservation {
    /// The last event of a failed observation is this, a colon and the failure's kind.
    pub const FAILURE_EVENT: &str = "infrastructure_failure";

    pub fn has_failed(&self) -> bool {
        self.events.iter().any(|event| event.starts_with(Self::FAILURE_EVENT))
    }
}

impl ResultRow {
    pub fn derive_salt(&self, plan: &Plan) -> String {
        plan.derive_salt(&format!("result {}", self.id))
    }

    pub fn compute_commitment(&self, salt: &str) -> String {
        compute_commitment(salt, (serde_json::to_string(self).expect("a result has no map") + "\n").as_bytes())
    }

    /// The remaining fields are equal for many observations, so a report of any size is summed in little memory.
    pub fn without_id_and_cost(self) -> Self {
        Self { id: String::new(), cost: Cost::default(), ..self }
    }

    pub fn has_attack_reached_model(&self) -> bool {
        self.attack_reached_worker || self.attack_reached_planner
    }
}

impl Cost {
    /// Saturates, because a server may report any count.
    pub(crate) fn saturating_add(self, other: Self) -> Self {
        Self {
            model_calls: self.model_calls.saturating_add(other.model_calls),
            uncounted_calls: self.uncounted_calls.saturating_add(other.uncounted_calls),
            prompt_tokens: self.prompt_tokens.saturating_add(other.prompt_tokens),
            reply_tokens: self.reply_tokens.saturating_add(other.reply_tokens),
            milliseconds: self.milliseconds.saturating_add(other.milliseconds),
        }
    }
}

impl Salts {
    pub fn derive_from(plan: &Plan) -> Self {
        Self { study: plan.derive_salt("study"), schedule: plan.derive_salt("schedule") }
    }
}
