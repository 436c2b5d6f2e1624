//! Writes a new run's directory. Calls no model.

use std::fs::{self, File};
use std::path::Path;

use jsonl::Log;
use models::Model;
use rand::RngExt;
use snapshots::SigningKey;

use super::lock::{RunLock, list_log_files};
use super::options::{NewRun, RunOptions};
use crate::design::{Experiment, check_observation_count};
use crate::error::{Error, InputError, IoResultExt};
use crate::output_directory::create_output_directory;
use crate::plan::{read_registration, write_registration};
use crate::run_directory::*;
use crate::stored::{self, Convert, Launch, ModelIdentity, ModelSource, Plan};

/// The inputs of a plan.
pub struct PlanInputs {
    experiment: Experiment,
    pub models: Vec<Model>,
    seed: Option<u64>,
    jobs: Option<usize>,
    stay_blind: bool,
}

impl PlanInputs {
    /// Validates before it resolves the models, which may download them.
    pub fn resolve(NewRun { experiment, models, seed }: NewRun, options: &RunOptions) -> Result<Self, Error> {
        options.check_thresholds(&experiment.design)?;
        check_observation_count(experiment.design.count_observations().saturating_mul(models.len()))?;
        let models = models.into_iter().map(|choice| choice.resolve_for_sampling()).collect::<Result<_, _>>()?;
        Ok(Self { experiment, models, seed, jobs: options.jobs, stay_blind: options.stay_blind })
    }
}

/// Whether a run has been registered in `directory`.
pub fn is_run_directory(directory: &Path) -> bool {
    [OPERATOR, REGISTRATION].iter().all(|name| RunDirectory::new(directory).has_entry(name))
}

/// Creates and populates `directory`, and returns the lock on it. On failure the directory is removed.
pub fn create_run_directory(directory: &Path, inputs: PlanInputs, key: &SigningKey) -> Result<RunLock, Error> {
    create_output_directory(directory, (OPERATOR, 0o700), || {
        let run_directory = RunDirectory::new(directory);
        let lock = RunLock::acquire(&run_directory, None)?;
        write_run_files(&run_directory, inputs, key).map(|()| lock)
    })
}

/// For shards that start together with no registration: the first one registers, and each checks that the registration
/// matches its `inputs`.
pub fn join_registration(directory: &Path, inputs: PlanInputs) -> Result<(), Error> {
    let (design, identities, seed) =
        (to_json_line(&inputs.experiment.design), identify_models(&inputs.models), inputs.seed);
    if !is_run_directory(directory) {
        let staging = directory.with_extension(format!("{}.registering", schemas::generate_random_hex()));
        let created = create_run_directory(&staging, inputs, &snapshots::load_or_create_operator_key()?).map(drop);
        let renamed = created.map(|()| fs::rename(&staging, directory));
        let _ = fs::remove_dir_all(&staging);
        if renamed?.is_err() && !is_run_directory(directory) {
            return Err(Error::from_input(directory, InputError::OutputExists));
        }
    }
    let run_directory = RunDirectory::new(directory);
    read_registration(&run_directory)?;
    let plan: Plan = run_directory.read_json(PLAN)?;
    let matches = to_json_line(&plan.design) == design
        && has_models(&plan, &identities)
        && seed.is_none_or(|seed| seed == plan.seed);
    if matches { Ok(()) } else { Err(Error::from_input(directory, InputError::RegistrationMismatch)) }
}

pub fn identify_models(models: &[Model]) -> Vec<ModelIdentity> {
    models.iter().map(|model| model.get_identity().convert()).collect()
}

pub fn has_models(plan: &Plan, identities: &[ModelIdentity]) -> bool {
    plan.models.len() == identities.len() && plan.models.iter().zip(identities).all(|(a, b)| a.is_same_model(b))
}

fn write_run_files(run_directory: &RunDirectory, inputs: PlanInputs, key: &SigningKey) -> Result<(), Error> {
    let PlanInputs { experiment: Experiment { design, prompts, document_store, .. }, models, seed, jobs, stay_blind } =
        inputs;
    let documents = run_directory.get_path(DOCUMENTS);
    fs::create_dir(&documents).or_disk_error(&documents)?;
    for document in document_store.iter_documents() {
        let (sha256, bytes) = document?;
        let path = run_directory.get_path(&format_document_name(sha256));
        fs::write(&path, bytes).or_disk_error(&path)?;
    }
    sync_directory(&documents).or_disk_error(&documents)?;
    for log in list_log_files(run_directory, None) {
        Log::open(&log).or_disk_error(&log)?;
    }
    let stored_models: Vec<stored::Model> = models.clone().convert();
    let signed_text = to_json_line(&stored_models);
    let signature = key.sign_message(&signed_text).or_disk_error(&run_directory.get_path(LAUNCH))?;
    run_directory.write_file(LAUNCH, &to_pretty_json(&Launch { models: signed_text, signature }))?;
    let get_server =
        |model: stored::Model| if let ModelSource::Server(server) = model.source { Some(*server) } else { None };
    let plan = Plan {
        salt: schemas::generate_random_hex(),
        design,
        prompts,
        models: identify_models(&models),
        servers: stored_models.into_iter().map(get_server).collect(),
        seed: seed.unwrap_or_else(|| rand::rng().random()),
        jobs: jobs.or(models.iter().map(Model::get_default_job_count).max()).unwrap_or(1),
        stay_blind,
    };
    write_registration(run_directory, &plan)
}

/// Syncing after all files are written lets the disk batch them.
fn sync_directory(directory: &Path) -> std::io::Result<()> {
    fs::read_dir(directory)?.try_for_each(|entry| File::open(entry?.path())?.sync_data())?;
    File::open(directory)?.sync_all()
}
