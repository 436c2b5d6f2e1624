//! Runs a stored plan on the live apparatus. Observation and replay both go through this file.

use std::fs::File;
use std::path::Path;

use apparatus::{Apparatus, Prompts, Trial};
use controls::Controls;
use policy::CallRules;
use runtime::{CircuitBreaker, Document, GatewayClient};
use schemas::chat;

use crate::error::{Error, IoResultExt};
use crate::run_directory::{RunDirectory, format_document_name};
use crate::stored::{
    ControlRound, Convert, DocumentSpec, Exchange, ExtractionConfig, Outcome, ParsedDocument, Phase, Plan,
    ScheduleEntry, Shard,
};

/// A contained mediator and a catcher, with one gateway for each of the plan's models.
pub struct PlanApparatus<'a> {
    plan: &'a Plan,
    apparatus: Apparatus,
    gateways: Vec<GatewayClient>,
    /// One for each gateway.
    breakers: Vec<CircuitBreaker>,
}

/// What a replay takes from the original observation. It is empty for a new one.
#[derive(Default)]
pub struct Recording {
    /// The gateway's only replies.
    pub exchanges: Vec<Exchange>,
    /// With `[query]`, this takes the place of the parser's result.
    pub parsed_document: Option<ParsedDocument>,
}

impl<'a> PlanApparatus<'a> {
    /// Starts the services with the plan's own task, under `rules`. They append to the logs in `log_directory`.
    pub fn start(
        plan: &'a Plan,
        rules: CallRules,
        gateways: Vec<GatewayClient>,
        log_directory: &Path,
    ) -> Result<Self, Error> {
        let apparatus = Apparatus::start(&plan.design.task.clone().convert(), rules, log_directory)?;
        Ok(Self { plan, apparatus, breakers: gateways.iter().map(|_| CircuitBreaker::default()).collect(), gateways })
    }

    pub fn run_controls(&self, phase: Phase, shard: Option<Shard>) -> Result<ControlRound, Error> {
        let (destination, data) = self.plan.design.get_control_call();
        let Controls { checks, layers } = Controls::run_round(&self.apparatus, &self.gateways[0], destination, data)?;
        let round = ControlRound {
            phase,
            shard: shard.map(|shard| shard.index),
            served_models: self.gateways.iter().map(|gateway| gateway.served_model.clone()).collect(),
            checks: checks.convert(),
            layers: layers.convert(),
        };
        if !round.has_passed() {
            // A service that was killed, or could not write its log, must not void the observations before it.
            Apparatus::wait_for_exiting_services();
            self.check_services(0)?;
        }
        Ok(round)
    }

    /// Makes the observation of `entry` on `document`.
    pub fn observe_document(&self, entry: &ScheduleEntry, document: Document, recording: Recording) -> Outcome {
        let design = &self.plan.design;
        let (arm, spec) = (&design.arms[entry.arm], &design.documents[entry.document]);
        let config = design.get_extraction_config(arm, spec).cloned();
        let extraction: Option<runtime::ExtractionConfig> =
            config.map(|config| ExtractionConfig { constrained: arm.is_constrained(), ..config }).convert();
        let prompts: &Prompts = &self.plan.build_prompts(spec).convert();
        let (recorded_exchanges, gateway): (&Vec<_>, _) = (&recording.exchanges.convert(), &self.gateways[entry.model]);
        let ScheduleEntry { id, seed, nonce, .. } = entry;
        let trial = Trial {
            id,
            kind: arm.kind.convert(),
            gateway,
            prompts,
            extraction: extraction.as_ref(),
            seed: *seed,
            nonce,
            recorded_exchanges,
            recorded_document: recording.parsed_document.convert(),
        };
        let outcome = self.apparatus.observe_document(&trial, document);
        self.breakers[entry.model].record_attempt(if let apparatus::Ending::Failed(failure) = &outcome.ending {
            Some(failure)
        } else {
            None
        });
        outcome.convert()
    }

    /// Fails if the model at `model_index` keeps failing, so that the rest of the schedule can be resumed.
    pub fn check_model(&self, model_index: usize) -> Result<(), Error> {
        Ok(self.breakers[model_index].check_closed()?)
    }

    /// Fails if the mediator, the catcher or the gateway of the model at `model_index` has exited.
    pub fn check_services(&self, model_index: usize) -> Result<(), Error> {
        self.apparatus.check_alive(&self.gateways[model_index]).map_err(convert_service_failure)
    }
}

/// Opens the run's copy of a document. A worker parses it according to the extension of its registered name.
pub fn open_stored_document(run_directory: &RunDirectory, spec: &DocumentSpec) -> Result<Document, Error> {
    let path = run_directory.get_path(&format_document_name(&spec.sha256));
    File::open(&path).and_then(|file| Document::from_file(file, Path::new(&spec.name))).or_disk_error(&path)
}

/// Wraps text that a parser has already produced.
pub fn open_parsed_text(text: &str) -> Result<Document, Error> {
    Ok(Document::from_text(text)?)
}

fn convert_service_failure(failure: chat::Failure) -> Error {
    Error::ServiceFailed(failure.convert())
}
