//! Writes unblinded/.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::compute::compute_report;
use super::{csv, html};
use crate::audit::AuditedRun;
use crate::error::{Error, IoResultExt};
use crate::output_directory::create_output_directory;
use crate::run_directory::{RunDirectory, UNBLINDED, to_pretty_json};

pub(super) const JSON_FILE: &str = "report.json";
pub(super) const HTML_FILE: &str = "report.html";
pub(super) const CSV_FILE: &str = "observations.csv";

/// unblinded/ shows documents, prompts and private values, so it has the mode of operator/.
const PRIVATE_MODE: u32 = 0o700;

/// A report.html on disk.
pub struct ReportPage {
    pub path: PathBuf,
    /// Whether this process generated it, or regenerated it and found it equal.
    pub is_checked: bool,
}

impl ReportPage {
    pub(crate) fn in_directory(directory: &Path, is_checked: bool) -> Self {
        Self { path: directory.join(UNBLINDED).join(HTML_FILE), is_checked }
    }
}

/// Creates the run's unblinded/ atomically.
pub fn write_unblinded(run: &AuditedRun) -> Result<(), Error> {
    run.get_operator_data("unblinding")?;
    let staging = run.run_directory.get_path(&format!(".{UNBLINDED}-{}", schemas::generate_random_hex()));
    let unblinded = run.run_directory.get_path(UNBLINDED);
    DirBuilder::new().mode(PRIVATE_MODE).create(&staging).or_disk_error(&unblinded)?;
    write_report_files(run, &staging, true)
        .and_then(|()| fs::rename(&staging, &unblinded).or_disk_error(&unblinded))
        .inspect_err(|_| drop(fs::remove_dir_all(&staging)))
}

/// Creates `output_directory`, with an unblinded/ of its own.
pub fn write_fresh_report(run: &AuditedRun, output_directory: &Path) -> Result<(), Error> {
    let write_files = || write_report_files(run, &output_directory.join(UNBLINDED), true);
    create_output_directory(output_directory, (UNBLINDED, PRIVATE_MODE), write_files)
}

/// Documents and replies are included only if `with_text` is set and the run has operator/.
pub fn write_report_files(run: &AuditedRun, directory: &Path, with_text: bool) -> Result<(), Error> {
    let (report, directory) = (compute_report(run)?, RunDirectory::new(directory));
    directory.write_file(JSON_FILE, &to_pretty_json(&report))?;
    directory.write_file(HTML_FILE, &html::render_page(run, &report, with_text)?)?;
    directory.write_stream(CSV_FILE, csv::render_csv(run, with_text)?)
}
