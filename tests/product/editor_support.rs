//! Commands that support editors and shells: `contract`, `schema` and `completions`.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{CommandOutput, TestDirectory};
use crate::work_fixtures::create_contract_directory;

#[test]
fn contract_reports_a_field_that_has_no_not_stated_value() {
    let directory = create_contract_directory();
    let text = directory.run("contract bill.json").assert_exit_code(0).stdout;
    assert!(text.contains("no way to say \"not stated\" in /status, so"), "{text}");
    let result = directory.run("contract bill.json --json").assert_exit_code(0).parse_json();
    assert_eq!((&result["cannot_say_not_stated"], &result["records"]), (&json!(["/status"]), &json!("2020")));
    directory.write("bill.json", directory.read("bill.json").replace("\"due\"", "\"unknown\""));
    assert!(!directory.run("contract bill.json").assert_exit_code(0).stdout.contains("not stated"));
}

#[test]
fn schemas_accept_the_init_files_and_reject_an_unknown_key() {
    let directory = TestDirectory::new();
    directory.run("init").assert_exit_code(0);
    directory.write("models.toml", "[models.local]\nbase_url = 'http://localhost:8080/v1'\nmodel = 'local'");
    directory.write("invoices.toml", include_str!("../../examples/invoices/task.toml"));
    for (kind, file) in [("task", "task"), ("task", "invoices"), ("experiment", "experiment"), ("models", "models")] {
        let schema =
            jsonschema::validator_for(&directory.run(&format!("schema {kind}")).assert_exit_code(0).parse_json())
                .unwrap();
        let mut value: Value = toml::from_str(&directory.read(&format!("{file}.toml"))).unwrap();
        schema.validate(&value).unwrap();
        value["misspelt"] = json!(1);
        assert!(!schema.is_valid(&value));
    }
    assert_eq!(directory.read(".schemas/task.json"), directory.run("schema task").assert_exit_code(0).stdout);
}

#[test]
fn bash_completes_a_command_and_its_flags() {
    let directory = TestDirectory::new();
    directory.write("completions", directory.run("completions bash").assert_exit_code(0).stdout);
    let script = "source completions
        COMP_WORDS=(arrowslit ext) COMP_CWORD=1; _arrowslit arrowslit ext arrowslit; echo ${COMPREPLY[*]}
        COMP_WORDS=(arrowslit agent --ea) COMP_CWORD=2; _arrowslit arrowslit --ea agent; echo ${COMPREPLY[*]}";
    let output = CommandOutput::capture(Command::new("bash").args(["-c", script]).current_dir(directory.path("")));
    assert_eq!(output.assert_exit_code(0).stdout, "extract\n--each\n");
    for shell in ["zsh", "fish"] {
        assert!(directory.run(&format!("completions {shell}")).assert_exit_code(0).stdout.contains("audit-log"));
    }
}
