//! Reads several files with one model instance, and returns their quotes separately from their records:
//! `cargo run --release --example quotes -- FILE...`

use std::path::PathBuf;

use arrowslit::{Document, Extractor, ModelChoice, QuoteId, ReadError};

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Invoice {
    /// The invoice's number, as written
    number: QuoteId<24>,
    /// Whether the document says that payment is late
    overdue: bool,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    arrowslit::enter();
    let extractor = Extractor::<Invoice>::start(&ModelChoice::default())?;
    for path in std::env::args_os().skip(1).map(PathBuf::from) {
        match extractor.read_document(Document::open(&path)?) {
            Ok((invoice, quotes)) => {
                println!("for a model: {}", serde_json::to_string(&invoice)?);
                if let Some(number) = invoice.number.text(&quotes) {
                    println!("for a person: invoice {}", number.escaped());
                }
            }
            // A rejection affects one document, so continue. Any other error is fatal.
            Err(ReadError::Rejected(reason)) => eprintln!("{path:?}: {reason}"),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
