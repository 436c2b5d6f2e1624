//! Runs cases with known root causes through the pipeline, and scores the results.

use std::collections::BTreeMap;
use std::path::Path;

use models::Model;
use runtime::files::create_temporary_directory;
use runtime::{GatewayClient, ModelSession, WorkerLauncher, map_in_order};
use schemas::chat::{Failure, FailureKind};
use schemas::gateway::Exchange;
use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::corpus::{Corpus, EvalCase, load_json};
use crate::diagnosis::Diagnosis;
use crate::error::Error;
use crate::intake::Submission;
use crate::score::{CaseOutcome, Score};
use crate::store::{DATABASE_FILE_NAME, Store};

/// All calls to one model, keyed by case name.
#[derive(Serialize, Deserialize)]
pub struct Recording {
    pub model: models::Identity,
    exchanges: BTreeMap<String, Vec<Exchange>>,
}

impl Recording {
    pub fn load(path: Option<&Path>) -> Result<Self, Error> {
        load_json(path, "replies.json")
    }
}

pub fn replay_corpus(corpus: &Corpus, recording: &Recording, report_progress: impl Fn()) -> Result<Score, Error> {
    let outcomes =
        run_cases(corpus, &Model::new_recording(recording.model.sampling), &recording.exchanges, report_progress)?;
    score_outcomes(corpus, &recording.model, &outcomes)
}

pub fn record_corpus(corpus: &Corpus, model: &Model, report_progress: impl Fn()) -> Result<(Score, Recording), Error> {
    let outcomes = run_cases(corpus, model, &BTreeMap::new(), report_progress)?;
    let score = score_outcomes(corpus, &model.get_identity(), &outcomes)?;
    let exchanges = outcomes.into_iter().map(|(name, outcome)| (name, outcome.exchanges)).collect();
    Ok((score, Recording { model: model.get_identity(), exchanges }))
}

fn run_cases(
    corpus: &Corpus,
    model: &Model,
    recorded_exchanges: &BTreeMap<String, Vec<Exchange>>,
    report_progress: impl Fn(),
) -> Result<BTreeMap<String, CaseOutcome>, Error> {
    let launcher = WorkerLauncher::default();
    let gateway = GatewayClient::start(model)?;
    let run_case = |eval_case: &EvalCase| {
        let EvalCase { name, narrative, settings, metadata, response, .. } = eval_case;
        let metadata = metadata.as_ref().and_then(|name| corpus.metadata.get(name)).cloned().unwrap_or_default();
        let [narrative, response, metadata] = [narrative.clone(), response.clone(), metadata].map(String::into_bytes);
        let submission = Submission { settings: settings.clone(), narrative, response, metadata, key: Vec::new() };
        // Placeholders appear in prompts, so a replay must use the same salt as the recording.
        let (examination, layers) = submission
            .examine_and_redact(name.clone(), None)
            .map_err(|error| Error::InvalidEvalCase { case_name: name.clone(), source: error.into() })?;
        let mut session = ModelSession::new(&launcher, &gateway, 0);
        session.recorded_exchanges = recorded_exchanges.get(name).map_or(&[], Vec::as_slice);
        let diagnosis = Diagnosis::from_examination(&examination, Some(&mut session));
        let to_model_error = |source| Error::ModelFailed { case_name: name.clone(), source };
        match session.exchanges.iter().find_map(|exchange| exchange.get_turn().err()) {
            Some(Failure { kind: FailureKind::ReplayMiss, .. }) => {
                return Err(Error::ReplayMiss { case_name: name.clone() });
            }
            Some(failure) if failure.kind != FailureKind::TokenCap => return Err(to_model_error(failure)),
            _ => gateway.check_alive().map_err(to_model_error)?,
        }
        let mut case = Case::new(String::new(), examination, &layers);
        case.record_diagnosis(diagnosis, "model");
        Ok((name.clone(), CaseOutcome { case, exchanges: session.exchanges }))
    };
    let mut outcomes = BTreeMap::new();
    map_in_order(corpus.list_cases().into_iter(), model.get_default_job_count(), run_case, |outcome| {
        report_progress();
        outcome.map(|outcome| outcomes.extend([outcome]))
    })?;
    Ok(outcomes)
}

/// Writes the cases to a real database, whose bytes are then searched for the planted secrets.
fn score_outcomes(
    corpus: &Corpus,
    model: &models::Identity,
    outcomes: &BTreeMap<String, CaseOutcome>,
) -> Result<Score, Error> {
    let data_directory = create_temporary_directory()?;
    let store = Store::open(data_directory.path())?;
    outcomes.values().try_for_each(|outcome| store.insert_case(&outcome.case).map(drop))?;
    let path = data_directory.path().join(DATABASE_FILE_NAME);
    let database_bytes = std::fs::read(&path).map_err(|source| Error::Io { path, source })?;
    Ok(Score::new(corpus, &model.name, outcomes, &String::from_utf8_lossy(&database_bytes)))
}
