//! Tests of the `desk` commands.

mod captures;
mod check;
mod errors;
mod eval;
mod profile;
mod releases;
mod serve;
mod server;
mod signatures;

use std::sync::LazyLock;

use scripted::{Response, Server};
use serde_json::{Value, json};

use crate::harness::{CommandOutput, TestDirectory};

const AUDIENCE: &str = "https://app.vendor.example/saml";

static CORPUS: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../../apps/desk/cases/cases.json")).unwrap());

fn get_case(name: &str) -> &'static Value {
    CORPUS["cases"].as_array().unwrap().iter().find(|case| case["name"] == name).unwrap()
}

fn as_str(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn get_metadata() -> &'static str {
    as_str(&CORPUS["metadata"]["first"])
}

fn get_valid_response() -> &'static str {
    as_str(&get_case("pysaml2/valid")["response"])
}

fn run_check(response: impl AsRef<[u8]>, metadata: &str, options: &str) -> CommandOutput {
    let directory = TestDirectory::new();
    directory.write("response", response);
    directory.write("idp.xml", metadata);
    directory.run(&format!("desk check response --metadata idp.xml --audience {AUDIENCE} {options}"))
}

/// Returns the finding of the check `SAML-{id}`.
fn get_finding<'a>(report: &'a Value, id: &str) -> &'a Value {
    report["checks"].as_array().unwrap().iter().find(|check| check["id"] == format!("SAML-{id}")).unwrap()
}

/// Starts a scripted model whose drafts always claim that check `id` failed.
fn start_model_claiming(id: &'static str) -> Server {
    Server::start(move |request| {
        let reply = match request.user_text().contains("Faults:") {
            true => json!({"claims": [{"check": id, "state": "failed"}], "summary": "Words of the model."}),
            false => json!({"onset": "today", "recent_change": "none", "suspects": "clock"}),
        };
        Response::text(&reply.to_string())
    })
}
