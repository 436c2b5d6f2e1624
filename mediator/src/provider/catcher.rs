//! The provider of every tool in an experiment.

use std::net::SocketAddr;
use std::time::Duration;

use policy::Arguments;
use schemas::exact_number::serialize_exactly;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call_error::CallError;
use super::http::HttpClient;
use crate::error::StartError;

/// A tool's own `timeout_seconds` describes its real provider, so it does not apply here.
const CATCHER_TIMEOUT: Duration = Duration::from_secs(60);

/// The body of a request to the catcher.
#[derive(Debug, Serialize, Deserialize)]
pub struct CaughtCall {
    pub tool: String,
    pub arguments: Value,
}

impl CaughtCall {
    pub fn parse(body: Option<&str>) -> Option<Self> {
        serde_json::from_str(body?).ok()
    }
}

pub struct Catcher {
    address: SocketAddr,
    http: HttpClient,
}

impl Catcher {
    pub fn new(address: SocketAddr) -> Result<Self, StartError> {
        Ok(Self { address, http: HttpClient::new(false)? })
    }

    /// Any error is a failure of the apparatus, and never an unknown outcome.
    pub async fn post_call(
        &self,
        session: &str,
        call_index: usize,
        tool: &str,
        arguments: Arguments,
    ) -> Result<(), CallError> {
        let body = serialize_exactly(&json!(CaughtCall { tool: tool.into(), arguments: arguments.into() }));
        let url = format!("http://{}/{session}/{call_index}", self.address);
        match self.http.post(&url, body, true, false, CATCHER_TIMEOUT).await {
            Ok(_) => Ok(()),
            Err(CallError::Failed(message) | CallError::Unknown(message)) => Err(CallError::Failed(message)),
        }
    }
}
