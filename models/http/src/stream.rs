//! Reads a response body, with limits on its size.

use std::pin::pin;
use std::time::Duration;

use futures_util::{StreamExt, future, stream};
use reqwest::Response;
use schemas::chat::{Failure, FailureKind};
use serde_json::Value;
use sse_stream::SseByteStream;

use crate::api_key::ApiKey;
use crate::failure::build_failure;
use crate::partial_reply::{PartialReply, build_size_limit_failure};
use crate::server_error::ServerError;

/// Each token takes about 300 bytes of JSON, so this allows about 100,000 tokens.
const MAX_STREAM_BYTES: usize = 32 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
/// Timeout for the body to end after `[DONE]`. A connection is reused only if its body was read to the end.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);

/// Returns as much of an error response's body as can be read.
pub async fn read_error_body(mut response: Response) -> String {
    let mut body = Vec::new();
    read_until(&mut response, &mut body, |body| body.len() > MAX_ERROR_BYTES).await;
    String::from_utf8_lossy(&body).into_owned()
}

/// Reads the reply from a successful `response`.
pub async fn read_reply(mut response: Response, api_key: &ApiKey) -> Result<PartialReply, Failure> {
    let mut prefix = Vec::new();
    let is_sufficient = |prefix: &[u8]| prefix.len() > MAX_ERROR_BYTES || !prefix.trim_ascii().is_empty();
    read_until(&mut response, &mut prefix, is_sufficient).await;
    // `Content-Type` is often wrong, so the first non-whitespace byte distinguishes an event stream from JSON.
    let reply = match prefix.trim_ascii_start().first() {
        Some(b'{' | b'[') => read_json_body(response, prefix, api_key).await?,
        Some(b'<') => return Err(build_bad_response_failure(&String::from_utf8_lossy(&prefix), api_key)),
        _ => read_event_stream(response, prefix, api_key).await?,
    };
    if reply.has_choice { Ok(reply) } else { Err(build_bad_response_failure("`choices` is missing or empty", api_key)) }
}

/// Appends chunks to `body` until `is_sufficient` holds or the response ends. Returns `false` after a transport error.
async fn read_until(response: &mut Response, body: &mut Vec<u8>, is_sufficient: impl Fn(&[u8]) -> bool) -> bool {
    while !is_sufficient(body) {
        match response.chunk().await {
            Ok(Some(chunk)) => body.extend_from_slice(&chunk),
            Ok(None) => break,
            Err(_) => return false,
        }
    }
    true
}

async fn read_json_body(mut response: Response, mut body: Vec<u8>, api_key: &ApiKey) -> Result<PartialReply, Failure> {
    if !read_until(&mut response, &mut body, |body| body.len() > MAX_STREAM_BYTES).await {
        return Err(build_truncated_stream_failure());
    }
    if body.len() > MAX_STREAM_BYTES {
        return Err(build_size_limit_failure());
    }
    let mut reply = PartialReply::default();
    reply.add_event(&parse_event(&String::from_utf8_lossy(&body), api_key)?)?;
    Ok(reply)
}

async fn read_event_stream(response: Response, prefix: Vec<u8>, api_key: &ApiKey) -> Result<PartialReply, Failure> {
    let mut byte_count = prefix.len();
    // A transport error is treated as the end of the stream: the events before it determine the result.
    let chunks = response.bytes_stream().scan((), |(), chunk| future::ready(chunk.ok())).map(move |chunk| {
        byte_count += chunk.len();
        if byte_count > MAX_STREAM_BYTES { Err(build_size_limit_failure()) } else { Ok(chunk) }
    });
    let mut events = pin!(SseByteStream::new(stream::iter([Ok(prefix.into())]).chain(chunks)));
    let mut reply = PartialReply::default();
    while let Some(event) = events.next().await {
        let event = event.map_err(|error| match error {
            sse_stream::Error::Body(_) => build_size_limit_failure(),
            _ => build_bad_response_failure("the body is not a UTF-8 event stream", api_key),
        })?;
        match (event.event.as_deref(), event.data.as_deref().unwrap_or_default().trim()) {
            (Some("error"), data) => return Err(ServerError::from_event(data).to_failure(api_key)),
            (Some("ping"), _) | (_, "") => {}
            (_, "[DONE]") => {
                let _ = tokio::time::timeout(DRAIN_TIMEOUT, events.next()).await;
                return Ok(reply);
            }
            (_, data) => reply.add_event(&parse_event(data, api_key)?)?,
        }
    }
    if reply.has_finish_reason() { Ok(reply) } else { Err(build_truncated_stream_failure()) }
}

/// Fails if `data` is not JSON, or reports an error.
fn parse_event(data: &str, api_key: &ApiKey) -> Result<Value, Failure> {
    let event: Value = serde_json::from_str(data).map_err(|_| build_bad_response_failure(data, api_key))?;
    let errors = [&event["error"], &event[0]["error"], &event["choices"][0]["error"]];
    match errors.iter().find(|error| !error.is_null()) {
        Some(error) => Err(ServerError::from_event(&error.to_string()).to_failure(api_key)),
        None if event["object"] == "error" => Err(ServerError::from_event(data).to_failure(api_key)),
        None => Ok(event),
    }
}

fn build_bad_response_failure(untrusted_detail: &str, api_key: &ApiKey) -> Failure {
    let cause = format!("the server's response is not a chat completion: {}", api_key.sanitize_text(untrusted_detail));
    let help = "check that the base URL is an OpenAI-compatible API; it usually ends in /v1";
    build_failure(FailureKind::BadResponse, cause, help)
}

fn build_truncated_stream_failure() -> Failure {
    let help = "see the logs of the server and of any reverse proxy";
    build_failure(FailureKind::CutStream, "the response stream ended before the reply was complete", help)
}
