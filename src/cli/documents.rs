//! The document arguments of `extract` and `agent`, and each document's result as output.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::PossibleValuesParser;
use runtime::{DocumentList, Error, Extracted, ExtractionError, format_path, warn_of_dropped_quotes};
use schemas::contract::Contract;
use serde_json::{Value, json};

use super::output::{Exit, print_to_stderr};

#[derive(Args)]
pub struct DocumentArguments {
    /// Files, directories, or - for standard input
    #[arg(value_name = "DOC")]
    documents: Vec<PathBuf>,
    /// The format of standard input, as a file extension [default: detected from its content]
    #[arg(long = "type", value_name = "EXT", ignore_case = true, hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(runtime::worker::formats::list_extensions()))]
    stdin_type: Option<String>,
}

impl DocumentArguments {
    /// Whether the command line names no document.
    pub fn is_empty(&self) -> bool {
        self.documents.is_empty() && self.stdin_type.is_none()
    }

    /// With no argument, a redirected stdin is the document.
    pub fn list_documents(mut self, own_paths: &[PathBuf]) -> Result<DocumentList, Error> {
        if self.documents.is_empty() && !std::io::stdin().is_terminal() {
            self.documents.push(DocumentList::STDIN.into());
        }
        let documents = DocumentList::new(&self.documents, &self.stdin_type.unwrap_or_default(), own_paths)?;
        if documents.list_paths().len() == 0 {
            print_to_stderr("There is no document to read.");
        }
        Ok(documents)
    }
}

/// A document's record, unless its task has no contract.
pub type RecordResult<'a> = Result<Option<&'a Extracted>, &'a ExtractionError>;

/// Only `record` is fit for a model that holds tools. The other keys hold untrusted text.
pub fn format_document_json(path: &Path, result: RecordResult<'_>, contract: Option<&Contract>) -> Value {
    let mut line = json!({"file": path.to_string_lossy()});
    match result.map(|extracted| extracted.zip(contract)) {
        Ok(None) => {}
        Ok(Some((Extracted { record, quotes, dropped_quotes }, contract))) => {
            line["record"] = contract.render_record(record);
            if contract.has_quotes() {
                line["quotes"] = json!(quotes);
            }
            if !dropped_quotes.is_empty() {
                line["dropped_quotes"] = json!(dropped_quotes);
            }
        }
        Err(ExtractionError::Rejected(rejection)) => {
            (line["rejected"], line["kind"]) = (json!(rejection.reason), json!(rejection.kind))
        }
        Err(ExtractionError::Failed(failure)) => {
            (line["error"], line["kind"]) = (json!(failure.detail), json!(failure.kind))
        }
    }
    line
}

/// Warns of any dropped quote, and returns the document's exit code.
pub fn report_document(path: &Path, result: RecordResult<'_>) -> Exit {
    match result {
        Ok(Some(extracted)) if warn_of_dropped_quotes(&format_path(path), extracted) => Exit::Degraded,
        Ok(_) => Exit::Done,
        Err(ExtractionError::Rejected(_)) => Exit::CheckFailed,
        Err(ExtractionError::Failed(_)) => Exit::Infrastructure,
    }
}
