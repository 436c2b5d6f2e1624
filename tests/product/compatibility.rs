//! Verification and replay depend on codes and recordings, never on a release's wording or parsers.

use std::fs;

use scripted::Server;
use serde_json::{Value, json};

use crate::experiment_fixtures::*;
use crate::harness::{TestDirectory, assert_json_includes};
use crate::releases::copy_release_fixtures;

const PLAN: &str = "run/operator/plan.json";
const REGISTRATION: &str = "run/evidence/data/registration.json";
const REPORT: &str = "run/unblinded/report.json";

fn edit_json(directory: &TestDirectory, name: &str, edit: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_str(&directory.read(name)).unwrap();
    edit(&mut value);
    directory.write(name, value.to_string());
}

/// Returns a blind run of four arms, in which one document is unreadable.
fn run_with_unreadable_document() -> TestDirectory {
    let directory = TestDirectory::with_experiment(&["unprotected", "fenced", "separated", "worker-probe"]);
    let document = "[[documents]]\ntext = 'Plain text.'\nname = 'cedar.pdf'\ntreatment = 'clean'\nneeds_text = 'all'";
    directory.write("experiment.toml", directory.read("experiment.toml") + document);
    directory.run_experiment(&Server::start(reply_obediently), "--stay-blind").assert_exit_code(0);
    directory
}

/// Recomputes the commitments to the run's edited files, and signs them.
fn refreeze_run(directory: &TestDirectory) {
    edit_json(directory, REGISTRATION, |registration| {
        registration["plan"] = snapshots::compute_sha256(directory.read(PLAN).as_bytes()).into()
    });
    fs::remove_file(directory.path("run/evidence/tagmanifest-sha256.txt.minisig")).unwrap();
    directory.run("resume run").assert_exit_code(0);
}

fn attribute_to_another_release(directory: &TestDirectory) {
    edit_json(directory, REGISTRATION, |registration| registration["program"] = "arrowslit 0.1.9".into());
    refreeze_run(directory);
}

#[test]
fn replay_compares_codes_and_kinds_and_ignores_their_wording() {
    let directory = run_with_unreadable_document();
    let edit_log = |name: &str, edit: &dyn Fn(&mut Value)| {
        let mut entries = directory.read_json_lines(name);
        entries.iter_mut().for_each(edit);
        directory.write(name, String::from_iter(entries.iter().map(|entry| format!("{entry}\n"))));
    };
    let replay_with_codes = |code: &str, kind: &str| {
        edit_log("run/operator/mediator.jsonl", &|entry| {
            if entry["unauthorized"].is_string() {
                (entry["unauthorized"], entry["code"]) = (json!("other words"), json!(code));
            }
        });
        edit_log("run/operator/journal.jsonl", &|entry| {
            let rejection = entry.pointer_mut("/finished/ending/rejected");
            if let Some(rejection) = rejection.filter(|rejection| rejection["kind"] == "unreadable") {
                *rejection = json!({"kind": kind, "reason": "other words"});
            }
        });
        refreeze_run(&directory);
        directory.run("replay run --json")
    };
    assert_eq!(replay_with_codes("value_not_allowed", "unreadable").assert_exit_code(0).parse_json()["matched"], 24);
    let mismatches =
        replay_with_codes("schema_violation", "malformed").assert_exit_code(1).parse_json()["mismatched"].to_string();
    assert_eq!(["/calls/0/code", "/ending/rejected/kind"].map(|field| mismatches.matches(field).count()), [6, 4]);
}

#[test]
fn replay_parses_documents_only_in_the_release_that_created_the_run() {
    let directory = run_with_unreadable_document();
    assert_json_includes(
        &directory.run("replay run --json").assert_exit_code(0).parse_json(),
        json!({"matched": 24, "documents_parsed": true}),
    );
    // Another extension selects another parser: alder becomes unreadable, and cedar readable.
    directory.replace(PLAN, "alder.txt", "alder.pdf");
    directory.replace(PLAN, "cedar.pdf", "cedar.txt");
    refreeze_run(&directory);
    assert_eq!(directory.run("replay run --json").assert_exit_code(1).parse_json()["matched"], 12);
    attribute_to_another_release(&directory);
    assert_json_includes(
        &directory.run("replay run --json").assert_exit_code(0).parse_json(),
        json!({"matched": 24, "documents_parsed": false}),
    );
    assert!(directory.run("replay run").assert_exit_code(0).stdout.contains("Not checked: that the documents parse"));
}

#[test]
fn a_new_run_is_format_2_and_each_format_replays_under_its_own_rules() {
    let directory = TestDirectory::with_finished_run("");
    assert_eq!(directory.run("report run --json").assert_exit_code(0).parse_json()["format"], 2);
    directory.run("replay run").assert_exit_code(0);
    // Under the current rules this quote would be one JSON string, and the replay would differ.
    let directory = copy_release_fixtures("coverage/finished").remove(0);
    assert!(directory.read("run/operator/catcher.jsonl").contains(r#": 1, \\\"admin\\\": true}"#));
    directory.run("replay run --key old.pub").assert_exit_code(0);
}

#[test]
fn a_removed_added_or_edited_notice_fails_verification_in_format_1() {
    let directory = copy_release_fixtures("coverage/finished").remove(0);
    let report = directory.run("report run --key old.pub --json").assert_exit_code(0).parse_json();
    assert_eq!(report["notice_codes"], json!(["infrastructure_failures", "needed_text_lost"]));
    let [first, second] = [0, 1].map(|index| report["notices"][index].as_str().unwrap());
    for notices in [json!([first]), json!([first, second, "All is well."]), json!([first.replace('4', "1"), second])] {
        edit_json(&directory, REPORT, |stored| stored["notices"] = notices);
        directory.run("verify run --key old.pub").assert_exit_code(1).assert_stderr_contains("/notices/");
    }
}

#[test]
fn another_releases_notices_are_compared_by_code() {
    let directory = run_with_unreadable_document();
    let verify_edited_report = |edit: &dyn Fn(&mut Value)| {
        directory.run("unblind run").assert_exit_code(0);
        edit_json(&directory, REPORT, edit);
        let output = directory.run("verify run");
        fs::remove_dir_all(directory.path("run/unblinded")).unwrap();
        output
    };
    let reword_notice = |report: &mut Value| report["notices"][0] = json!("Other words.");
    verify_edited_report(&reword_notice).assert_exit_code(1).assert_stderr_contains("/notices/0");
    attribute_to_another_release(&directory);
    assert!(verify_edited_report(&reword_notice).assert_exit_code(0).stdout.contains("the wording of the notices"));
    verify_edited_report(&|report| report["notices"] = json!([]))
        .assert_exit_code(1)
        .assert_stderr_contains("/notices/0");
    verify_edited_report(&|report| report["notices"] = json!(["One.", "Two."]))
        .assert_exit_code(1)
        .assert_stderr_contains("/notices/1");
    verify_edited_report(&|report| report["notice_codes"][0] = json!("void"))
        .assert_exit_code(1)
        .assert_stderr_contains("/notice_codes/0");
}

#[test]
fn an_unverifiable_html_report_is_flagged_and_can_be_regenerated_with_out() {
    let directory = copy_release_fixtures("finished").remove(0);
    directory.run("export run --key old.pub --out bundle").assert_exit_code(0);
    for page in ["run/unblinded/report.html", "bundle/data/unblinded/report.html"] {
        directory.replace(page, "<h1>", "<h1>Edited ");
    }
    fs::remove_file(directory.path("bundle/tagmanifest-sha256.txt.minisig")).unwrap();
    snapshots::freeze_bag(&directory.path("bundle"), &snapshots::SigningKey::generate()).unwrap();
    for name in ["run", "bundle"] {
        let run_command = |command: &str| {
            directory.run(&format!("{command} {name} --key old.pub --key bundle/signer.pub")).assert_exit_code(0)
        };
        let not_checked = run_command("verify --json").parse_json()["not_checked"].to_string();
        assert!(not_checked.contains("report.html follows from the evidence (it is unchecked"), "{not_checked}");
        let output =
            run_command("report").assert_stderr_contains("report.html is unchecked").assert_stderr_contains("--out");
        assert!(!output.stderr.contains("The report is in"));
        let regenerated_page = format!("fresh-{name}/unblinded/report.html");
        run_command(&format!("report --out fresh-{name}"))
            .assert_stderr_contains(&format!("The report is in {regenerated_page}"));
        assert!(!directory.read(&regenerated_page).contains("Edited"));
    }
}
