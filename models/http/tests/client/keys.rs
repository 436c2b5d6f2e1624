use arrowslit_models_http::{Client, Server};
use scripted::Response;
use serde_json::json;

use crate::{build_request, start_server, stream_deltas};

const API_KEY: &str = "sk-Zq81/unrepeatable";

fn create_client_with_key(key: Option<&str>, server: &scripted::Server) -> Client {
    Client::new(Server::new(&server.url(), "m"), key.map(str::to_owned)).unwrap()
}

#[test]
fn key_is_sent_as_bearer_token_unless_blank() {
    let server = start_server(Response::text("Hi"));
    for key in [Some("sk-abc\n"), Some(""), None] {
        create_client_with_key(key, &server).run_preflight().unwrap();
    }
    let received = server.received();
    let headers: Vec<_> = received.iter().map(|request| request.header("authorization")).collect();
    assert_eq!(headers, [Some("Bearer sk-abc"), None, None]);
}

#[test]
fn key_echoed_by_server_is_redacted() {
    let function = json!({"name": API_KEY, "arguments": API_KEY});
    let call = json!({"id": API_KEY, "function": function, "extra_content": {API_KEY: [API_KEY]}});
    for response in [
        Response::status(401, &json!({"error": {"message": format!("Bad key: {API_KEY}")}}).to_string()),
        Response::status(500, &format!("{}{API_KEY}", "x".repeat(490))),
        Response::status(200, &format!("data: {{\"key\": \"{}\n\n", API_KEY.replace('/', r"\/"))),
        Response::chunks(vec![json!({"error": API_KEY})]),
        Response::text(API_KEY),
        Response::text("Hi").finish(API_KEY),
        stream_deltas(json!([{"refusal": API_KEY}])),
        stream_deltas(json!([{"reasoning_content": API_KEY, "tool_calls": [call]}])),
        Response::chunks(vec![json!({"model": API_KEY, "choices": [{}]})]),
    ] {
        let server = start_server(response);
        let is_key_disclosed = |client: Client| {
            format!("{:?} {:?}", client.run_preflight(), client.complete_chat(&build_request("Hello"), None))
                .contains("sk-Zq81")
        };
        assert!(is_key_disclosed(create_client_with_key(None, &server)));
        assert!(!is_key_disclosed(create_client_with_key(Some(API_KEY), &server)));
    }
}

#[test]
fn placeholder_key_is_not_redacted_from_reply() {
    let server = start_server(Response::text(r#"{"injuries": "none"}"#));
    let reply =
        create_client_with_key(Some("none"), &server).complete_chat(&build_request("Hello"), None).result.unwrap();
    assert_eq!(reply.turn.content, r#"{"injuries": "none"}"#);
}

#[test]
fn key_with_control_character_is_rejected_without_disclosure() {
    let server = start_server(Response::text("Hi"));
    let failure = Client::new(Server::new(&server.url(), "m"), Some(format!("{API_KEY}\nX: y"))).err().unwrap();
    assert!(failure.detail.contains("control character") && !failure.detail.contains(API_KEY));
}
