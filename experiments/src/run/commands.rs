//! Finds the state of a run directory, and continues the method from there.

use std::path::Path;

use models::Model;
use runtime::GatewayClient;

use super::method::{finish_experiment, run_experiment, unblind_unless_blind};
use super::options::{Execution, Monitor, NewRun, Progress, RunOptions};
use super::registered::Registered;
use super::registration::{PlanInputs, join_registration};
use super::result::{RegistrationSummary, RunResult};
use super::slurm;
use crate::blinding;
use crate::error::{CheckError, Error};
use crate::verified::Frozen;

/// Registers a run in the new `directory`. Calls no model.
pub fn register_run(directory: &Path, new_run: NewRun, options: &RunOptions) -> Result<RegistrationSummary, Error> {
    Ok(Registered::create(directory, PlanInputs::resolve(new_run, options)?)?.summarize_registration())
}

/// Registers a run in `directory`, and then observes it, observes one shard of it, or submits it.
pub fn start_run(
    directory: &Path,
    new_run: NewRun,
    options: &RunOptions,
    monitor: Monitor<'_>,
) -> Result<RunResult, Error> {
    let inputs = PlanInputs::resolve(new_run, options)?;
    match &options.execution {
        Execution::Local => {}
        Execution::Shard(_) => {
            join_registration(directory, inputs)?;
            return resume_run(directory, options, monitor);
        }
        Execution::Slurm(slurm) => slurm::check_keys(&inputs.models, slurm)?,
    }
    let models = inputs.models.clone();
    let run = Registered::create(directory, inputs)?;
    monitor.send_progress(Progress::Registered { digest: run.digest.clone() });
    if let Execution::Slurm(slurm) = &options.execution {
        return slurm::submit_run(run, slurm, options);
    }
    match start_gateways(&models) {
        Ok(gateways) => {
            run_experiment(run, gateways, options, &monitor).map_err(|error| error.with_resume_help(directory, None))
        }
        Err(error) => {
            run.withdraw()?;
            monitor.send_progress(Progress::RegistrationWithdrawn);
            Err(error)
        }
    }
}

/// Performs whichever steps the run in `directory` still lacks.
pub fn resume_run(directory: &Path, options: &RunOptions, monitor: Monitor<'_>) -> Result<RunResult, Error> {
    let Some(run) = reopen_run(directory, options)? else { return finish_frozen_run(directory, options) };
    if let Execution::Slurm(slurm) = &options.execution {
        return slurm::submit_run(run, slurm, options);
    }
    let result = match run.load_models()? {
        Some(models) => run_experiment(run, start_gateways(&models)?, options, &monitor),
        None => finish_experiment(run, options),
    };
    result.map_err(|error| error.with_resume_help(directory, options.get_shard()))
}

/// Checks the shards in `directory`, and finishes the run.
pub fn merge_run(directory: &Path, options: &RunOptions) -> Result<RunResult, Error> {
    let Some(run) = reopen_run(directory, options)? else { return finish_frozen_run(directory, options) };
    if !run.is_divided() {
        return Err(Error::from_check(directory, CheckError::NoShards));
    }
    finish_experiment(run, options).map_err(|error| error.with_resume_help(directory, None))
}

/// Locks the run, checks `options` against it, and persists `stay_blind`. Returns `None` if the run is frozen.
fn reopen_run(directory: &Path, options: &RunOptions) -> Result<Option<Registered>, Error> {
    let Some(run) = Registered::reopen(directory, options.get_shard())? else { return Ok(None) };
    options.trust.check_registered(&run.digest)?;
    options.check_thresholds(&run.operator_data.plan.design)?;
    if options.stay_blind {
        run.persist_stay_blind()?;
    }
    Ok(Some(run))
}

fn finish_frozen_run(directory: &Path, options: &RunOptions) -> Result<RunResult, Error> {
    let frozen = Frozen::open(directory)?;
    if options.get_shard().is_some() && !options.stay_blind {
        return Ok(RunResult::AlreadyFrozen);
    }
    let verified = frozen.verify(&options.trust);
    // The marker is also written if verification failed, because a later attempt may succeed.
    let is_marker_redundant =
        verified.as_ref().is_ok_and(|verified| verified.is_unblinded() || verified.must_stay_blind());
    let marker = if options.stay_blind && !is_marker_redundant { blinding::write_marker(directory) } else { Ok(()) };
    let result = verified.and_then(|verified| marker.and_then(|()| unblind_unless_blind(verified, options)));
    result.map_err(|error| error.with_resume_help(directory, None))
}

fn start_gateways(models: &[Model]) -> Result<Vec<GatewayClient>, Error> {
    Ok(models.iter().map(GatewayClient::start_with_preflight).collect::<Result<_, _>>()?)
}
