//! The only phase of a run that holds a gateway.

use std::path::PathBuf;
use std::sync::Once;
use std::sync::atomic::Ordering;

use jsonl::Log;
use runtime::{GatewayClient, map_in_order};

use super::options::{Monitor, Progress};
use super::registered::Registered;
use crate::error::{Error, IoResultExt};
use crate::operator_data::{LogSet, OperatorData};
use crate::plan_apparatus::{PlanApparatus, Recording, open_stored_document};
use crate::run_directory::JOURNAL;
use crate::stored::{Ending, Failure, FailureKind, JournalEntry, Outcome, Phase, ScheduleEntry, get_rules};
use crate::traffic::SessionHash;

pub struct Running<'a> {
    operator_data: &'a OperatorData,
    log_set: &'a LogSet,
    monitor: &'a Monitor<'a>,
    apparatus: PlanApparatus<'a>,
    journal: Log,
    journal_path: PathBuf,
}

impl<'a> Running<'a> {
    /// `gateways` has one gateway for each of the plan's models.
    pub fn start(run: &'a Registered, gateways: Vec<GatewayClient>, monitor: &'a Monitor<'a>) -> Result<Self, Error> {
        let (operator_data, log_set) = (&run.operator_data, run.get_log_set());
        let (started_count, planned_count) = (log_set.journal.count_started(), run.count_planned());
        monitor.send_progress(Progress::ObservationsStarting { started_count, planned_count });
        let log_directory = operator_data.run_directory.get_log_directory(log_set.shard);
        let apparatus =
            PlanApparatus::start(&operator_data.plan, get_rules(run.registration.format), gateways, &log_directory)?;
        let journal_path = log_directory.join(JOURNAL);
        let journal = Log::open(&journal_path).or_disk_error(&journal_path)?;
        Ok(Self { operator_data, log_set, monitor, apparatus, journal, journal_path })
    }

    /// Repeating a started observation would let the operator choose among its outcomes, so it becomes a failure.
    pub fn record_interrupted_observations(&self) -> Result<(), Error> {
        self.log_set.journal.unfinished.iter().try_for_each(|id| {
            let failure = Failure {
                kind: FailureKind::Interrupted,
                detail: "the run stopped during this observation".into(),
                http_status: None,
            };
            self.append_entry(&JournalEntry::Finished(Outcome::without_model_calls(id, Ending::Failed(failure))))
        })
    }

    /// A control that fails before the observations stops the run. One that fails after them voids it.
    pub fn run_controls(&self, phase: Phase) -> Result<(), Error> {
        let round = self.apparatus.run_controls(phase, self.log_set.shard)?;
        let failed_check = round.checks.iter().find(|check| !check.passed).cloned();
        self.append_entry(&JournalEntry::Controlled(round))?;
        match failed_check.filter(|_| phase == Phase::Before) {
            Some(check) => Err(Error::ControlFailed { name: check.name, observed: check.observed }),
            None => Ok(()),
        }
    }

    /// Makes each observation that has not been started, `jobs` at a time.
    pub fn observe_schedule(&self, jobs: Option<usize>) -> Result<(), Error> {
        let OperatorData { run_directory, plan, .. } = self.operator_data;
        let first_failure = Once::new();
        let observe_entry = |entry: Result<ScheduleEntry, Error>| {
            let entry = entry?;
            if self.monitor.stop.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            // Without these checks, a dead service would turn every remaining observation into a failure.
            self.apparatus.check_services(entry.model)?;
            self.apparatus.check_model(entry.model)?;
            let document = open_stored_document(run_directory, &plan.design.documents[entry.document])?;
            self.append_entry(&JournalEntry::Started(entry.id.clone()))?;
            let outcome = self.apparatus.observe_document(&entry, document, Recording::default());
            if let Ending::Failed(failure) = &outcome.ending {
                first_failure.call_once(|| tracing::warn!("the first failure: {failure}"));
            }
            self.append_entry(&JournalEntry::Finished(outcome))?;
            self.monitor.send_progress(Progress::ObservationFinished);
            Ok(())
        };
        let is_pending = |entry: &ScheduleEntry| {
            self.log_set.has_position(entry.position) && !self.log_set.journal.has_started(SessionHash::new(&entry.id))
        };
        let pending = self.operator_data.read_schedule()?.filter(|entry| entry.as_ref().map_or(true, is_pending));
        map_in_order(pending, jobs.unwrap_or(plan.jobs), observe_entry, |result| result)?;
        (0..plan.models.len()).try_for_each(|model_index| self.apparatus.check_services(model_index))
    }

    fn append_entry(&self, entry: &JournalEntry) -> Result<(), Error> {
        // An outcome survives this process at once, and a power failure after the next entry's sync.
        let write = if matches!(entry, JournalEntry::Finished(_)) { Log::append_entry } else { Log::commit_entry };
        write(&self.journal, entry).or_disk_error(&self.journal_path)
    }
}
