//! `desk check`: runs the checks without a model and stores nothing.

use std::path::{Path, PathBuf};

use clap::Args;
use desk::{Fault, FindingRow, Findings, Settings, State, Submission};
use runtime::files::FileSource;
use serde_json::json;

use super::error::DeskCommandError;
use crate::cli::error::CommandError;
use crate::cli::output::{self, Exit};

#[derive(Args)]
pub struct Check {
    /// The SAML response as XML, base64, a form body, the identity provider's page or a HAR file; - for standard input
    response: PathBuf,
    /// The identity provider's metadata
    #[arg(long, value_name = "FILE")]
    metadata: PathBuf,
    /// The service provider's entity ID
    #[arg(long, value_name = "ID")]
    audience: String,
    /// The URL that the response should be posted to
    #[arg(long, value_name = "URL")]
    acs: Option<String>,
    /// The response's arrival time with a UTC offset, like 2026-03-02T09:30:00Z [default: the time in a HAR file]
    #[arg(long = "at", value_name = "TIME")]
    arrival_time: Option<String>,
    /// The ID of the request that it should answer [default: the one in a HAR file]
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    /// The expected NameID format, as a URN or its last component
    #[arg(long, value_name = "FORMAT")]
    name_id_format: Option<String>,
    /// An attribute that must have a value; may be repeated
    #[arg(long = "attribute", value_name = "NAME")]
    attributes: Vec<String>,
    /// The clock drift that the service provider allows
    #[arg(long, value_name = "SECONDS")]
    drift: Option<u32>,
    /// Require a signature on the assertion itself
    #[arg(long)]
    signed_assertions: bool,
    /// The service provider's private key in PEM, to decrypt an encrypted assertion
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Print {"checks": [...], "root_cause": ...}
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn run(self) -> Result<Exit, CommandError> {
        let Self {
            audience, acs, arrival_time, request_id, name_id_format, attributes, drift, signed_assertions, ..
        } = self;
        let audience = Some(audience);
        let response_path = if self.response == Path::new("-") { Path::new("/dev/stdin") } else { &self.response };
        let submission = Submission {
            settings: Settings {
                audience,
                acs,
                arrival_time,
                request_id,
                name_id_format,
                attributes,
                drift,
                signed_assertions,
            },
            narrative: Vec::new(),
            response: read_input_file(response_path)?,
            metadata: read_input_file(&self.metadata)?,
            key: self.key.as_deref().map(read_input_file).transpose()?.unwrap_or_default(),
        };
        let findings = submission.run_checks()?;
        let states = findings.get_states();
        let report = json!({"checks": findings.list_rows(), "root_cause": states.list_faults().next()});
        output::print_json_or_text(self.json, &report, |_| format_findings(&findings))?;
        Ok(Exit::from_check(states.list_checks_in_state(State::Failed).next().is_none()))
    }
}

fn read_input_file(path: &Path) -> Result<Vec<u8>, CommandError> {
    let bytes = FileSource::Disk.read_bytes(path, desk::MAX_SUBMISSION_BYTES)?;
    if bytes.is_empty() { Err(DeskCommandError::EmptyFile { path: path.into() }.into()) } else { Ok(bytes) }
}

fn format_findings(findings: &Findings) -> String {
    let mut lines = Vec::new();
    for FindingRow { id, title, finding } in findings.list_rows() {
        lines.push(format!("{:16}{:17}{title}", id.to_string(), finding.state.to_string()));
        let is_fault = finding.state.is_fault();
        let values =
            [("expected", &finding.expected), ("observed", &finding.observed)].into_iter().filter(|_| is_fault);
        for (label, text) in values.chain([("note", &finding.note)]) {
            lines.extend(text.iter().map(|text| format!("{:18}{label}: {}", "", text.escaped())));
        }
    }
    let states = findings.get_states();
    lines.push(match states.list_faults().next() {
        Some(check) => {
            let Fault { cause, remediation } = states.get_fault(check);
            format!("\nLikeliest cause: {cause} ({check}).\n{remediation}")
        }
        None => match states.list_checks_in_state(State::NotVerified).count() {
            0 => "\nNo check failed.".into(),
            unverified_count => {
                format!("\nNo check failed, but {unverified_count} could not be made. Their notes say what they need.")
            }
        },
    });
    lines.join("\n")
}
