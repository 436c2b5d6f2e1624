//! Reads files sequentially through the library: `read_many BASE_URL FILE...`

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Report {
    shipments: u16,
    delayed: u8,
    status: Status,
    injuries: Option<bool>,
}

#[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Status {
    Normal,
    Degraded,
    Halted,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    arrowslit::enter();
    let mut arguments = std::env::args().skip(1);
    let model =
        arrowslit::ModelChoice { base_url: arguments.next(), model: Some("scripted".into()), ..Default::default() };
    let extractor = arrowslit::Extractor::<Report>::start(&model)?;
    for file in arguments {
        let Report { shipments, delayed, status, injuries } = extractor.read(file)?;
        println!("{shipments} {delayed} {status:?} {injuries:?}");
    }
    Ok(())
}
