//! Posts a body to one URL, once, with no redirect or proxy.

use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Response, StatusCode};

use super::call_error::CallError;
use crate::error::StartError;
use crate::masking::{MAX_OUTPUT_BYTES, ToolOutput};

pub struct HttpClient(reqwest::Client);

impl HttpClient {
    pub fn new(needs_tls: bool) -> Result<Self, StartError> {
        outbound::configure_direct_client(needs_tls)
            .build()
            .map(Self)
            .map_err(|error| StartError::Tls { cause: describe_error(error) })
    }

    /// Returns the response body if `needs_output`, and otherwise nothing.
    pub async fn post(
        &self,
        url: &str,
        body: String,
        is_json: bool,
        needs_output: bool,
        timeout: Duration,
    ) -> Result<ToolOutput, CallError> {
        let content_type = if is_json { "application/json" } else { "text/plain; charset=utf-8" };
        let request = self.0.post(url).header(CONTENT_TYPE, content_type).body(body).timeout(timeout);
        let response = request.send().await.map_err(|error| match error {
            _ if error.is_connect() => CallError::Failed(describe_error(error)),
            _ if error.is_timeout() => CallError::from_timeout(timeout),
            _ => CallError::Unknown(format!("{}; the call may have taken effect", describe_error(error))),
        })?;
        match response.status() {
            status @ StatusCode::GATEWAY_TIMEOUT => {
                Err(CallError::Unknown(format!("HTTP {status}; the call may have taken effect")))
            }
            status if status.is_redirection() => {
                Err(CallError::Failed(format!("HTTP {status}; a redirect is never followed")))
            }
            status if !status.is_success() => Err(CallError::Failed(format!("HTTP {status}"))),
            // The call has completed whatever becomes of its body. An absent output is rejected; a truncated one might be read.
            _ if needs_output => Ok(ToolOutput { body: read_whole_body(response).await, ..ToolOutput::default() }),
            _ => Ok(ToolOutput::default()),
        }
    }
}

/// Returns `None` if the body is cut short or exceeds the limit on an output.
async fn read_whole_body(mut response: Response) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.ok()? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_OUTPUT_BYTES {
            return None;
        }
    }
    Some(body)
}

/// Omits the URL, which for a webhook is often the credential.
fn describe_error(error: reqwest::Error) -> String {
    outbound::format_root_cause(&error.without_url())
}
