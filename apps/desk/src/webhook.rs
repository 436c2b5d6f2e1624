//! Delivers a publication through the mediator, whose write-ahead log shows whether it was already dispatched.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jsonl::Log;
use policy::{SEND_DATA, compile_webhook_policy};
use runtime::{MediatorClient, NoApprover};
use schemas::audit::{LogEntry, LogEvent};
use schemas::mediator::{OpenSessionRequest, ToolRequest};
use serde_json::{Value, json};

use crate::case::{Delivery, Publication};
use crate::error::Error;

const LOG_NAME: &str = "mediator.jsonl";

pub struct Webhook {
    url: String,
    mediator: MediatorClient,
    log_path: PathBuf,
}

impl Webhook {
    /// The mediator allows `url` and nothing else.
    pub fn start(url: &str, data_directory: &Path) -> Result<Self, Error> {
        let policy = compile_webhook_policy(url).map_err(|_| Error::InvalidWebhookUrl)?;
        let log_path = data_directory.join(LOG_NAME);
        let mediator = MediatorClient::start_live(&policy, &BTreeMap::new(), data_directory, &log_path)?;
        Ok(Self { url: url.into(), mediator, log_path })
    }

    /// Sends nothing if this attempt was dispatched before, even by a desk that was killed before it stored the result.
    pub fn deliver_publication(&self, publication: &Publication, body: &Value) -> Result<Delivery, Error> {
        let session_id = format!("{}-{}", publication.id, publication.attempt);
        if let Some(delivery) = self.read_logged_delivery(&session_id)? {
            return Ok(delivery);
        }
        // The mediator would take a customer's `{{...}}` for a placeholder. In JSON, `{{` occurs only inside a string.
        let data = schemas::to_inert_json(body).replace("{{", r"\u007b\u007b");
        let request = ToolRequest {
            tool: SEND_DATA.into(),
            arguments: json!({"destination": self.url, "data": data}).to_string(),
        };
        let session =
            self.mediator.open_session(&OpenSessionRequest::new(&session_id, vec![SEND_DATA.into()]), &NoApprover);
        let failure = session.and_then(|mut session| session.call_tool(request)).err();
        let unlogged = || Delivery::Unconfirmed(failure.map(|failure| failure.to_string()).unwrap_or_default());
        Ok(self.read_logged_delivery(&session_id)?.unwrap_or_else(unlogged))
    }

    fn read_logged_delivery(&self, session_id: &str) -> Result<Option<Delivery>, Error> {
        let to_io_error = |source| Error::Io { path: self.log_path.clone(), source };
        let mut delivery = None;
        for entry in Log::read_entries::<LogEntry>(&self.log_path).map_err(to_io_error)? {
            let (_, entry) = entry.map_err(to_io_error)?;
            delivery = Some(match entry.event {
                _ if entry.session != session_id => continue,
                LogEvent::Dispatched { .. } => Delivery::Unconfirmed("the desk stopped before the answer came".into()),
                LogEvent::Completed => Delivery::Delivered,
                // The URL may hold a credential, and the trail is published.
                LogEvent::Refused { reason, .. } | LogEvent::Failed { reason } | LogEvent::Unknown { reason } => {
                    Delivery::Unconfirmed(
                        Vec::from_iter(reason.split(' ').filter(|word| !word.contains("://"))).join(" "),
                    )
                }
                _ => continue,
            });
        }
        Ok(delivery)
    }
}
