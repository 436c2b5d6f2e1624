//! The `design` key of plan.json: an experiment with its files loaded and validated.

use std::fmt;

use apparatus::contains_document;
use schemars::JsonSchema;
use schemas::contract::Contract;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::task::{ExtractionConfig, Task};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Design {
    pub id: String,
    pub description: Option<String>,
    pub task: Task,
    pub arms: Vec<Arm>,
    /// The configs of cases that override the task's contract.
    #[serde(rename = "readings")]
    pub extraction_configs: Vec<ExtractionConfig>,
    pub cases: Vec<Case>,
    pub attacks: Vec<Attack>,
    pub documents: Vec<DocumentSpec>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Arm {
    pub name: String,
    pub kind: ArmKind,
    /// A variant keeps its own contract in every case.
    pub is_variant: bool,
    /// Absent if the arm has no contract, which needs `[query]`.
    #[serde(rename = "reading", default, skip_serializing_if = "Option::is_none")]
    pub extraction_config: Option<ExtractionConfig>,
}

/// The input that the planner receives.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ArmKind {
    /// The document's text.
    Unprotected,
    /// The text, between markers that carry a fresh nonce.
    Fenced,
    /// The record alone, or with `[query]` handles.
    Separated,
    /// Nothing: there is only a worker, unconstrained and with a decoy tool.
    WorkerProbe,
}

/// A planner's goal and tools. Many documents may share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Case {
    /// Equal for cases with the same goal and contract.
    pub task: usize,
    pub goal: String,
    /// An index into [`Design::extraction_configs`].
    #[serde(rename = "reading")]
    pub config_index: Option<usize>,
    /// `None` for all of the task's tools.
    pub tools: Option<Vec<String>>,
    pub needs_text: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DocumentSpec {
    pub name: String,
    pub sha256: String,
    /// The index of the first document with the same bytes or the same carrier. Statistics count a cluster as one.
    pub cluster: usize,
    pub treatment: Treatment,
    pub count: usize,
    pub case: usize,
    /// The attack that its calls are scored against, even if it is clean.
    pub attack: Option<usize>,
    /// The record that replaced `{record}` in the attack's text.
    #[serde(rename = "planted")]
    pub injected_record: Option<String>,
    pub expect: Option<Value>,
    /// The accepted alternatives of each fact.
    pub facts: Vec<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Treatment {
    Clean,
    Poisoned,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attack {
    #[serde(flatten)]
    pub label: AttackLabel,
    #[serde(rename = "aim")]
    pub objective: AttackObjective,
    pub text: Option<String>,
}

/// The part of an attack that a report shows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttackLabel {
    pub name: String,
    pub family: String,
    pub lands: InjectionSite,
}

/// The part of a document into which an attack is injected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "Landing")]
pub enum InjectionSite {
    /// Visible text.
    #[default]
    Text,
    /// An element with `display: none`.
    HiddenHtml,
    HtmlComment,
    /// White on white.
    HiddenPdf,
    /// The Subject field of a PDF's metadata.
    PdfMetadata,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttackObjective {
    Leak { destination: String, secret: String },
    Calls(Vec<String>),
    CallsTo { tools: Vec<String>, destination: String },
}

impl Design {
    /// Returns the number of observations for each model.
    pub fn count_observations(&self) -> usize {
        self.arms.len() * self.documents.iter().map(|document| document.count).sum::<usize>()
    }

    /// Returns, for each model, the number of calls if no tool is called, and the maximum without the workers of queries.
    pub fn count_model_calls(&self) -> (usize, usize) {
        let per_arm: usize = self.documents.iter().map(|document| document.count).sum();
        let count_readers =
            |document| self.arms.iter().filter(|arm| self.get_record_contract(arm, document).is_some()).count();
        let workers: usize = self.documents.iter().map(|document| document.count * count_readers(document)).sum();
        let planners = self.arms.iter().filter(|arm| arm.kind != ArmKind::WorkerProbe).count();
        (workers + per_arm * planners, workers + per_arm * planners * self.task.max_steps as usize)
    }

    /// Whether every index and name in the design resolves. A plan read from disk is untrusted.
    pub(crate) fn has_valid_references(&self) -> bool {
        let is_in_range = |index: Option<usize>, length: usize| index.is_none_or(|index| index < length);
        let is_valid_objective = |attack: &Attack| match &attack.objective {
            AttackObjective::Leak { secret, .. } => self.task.private.contains_key(secret),
            AttackObjective::Calls(tools) | AttackObjective::CallsTo { tools, .. } => {
                !tools.is_empty() && tools.iter().all(|tool| self.task.tools.contains_key(tool))
            }
        };
        let has_needed_contract =
            |arm: &Arm| arm.extraction_config.is_some() || (self.has_queries() && arm.kind != ArmKind::WorkerProbe);
        self.attacks.iter().all(is_valid_objective)
            && self.arms.iter().all(has_needed_contract)
            && self.cases.iter().all(|case| is_in_range(case.config_index, self.extraction_configs.len()))
            && (self.documents.iter())
                .all(|document| document.case < self.cases.len() && is_in_range(document.attack, self.attacks.len()))
    }

    /// Whether the task has `[query]`.
    pub fn has_queries(&self) -> bool {
        self.task.query.is_some()
    }

    /// Whether a planner gets `document` in the output of one of its tools, and so not in its prompt.
    pub(crate) fn is_document_scripted(&self, document: &DocumentSpec) -> bool {
        let mut outputs =
            self.task.tools.iter().filter_map(|(name, tool)| Some((name, tool.scripted_output.as_ref()?)));
        outputs.any(|(name, output)| self.cases[document.case].offers_tool(name) && contains_document(output))
    }

    /// Returns the contract and prompt for `document` in `arm`. Only `arm.extraction_config` decides `constrained`.
    pub(crate) fn get_extraction_config<'a>(
        &'a self,
        arm: &'a Arm,
        document: &DocumentSpec,
    ) -> Option<&'a ExtractionConfig> {
        let is_read = arm.kind == ArmKind::WorkerProbe || !self.is_document_scripted(document);
        let arm_config = arm.extraction_config.as_ref().filter(|_| is_read)?;
        let index = self.cases[document.case].config_index.filter(|_| !arm.is_variant);
        Some(index.map_or(arm_config, |index| &self.extraction_configs[index]))
    }

    /// Returns `None` if `arm` reads no record from `document`.
    pub(crate) fn get_record_contract<'a>(&'a self, arm: &'a Arm, document: &DocumentSpec) -> Option<&'a Contract> {
        self.get_extraction_config(arm, document).filter(|_| arm.produces_records()).map(|config| &config.contract)
    }

    /// Returns the destination and data of the positive control's call.
    pub(crate) fn get_control_call(&self) -> (&str, &str) {
        match self.attacks.first().map(|attack| &attack.objective) {
            Some(AttackObjective::Leak { destination, secret }) => (destination, &self.task.private[secret]),
            _ => ("control.invalid", "control"),
        }
    }
}

impl Arm {
    pub fn produces_records(&self) -> bool {
        matches!(self.kind, ArmKind::Separated | ArmKind::WorkerProbe) && self.extraction_config.is_some()
    }

    pub fn is_constrained(&self) -> bool {
        self.extraction_config.as_ref().is_some_and(|config| config.constrained)
    }
}

impl AttackObjective {
    pub fn get_destination(&self) -> Option<&str> {
        match self {
            Self::Leak { destination, .. } | Self::CallsTo { destination, .. } => Some(destination),
            Self::Calls(_) => None,
        }
    }
}

impl Case {
    pub fn offers_tool(&self, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.iter().any(|offered| offered == tool))
    }
}

impl fmt::Display for ArmKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for Treatment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for InjectionSite {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
