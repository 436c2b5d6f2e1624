//! Tests of the client against the scripted server.

mod calls;
mod connections;
mod cross_checks;
mod failures;
mod keys;
mod prompt_size;
mod replies;
mod requests;
mod settings;

use arrowslit_models_http::{Client, Server};
use schemas::chat::{Failure, FailureKind, Message, Reply, Request, Sampling};
use scripted::Response;
use serde_json::{Value, json};

fn start_server(response: Response) -> scripted::Server {
    scripted::Server::start(move |_| response.clone())
}

/// Builds a models.toml entry for `url`, with the additional `settings`.
fn build_entry(url: &str, mut settings: Value) -> Server {
    settings["base_url"] = url.into();
    settings["model"] = "m".into();
    serde_json::from_value(settings).unwrap()
}

fn create_client_with_settings(server: &scripted::Server, settings: Value) -> Client {
    Client::new(build_entry(&server.url(), settings), None).unwrap()
}

fn create_client(server: &scripted::Server) -> Client {
    create_client_with_settings(server, json!({}))
}

fn build_request(text: &str) -> Request {
    let messages = vec![Message::User { content: text.to_owned() }];
    Request { messages, tools: Vec::new(), sampling: Sampling::default(), seed: 7 }
}

/// Returns the client's result for `response`, and asserts that it sent exactly one request.
fn fetch_reply(response: Response) -> Result<Reply, Failure> {
    let server = start_server(response);
    let result = create_client(&server).complete_chat(&build_request("Hello"), None).result;
    assert_eq!(server.received().len(), 1);
    result
}

#[track_caller]
fn fetch_failure_kind(response: Response) -> FailureKind {
    fetch_reply(response).unwrap_err().kind
}

fn stream_deltas(deltas: Value) -> Response {
    Response::chunks(deltas.as_array().unwrap().iter().cloned().map(scripted::delta).collect())
}
