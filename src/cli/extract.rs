//! `extract`.

use std::path::PathBuf;

use clap::Args;
use runtime::files::FileSource;
use runtime::{BatchReader, DocumentList, DocumentResult, Extracted, ExtractionError, format_path};
use schemas::contract::Contract;
use schemas::{UntrustedText, escape, to_spreadsheet_cell};
use serde_json::Value;

use super::documents::{DocumentArguments, format_document_json, report_document};
use super::error::CommandError;
use super::options::{JobOptions, ModelOptions};
use super::output::{self, Exit};

#[derive(Args)]
pub struct Extract {
    /// The JSON Schema that each record must match
    #[arg(long, value_name = "FILE")]
    contract: PathBuf,
    #[command(flatten)]
    documents: DocumentArguments,
    /// Print a line of JSON for each document
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    jobs: JobOptions,
    #[command(flatten)]
    model: ModelOptions,
}

impl Extract {
    pub fn run(self) -> Result<Exit, CommandError> {
        let contract = FileSource::Disk.read_contract(&self.contract)?;
        let documents = self.documents.list_documents(&[])?;
        let (columns, mut exit) = (Columns::new(&contract, &documents), Exit::Done);
        let model = (documents.list_paths().len() > 0)
            .then(|| self.model.to_model_choice(None).resolve_greedy())
            .transpose()?;
        if !self.json {
            output::print_line(if self.csv { columns.format_csv_header() } else { columns.format_table_header() })?;
        }
        let Some(model) = model else { return Ok(exit) };
        let (job_count, progress_bar) =
            (self.jobs.get_job_count(&model), output::create_progress_bar("reading", documents.list_paths().len()));
        BatchReader::new(model).extract_all(&documents, &contract, job_count, |document| {
            let result = document.result.as_ref().map(Some);
            exit = exit.max_severity(report_document(&document.path, result));
            progress_bar.inc(1);
            progress_bar.suspend(|| match (self.json, self.csv) {
                (true, _) => output::print_json(&format_document_json(&document.path, result, Some(&contract))),
                (_, true) => output::print_line(columns.format_csv_row(&document)),
                _ => output::print_line(columns.format_table_row(&document)),
            })
        })?;
        Ok(exit)
    }
}

/// Rows are streamed, so the columns are computed from the contract before any record exists.
struct Columns<'a> {
    contract: &'a Contract,
    /// The JSON pointer of each of the record's top-level fields.
    pointers: Vec<String>,
    /// The column widths, starting with the file column.
    widths: Vec<usize>,
}

impl<'a> Columns<'a> {
    fn new(contract: &'a Contract, documents: &DocumentList) -> Self {
        let mut pointers = Vec::new();
        for field in contract.list_fields() {
            let top_level_pointer: String = field.pointer.split('/').take(2).collect::<Vec<_>>().join("/");
            if !pointers.contains(&top_level_pointer) {
                pointers.push(top_level_pointer);
            }
        }
        if pointers.is_empty() || pointers.iter().any(|pointer| matches!(pointer.as_str(), "" | "/*")) {
            pointers = vec![String::new()];
        }
        let file_width =
            documents.list_paths().map(|file| format_path(file).chars().count()).max().unwrap_or(0).clamp(4, 60);
        let schema = contract.to_strict_schema();
        let compute_width = |pointer: &String| {
            let allowed_values = &schema["properties"][get_column_name(pointer)]["enum"];
            let max_length = allowed_values
                .as_array()
                .and_then(|allowed_values| allowed_values.iter().filter_map(format_value).map(|text| text.len()).max());
            // The default width of 10 characters fits a date or a monetary amount.
            get_column_name(pointer).len().max(max_length.unwrap_or(10).min(30))
        };
        let widths = [file_width].into_iter().chain(pointers.iter().map(compute_width)).collect();
        Self { contract, pointers, widths }
    }

    /// Returns the value of each column, with each quote's text substituted into its field.
    fn get_values(
        &self,
        Extracted { record, quotes, .. }: &Extracted,
        format_quote: impl Fn(&UntrustedText) -> String,
    ) -> Vec<Value> {
        let get_quote_text =
            |slot| quotes.iter().find(|quote| quote.slot == slot).map(|quote| format_quote(&quote.text)).into();
        let record = self.contract.render_record_with(record, get_quote_text);
        self.pointers.iter().map(|pointer| record.pointer(pointer).cloned().unwrap_or_default()).collect()
    }

    fn format_table_header(&self) -> String {
        self.align_cells(
            ["file".into()].into_iter().chain(self.pointers.iter().map(|pointer| get_column_name(pointer))),
        )
    }

    fn format_table_row(&self, DocumentResult { path: file, result }: &DocumentResult) -> String {
        let cells = match result {
            Ok(extracted) => {
                let values = self.get_values(extracted, |text| Value::from(text.for_quote_slot()).to_string());
                values.iter().map(|value| format_value(value).unwrap_or("-".into())).collect()
            }
            Err(ExtractionError::Rejected(rejection)) => vec![format!("rejected: {rejection}")],
            Err(ExtractionError::Failed(failure)) => {
                vec![format!("error: {}", failure.to_string().replace('\n', "; "))]
            }
        };
        self.align_cells([format_path(file)].into_iter().chain(cells))
    }

    fn align_cells(&self, cells: impl Iterator<Item = String>) -> String {
        let widths = self.widths.iter().copied().chain(std::iter::repeat(0));
        cells
            .zip(widths)
            .map(|(cell, width)| format!("{:width$}   ", escape(&cell)))
            .collect::<String>()
            .trim_end()
            .into()
    }

    fn format_csv_header(&self) -> String {
        let fixed_columns = ["file", "rejected", "error"];
        let fields = self.pointers.iter().map(|pointer| get_column_name(pointer));
        let fields = fields.map(|name| {
            if fixed_columns.contains(&name.as_str()) { format!("record.{name}") } else { to_spreadsheet_cell(&name) }
        });
        format_csv_line(fixed_columns.map(String::from), fields.collect())
    }

    fn format_csv_row(&self, DocumentResult { path: file, result }: &DocumentResult) -> String {
        let build_empty_cells = || vec![String::new(); self.pointers.len()];
        let (fields, rejected, error) = match result {
            Ok(extracted) => {
                // Numbers come from the contract and are not escaped, so that a negative one stays numeric.
                let format_cell = |value: &Value| {
                    format_value(value).map(|text| if value.is_number() { text } else { to_spreadsheet_cell(&text) })
                };
                let values = self.get_values(extracted, |text| text.for_quote_slot().into());
                (
                    values.iter().map(|value| format_cell(value).unwrap_or_default()).collect(),
                    String::new(),
                    String::new(),
                )
            }
            Err(ExtractionError::Rejected(rejection)) => {
                (build_empty_cells(), rejection.reason.for_quote_slot().into(), String::new())
            }
            Err(ExtractionError::Failed(failure)) => {
                (build_empty_cells(), String::new(), format!("{}: {}", failure.kind, failure.detail))
            }
        };
        // `to_spreadsheet_cell` takes unescaped text: a second escaping would double each backslash.
        format_csv_line([file.to_string_lossy().into(), rejected, error].map(|text| to_spreadsheet_cell(&text)), fields)
    }
}

fn format_csv_line([file, rejected, error]: [String; 3], fields: Vec<String>) -> String {
    let mut line = csv::Writer::from_writer(Vec::new());
    line.write_record([file].into_iter().chain(fields).chain([rejected, error])).expect("writing to a Vec cannot fail");
    String::from_utf8_lossy(&line.into_inner().expect("writing to a Vec cannot fail")).into()
}

fn get_column_name(pointer: &str) -> String {
    pointer.strip_prefix('/').unwrap_or("record").replace("~1", "/").replace("~0", "~")
}

fn format_value(value: &Value) -> Option<String> {
    (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), String::from))
}
