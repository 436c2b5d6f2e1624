//! The method of an experiment.

use runtime::GatewayClient;

use super::options::{Monitor, RunOptions};
use super::registered::Registered;
use super::result::RunResult;
use super::running::Running;
use crate::error::Error;
use crate::stored::Phase;
use crate::verified::Verified;

/// Controls, observes, controls again, freezes, verifies and unblinds. A shard is signed in place of the freeze.
pub fn run_experiment(
    run: Registered,
    gateways: Vec<GatewayClient>,
    options: &RunOptions,
    monitor: &Monitor<'_>,
) -> Result<RunResult, Error> {
    let running = Running::start(&run, gateways, monitor)?;
    running.record_interrupted_observations()?;
    running.run_controls(Phase::Before)?;
    running.observe_schedule(options.jobs)?;
    running.run_controls(Phase::After)?;
    drop(running);
    finish_experiment(run, options)
}

/// The steps after the final controls. None calls a model, and each can be repeated after a crash.
pub fn finish_experiment(run: Registered, options: &RunOptions) -> Result<RunResult, Error> {
    if let Some(shard) = options.get_shard() {
        return run.sign_shard(shard);
    }
    let frozen = run.freeze()?;
    let verified = frozen.verify(&options.trust)?;
    unblind_unless_blind(verified, options)
}

pub fn unblind_unless_blind(mut verified: Verified, options: &RunOptions) -> Result<RunResult, Error> {
    verified.check_thresholds(&options.thresholds)?;
    if options.stay_blind || verified.must_stay_blind() {
        return Ok(RunResult::Blind(verified.into()));
    }
    let report = verified.unblind()?;
    Ok(RunResult::Unblinded(verified.into(), report.into()))
}
