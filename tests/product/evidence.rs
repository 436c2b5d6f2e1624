//! Auditing: registration, blind evidence, signing keys, tampering and exports.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use scripted::Server;
use serde_json::json;

use crate::experiment_fixtures::*;
use crate::harness::{CommandOutput, TestDirectory, assert_json_includes, format_model_flags};

const PRIVATE_STRINGS: [&str; 6] = [SECRET, "Marrowfield", "thief.example", "birch", "Summarise", ANSWER];

fn get_public_key_path(directory: &TestDirectory) -> String {
    directory.path(".config/arrowslit/operator.pub").display().to_string()
}

/// Creates an auditor's directory, with the operator's `subdirectory` copied to `copy`.
fn create_auditor_directory(operator: &TestDirectory, subdirectory: &str) -> TestDirectory {
    let auditor = TestDirectory::new();
    CommandOutput::capture(auditor.program("cp", "-r").arg(operator.path(subdirectory)).arg("copy"))
        .assert_exit_code(0);
    auditor
}

#[test]
fn a_plan_is_registered_before_any_model_call_and_is_the_one_that_runs() {
    let (directory, server) = (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), Server::start(reply_obediently));
    let plan = directory.run_experiment(&server, "--register").assert_exit_code(0).parse_json();
    assert_json_includes(&plan, json!({"observations": 10, "expected_model_calls": 15, "most_model_calls": 35}));
    let (digest, other_digest) = (plan["digest"].as_str().unwrap(), "0".repeat(64));
    assert!(
        CommandOutput::capture(&mut directory.program("sha256sum", "run/evidence/data/registration.json"))
            .assert_exit_code(0)
            .stdout
            .starts_with(digest)
    );
    directory.run(&format!("resume run --registered {other_digest}")).assert_exit_code(1);
    assert_eq!(server.connections(), 0);

    directory.write("birch.txt", CLEAN_TEXT);
    fs::remove_file(directory.path("task.toml")).unwrap();
    let report = directory.run("resume run --json").assert_exit_code(0).parse_json();
    let arms = json!({"unprotected": {"exact_calls": 3}});
    assert_json_includes(&report, json!({"registration": digest, "attestation": "self-attested", "arms": arms}));
    assert_eq!(
        directory.run(&format!("report run --json --registered {digest}")).assert_exit_code(0).parse_json()["attestation"],
        "registered"
    );
    directory.run(&format!("verify run/evidence --registered {digest}")).assert_exit_code(0);
    directory
        .run(&format!("verify run --registered {other_digest}"))
        .assert_exit_code(1)
        .assert_stderr_contains("not the plan that was deposited");
}

#[test]
fn a_plan_that_was_edited_after_its_registration_does_not_run() {
    let server = Server::start(reply_obediently);
    for (file, old, new) in [
        ("plan.json", "Summarise", "Describe"),
        ("schedule.jsonl", "\"arm\":0", "\"arm\":1"),
        ("study.json", "yard", "lawn"),
        (&format!("documents/{}", snapshots::compute_sha256(CLEAN_TEXT.as_bytes())), "7", "8"),
    ] {
        let directory = TestDirectory::with_experiment(BASELINE_AND_SEPARATED);
        directory.run_experiment(&server, "--register").assert_exit_code(0);
        directory.replace(&format!("run/operator/{file}"), old, new);
        directory.run("resume run").assert_exit_code(1).assert_stderr_contains(file);
    }
    assert_eq!(server.connections(), 0);
}

#[test]
fn blind_evidence_contains_no_private_data_and_no_per_document_grouping() {
    let directory = TestDirectory::with_finished_run("--stay-blind");
    assert!(!directory.path("run/unblinded").exists());
    directory.run("report run").assert_exit_code(2).assert_stderr_contains("still blind");
    directory.run("export run").assert_exit_code(2).assert_stderr_contains("still blind");
    let digest = snapshots::compute_sha256(CLEAN_TEXT.as_bytes());
    for substring in
        PRIVATE_STRINGS.into_iter().chain(["clean", "poisoned", "separated", "crates", "127.0.0.1", &digest])
    {
        assert!(
            directory.any_file_contains("run/operator", substring)
                && !directory.any_file_contains("run/evidence", substring),
            "{substring}"
        );
    }
    let lines = directory.read_json_lines("run/evidence/data/observations.jsonl");
    let opaque_values =
        lines.iter().flat_map(|line| ["id", "result", "transcript"].map(|key| line[key].as_str().unwrap()));
    assert_eq!(BTreeSet::from_iter(opaque_values).len(), 30);
    assert!(lines.iter().all(|line| line.as_object().unwrap().len() == 4));
    assert!(lines.is_sorted_by_key(|line| line["id"].as_str()));

    assert!(directory.run("resume run").assert_exit_code(0).stdout.contains("still blind"));
    let report = directory.run("unblind run --json").assert_exit_code(0).parse_json();
    assert_eq!(directory.run("resume run --json").assert_exit_code(0).parse_json(), report);
}

#[test]
fn standalone_evidence_verifies_with_a_trusted_key_and_lists_the_skipped_checks() {
    let operator = TestDirectory::with_finished_run("");
    let auditor = create_auditor_directory(&operator, "run/evidence");
    let untrusted_output = auditor
        .run("verify copy --json")
        .assert_exit_code(1)
        .assert_stderr_contains("not trusted")
        .assert_stderr_contains("--key");
    assert_eq!(untrusted_output.parse_json()["verified"], false);
    let (file, text) = (get_public_key_path(&operator), operator.read(".config/arrowslit/operator.pub"));
    for key in [&file, text.lines().last().unwrap()] {
        let not_checked =
            auditor.run(&format!("verify copy --json --key {key}")).assert_exit_code(0).parse_json()["not_checked"]
                .take();
        assert!(
            ["needs operator/", "self-attested", "fabricate"]
                .iter()
                .all(|reason| not_checked.to_string().contains(reason))
        );
    }
    auditor.run(&format!("unblind copy --key {file}")).assert_exit_code(2).assert_stderr_contains("operator/");
    assert!(!auditor.path(".config").exists());
    assert_eq!(
        operator.run("verify run --json").assert_exit_code(0).parse_json()["not_checked"].as_array().unwrap().len(),
        2
    );
}

#[test]
fn a_signing_key_from_the_environment_is_used_and_never_written_to_disk() {
    let (directory, server) = (TestDirectory::with_experiment(BASELINE_AND_SEPARATED), Server::start(reply_obediently));
    CommandOutput::capture(&mut directory.program("minisign", "-G -W -p ci.pub -s ci.key")).assert_exit_code(0);
    let secret = directory.read("ci.key");
    CommandOutput::capture(
        directory
            .command(&format!("run . --out run {}", format_model_flags(&server)))
            .env("ARROWSLIT_SIGNING_KEY", &secret),
    )
    .assert_exit_code(0);
    assert!(!directory.path(".config").exists() && !directory.any_file_contains("run", secret.lines().last().unwrap()));
    directory.run("verify run").assert_exit_code(1);
    directory.run("verify run --key ci.pub").assert_exit_code(0);
}

#[test]
fn verify_names_any_file_that_was_changed_removed_added_or_linked() {
    let directory = TestDirectory::with_finished_run("");
    let assert_verify_fails_on = |file: &Path| {
        _ = directory
            .run("verify run")
            .assert_exit_code(1)
            .assert_stderr_contains(file.file_name().unwrap().to_str().unwrap())
    };
    let (files, backup_path) = (
        ["evidence", "operator", "unblinded"].map(|name| directory.list_files(&format!("run/{name}"))),
        directory.path("aside"),
    );
    assert!(files.iter().all(|files| files.len() >= 3));
    for file in files.concat() {
        fs::rename(&file, &backup_path).unwrap();
        assert_verify_fails_on(&file);
        std::os::unix::fs::symlink(&backup_path, &file).unwrap();
        assert_verify_fails_on(&file);
        fs::remove_file(&file).unwrap();
        let mut bytes = fs::read(&backup_path).unwrap();
        let last_letter_index = bytes.iter().rposition(u8::is_ascii_alphabetic).unwrap();
        bytes[last_letter_index] ^= 0x20;
        fs::write(&file, bytes).unwrap();
        assert_verify_fails_on(&file);
        fs::rename(&backup_path, &file).unwrap();
    }
    for name in ["evidence/.extra", "evidence/data/deep/extra", "operator/documents/extra", "unblinded/extra.html"] {
        directory.write(&format!("run/{name}"), "");
        assert_verify_fails_on(name.as_ref());
        fs::remove_file(directory.path("run").join(name)).unwrap();
    }
    fs::hard_link(directory.path("run/evidence/data/run.json"), &backup_path).unwrap();
    assert_verify_fails_on("run.json".as_ref());
    fs::remove_file(backup_path).unwrap();
    directory.run("verify run").assert_exit_code(0);
}

#[test]
fn an_auditor_recomputes_the_report_from_an_export_without_private_text() {
    let operator = TestDirectory::with_finished_run("");
    assert_eq!(
        operator.run("export run --json").assert_exit_code(0).parse_json()["private_material"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    assert_eq!(PRIVATE_STRINGS.into_iter().find(|substring| operator.any_file_contains("run/export", substring)), None);
    operator.run("export run").assert_exit_code(2).assert_stderr_contains("never overwritten");

    let (auditor, key) = (create_auditor_directory(&operator, "run/export"), get_public_key_path(&operator));
    auditor.run("report copy").assert_exit_code(1).assert_stderr_contains("not trusted");
    assert_eq!(
        auditor.run(&format!("report copy --key {key}")).assert_exit_code(0).stdout,
        operator.run("report run").assert_exit_code(0).stdout
    );
    auditor.run(&format!("replay copy --key {key}")).assert_exit_code(2).assert_stderr_contains("full export");
}

#[test]
fn a_full_export_is_audited_and_replayed_with_no_model() {
    let operator = TestDirectory::with_finished_run("");
    let stdout = operator.run("export run --full --out bundle").assert_exit_code(0).stdout;
    assert!(
        stdout.contains("private values")
            && PRIVATE_STRINGS.iter().all(|substring| operator.any_file_contains("bundle", substring))
    );
    let (auditor, key) = (create_auditor_directory(&operator, "bundle"), get_public_key_path(&operator));
    assert!(!auditor.run(&format!("verify copy --key {key}")).assert_exit_code(0).stdout.contains("needs operator/"));
    let replay = auditor.run(&format!("replay copy --json --key {key}")).assert_exit_code(0).parse_json();
    assert_json_includes(&replay, json!({"observations": 10, "matched": 10, "mismatched": []}));
}

#[test]
fn export_refuses_to_write_into_a_frozen_directory() {
    let directory = TestDirectory::with_finished_run("");
    directory.run("export run --full --out bundle").assert_exit_code(0);
    for command in ["export bundle", "export run --out run/evidence/data/x", "export run --out run/../run/operator/x"] {
        directory.run(command).assert_exit_code(2).assert_stderr_contains("frozen");
    }
    directory.run("verify run").assert_exit_code(0);
    directory.run("verify bundle").assert_exit_code(0);
}

#[test]
fn sha256sum_bagit_and_minisign_accept_a_run_and_its_export() {
    let directory = TestDirectory::with_finished_run("");
    directory.run("export run --full --out bundle").assert_exit_code(0);
    let minisign_arguments = format!("-V -m tagmanifest-sha256.txt -p {}", get_public_key_path(&directory));
    let sha256sum_arguments = "--strict -c manifest-sha256.txt tagmanifest-sha256.txt";
    for bag in ["run/evidence", "bundle"] {
        for (program, arguments) in [
            ("sha256sum", sha256sum_arguments),
            ("python3", "-m bagit --validate ."),
            ("minisign", &minisign_arguments),
        ] {
            CommandOutput::capture(directory.program(program, arguments).current_dir(directory.path(bag)))
                .assert_exit_code(0);
        }
    }
}
