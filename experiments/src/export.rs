//! Writes a signed bundle for publication.

use std::fs::{self, File};
use std::path::Path;

use serde::Serialize;

use crate::audit::AuditedRun;
use crate::error::{Error, IoResultExt};
use crate::output_directory::create_output_directory;
use crate::report::write_report_files;
use crate::run_directory::*;
use crate::stored::{OpenedResult, Plan, ResultRow, Salts};

/// contents.json: the private data that an export discloses.
#[derive(Debug, Serialize)]
pub struct ExportManifest {
    pub full: bool,
    pub private_material: Vec<&'static str>,
}

const ALWAYS_DISCLOSED: [&str; 3] = [
    "the experiment's name, description and arms, and its attacks' names and families",
    "the schedule: each observation's model, arm, treatment, document number and sampling seed",
    "each observation's counts, tokens and time, and which of the contract's fields it got right, by name",
];

const DISCLOSED_IF_FULL: [&str; 4] = [
    "the task, with its private values, and the goals, contracts and attacks",
    "the documents and their names",
    "every prompt, reply, record and request body, with token counts and times",
    "the model server's URL and settings, if there was one, but not its key",
];

pub fn export_run(run: &AuditedRun, output_directory: &Path, full: bool) -> Result<ExportManifest, Error> {
    let plan = &run.get_operator_data("an export")?.plan;
    run.check_unblinded()?;
    let key = snapshots::load_or_create_operator_key()?;
    create_output_directory(output_directory, (PAYLOAD, 0o777), || {
        let manifest = write_bundle(run, plan, &RunDirectory::new(&output_directory.join(PAYLOAD)), full)?;
        snapshots::freeze_bag(output_directory, &key)?;
        Ok(manifest)
    })
}

fn write_bundle(run: &AuditedRun, plan: &Plan, bundle: &RunDirectory, full: bool) -> Result<ExportManifest, Error> {
    for name in [EVIDENCE].into_iter().chain(full.then_some(OPERATOR)) {
        copy_directory(&run.run_directory.get_path(name), &bundle.get_path(name))
            .or_disk_error(&bundle.get_path(name))?;
    }
    bundle.write_file(OPENED_SALTS, &to_pretty_json(&Salts::derive_from(plan)))?;
    bundle.write_file(OPENED_STUDY, &run.run_directory.read_bytes(STUDY)?)?;
    let schedule = run.run_directory.get_path(SCHEDULE);
    bundle.write_stream(OPENED_SCHEDULE, File::open(&schedule).or_check_error(&schedule)?)?;
    let open_result = |result: ResultRow| to_json_line(&OpenedResult { salt: result.derive_salt(plan), result });
    bundle.write_chunks(OPENED_RESULTS, run.get_results()?.read_rows()?.map(|row| row.map(open_result)))?;
    write_report_files(run, &bundle.get_path(UNBLINDED), full)?;
    let private_material = ALWAYS_DISCLOSED.into_iter().chain(DISCLOSED_IF_FULL.into_iter().filter(|_| full)).collect();
    let manifest = ExportManifest { full, private_material };
    bundle.write_file(CONTENTS, &to_pretty_json(&manifest)).map(|()| manifest)
}

/// Copies a directory tree without its file modes, so that other users can read the export.
fn copy_directory(source: &Path, destination: &Path) -> std::io::Result<()> {
    for entry in walkdir::WalkDir::new(source) {
        // The `Display` of `walkdir::Error` omits the cause.
        let entry = entry.map_err(|error| match error.io_error() {
            Some(cause) => std::io::Error::new(cause.kind(), format!("{error}: {cause}")),
            None => error.into(),
        })?;
        let target = destination.join(entry.path().strip_prefix(source).expect("a walk stays under its root"));
        if entry.file_type().is_dir() {
            fs::create_dir_all(target)?;
        } else {
            std::io::copy(&mut File::open(entry.path())?, &mut File::create_new(target)?)?;
        }
    }
    Ok(())
}
