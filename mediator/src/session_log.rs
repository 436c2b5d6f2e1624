//! One session's entries in the audit log, and the copies from which its client follows each call.

use ipc::{Channel, ChannelError};
use schemas::audit::{LogEntry, LogEvent};
use schemas::mediator::CallEvent;

use crate::audit_log::AuditLog;

pub struct SessionLog<'a> {
    pub audit_log: &'a AuditLog,
    pub client: &'a Channel,
    pub session: String,
    /// The index of the call in progress.
    pub call: Option<usize>,
}

impl SessionLog<'_> {
    pub fn write_event(&self, event: LogEvent) -> LogEntry {
        self.audit_log.write_entry(&self.session, self.call, event)
    }

    /// Writes `event`, and then sends it to the client.
    pub fn relay_event(&self, event: LogEvent) -> Result<(), ChannelError> {
        let mut entry = self.write_event(event);
        // These lists can exceed a frame, and the client needs only the call's status.
        if let LogEvent::Query { inputs, charged, .. } = &mut entry.event {
            (*inputs, *charged) = Default::default();
        }
        self.client.send(&CallEvent::Logged(entry))
    }

    pub fn write_dropped_quotes(&self, pointers: Vec<String>) {
        if !pointers.is_empty() {
            self.write_event(LogEvent::QuotesDropped { pointers });
        }
    }
}
