//! A run, or one shard of it, that has its plan on disk and is not yet frozen. Only one process can hold it.

use std::fs;
use std::path::Path;

use jsonl::Log;
use models::Model;
use snapshots::SigningKey;

use super::lock::{RunLock, list_log_files};
use super::registration::{PlanInputs, create_run_directory, has_models, identify_models, is_run_directory};
use super::result::{RegistrationSummary, RunResult};
use crate::blinding;
use crate::error::{CheckError, Error, InputError, IoResultExt};
use crate::operator_data::{LogSet, OperatorData};
use crate::plan::read_registration;
use crate::run_directory::*;
use crate::score::{blind_observation, score_observation};
use crate::shard::{check_bag_if_signed, has_started_undivided, verify_shards};
use crate::stored::{self, ControlRound, Convert, Launch, ModelSource, Registration, Shard, ShardLabel, Summary};
use crate::temporary_store::LineSorter;
use crate::verified::Frozen;

pub struct Registered {
    pub operator_data: OperatorData,
    pub registration: Registration,
    /// The digest to deposit.
    pub digest: String,
    key: SigningKey,
    _lock: RunLock,
}

impl Registered {
    pub fn create(directory: &Path, inputs: PlanInputs) -> Result<Self, Error> {
        let key = snapshots::load_or_create_operator_key()?;
        let lock = create_run_directory(directory, inputs, &key)?;
        Self::read(&RunDirectory::new(directory), key, lock, None)
    }

    /// Locks a stopped run, or one shard of it. Returns `None` if the run is frozen.
    pub fn reopen(directory: &Path, shard: Option<Shard>) -> Result<Option<Self>, Error> {
        if !is_run_directory(directory) {
            return Err(Error::from_input(directory, InputError::NoRegisteredRun));
        }
        let run_directory = RunDirectory::new(directory);
        let mut lock = RunLock::acquire(&run_directory, shard)?;
        if snapshots::is_frozen(&run_directory.get_path(EVIDENCE)) {
            return Ok(None);
        }
        // Nothing may be written into a directory of a later format.
        let (_, digest) = read_registration(&run_directory)?;
        let key = snapshots::load_or_create_operator_key()?;
        if let Some(shard) = shard {
            // A shard's directory fixes the division, so only the operator may create one.
            read_launch_models(&run_directory, &key)?;
            check_bag_if_signed(&run_directory, shard, &digest, &key)?;
            lock = lock.acquire_shard(&run_directory, shard)?;
        }
        // The mediator and catcher of a killed run may still be writing, so wait for their locks.
        for log in list_log_files(&run_directory, shard) {
            Log::open(&log).and_then(Log::acquire_lock).or_disk_error(&log)?;
        }
        Self::read(&run_directory, key, lock, shard).map(Some)
    }

    fn read(run_directory: &RunDirectory, key: SigningKey, lock: RunLock, shard: Option<Shard>) -> Result<Self, Error> {
        let (registration, digest) = read_registration(run_directory)?;
        let mut operator_data = OperatorData::read(run_directory, &registration)?;
        operator_data.read_logs(shard.as_slice())?;
        Ok(Self { operator_data, registration, digest, key, _lock: lock })
    }

    /// Returns the logs of the locked shard, or of the undivided run.
    pub fn get_log_set(&self) -> &LogSet {
        &self.operator_data.log_sets[0]
    }

    /// Returns the number of observations in the locked shard, or in the undivided run.
    pub fn count_planned(&self) -> usize {
        (0..self.registration.observations).filter(|position| self.get_log_set().has_position(*position)).count()
    }

    pub fn summarize_registration(&self) -> RegistrationSummary {
        let (expected, maximum) = self.operator_data.plan.design.count_model_calls();
        let model_count = self.registration.models.len();
        RegistrationSummary {
            digest: self.digest.clone(),
            observations: self.registration.observations,
            expected_model_calls: expected * model_count,
            most_model_calls: maximum * model_count,
            has_queries: self.operator_data.plan.design.has_queries(),
        }
    }

    /// Whether any shard has started.
    pub fn is_divided(&self) -> bool {
        fs::read_dir(self.operator_data.run_directory.get_path(SHARDS)).is_ok_and(|mut shards| shards.next().is_some())
    }

    pub fn persist_stay_blind(&self) -> Result<(), Error> {
        let run_directory = &self.operator_data.run_directory;
        blinding::write_marker(&run_directory.get_path(OPERATOR))?;
        match self
            .get_log_set()
            .shard
            .filter(|shard| !snapshots::is_frozen(&run_directory.get_path(&format_bag_name(*shard))))
        {
            Some(unsigned_shard) => blinding::write_marker(&run_directory.get_log_directory(Some(unsigned_shard))),
            None => Ok(()),
        }
    }

    /// Returns the registered models, or `None` if this process has nothing left to observe.
    pub fn load_models(&self) -> Result<Option<Vec<Model>>, Error> {
        let (OperatorData { run_directory, plan, .. }, log_set) = (&self.operator_data, self.get_log_set());
        if log_set.journal.is_closed() || (log_set.shard.is_none() && self.is_divided()) {
            return Ok(None);
        }
        let stored_models = read_launch_models(run_directory, &self.key)?;
        let models: Vec<Model> = stored_models.clone().convert();
        let mut is_unchanged = has_models(plan, &identify_models(&models));
        for (model, registered_server) in stored_models.iter().zip(&plan.servers) {
            is_unchanged &= match &model.source {
                ModelSource::Server(server) => Some(&**server) == registered_server.as_ref(),
                ModelSource::Embedded(embedded) => {
                    snapshots::compute_file_sha256(&embedded.weights)? == embedded.digest
                }
                ModelSource::Recording => false,
            };
        }
        let names = plan.models.iter().map(|model| model.name.clone()).collect();
        run_directory.check_condition(is_unchanged, LAUNCH, CheckError::ModelsChanged { names })?;
        let has_grants = plan.design.task.tools.values().any(|tool| !tool.grants.is_empty());
        if has_grants && self.registration.format == 1 {
            tracing::warn!("this format 1 plan has no canaries: its granted private values are sent to the model");
        }
        Ok(Some(models))
    }

    /// Removes a run that has no observation yet.
    pub fn withdraw(self) -> Result<(), Error> {
        let run_directory = &self.operator_data.run_directory;
        [OPERATOR, EVIDENCE]
            .iter()
            .try_for_each(|name| fs::remove_dir_all(run_directory.get_path(name)))
            .or_disk_error(&run_directory.root)?;
        // The directory stays if anything else was put into it.
        let _ = fs::remove_dir(&run_directory.root);
        Ok(())
    }

    /// Signs the locked shard's logs. Nothing is scored or unblinded.
    pub fn sign_shard(mut self, shard: Shard) -> Result<RunResult, Error> {
        self.read_closed_logs(&[shard])?;
        let (run_directory, bag) = (&self.operator_data.run_directory, format_bag_name(shard));
        if !snapshots::is_frozen(&run_directory.get_path(&bag)) {
            let label = ShardLabel { registration: self.digest.clone(), shard };
            run_directory.write_file(&format!("{bag}/{SHARD_LABEL}"), &to_pretty_json(&label))?;
        }
        snapshots::freeze_bag(&run_directory.get_path(&bag), &self.key)?;
        let controls_passed = self.get_log_set().journal.rounds.last().is_some_and(ControlRound::has_passed);
        Ok(RunResult::ShardSigned {
            shard,
            observation_count: self.count_planned(),
            digest: self.digest,
            controls_passed,
        })
    }

    /// Verifies any shards, seals operator/, then writes and signs evidence/.
    pub fn freeze(mut self) -> Result<Frozen, Error> {
        let run_directory = self.operator_data.run_directory.clone();
        let shards = verify_shards(&run_directory, &self.digest, &self.key)?;
        run_directory.check_condition(
            shards.is_none() || !has_started_undivided(&run_directory),
            SHARDS,
            CheckError::AlsoUndivided,
        )?;
        self.read_closed_logs(&Shard::list_all(shards.unwrap_or(0)))?;
        let operator_data = &self.operator_data;
        let mut observations = LineSorter::new(self.registration.observations)?;
        for entry in operator_data.read_schedule()? {
            let entry = entry?;
            let observation = operator_data.read_observation(&entry)?;
            let row = score_observation(&observation, &operator_data.plan);
            observations
                .push_line(&entry.id, &to_json_line(&blind_observation(&observation, &operator_data.plan, &row)))?;
        }
        if run_directory.has_entry(LAUNCH) {
            fs::remove_file(run_directory.get_path(LAUNCH)).or_disk_error(&run_directory.get_path(LAUNCH))?;
        }
        let operator = snapshots::seal_directory(&run_directory.get_path(OPERATOR))?;
        run_directory.write_chunks(BLIND_OBSERVATIONS, observations.into_sorted_lines())?;
        run_directory.write_file(
            SUMMARY,
            &to_pretty_json(&Summary { controls: operator_data.collect_rounds(), shards, operator }),
        )?;
        snapshots::freeze_bag(&run_directory.get_path(EVIDENCE), &self.key)?;
        Frozen::open(&run_directory.root)
    }

    fn read_closed_logs(&mut self, shards: &[Shard]) -> Result<(), Error> {
        self.operator_data.read_logs(shards)?;
        let mut journals = self.operator_data.log_sets.iter().map(|log_set| &log_set.journal);
        journals.try_for_each(|journal| journal.check_condition(journal.is_closed(), CheckError::MissingFinalControls))
    }
}

fn read_launch_models(run_directory: &RunDirectory, key: &SigningKey) -> Result<Vec<stored::Model>, Error> {
    let Launch { models, signature } = run_directory.read_json(LAUNCH)?;
    run_directory.check_condition(key.has_signed(&models, &signature), LAUNCH, CheckError::ForeignLaunchFile)?;
    serde_json::from_str(&models).or_check_error(&run_directory.get_path(LAUNCH))
}
