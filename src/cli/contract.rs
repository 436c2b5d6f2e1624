//! `contract`.

use std::path::PathBuf;

use clap::Args;
use runtime::Error;
use runtime::files::FileSource;
use schemas::escape;
use serde_json::json;

use super::output::{self, Exit};

#[derive(Args)]
pub struct CheckContract {
    /// A JSON Schema
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl CheckContract {
    pub fn run(self) -> Result<Exit, Error> {
        let contract = FileSource::Disk.read_contract(&self.file)?;
        let (bits, records, fields) =
            (contract.count_bits(), contract.count_records().to_string(), contract.list_fields());
        let non_nullable: Vec<&str> =
            fields.iter().filter(|field| !field.can_be_unstated).map(|field| &*field.pointer).collect();
        let format_pointer = |pointer: &str| if pointer.is_empty() { "the record" } else { pointer }.to_owned();
        let result = json!({"bits": bits, "records": records, "fields": fields, "cannot_say_not_stated": non_nullable});
        output::print_json_or_text(self.json, &result, |_| {
            let rows = fields
                .iter()
                .map(|field| [format_pointer(&field.pointer), format!("{:.1}", field.bits), field.allows.clone()]);
            let table = output::format_table([["field", "bits", "allows"].map(String::from)].into_iter().chain(rows));
            let records = if records.len() > 15 { format!("about 10^{}", records.len() - 1) } else { records };
            let mut text = format!("{table}\n\n{bits:.1} bits: a document can choose one of {records} records.");
            if !non_nullable.is_empty() {
                text += &format!(
                    "\nnote: no way to say \"not stated\" in {}, so a silent document gets a made-up value\nhelp: allow null",
                    escape(&Vec::from_iter(non_nullable.iter().map(|pointer| format_pointer(pointer))).join(", "))
                );
            }
            text
        })?;
        Ok(Exit::Done)
    }
}
