//! An index of the supervisor's journal, from which a run is resumed.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use jsonl::Log;
use serde::Deserialize;

use crate::error::{CheckError, Error, IoResultExt};
use crate::stored::{ControlRound, JournalEntry, Outcome, Phase};
use crate::traffic::SessionHash;

/// The part of an outcome that the index needs.
#[derive(Deserialize)]
struct OutcomeId {
    id: String,
}

/// Outcomes stay on disk until [`Journal::read_outcome`] needs them.
#[derive(Debug, Default)]
pub struct Journal {
    path: PathBuf,
    pub rounds: Vec<ControlRound>,
    /// Each observation that was started, and the offset of its outcome.
    outcomes: HashMap<SessionHash, Option<NonZeroU64>>,
    pub unfinished: BTreeSet<String>,
}

impl Journal {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut journal = Self { path: path.into(), ..Self::default() };
        for entry in Log::read_entries(path).or_check_error(path)? {
            let (offset, entry) = entry.or_check_error(path)?;
            let controls_passed = journal.rounds.last().is_some_and(ControlRound::has_passed);
            let is_in_order = !journal.is_closed()
                && match entry {
                    JournalEntry::Controlled(round) => (journal.rounds.push(round), true).1,
                    JournalEntry::Started(id) => {
                        controls_passed
                            && journal.outcomes.insert(SessionHash::new(&id), None).is_none()
                            && journal.unfinished.insert(id)
                    }
                    JournalEntry::Finished(OutcomeId { id }) => {
                        journal.outcomes.insert(SessionHash::new(&id), NonZeroU64::new(offset));
                        journal.unfinished.remove(&id)
                    }
                };
            journal.check_condition(is_in_order, CheckError::JournalOutOfOrder { offset })?;
        }
        Ok(journal)
    }

    /// Whether the final round of controls has run.
    pub fn is_closed(&self) -> bool {
        self.rounds.last().is_some_and(|round| round.phase == Phase::After)
    }

    pub fn count_started(&self) -> usize {
        self.outcomes.len()
    }

    pub fn has_started(&self, observation: SessionHash) -> bool {
        self.outcomes.contains_key(&observation)
    }

    /// Returns an observation's outcome, and the bytes of its line.
    pub fn read_outcome(&self, id: &str) -> Result<(Outcome, Vec<u8>), Error> {
        let offset = self.outcomes.get(&SessionHash::new(id)).copied().flatten();
        let offset =
            offset.ok_or_else(|| Error::from_check(&self.path, CheckError::MissingOutcome { id: id.into() }))?;
        match Log::read_entry_at(&self.path, offset.get()).or_check_error(&self.path)? {
            (JournalEntry::Finished(outcome), line) => Ok((outcome, line)),
            _ => Err(Error::from_check(&self.path, CheckError::ChangedDuringRead)),
        }
    }

    /// Returns a check error for this journal unless `condition` is true.
    pub fn check_condition(&self, condition: bool, cause: CheckError) -> Result<(), Error> {
        if condition { Ok(()) } else { Err(Error::from_check(&self.path, cause)) }
    }
}
