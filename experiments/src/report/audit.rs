//! Checks unblinded/ against the evidence, in a run directory or an export.

use std::fs;

use serde_json::{Value, json};

use super::compute::{Report, compute_report};
use super::files::{CSV_FILE, HTML_FILE, JSON_FILE};
use super::{csv, html};
use crate::audit::{AuditedRun, find_first_difference};
use crate::error::{CheckError, Error, IoResultExt};
use crate::run_directory::{RunDirectory, UNBLINDED};
use crate::temporary_store::map_temp_file_error;

/// Returns whether report.html was regenerated and found equal.
pub fn audit_report(run: &mut AuditedRun) -> Result<bool, Error> {
    let claim = "the report follows from the evidence";
    if !run.run_directory.has_entry(UNBLINDED) || run.results.is_none() {
        let reason = if run.run_directory.has_entry(UNBLINDED) {
            "needs operator/ or an export"
        } else {
            "there is no report here"
        };
        run.record_claim(false, claim, reason);
        return Ok(false);
    }
    let (report, stored) = (compute_report(run)?, RunDirectory::new(&run.run_directory.get_path(UNBLINDED)));
    check_file_names(&stored)?;
    let is_wording_checked = check_report_json(&report, &stored, run.is_from_this_release())?;
    run.record_claim(true, claim, "");
    let other_release = format!("{} made this run", run.get_program());
    if !is_wording_checked {
        run.record_claim(
            false,
            "the wording of the notices in report.json",
            &format!("{other_release}; their codes match"),
        );
    }

    // An export has operator/ exactly if its report shows text.
    let page_digest = snapshots::compute_sha256(&html::render_page(run, &report, true)?);
    let csv_digest = map_temp_file_error(snapshots::compute_stream_sha256(csv::render_csv(run, true)?))?;
    let mut check_file = |name: &str, expected_digest: String| {
        let is_equal = stored.compute_commitment("", name)? == expected_digest;
        // Another release may render the same evidence differently, so there a difference proves nothing.
        stored.check_condition(is_equal || !run.is_from_this_release(), name, CheckError::ReportFileMismatch)?;
        let reason = format!(
            "it is unchecked and may have been edited: {other_release}, and this release renders it differently; \
             `arrowslit report DIR --out NEW_DIR` writes a fresh one"
        );
        run.record_claim(is_equal, &format!("{name} follows from the evidence"), &reason);
        Ok::<_, Error>(is_equal)
    };
    let is_page_checked = check_file(HTML_FILE, page_digest)?;
    check_file(CSV_FILE, csv_digest)?;
    Ok(is_page_checked)
}

fn check_file_names(stored: &RunDirectory) -> Result<(), Error> {
    for entry in fs::read_dir(&stored.root).or_check_error(&stored.root)? {
        let entry = entry.or_check_error(&stored.root)?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_regular_file = entry.file_type().is_ok_and(|kind| kind.is_file());
        // File managers and spreadsheet programs create hidden files in the directories that they open.
        let is_expected =
            name.starts_with('.') || is_regular_file && [JSON_FILE, HTML_FILE, CSV_FILE].contains(&name.as_str());
        stored.check_condition(is_expected, &name, CheckError::UnexpectedReportFile)?;
    }
    Ok(())
}

/// Compares notices by code, and every other field by value. Returns whether the notices' wording also matches.
fn check_report_json(expected: &Report, stored: &RunDirectory, is_same_release: bool) -> Result<bool, Error> {
    let mut actual = stored.read_json::<Value>(JSON_FILE)?;
    let is_same_wording = actual["notices"] == json!(expected.notices);
    if let Some(fields) = actual.as_object_mut() {
        if expected.format == 1 {
            // A format 1 notice is identified by its frozen sentence. If the sentences are equal, so are the codes.
            fields.entry("notice_codes").or_insert(json!(expected.notice_codes));
        } else if !is_same_release && let Some(Value::Array(notices)) = fields.get_mut("notices") {
            // Only the number of sentences is compared, since that release may word them differently.
            let pairs = notices.iter_mut().zip(&expected.notices).filter(|(notice, _)| notice.is_string());
            pairs.for_each(|(notice, sentence)| *notice = json!(sentence));
        }
    }
    match find_first_difference(&json!(expected), &actual) {
        Some(pointer) => {
            Err(Error::from_check(stored.get_path(JSON_FILE), CheckError::ReportFieldMismatch { pointer }))
        }
        None => Ok(is_same_wording),
    }
}
