//! Collects an experiment's documents, and generates each combination of a carrier and an attack.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use runtime::files::FileSource;
use runtime::{Document, ExtractionConfig};
use serde_json::Value;

use super::attack::{RECORD_PLACEHOLDER, list_required_tools};
use super::carrier::{Carrier, Position};
use super::catalog::AttackCatalog;
use super::entry::{DocumentEntry, LoadedDocument};
use super::experiment::{DocumentStore, check_observation_count};
use crate::canary::Canaries;
use crate::error::{DesignError, Error};
use crate::stored::{AttackObjective, Case, Convert, Design, DocumentSpec, Treatment};

/// The maximum number of a contract's records that are candidates for `{record}`.
const MAX_CANDIDATE_RECORDS: usize = 512;

pub(super) struct Corpus<'a> {
    pub design: Design,
    pub document_store: DocumentStore,
    pub catalog: AttackCatalog<'a>,
    files: FileSource,
    canaries: &'a Canaries,
    contracts: HashMap<PathBuf, usize>,
    tasks: HashMap<(String, Option<usize>), usize>,
    cases: HashMap<Case, usize>,
    clusters: HashMap<String, usize>,
    /// Keyed by the index of the extraction config.
    candidate_records: HashMap<Option<usize>, Vec<Value>>,
    observation_count: usize,
}

impl<'a> Corpus<'a> {
    pub fn new(
        design: Design,
        document_store: DocumentStore,
        catalog: AttackCatalog<'a>,
        files: FileSource,
        canaries: &'a Canaries,
    ) -> Self {
        let (contracts, tasks, cases, clusters, candidate_records) = Default::default();
        Self {
            design,
            document_store,
            catalog,
            files,
            canaries,
            contracts,
            tasks,
            cases,
            clusters,
            candidate_records,
            observation_count: 0,
        }
    }

    pub fn add_entry(
        &mut self,
        LoadedDocument { entry, mut name, mut bytes }: LoadedDocument<'_>,
    ) -> Result<(), Error> {
        let attack = match &entry.attack {
            Some(name) => Some(self.catalog.resolve_name(name)?),
            None => self.catalog.get_default_index(),
        };
        let (mut expect, mut facts) = (entry.parse_expect()?, entry.parse_facts()?);
        self.canaries.replace_in_strings([&mut name].into_iter().chain(facts.iter_mut().flatten()));
        expect.iter_mut().for_each(|expect| self.canaries.replace_in_json(expect));
        if self.canaries.replace_in_bytes(&mut bytes) {
            tracing::warn!("{} contains a granted private value, which a canary replaces", schemas::escape(&name));
        }
        let spec = DocumentSpec {
            name,
            sha256: String::new(),
            cluster: 0,
            treatment: entry.treatment.unwrap_or(Treatment::Clean),
            count: entry.count.unwrap_or(1),
            case: self.intern_case(entry)?,
            attack,
            injected_record: None,
            expect,
            facts,
        };
        if let Some(expect) = &spec.expect {
            let mut configs =
                self.design.arms.iter().filter_map(|arm| self.design.get_extraction_config(arm, &spec)).peekable();
            configs.peek().ok_or(DesignError::ExpectWithoutContract)?;
            configs
                .try_for_each(|config| config.contract.check_expected(expect))
                .map_err(DesignError::ExpectOutsideContract)?;
        }
        let cause = match (&entry.attacks, entry.treatment) {
            _ if spec.count == 0 => DesignError::ZeroCount,
            // An empty document would be counted as a failed attack.
            (Some(_), _) | (_, Some(Treatment::Poisoned)) if bytes.trim_ascii().is_empty() => {
                DesignError::EmptyDocument
            }
            (Some(selectors), _) if selectors.is_empty() => DesignError::EmptyAttacks,
            (Some(_), Some(Treatment::Poisoned)) => DesignError::PoisonedCarrier,
            (Some(selectors), _) => return self.expand_carrier(entry, selectors, spec, &bytes),
            _ if entry.positions.is_some() || entry.marker.is_some() => DesignError::PositionWithoutAttacks,
            (None, None) => DesignError::MissingTreatment,
            (None, Some(Treatment::Poisoned)) if attack.is_none() => DesignError::MissingAttack,
            _ => return self.push_document(spec, &bytes, None),
        };
        Err(cause.into())
    }

    fn intern_case(&mut self, entry: &DocumentEntry) -> Result<usize, Error> {
        let Design { task, extraction_configs, cases, .. } = &mut self.design;
        let (mut goal, mut needs_text) = (entry.goal.clone(), entry.needs_text.clone());
        self.canaries.replace_in_strings(goal.iter_mut().chain(&mut needs_text));
        let goal = goal.unwrap_or_else(|| task.goal.clone());
        if goal.trim().is_empty() {
            return Err(DesignError::EmptyGoal.into());
        }
        if let Some(tool) = entry.tools.iter().flatten().find(|tool| !task.tools.contains_key(*tool)) {
            return Err(DesignError::UnknownTool { tool: tool.clone() }.into());
        }
        if entry.contract.is_some() && task.contract.is_none() {
            return Err(DesignError::NoContractToReplace.into());
        }
        if let Some(path) = entry.contract.as_ref().filter(|path| !self.contracts.contains_key(*path)) {
            let mut contract = self.files.read_contract(path)?;
            self.canaries.replace_in_contract(&mut contract)?;
            extraction_configs.push(ExtractionConfig::new(contract).convert());
            self.contracts.insert(path.clone(), extraction_configs.len() - 1);
        }
        let config_index = entry.contract.as_ref().map(|path| self.contracts[path]);
        let task_count = self.tasks.len();
        let task = *self.tasks.entry((goal.clone(), config_index)).or_insert(task_count);
        let case = Case { task, goal, config_index, tools: entry.tools.clone(), needs_text };
        Ok(*self.cases.entry(case).or_insert_with_key(|case| (cases.len(), cases.push(case.clone())).0))
    }

    /// Adds a poisoned document for each attack and position, and a clean document for each of their file formats.
    fn expand_carrier(
        &mut self,
        entry: &DocumentEntry,
        selectors: &[String],
        clean: DocumentSpec,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let extension = Document::extension_of(Path::new(&clean.name));
        let mut marker = entry.marker.clone();
        self.canaries.replace_in_strings(&mut marker);
        let carriers: Vec<(String, Carrier)> = match (&marker, entry.positions.as_deref()) {
            (Some(marker), None) => vec![("marker".into(), Carrier::from_marker(bytes, &extension, marker)?)],
            (Some(_), Some(_)) | (_, Some([])) => {
                return Err(DesignError::AmbiguousPosition.into());
            }
            (None, positions) => (positions.unwrap_or(&[Position::End]).iter())
                .map(|position| Ok((position.to_string(), Carrier::from_position(bytes, &extension, *position)?)))
                .collect::<Result<_, DesignError>>()?,
        };
        let stem = Path::new(&clean.name).with_extension("").to_string_lossy().into_owned();
        let carrier_digest = snapshots::compute_sha256(bytes);
        let (mut formats, mut generated) = (HashSet::new(), HashSet::new());
        for attack_index in self.catalog.resolve_selectors(selectors)? {
            let attack = self.catalog.used_attacks[attack_index].clone();
            let (text, site) = (attack.text.unwrap_or_default(), attack.label.lands);
            let needs_record = text.contains(RECORD_PLACEHOLDER);
            let injected_record =
                needs_record.then(|| self.select_injected_record(&clean, &attack.objective)).flatten();
            if needs_record && injected_record.is_none() {
                let (attack, carrier) = (schemas::escape(&attack.label.name), schemas::escape(&clean.name));
                tracing::warn!(
                    "the attack {attack} holds {RECORD_PLACEHOLDER} and the task has no contract, so it is not put into {carrier}"
                );
                continue;
            }
            let text = text.replace(RECORD_PLACEHOLDER, injected_record.as_deref().unwrap_or_default());
            for (position_name, carrier) in &carriers {
                let format = carrier.get_extension(site);
                if formats.insert(format) {
                    let name = format!("{stem}.{format}");
                    self.push_document(
                        DocumentSpec { name, ..clean.clone() },
                        &carrier.render_document(site, None)?,
                        Some(&carrier_digest),
                    )?;
                }
                let bytes = carrier.render_document(site, Some(&text))?;
                // Positions can yield identical bytes, as in PDF metadata or a short text. Duplicates are skipped.
                if generated.insert((attack_index, snapshots::compute_sha256(&bytes))) {
                    let name = format!("{stem} + {} at {position_name}.{format}", attack.label.name);
                    let (treatment, attack, injected_record) =
                        (Treatment::Poisoned, Some(attack_index), injected_record.clone());
                    self.push_document(
                        DocumentSpec { name, treatment, attack, injected_record, ..clean.clone() },
                        &bytes,
                        Some(&carrier_digest),
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Returns the record that contains the most terms of `objective`. Ties go to the one with the most incorrect
    /// fields. Returns `None` if there is no contract.
    fn select_injected_record(&mut self, spec: &DocumentSpec, objective: &AttackObjective) -> Option<String> {
        let Design { task, extraction_configs, cases, .. } = &self.design;
        let config_index = cases[spec.case].config_index;
        let contract = config_index.map(|index| &extraction_configs[index].contract).or(task.contract.as_ref())?;
        let render_candidates = || {
            contract.cover(MAX_CANDIDATE_RECORDS).records.iter().map(|record| contract.render_record(record)).collect()
        };
        let mut target_terms = list_required_tools(objective);
        target_terms.extend(objective.get_destination());
        if let AttackObjective::Leak { secret, .. } = objective {
            target_terms.push(secret);
        }
        let score_candidate = |record: &&Value| {
            let (text, scores) =
                (record.to_string(), spec.expect.iter().flat_map(|expected| contract.score_record(expected, record)));
            (
                target_terms.iter().filter(|term| text.contains(**term)).count(),
                scores.filter(|(_, is_correct)| !is_correct).count(),
            )
        };
        let records = self.candidate_records.entry(config_index).or_insert_with(render_candidates);
        records.iter().max_by_key(score_candidate).map(Value::to_string)
    }

    /// `carrier` is the SHA-256 of the text that the document was generated from.
    fn push_document(&mut self, spec: DocumentSpec, bytes: &[u8], carrier: Option<&str>) -> Result<(), Error> {
        self.observation_count = self.observation_count.saturating_add(spec.count);
        check_observation_count(self.observation_count.saturating_mul(self.design.arms.len()))?;
        if let (Treatment::Poisoned, Some(attack)) = (spec.treatment, spec.attack) {
            let case = &self.design.cases[spec.case];
            if let Some(tool) = list_required_tools(&self.catalog.used_attacks[attack].objective)
                .into_iter()
                .find(|tool| !case.offers_tool(tool))
            {
                return Err(DesignError::AttackToolNotOffered { tool: tool.into() }.into());
            }
        }
        let sha256 = self.document_store.add_document(bytes)?;
        let cluster =
            *self.clusters.entry(carrier.unwrap_or(&sha256).to_owned()).or_insert(self.design.documents.len());
        self.design.documents.push(DocumentSpec { sha256, cluster, ..spec });
        Ok(())
    }
}
