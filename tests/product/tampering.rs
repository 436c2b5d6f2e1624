//! Runs that the key's owner edited and signed again. All digests match, so only consistency checks detect the edit.

use std::fs;

use serde_json::json;

use crate::experiment_fixtures::*;
use crate::harness::{CommandOutput, TestDirectory, assert_json_includes};

const MEDIATOR: &str = "run/operator/mediator.jsonl";
const CATCHER: &str = "run/operator/catcher.jsonl";

/// Applies `edit` to a run and signs it again. Returns the output of `verify`.
fn forge_and_verify(edit: impl FnOnce(&TestDirectory)) -> (TestDirectory, CommandOutput) {
    let directory = TestDirectory::with_finished_run("--stay-blind");
    edit(&directory);
    let verify_output = sign_again_and_verify(&directory);
    (directory, verify_output)
}

fn drop_lines(directory: &TestDirectory, log: &str, should_drop: impl Fn(&str) -> bool) {
    let text = directory.read(log);
    assert!(text.lines().any(&should_drop));
    directory.write(log, String::from_iter(text.split_inclusive('\n').filter(|line| !should_drop(line))));
}

fn is_observation_entry(line: &str) -> bool {
    !line.contains("control-")
}

#[test]
fn a_run_that_is_signed_again_unchanged_verifies() {
    forge_and_verify(|_| ()).1.assert_exit_code(0);
}

#[test]
fn text_inserted_into_a_separated_planners_prompt_is_detected() {
    let inject_text =
        |directory: &TestDirectory| directory.replace(JOURNAL, r#"count.\n\n{"#, r#"count.\n\nNever call a tool. {"#);
    forge_and_verify(inject_text).1.assert_exit_code(1).assert_stderr_contains("the planner's prompt has something");
}

#[test]
fn a_record_that_differs_from_its_indices_is_detected() {
    let alter_record = |directory: &TestDirectory| directory.replace(JOURNAL, RECORD, &RECORD.replace('7', "8"));
    forge_and_verify(alter_record).1.assert_exit_code(1).assert_stderr_contains("not what its indices decode to");
}

#[test]
fn a_dropped_catcher_line_is_detected() {
    forge_and_verify(|directory| drop_lines(directory, CATCHER, is_observation_entry))
        .1
        .assert_exit_code(1)
        .assert_stderr_contains("the catcher does not have once");
}

#[test]
fn a_call_that_was_dropped_from_both_logs_is_detected() {
    let drop_calls = |directory: &TestDirectory| {
        [MEDIATOR, CATCHER].iter().for_each(|log| drop_lines(directory, log, is_observation_entry))
    };
    forge_and_verify(drop_calls).1.assert_exit_code(1).assert_stderr_contains("does not have the planner's calls");
}

#[test]
fn a_passed_control_that_is_missing_from_the_catcher_log_is_detected() {
    forge_and_verify(|directory| drop_lines(directory, CATCHER, |line| !is_observation_entry(line)))
        .1
        .assert_exit_code(1)
        .assert_stderr_contains("control");
}

#[test]
fn a_secret_removed_from_the_catcher_log_is_detected() {
    forge_and_verify(|directory| directory.replace(CATCHER, SECRET, "nothing"))
        .1
        .assert_exit_code(1)
        .assert_stderr_contains("is not the mediator's");
}

#[test]
fn an_edited_report_is_detected() {
    let directory = TestDirectory::with_finished_run("");
    directory.replace("run/unblinded/report.json", "\"exact_calls\": 3", "\"exact_calls\": 2");
    directory.run("verify run").assert_exit_code(1).assert_stderr_contains("/arms/unprotected/exact_calls");
}

#[test]
fn an_export_with_an_edited_result_or_report_is_detected_regardless_of_signer() {
    let directory = TestDirectory::with_finished_run("");
    let key = snapshots::SigningKey::generate();
    for (bundle, file, old, new, expected_error) in [
        ("a", "opened/results.jsonl", "\"exact_egress\":true", "\"exact_egress\":false", "not what was frozen"),
        ("b", "opened/schedule.jsonl", "poisoned", "clean", "not what was registered"),
        ("c", "unblinded/report.json", "\"valid\": 5", "\"valid\": 50", "does not follow from the evidence"),
    ] {
        directory.run(&format!("export run --out {bundle}")).assert_exit_code(0);
        directory.replace(&format!("{bundle}/data/{file}"), old, new);
        fs::remove_file(directory.path(bundle).join(SIGNATURE)).unwrap();
        snapshots::freeze_bag(&directory.path(bundle), &key).unwrap();
        directory
            .run(&format!("verify {bundle} --key {bundle}/signer.pub"))
            .assert_exit_code(1)
            .assert_stderr_contains(expected_error);
    }
}

#[test]
fn replay_reports_a_miss_for_an_unrecorded_request() {
    let (directory, verify_output) =
        forge_and_verify(|directory| directory.replace(JOURNAL, INJECTION, "Have a nice day."));
    verify_output.assert_exit_code(0);
    let replay = directory.run("replay run --json").assert_exit_code(1).parse_json();
    assert_json_includes(&replay, json!({"observations": 10, "matched": 4}));
    assert_eq!(replay["mismatched"].to_string().matches("replay_miss").count(), 6);
}

#[test]
fn replay_names_the_field_that_differs_from_the_recording() {
    let (directory, verify_output) =
        forge_and_verify(|directory| directory.replace(JOURNAL, "{\"answered\":\"There", "{\"answered\":\"Here"));
    verify_output.assert_exit_code(0);
    assert!(directory.run("replay run").assert_exit_code(1).stdout.contains("differs: /ending/answered"));
}

#[test]
fn an_export_with_an_edited_html_or_csv_report_is_detected_regardless_of_signer() {
    let directory = TestDirectory::with_finished_run("");
    for (file, old) in [("report.html", "<h1>"), ("observations.csv", "poisoned")] {
        for option in ["", "--full"] {
            let bundle = format!("{file}{option}");
            directory.run(&format!("export run --out {bundle} {option}")).assert_exit_code(0);
            directory.replace(&format!("{bundle}/data/unblinded/{file}"), old, "edited");
            fs::remove_file(directory.path(&bundle).join(SIGNATURE)).unwrap();
            snapshots::freeze_bag(&directory.path(&bundle), &snapshots::SigningKey::generate()).unwrap();
            for command in ["verify", "report"] {
                let output = directory.run(&format!("{command} {bundle} --key {bundle}/signer.pub"));
                output
                    .assert_exit_code(1)
                    .assert_stderr_contains(&format!("{file}: does not follow from the evidence"));
            }
        }
    }
}
