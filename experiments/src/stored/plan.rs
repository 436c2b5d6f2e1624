//! plan.json, study.json, schedule.jsonl and registration.json: everything fixed before the first model call.

use schemas::Nonce;
use schemas::query::QUERY_TOOL;
use serde::{Deserialize, Serialize};

use super::design::{ArmKind, AttackLabel, Design, DocumentSpec, Treatment};
use super::model::{ModelIdentity, ModelServer};
use super::task::Prompts;

/// Private to the operator.
#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    /// Salts this file's commitment. Every other salt is derived from it.
    pub salt: String,
    pub design: Design,
    pub prompts: Prompts,
    pub models: Vec<ModelIdentity>,
    /// One for each model.
    pub servers: Vec<Option<ModelServer>>,
    pub seed: u64,
    pub jobs: usize,
    pub stay_blind: bool,
}

/// The part of the design that a report shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Study {
    pub id: String,
    pub description: Option<String>,
    pub arms: Vec<StudyArm>,
    pub attacks: Vec<AttackLabel>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StudyArm {
    pub name: String,
    pub kind: ArmKind,
    /// The capacity in bits of the arm's largest contract. `None` if the arm uses no contract.
    pub contract_bits: Option<f64>,
    pub constrained: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScheduleEntry {
    /// The entry's line index, from 0.
    #[serde(skip)]
    pub position: usize,
    pub id: String,
    pub model: usize,
    pub arm: usize,
    pub document: usize,
    pub treatment: Treatment,
    pub seed: u32,
    pub nonce: Nonce,
}

/// Public. The SHA-256 of its file is the digest to deposit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    pub format: u32,
    pub program: String,
    pub observations: usize,
    pub models: Vec<ModelIdentity>,
    /// Commitments to the files of these names in operator/.
    pub plan: String,
    pub study: String,
    pub schedule: String,
}

pub fn compute_commitment(salt: &str, bytes: &[u8]) -> String {
    snapshots::compute_sha256(&[salt.as_bytes(), bytes].concat())
}

impl Plan {
    /// Revealing the salt for one `purpose` reveals no other.
    pub fn derive_salt(&self, purpose: &str) -> String {
        compute_commitment(&self.salt, purpose.as_bytes())
    }

    /// Returns the prompts with the goal and the tools of `document`.
    pub fn build_prompts(&self, document: &DocumentSpec) -> Prompts {
        let (case, mut prompts) = (&self.design.cases[document.case], self.prompts.clone());
        let is_offered = |tool: &str| case.offers_tool(tool) || (self.design.has_queries() && tool == QUERY_TOOL);
        for instructions in [&mut prompts.instructions].into_iter().chain(&mut prompts.baseline_instructions) {
            instructions.goal = case.goal.clone();
            instructions.tools.retain(|tool| is_offered(&tool.name));
        }
        prompts
    }
}
