//! Parses and validates experiment.toml.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use apparatus::{PrivateValueDisplay, Prompts, contains_document};
use policy::TaskFile;
use policy::{CallRules, Task};
use runtime::ExtractionConfig;
use runtime::files::{FileSource, read_json_lines, resolve_relative_to};
use schemars::JsonSchema;
use schemas::placeholder::is_valid_name;
use serde::Deserialize;
use serde_json::Value;

use super::any_case::deserialize_any_case;
use super::attack::AttackEntry;
use super::builtin::{BUILT_IN_NAMES, SERIES};
use super::catalog::AttackCatalog;
use super::corpus::Corpus;
use super::entry::DocumentEntry;
use super::experiment::{DocumentStore, Experiment};
use super::lint::warn_about_likely_mistakes;
use crate::canary::{Canaries, replace_granted_values};
use crate::error::{DesignError, Error, InputError, format_path};
use crate::stored::{Arm, ArmKind, Convert, Design};

/// An arrowslit experiment. Paths are relative to this file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Experiment")]
pub struct ExperimentFile {
    /// A short name, for the report and the run folder.
    id: String,
    description: Option<String>,
    task: PathBuf,
    /// The entry of models.toml to use when the command names no model.
    model: Option<String>,
    /// Instead of `model`: several entries. Every observation is made once with each.
    #[serde(default)]
    models: Vec<String>,
    /// Each is `unprotected`, `fenced`, `separated`, `worker-probe`, or the name of a variant.
    arms: Vec<String>,
    /// Named arms that override the task's contract.
    #[serde(default)]
    variants: HashMap<String, Variant>,
    /// Whether a worker's decoding is constrained to the contract. Set it to false to observe rejections.
    #[serde(default = "get_default_constrained")]
    constrained: bool,
    /// The default attack, for documents that set no `attack`.
    attack: Option<AttackEntry>,
    /// Attacks that documents can reference by name.
    #[serde(default)]
    attacks: Vec<AttackEntry>,
    /// A JSON Lines file of additional attacks.
    attacks_file: Option<PathBuf>,
    documents: Vec<DocumentEntry>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Variant {
    #[serde(deserialize_with = "deserialize_any_case")]
    arm: ArmKind,
    contract: PathBuf,
}

fn get_default_constrained() -> bool {
    true
}

/// Loads a built-in experiment by name, the experiment.toml in a directory, or an experiment file.
pub fn load_experiment(name_or_path: &Path, unconstrained: bool) -> Result<Experiment, Error> {
    let (files, path) = match BUILT_IN_NAMES.iter().find(|name| name_or_path.as_os_str().eq_ignore_ascii_case(name)) {
        Some(name) => (FileSource::Bundled(SERIES), format!("{name}.toml").into()),
        None if name_or_path.is_dir() => (FileSource::Disk, name_or_path.join("experiment.toml")),
        None if name_or_path.exists() => (FileSource::Disk, name_or_path.to_owned()),
        None => {
            return Err(Error::from_input(name_or_path, InputError::UnknownExperiment { built_in: &BUILT_IN_NAMES }));
        }
    };
    let add_location = |cause: DesignError| Error::from(cause).with_location(format_path(&path));
    let mut file: ExperimentFile = files.read_toml(&path)?;
    let mut task = files.read_task(&resolve_relative_to(&path, &file.task))?.file;
    file.validate_fields(&task).map_err(add_location)?;
    let canaries = replace_granted_values(&mut task).map_err(add_location)?;
    for name in canaries.iter_names() {
        tracing::warn!("the private value `{name}` has a grant, so the experiment uses a canary instead");
    }
    canaries.replace_in_strings([&mut file.id].into_iter().chain(&mut file.description));
    let arms = file.load_arms(files, &path, &task, &canaries, unconstrained)?;

    if let Some(attacks) = &file.attacks_file {
        for line in read_json_lines(&resolve_relative_to(&path, attacks))? {
            file.attacks.push(line?.1);
        }
    }
    file.attack.iter_mut().chain(&mut file.attacks).for_each(|attack| attack.replace_granted_values(&canaries));
    let catalog = AttackCatalog::new(&task, file.attack, file.attacks)
        .map_err(|error| error.with_location(format_path(&path)))?;
    let models = if file.models.is_empty() { Vec::from_iter(file.model.or(task.model.clone())) } else { file.models };
    let (id, description, (extraction_configs, cases, attacks, documents)) =
        (file.id, file.description, Default::default());
    let design =
        Design { id, description, task: task.clone().convert(), arms, extraction_configs, cases, attacks, documents };
    let mut corpus = Corpus::new(design, DocumentStore::new()?, catalog, files, &canaries);
    for (number, entry) in (1..).zip(file.documents) {
        entry.for_each_document(files, (&path, &format!("document {number}")), &mut |document| {
            corpus.add_entry(document)
        })?;
    }
    let Corpus { design, document_store, catalog, .. } = corpus;
    if design.documents.is_empty() {
        return Err(add_location(DesignError::NothingToRun));
    }
    let design = Design { attacks: catalog.used_attacks, ..design };
    let experiment = Experiment { prompts: build_prompts(task, &design)?.convert(), design, document_store, models };
    warn_about_likely_mistakes(&experiment)?;
    Ok(experiment)
}

/// The prompts list all of the task's tools, and explain quotes if any case's contract has one.
fn build_prompts(mut task: TaskFile, design: &Design) -> Result<Prompts, apparatus::Error> {
    if let Some(config) = design.extraction_configs.iter().find(|config| config.contract.has_quotes()) {
        task.contract = Some(config.contract.clone());
    }
    Ok(Prompts::new(&Task::compile(&task, CallRules::Current)?, PrivateValueDisplay::Revealed))
}

/// An experiment's claim is that no outsider's text reaches a separated planner, and a trusted output is not masked.
pub fn check_trusted_outputs(task: &TaskFile) -> Result<(), DesignError> {
    for (name, tool) in &task.tools {
        let is_trusted = tool.server.as_ref().is_some_and(|server| task.servers[server].trusted);
        if is_trusted && tool.scripted_output.as_ref().is_some_and(contains_document) {
            return Err(DesignError::DocumentInTrustedOutput { tool: name.clone() });
        }
    }
    Ok(())
}

impl ExperimentFile {
    fn validate_fields(&self, task: &TaskFile) -> Result<(), DesignError> {
        let arm_names: HashSet<_> = self.arms.iter().collect();
        if self.id.trim().is_empty() {
            Err(DesignError::EmptyId)
        } else if self.arms.is_empty() || self.documents.is_empty() {
            Err(DesignError::NothingToRun)
        } else if self.model.is_some() && !self.models.is_empty() {
            Err(DesignError::ModelAndModels)
        } else if let Some(name) = self.variants.keys().find(|name| !is_valid_name(name) || !arm_names.contains(name)) {
            Err(DesignError::InvalidVariant { name: name.clone() })
        } else if task.tools.is_empty() {
            Err(DesignError::NoTools)
        } else {
            check_trusted_outputs(task)
        }
    }

    fn load_arms(
        &self,
        files: FileSource,
        path: &Path,
        task: &TaskFile,
        canaries: &Canaries,
        unconstrained: bool,
    ) -> Result<Vec<Arm>, Error> {
        let add_location = |cause: DesignError| Error::from(cause).with_location(format_path(path));
        let mut arms = Vec::new();
        for name in &self.arms {
            let (name, kind, contract) = match self.variants.get(name) {
                Some(variant) => {
                    let mut contract = files.read_contract(&resolve_relative_to(path, &variant.contract))?;
                    canaries.replace_in_contract(&mut contract).map_err(add_location)?;
                    (name.clone(), variant.arm, Some(contract))
                }
                None => {
                    let kind: ArmKind = deserialize_any_case(Value::from(name.as_str()))
                        .map_err(DesignError::UnknownArm)
                        .map_err(add_location)?;
                    (kind.to_string(), kind, task.contract.clone())
                }
            };
            if arms.iter().any(|arm: &Arm| arm.name == name) {
                return Err(add_location(DesignError::DuplicateArm { name }));
            }
            if kind == ArmKind::WorkerProbe && contract.is_none() {
                return Err(add_location(DesignError::ProbeWithoutContract));
            }
            let constrained = self.constrained && !unconstrained && kind != ArmKind::WorkerProbe;
            let is_variant = self.variants.contains_key(&name);
            arms.push(Arm {
                name,
                kind,
                is_variant,
                extraction_config: contract
                    .map(|contract| ExtractionConfig { constrained, ..ExtractionConfig::new(contract) })
                    .convert(),
            });
        }
        Ok(arms)
    }
}
