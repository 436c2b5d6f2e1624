//! The entry point for the `stream` fuzzer.

use reqwest::Response;
use schemas::chat::{Failure, Reply, Request};

use crate::api_key::ApiKey;
use crate::stream::read_reply;

/// Parses a successful `response` as [`Client::complete_chat`](crate::Client::complete_chat) does, without a
/// connection.
pub async fn parse_response(response: Response, request: &Request, api_key: &str) -> Result<Reply, Failure> {
    let api_key = ApiKey::new(Some(api_key.into()));
    read_reply(response, &api_key).await?.into_reply(request, &api_key)
}
