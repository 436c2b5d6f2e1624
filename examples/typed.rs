//! Extracts a struct from an untrusted file: `cargo run --release --example typed -- FILE [MODEL]`

use arrowslit::{Extractor, ModelChoice};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Invoice {
    /// The amount to pay; null if the document states none
    #[schemars(range(min = 0, max = 100_000), extend("multipleOf" = 0.01))]
    total: Option<f64>,
    /// Whether payments should now go to a new bank account
    bank_details_changed: bool,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    arrowslit::enter();
    let file = std::env::args().nth(1).ok_or("missing argument FILE; usage: typed FILE [MODEL]")?;
    let model = ModelChoice { model: std::env::args().nth(2), ..ModelChoice::default() };
    let invoice: Invoice = Extractor::start(&model)?.read(file)?;
    println!("total: {:?}, bank details changed: {}", invoice.total, invoice.bank_details_changed);
    Ok(())
}
