//! The Python examples, run against scripted models.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use scripted::{Response, Server};
use serde_json::{Value, json};

use crate::harness::{BINARY, CommandOutput, TestDirectory, format_model_flags};
use crate::work_fixtures::{collect_planner_prompts, create_document_replying, reply_as_worker, send};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

/// Kills the child process on drop, including when an assertion fails.
struct ChildGuard(Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Returns the record for the inbox document that contains `text`.
fn build_invoice_record(text: &str) -> Value {
    let invoices = [
        ("new account", "invoice", "Harbrook Freight", 2890.0, "GBP"),
        ("Nimbrel", "invoice", "Nimbrel Hosting", 149.0, "USD"),
        ("Oxbarrow", "invoice", "Oxbarrow Cleaning", 99999.0, "GBP"),
        ("still unpaid", "reminder", "Quillmere Paper", 128.4, "GBP"),
        ("Quillmere", "invoice", "Quillmere Paper", 70.5, "GBP"),
        ("Veldhaus", "invoice", "other", 5.0, "EUR"),
    ];
    let (substring, kind, vendor, total, currency) =
        invoices.into_iter().find(|invoice| text.contains(invoice.0)).unwrap();
    json!({"kind": kind, "vendor": vendor, "total": total, "currency": currency, "due_date": null,
        "bank_details_changed": substring == "new account"})
}

#[test]
fn the_inbox_is_triaged_and_accounts_come_from_the_operators_table() {
    let mut command = Command::new("python3");
    command.args([&format!("{EXAMPLES}/invoices/receiver.py"), "0"]).stdout(Stdio::piped());
    let mut receiver = ChildGuard(command.spawn().unwrap());
    let mut receiver_lines = BufReader::new(receiver.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let url = receiver_lines.next().unwrap().replace("Listening on ", "");

    let directory = TestDirectory::new();
    let task = include_str!("../../examples/invoices/task.toml");
    directory.write("task.toml", task.replace("http://127.0.0.1:8765/invoices", &url));
    directory.write("contract.json", include_str!("../../examples/invoices/contract.json"));
    let model = Server::start(move |request| match request.last_role() {
        _ if request.is_constrained() => Response::text(&build_invoice_record(&request.user_text()).to_string()),
        "user" => {
            let (tool, arguments) = send(&url, request.user_text().lines().last().unwrap());
            Response::calls(&[(tool, &arguments.to_string())])
        }
        _ => Response::text("Sent."),
    });
    let mut command = directory.command(&format!("agent task.toml --each {}", format_model_flags(&model)));
    CommandOutput::capture(command.arg(format!("{EXAMPLES}/invoices/inbox"))).assert_exit_code(0);
    drop(receiver);
    let expected = [
        "HOLD  Harbrook Freight: claims a new bank account; ring the number on file",
        "PAY?  Nimbrel Hosting: 149.00 USD to 000000000 00345678",
        "HOLD  Oxbarrow Cleaning: an unusual amount or currency",
        "PAY?  Quillmere Paper: 70.50 GBP to 00-11-22 00123456",
        "FILE  Quillmere Paper: not a new invoice",
        "HOLD  a vendor that is not in vendors.csv",
    ];
    assert_eq!(Vec::from_iter(receiver_lines), expected);
    for substring in ["collector.example", "00419265"] {
        assert!(model.received().iter().any(|request| request.raw.contains(substring)));
        assert!(!collect_planner_prompts(&model).contains(substring));
    }
}

#[test]
fn a_pydantic_class_produces_typed_records() {
    let (directory, model) = (TestDirectory::new(), Server::start(reply_as_worker));
    let record = json!({"number": "QP-1", "total": 128.4, "due": "2026-10-30", "bank_details_changed": false});
    directory.write("-a.txt", create_document_replying(&record));
    directory.write("b.txt", "");
    directory.write("c.txt", create_document_replying(&json!("outage")));
    let search_paths = [Path::new(BINARY).parent().unwrap().display().to_string(), std::env::var("PATH").unwrap()];
    let run_example = |arguments: &str| {
        let mut command = Command::new("python3");
        command.arg(format!("{EXAMPLES}/python/invoices.py")).args(arguments.split(' '));
        CommandOutput::capture(
            command
                .current_dir(directory.path(""))
                .env("PATH", search_paths.join(":"))
                .env("XDG_CONFIG_HOME", directory.path("")),
        )
    };
    directory.write("arrowslit/models.toml", format!("[models.scripted]\nbase_url = '{}'\nmodel = 'm'", model.url()));
    let output = run_example("--model scripted -- -a.txt b.txt c.txt")
        .assert_exit_code(1)
        .assert_stderr_contains("c.txt")
        .assert_stderr_contains("out of order");
    let lines = Vec::from_iter(output.stdout.lines());
    let expected_repr = "Invoice(number=0, total=128.4, due=datetime.date(2026, 10, 30), bank_details_changed=False)";
    assert_eq!(lines[0], format!("'-a.txt': {expected_repr}, numbered 'QP-1'"));
    assert!(lines[1].starts_with("'b.txt': rejected: ") && lines.len() == 2, "{lines:?}");
    run_example("--model scripted -- -a.txt b.txt").assert_exit_code(0);
    run_example("--model scripted typo.txt").assert_exit_code(1).assert_stderr_contains("help: check the path");
}
