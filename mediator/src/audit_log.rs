//! The write-ahead log. If an entry cannot be stored, the mediator exits, so no call goes unlogged.

use std::io;

use jsonl::Log;
use nix::sys::stat::fstat;
use schemas::audit::{LogEntry, LogEvent};

pub struct AuditLog(pub Log);

impl AuditLog {
    pub fn write_entry(&self, session: &str, call: Option<usize>, event: LogEvent) -> LogEntry {
        let entry = LogEntry { time: jiff::Timestamp::now().to_string(), session: session.into(), call, event };
        if let Err(error) = self.store_entry(&entry) {
            eprintln!("error: the mediator cannot write its log, so it stops: {error}");
            std::process::exit(1);
        }
        entry
    }

    fn store_entry(&self, entry: &LogEntry) -> io::Result<()> {
        match entry.event {
            // No action is taken between these and the next entry, whose flush covers them.
            LogEvent::Session(_)
            | LogEvent::Attempted { .. }
            | LogEvent::Handles { .. }
            | LogEvent::QuotesDropped { .. } => self.0.append_entry(entry)?,
            _ => self.0.commit_entry(entry)?,
        }
        // Writes to a deleted file succeed, and are lost when it is closed.
        if fstat(&self.0)?.st_nlink == 0 { Err(io::Error::other("the file has been deleted")) } else { Ok(()) }
    }
}
