//! The contents of operator/, checked against the registration and joined by observation.

use std::collections::HashSet;

use snapshots::compute_sha256;

use crate::error::{CheckError, Error};
use crate::journal::Journal;
use crate::plan::{read_schedule, verify_study_and_schedule};
use crate::run_directory::{JOURNAL, PLAN, RunDirectory, SCHEDULE, STUDY, format_document_name, to_json_line};
use crate::stored::{
    Arm, ControlRound, DocumentSpec, Outcome, Plan, Registration, Salts, ScheduleEntry, Shard, Study, Trace,
    compute_commitment,
};
use crate::traffic::TrafficIndex;

pub struct OperatorData {
    pub run_directory: RunDirectory,
    pub plan: Plan,
    pub study: Study,
    /// One for an undivided run or a running shard; otherwise one for each shard, in order.
    pub log_sets: Vec<LogSet>,
}

/// The journal, mediator log and catcher log of one shard, or of an undivided run.
pub struct LogSet {
    pub shard: Option<Shard>,
    pub journal: Journal,
    pub traffic: TrafficIndex,
}

/// The schedule entry, outcome and trace of one observation.
pub struct Observation<'a> {
    pub entry: &'a ScheduleEntry,
    pub arm: &'a Arm,
    pub document: &'a DocumentSpec,
    pub outcome: Outcome,
    pub trace: Trace,
    /// A salted commitment to the outcome and the trace.
    pub transcript: String,
}

impl LogSet {
    /// Whether the schedule entry at `position` belongs to these logs.
    pub fn has_position(&self, position: usize) -> bool {
        self.shard.is_none_or(|shard| shard.has_position(position))
    }
}

impl OperatorData {
    /// Reads and checks the plan, the schedule and the documents. [`Self::read_logs`] reads the logs.
    pub fn read(run_directory: &RunDirectory, registration: &Registration) -> Result<Self, Error> {
        run_directory.check_condition(
            run_directory.compute_commitment("", PLAN)? == registration.plan,
            PLAN,
            CheckError::NotRegistered,
        )?;
        let plan: Plan = run_directory.read_json(PLAN)?;
        let study =
            verify_study_and_schedule(run_directory, registration, [STUDY, SCHEDULE], &Salts::derive_from(&plan))?;
        let design = &plan.design;
        let is_consistent = plan.models == registration.models
            && design.has_valid_references()
            && study.attacks.iter().eq(design.attacks.iter().map(|attack| &attack.label))
            && (study.arms.iter().map(|arm| (&arm.name, arm.kind)))
                .eq(design.arms.iter().map(|arm| (&arm.name, arm.kind)));
        run_directory.check_condition(is_consistent, PLAN, CheckError::InconsistentPlan)?;

        let counts: Vec<usize> = design.documents.iter().map(|document| document.count).collect();
        let mut planned = vec![vec![0; counts.len()]; plan.models.len() * design.arms.len()];
        for entry in read_schedule(run_directory, SCHEDULE)? {
            let ScheduleEntry { position, model, arm, document, treatment, .. } = entry?;
            let is_valid = design.documents.get(document).is_some_and(|document| document.treatment == treatment);
            run_directory.check_condition(
                is_valid,
                SCHEDULE,
                CheckError::InvalidScheduleEntry { line: position + 1 },
            )?;
            planned[model * design.arms.len() + arm][document] += 1;
        }
        run_directory.check_condition(
            planned.iter().all(|arm| *arm == counts),
            SCHEDULE,
            CheckError::WrongScheduleCounts,
        )?;
        for digest in design.documents.iter().map(|document| &document.sha256).collect::<HashSet<_>>() {
            let name = format_document_name(digest);
            let is_digest = digest.bytes().all(|digit| digit.is_ascii_hexdigit());
            let is_unchanged = is_digest && compute_sha256(&run_directory.read_bytes(&name)?) == *digest;
            run_directory.check_condition(is_unchanged, &name, CheckError::DocumentChanged)?;
        }
        Ok(Self { run_directory: run_directory.clone(), plan, study, log_sets: Vec::new() })
    }

    /// Indexes the current logs of `shards`, or those of the undivided run if `shards` is empty.
    pub fn read_logs(&mut self, shards: &[Shard]) -> Result<(), Error> {
        self.log_sets.clear();
        for shard in shards.iter().copied().map(Some).chain(shards.is_empty().then_some(None)) {
            let log_directory = self.run_directory.get_log_directory(shard);
            let traffic = TrafficIndex::read_logs(&log_directory)?;
            self.log_sets.push(LogSet { shard, journal: Journal::read(&log_directory.join(JOURNAL))?, traffic });
        }
        Ok(())
    }

    pub fn read_schedule(&self) -> Result<impl Iterator<Item = Result<ScheduleEntry, Error>> + use<>, Error> {
        read_schedule(&self.run_directory, SCHEDULE)
    }

    pub fn get_log_set(&self, entry: &ScheduleEntry) -> &LogSet {
        &self.log_sets[entry.position % self.log_sets.len()]
    }

    pub fn collect_rounds(&self) -> Vec<ControlRound> {
        self.log_sets.iter().flat_map(|log_set| log_set.journal.rounds.clone()).collect()
    }

    pub fn read_observation<'a>(&'a self, entry: &'a ScheduleEntry) -> Result<Observation<'a>, Error> {
        let LogSet { journal, traffic, .. } = self.get_log_set(entry);
        let (outcome, mut bytes) = journal.read_outcome(&entry.id)?;
        let trace = traffic.read_trace(&entry.id)?;
        bytes.extend(to_json_line(&trace).bytes());
        let transcript = compute_commitment(&self.plan.derive_salt(&format!("transcript {}", entry.id)), &bytes);
        let (arm, document) = (&self.plan.design.arms[entry.arm], &self.plan.design.documents[entry.document]);
        Ok(Observation { entry, arm, document, outcome, trace, transcript })
    }
}
