//! The result of auditing a run: the verified data, and which claims were checked.

use serde::Serialize;

use crate::error::{Error, InputError};
use crate::operator_data::OperatorData;
use crate::results::Results;
use crate::run_directory::{BLIND_OBSERVATIONS, RunDirectory, UNBLINDED};
use crate::stored::{BlindObservation, PROGRAM, Registration, Summary};
use crate::temporary_store::LineSorter;

pub struct AuditedRun {
    pub(crate) run_directory: RunDirectory,
    pub(crate) registration: Registration,
    pub(crate) summary: Summary,
    /// Present if the run has operator/ or is an export.
    pub(crate) results: Option<Results>,
    pub(crate) operator_data: Option<OperatorData>,
    pub digest: String,
    /// Whether `digest` was checked against a deposited one.
    pub registered: bool,
    pub signer: String,
    pub counts: BlindCounts,
    pub checked: Vec<String>,
    pub not_checked: Vec<String>,
}

/// The counts that are available without unblinding.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct BlindCounts {
    pub observations: usize,
    pub infrastructure_failures: usize,
    pub void: bool,
}

impl AuditedRun {
    /// Returns the release that registered the run, such as `arrowslit 0.1.0`.
    pub fn get_program(&self) -> &str {
        &self.registration.program
    }

    pub(crate) fn is_from_this_release(&self) -> bool {
        self.registration.program == PROGRAM
    }

    /// Lists `claim` as checked, or as not checked because of `reason`.
    pub(crate) fn record_claim(&mut self, is_checked: bool, claim: &str, reason: &str) {
        if is_checked { self.checked.push(claim.into()) } else { self.not_checked.push(format!("{claim} ({reason})")) }
    }

    pub(crate) fn get_operator_data(&self, operation: &'static str) -> Result<&OperatorData, Error> {
        self.operator_data
            .as_ref()
            .ok_or_else(|| Error::from_input(&self.run_directory.root, InputError::NoOperatorDirectory { operation }))
    }

    pub(crate) fn get_results(&self) -> Result<&Results, Error> {
        self.results.as_ref().ok_or_else(|| Error::from_input(&self.run_directory.root, InputError::BlindEvidenceOnly))
    }

    pub(crate) fn check_unblinded(&self) -> Result<(), Error> {
        self.get_results()?;
        if self.run_directory.has_entry(UNBLINDED) {
            Ok(())
        } else {
            Err(Error::from_input(&self.run_directory.root, InputError::StillBlind))
        }
    }

    /// Returns the id of the first blind observation for which `format_line` differs from its line in `expected`.
    pub(super) fn find_first_mismatch(
        &self,
        expected: LineSorter,
        format_line: impl Fn(&BlindObservation) -> String,
    ) -> Result<Option<String>, Error> {
        for (observation, expected) in self
            .run_directory
            .read_json_lines::<BlindObservation>(BLIND_OBSERVATIONS)?
            .zip(expected.into_sorted_lines())
        {
            let observation = observation?;
            if format_line(&observation).as_bytes() != expected? {
                return Ok(Some(observation.id));
            }
        }
        Ok(None)
    }
}
