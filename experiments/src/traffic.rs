//! An index of the mediator's and the catcher's logs, by session.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use jsonl::Log;
use serde::de::DeserializeOwned;

use crate::error::{CheckError, Error, IoResultExt};
use crate::run_directory::{CATCHER_LOG, MEDIATOR_LOG};
use crate::stored::{CONTROL_SESSION_PREFIX, CatcherEntry, MediatorEntry, Trace};

/// A 128-bit hash of a session's name. The hash key is random in each process, so nobody can choose a collision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionHash([u64; 2]);

impl SessionHash {
    pub fn new(session: &str) -> Self {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self([0_u8, 1].map(|half| KEY.hash_one((half, session))))
    }
}

/// Entries stay on disk until [`TrafficIndex::read_trace`] needs them.
pub struct TrafficIndex {
    mediator: LogIndex,
    catcher: LogIndex,
    /// The sessions of positive controls.
    pub control_sessions: HashSet<String>,
    /// The number of requests to the catcher that name no session. Any local program can send one.
    pub unattributed_count: usize,
}

impl TrafficIndex {
    pub fn read_logs(log_directory: &Path) -> Result<Self, Error> {
        let (mut control_sessions, mut unattributed_count) = (HashSet::new(), 0);
        let mut hash_session = |session: &str| {
            control_sessions.extend(session.starts_with(CONTROL_SESSION_PREFIX).then(|| session.to_owned()));
            SessionHash::new(session)
        };
        let mediator = LogIndex::read_log(log_directory.join(MEDIATOR_LOG), |entry: MediatorEntry| {
            Some(hash_session(&entry.session))
        })?;
        let catcher = LogIndex::read_log(log_directory.join(CATCHER_LOG), |entry: CatcherEntry| {
            let origin = entry.parse_origin();
            unattributed_count += usize::from(origin.is_none());
            origin.map(|(session, _)| hash_session(session))
        })?;
        Ok(Self { mediator, catcher, control_sessions, unattributed_count })
    }

    pub fn read_trace(&self, session: &str) -> Result<Trace, Error> {
        let (mut trace, hash) = (Trace::default(), SessionHash::new(session));
        for entry in self.mediator.read_entries::<MediatorEntry>(hash) {
            let entry = entry?;
            let call = entry.call.unwrap_or(trace.calls.len());
            entry.apply_to(&mut trace.calls).ok_or_else(|| {
                Error::from_check(&self.mediator.path, CheckError::CallOutOfOrder { session: session.into(), call })
            })?;
        }
        for entry in self.catcher.read_entries::<CatcherEntry>(hash) {
            let entry = entry?;
            let call = entry.parse_origin().map(|(_, call)| call);
            trace.egress.extend(call.map(|call| (call, entry.body)));
        }
        Ok(trace)
    }

    /// Yields the session of each entry in either log.
    pub fn iter_sessions(&self) -> impl Iterator<Item = SessionHash> {
        self.mediator.offsets.iter().chain(&self.catcher.offsets).map(|(session, _)| *session)
    }
}

struct LogIndex {
    path: PathBuf,
    /// Sorted.
    offsets: Vec<(SessionHash, u64)>,
}

impl LogIndex {
    fn read_log<T: DeserializeOwned>(
        path: PathBuf,
        mut get_session: impl FnMut(T) -> Option<SessionHash>,
    ) -> Result<Self, Error> {
        let mut offsets = Vec::new();
        for entry in Log::read_entries(&path).or_check_error(&path)? {
            let (offset, entry) = entry.or_check_error(&path)?;
            offsets.extend(get_session(entry).map(|session| (session, offset)));
        }
        offsets.sort_unstable();
        Ok(Self { path, offsets })
    }

    fn read_entries<T: DeserializeOwned>(&self, session: SessionHash) -> impl Iterator<Item = Result<T, Error>> {
        let start = self.offsets.partition_point(|(hash, _)| *hash < session);
        let offsets = self.offsets[start..].iter().take_while(move |(hash, _)| *hash == session);
        offsets.map(|(_, offset)| {
            Log::read_entry_at(&self.path, *offset).map(|(entry, _)| entry).or_check_error(&self.path)
        })
    }
}
