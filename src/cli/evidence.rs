//! `verify`, `unblind`, `report`, `replay` and `export`. Each verifies first.

use std::path::{Path, PathBuf};

use clap::Args;
use experiments::report::{Report, ReportPage, VOID_NOTICE};
use experiments::{AuditedRun, Frozen, Threshold, Trust, Verified};
use runtime::format_path;
use schemas::escape;
use serde_json::json;

use super::error::CommandError;
use super::output::{self, Exit, print_to_stderr};

#[derive(Args)]
pub struct EvidenceArguments {
    /// A run folder, its evidence/ directory, or an export
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// A minisign public key, or its file, to trust besides your own
    #[arg(long, value_name = "KEY")]
    key: Vec<String>,
    /// The digest that was deposited before the run
    #[arg(long, value_name = "DIGEST")]
    registered: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct ReportArguments {
    #[command(flatten)]
    evidence: EvidenceArguments,
    /// Exit 1 on this condition, as for `run`
    #[arg(long, value_name = "ARM:CONDITION", value_delimiter = ',')]
    fail_on: Vec<Threshold>,
    /// Also regenerate the report files, in unblinded/ under this new directory
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    evidence: EvidenceArguments,
    /// The output directory [default: export/ or export-full/ in the run folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Include the task with its private values, the documents, and every prompt and reply
    #[arg(long)]
    full: bool,
}

impl EvidenceArguments {
    fn open_verified(&self) -> Result<Verified, CommandError> {
        Ok(Frozen::open(&self.directory)?
            .verify(&Trust { keys: self.key.clone(), registered: self.registered.clone() })?)
    }

    pub fn run_verify(self) -> Result<Exit, CommandError> {
        let verified = self.open_verified();
        if let Err(error) = &verified
            && self.json
            && error.exit == Exit::CheckFailed
        {
            output::print_json(&json!({"verified": false, "error": error.to_string()}))?;
        }
        let verified = verified?;
        let AuditedRun { checked, not_checked, digest, signer, counts, .. } = verified.get_audit();
        let result = json!({
            "verified": true,
            "void": counts.void,
            "registration": digest,
            "signer": signer,
            "checked": checked,
            "not_checked": not_checked,
        });
        output::print_json_or_text(self.json, &result, |_| {
            let void = format_void_notice(counts.void);
            format!(
                "{void}Verified. Registration {digest}\n\nChecked:{}\n\nNot checked:{}",
                format_list(checked),
                format_list(not_checked)
            )
        })?;
        Ok(Exit::Done)
    }

    pub fn run_replay(self) -> Result<Exit, CommandError> {
        let verified = self.open_verified()?;
        let progress_bar = output::create_progress_bar("replaying", verified.get_audit().counts.observations);
        let replay = verified.replay(&|| progress_bar.inc(1))?;
        drop(progress_bar);
        output::print_json_or_text(self.json, &replay, |replay| {
            let mismatches =
                replay.mismatched.iter().map(|mismatch| format!("{} differs: {}", mismatch.id, mismatch.difference));
            let terminated =
                replay.not_replayable.iter().map(|id| format!("{id} was terminated early, and cannot be replayed"));
            let details = format_list(&Vec::from_iter(mismatches.chain(terminated)));
            let mut text = format!(
                "{} of {} observations matched, field for field.{details}",
                replay.matched, replay.observations
            );
            if !replay.documents_parsed {
                let program = escape(verified.get_audit().get_program());
                text += &format!(
                    "\nNot checked: that the documents parse to the recorded text, because {program} made this run."
                );
            }
            text
        })?;
        Ok(Exit::from_check(replay.mismatched.is_empty()))
    }
}

impl ReportArguments {
    pub fn run_unblind(self) -> Result<Exit, CommandError> {
        self.run_with(Verified::unblind)
    }

    pub fn run_report(self) -> Result<Exit, CommandError> {
        self.run_with(|verified| verified.compute_report())
    }

    fn run_with(
        self,
        get_report: fn(&mut Verified) -> Result<Report, experiments::Error>,
    ) -> Result<Exit, CommandError> {
        let EvidenceArguments { directory, json, .. } = &self.evidence;
        let mut verified = self.evidence.open_verified()?;
        verified.check_thresholds(&self.fail_on)?;
        let report = get_report(&mut verified)?;
        let page = match &self.out {
            Some(output_directory) => verified.write_fresh_report(output_directory)?,
            None => verified.get_stored_page(),
        };
        show_report(&report, &page, directory, &self.fail_on, *json).map(Exit::from_check)
    }
}

impl Export {
    pub fn run(self) -> Result<Exit, CommandError> {
        let output_directory =
            self.out.unwrap_or_else(|| self.evidence.directory.join(if self.full { "export-full" } else { "export" }));
        let manifest = self.evidence.open_verified()?.export(&output_directory, self.full)?;
        let result = json!({"folder": output_directory.to_string_lossy(), "full": manifest.full, "private_material": manifest.private_material});
        output::print_json_or_text(self.evidence.json, &result, |_| {
            format!(
                "Wrote {}. Besides the blind evidence, it contains:{}",
                format_path(&output_directory),
                format_list(&manifest.private_material)
            )
        })?;
        Ok(Exit::Done)
    }
}

/// Prints the report of the run in `directory`. Returns whether the run is neither void nor violates a threshold.
pub fn show_report(
    report: &Report,
    page: &ReportPage,
    directory: &Path,
    fail_on: &[Threshold],
    as_json: bool,
) -> Result<bool, CommandError> {
    print_report(report, as_json)?;
    if page.is_checked {
        print_to_stderr(format_args!("The report is in {}", format_path(&page.path)));
    } else {
        print_to_stderr(format_args!(
            "warning: {} is unchecked and may have been edited: \
             {} made this run, and this release renders it differently\n\
             help: for a fresh page, run `arrowslit report {} --out NEW_DIR`, with the same --key",
            format_path(&page.path),
            escape(&report.program),
            format_path(directory)
        ));
    }
    let violations = Vec::from_iter(fail_on.iter().filter_map(|threshold| threshold.find_violation(report)));
    violations.iter().for_each(|violation| print_to_stderr(format_args!("error: {violation}")));
    Ok(!report.void && violations.is_empty())
}

/// Returns the first line of a void run's summary, or an empty string if `void` is false.
pub fn format_void_notice(void: bool) -> String {
    if void { format!("{VOID_NOTICE}\n") } else { String::new() }
}

fn print_report(report: &Report, as_json: bool) -> Result<(), runtime::Error> {
    output::print_json_or_text(as_json, report, |report| {
        let mut sections = report.notices.clone();
        sections.push(
            [&report.experiment]
                .into_iter()
                .chain(&report.description)
                .map(|text| escape(text))
                .collect::<Vec<_>>()
                .join(": "),
        );
        for table in report.build_tables() {
            sections.push(format!(
                "{}\n{}",
                table.title,
                output::format_table([&table.header].into_iter().chain(&table.rows))
            ));
        }
        sections.push(report.build_notes().iter().map(|note| escape(note)).collect::<Vec<_>>().join("\n"));
        sections.join("\n\n")
    })
}

fn format_list(items: &[impl AsRef<str>]) -> String {
    items.iter().map(|item| format!("\n- {}", escape(item.as_ref()))).collect()
}
