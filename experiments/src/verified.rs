//! The last two phases of a run. Only a [`Verified`] run can be unblinded, reported, exported or replayed.

use std::path::{Path, PathBuf};

use crate::audit::{AuditedRun, Trust, audit_evidence, audit_opened, audit_operator};
use crate::blinding::must_stay_blind;
use crate::error::{CheckError, Error, InputError};
use crate::export::{ExportManifest, export_run};
use crate::replay::{Replay, replay_run};
use crate::report::{self, Report, ReportPage};
use crate::run_directory::*;
use crate::threshold::Threshold;

/// A run directory, an evidence bag or an export that is not yet verified.
pub struct Frozen {
    run_directory: RunDirectory,
    /// The enclosing bag, if this is an export.
    export_bag: Option<PathBuf>,
}

pub struct Verified {
    run: AuditedRun,
    /// Whether unblinded/report.html equals the page that this release generates from the evidence.
    is_page_checked: bool,
}

impl Frozen {
    pub fn open(root: &Path) -> Result<Self, Error> {
        let (run, export) = (RunDirectory::new(root), RunDirectory::new(&root.join(PAYLOAD)));
        let is_bag = ["bagit.txt", "manifest-sha256.txt", PAYLOAD].iter().any(|name| run.has_entry(name));
        // A bag is recognized first, so that no file added to one changes what is checked.
        if is_bag && (export.has_entry(CONTENTS) || export.has_entry(OPENED) || export.has_entry(EVIDENCE)) {
            Ok(Self { run_directory: export, export_bag: Some(root.into()) })
        } else if is_bag {
            Ok(Self { run_directory: RunDirectory::from_evidence_bag(root), export_bag: None })
        } else if run.has_entry(CONTENTS) || run.has_entry(OPENED) {
            Err(Error::from_input(root, InputError::ExportPayloadOnly))
        } else if is_unfinished(&run) {
            Err(Error::from_check(root, CheckError::NotFrozen))
        } else if run.has_entry(EVIDENCE) {
            Ok(Self { run_directory: run, export_bag: None })
        } else if run.has_entry(OPERATOR) || run.has_entry(UNBLINDED) {
            Err(Error::from_check(run.get_path(EVIDENCE), CheckError::Missing))
        } else {
            Err(Error::from_input(root, InputError::NoRun))
        }
    }

    pub fn verify(self, trust: &Trust) -> Result<Verified, Error> {
        let mut run = audit_evidence(self.run_directory, self.export_bag.as_deref(), trust)?;
        audit_operator(&mut run)?;
        if self.export_bag.is_some() {
            audit_opened(&mut run)?;
        }
        let is_page_checked = report::audit_report(&mut run)?;
        run.record_claim(
            false,
            "the run happened as recorded",
            "no check shows it: a key's holder can fabricate a run",
        );
        Ok(Verified { run, is_page_checked })
    }
}

/// A run that lacks only its signature may have had it removed, so verification reports that case.
fn is_unfinished(run: &RunDirectory) -> bool {
    let is_freezing =
        run.has_entry(PLAN) && run.has_entry(REGISTRATION) && !run.has_entry("evidence/tagmanifest-sha256.txt");
    (run.has_entry(LAUNCH) || is_freezing) && !snapshots::is_frozen(&run.get_path(EVIDENCE))
}

impl Verified {
    pub fn get_audit(&self) -> &AuditedRun {
        &self.run
    }

    /// Rejects a threshold that this run's design could never meet.
    pub fn check_thresholds(&self, thresholds: &[Threshold]) -> Result<(), Error> {
        thresholds.iter().try_for_each(|threshold| {
            Ok(threshold.check_design(&self.run.get_operator_data("--fail-on")?.plan.design)?)
        })
    }

    /// Writes unblinded/ unless it exists, and returns the report.
    pub fn unblind(&mut self) -> Result<Report, Error> {
        if !self.is_unblinded() {
            report::write_unblinded(&self.run)?;
            self.is_page_checked = true;
        }
        self.compute_report()
    }

    /// Computes the report of an unblinded run from its results.
    pub fn compute_report(&self) -> Result<Report, Error> {
        self.run.check_unblinded()?;
        let report = report::compute_report(&self.run)?;
        Ok(if self.run.registered { Report { attestation: "registered", ..report } } else { report })
    }

    pub fn get_stored_page(&self) -> ReportPage {
        ReportPage::in_directory(&self.run.run_directory.root, self.is_page_checked)
    }

    /// Generates the report's files again, in unblinded/ under the new `output_directory`.
    pub fn write_fresh_report(&self, output_directory: &Path) -> Result<ReportPage, Error> {
        self.run.check_unblinded()?;
        report::write_fresh_report(&self.run, output_directory)?;
        Ok(ReportPage::in_directory(output_directory, true))
    }

    /// Writes a new bag at `output_directory`. Only a `full` one contains documents, prompts and replies.
    pub fn export(&self, output_directory: &Path, full: bool) -> Result<ExportManifest, Error> {
        export_run(&self.run, output_directory, full)
    }

    /// Calls no model and opens no network connection. Calls `on_observation` after each observation.
    pub fn replay(&self, on_observation: &dyn Fn()) -> Result<Replay, Error> {
        replay_run(&self.run, on_observation)
    }

    pub(crate) fn is_unblinded(&self) -> bool {
        self.run.run_directory.has_entry(UNBLINDED)
    }

    pub(crate) fn must_stay_blind(&self) -> bool {
        self.run.operator_data.as_ref().map_or(!self.is_unblinded(), must_stay_blind)
    }
}
