//! `mcp`, through the official Python client.

use std::os::unix::fs::symlink;
use std::process::Command;

use scripted::Server;
use serde_json::{Value, json};

use crate::harness::{BINARY, CommandOutput, TestDirectory, format_model_flags};
use crate::work_fixtures::*;

/// Runs `mcp_client.py`. `mode` is `legacy` for the handshake, or `auto` for the newest protocol that both sides
/// support.
fn run_client(directory: &TestDirectory, model: &Server, mode: &str, calls: &[Value]) -> CommandOutput {
    let mut command = Command::new("python3");
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/product/mcp_client.py")).current_dir(directory.path(""));
    command.args([mode, &json!(calls).to_string(), BINARY]);
    CommandOutput::capture(
        command.args(format!("mcp --root root --contracts . {}", format_model_flags(model)).split(' ')),
    )
    .assert_exit_code(0)
}

fn build_read_call(path: impl Into<Value>, contract: &str) -> Value {
    json!({"path": path.into(), "contract": contract})
}

/// Returns the record of each `read_document` call, or null if the call returned an error.
fn list_records(responses: &Value) -> Vec<Value> {
    let reads = responses["reads"].as_array().unwrap();
    assert!(
        reads.iter().all(|result| (result["isError"] == true) == result["structuredContent"].is_null()),
        "{responses}"
    );
    reads.iter().map(|result| result["structuredContent"]["record"].clone()).collect()
}

#[test]
fn a_client_reads_records_by_id_or_path_and_receives_no_text_name_quote_or_parser_message() {
    let directory = create_contract_directory();
    directory.write("root/a obey this name.txt", create_document_replying(&create_due_record(1)));
    directory.write("root/b/quote.txt", create_document_replying(&json!({"number": "QP-1"})));
    directory.write("root/cut.pdf", "%PDF-1.7 kestrel");
    directory.write("root/key.txt", create_document_replying(&json!({HOSTILE: 1})));
    directory.write("root/outage.txt", create_document_replying(&json!("outage")));
    let calls = [
        build_read_call(0, "bill"),
        build_read_call("b/quote.txt", "quoting"),
        build_read_call(2, "bill"),
        build_read_call(3, "bill"),
        build_read_call(4, "bill"),
    ];
    for mode in ["legacy", "auto"] {
        let output = run_client(&directory, &Server::start(reply_as_worker), mode, &calls)
            .assert_stderr_contains("rejected (unreadable)");
        let responses = output.parse_json();
        assert_eq!(
            list_records(&responses),
            [create_due_record(1), json!({"number": 0}), Value::Null, Value::Null, Value::Null]
        );
        let errors = collect_strings(
            responses["reads"].as_array().unwrap()[2..].iter().map(|result| &result["content"][0]),
            "text",
        );
        assert_eq!(errors, ["rejected", "rejected", "the model is unavailable; the server's log says why"]);
        assert_eq!(responses["tools"][0]["inputSchema"]["properties"]["contract"]["enum"], json!(["bill", "quoting"]));
        assert_eq!(
            responses["contracts"]["structuredContent"]["contracts"]["bill"]["required"],
            json!(["status", "total"])
        );
        for substring in ["kestrel", "obey", "QP-1", ".pdf", "out of order"] {
            assert!(
                !output.stdout.contains(substring) && !output.stderr.contains(substring),
                "{substring} is in {output:?}"
            );
        }
    }
}

#[test]
fn hidden_symlinked_and_external_paths_and_client_schemas_are_refused() {
    let (directory, model) = (create_contract_directory(), Server::start(reply_as_worker));
    directory.write("root/sub/in.txt", create_document_replying(&create_due_record(1)));
    for path in ["out.txt", "root2/out.txt", "root/.env", "root/.git/config"] {
        directory.write(path, create_document_replying(&create_due_record(2)));
    }
    for (link, target) in [("inner.txt", ".env"), ("outer.txt", "../out.txt"), ("up", "..")] {
        symlink(target, directory.path("root").join(link)).unwrap();
    }
    symlink(directory.path("out.txt"), directory.path("root/absolute.txt")).unwrap();
    let get_absolute_path = |name| directory.path(name).to_str().unwrap().to_owned();
    let internal_calls = ["sub/../sub/in.txt", "./sub/in.txt", &get_absolute_path("root/sub/in.txt")]
        .map(|path| build_read_call(path, "bill"));
    let [parent_path, sibling_path, traversal_path] =
        ["out.txt", "root2/out.txt", "root/../out.txt"].map(get_absolute_path);
    let external_paths = [
        "../out.txt",
        "outer.txt",
        "up/out.txt",
        "absolute.txt",
        &parent_path,
        &sibling_path,
        &traversal_path,
        "sub",
        "",
    ];
    let hidden_calls = [".env", ".git/config", "sub/../.env", "inner.txt", &get_absolute_path("root/.env")]
        .map(|path| build_read_call(path, "bill"));
    let schema: Value = serde_json::from_str(CONTRACT).unwrap();
    let schema_calls = [
        build_read_call("sub/in.txt", CONTRACT),
        build_read_call("sub/in.txt", "./bill"),
        json!({"path": "sub/in.txt", "contract": schema}),
        json!({"path": "sub/in.txt", "contract": "bill", "schema": schema}),
    ];
    let calls =
        [&internal_calls[..], &external_paths.map(|path| build_read_call(path, "bill")), &hidden_calls, &schema_calls]
            .concat();
    let responses = run_client(&directory, &model, "auto", &calls).parse_json();
    assert_eq!(list_records(&responses), [vec![create_due_record(1); 3], vec![Value::Null; calls.len() - 3]].concat());
    assert_eq!(model.received().len(), 3);
    assert_eq!(responses["listing"]["structuredContent"]["documents"].as_array().unwrap().len(), 1);
}

#[test]
fn a_disconnect_before_the_handshake_exits_0() {
    assert_eq!(
        create_contract_directory()
            .run_with_model(&Server::start(reply_as_worker), "mcp --root . --contracts .")
            .assert_exit_code(0)
            .stdout,
        ""
    );
}
