//! Tests of the library's public API.

use std::path::Path;

use arrowslit::{Document, Error, Extractor, FailureKind, ModelChoice, QuoteId, ReadError, RejectionKind};
use libtest_mimic::{Arguments, Trial};
use schemars::JsonSchema;
use scripted::{Response, Server};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Invoice {
    status: Status,
    /// Days of credit
    #[schemars(range(max = 90))]
    days: Option<u8>,
    number: QuoteId<12>,
    note: Option<QuoteId<40>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    /// schemars emits a documented variant as a separate schema branch.
    Paid,
    Due,
}

const REPLY: &str = r#"{"status": "due", "days": 30, "number": "QP-12744", "note": null}"#;

fn build_model_choice(server: &Server) -> ModelChoice {
    ModelChoice { base_url: Some(server.url()), model: Some("scripted".into()), ..ModelChoice::default() }
}

fn create_text_document(text: &str) -> Document {
    Document::from_bytes(text.as_bytes(), "txt").unwrap()
}

fn a_file_is_extracted_into_a_struct() {
    let server = Server::start(|_| Response::text(REPLY));
    let invoice_path = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/invoices/inbox/quillmere-invoice.pdf");
    let invoice = Extractor::<Invoice>::start(&build_model_choice(&server)).unwrap().read(invoice_path).unwrap();
    assert_eq!(invoice, Invoice { status: Status::Due, days: Some(30), number: QuoteId(0), note: None });
    let prompt = server.received()[0].prompt();
    assert!(prompt.contains("Quillmere") && prompt.contains("Days of credit"), "{prompt}");
}

fn a_quote_is_returned_separately_from_the_struct() {
    let server = Server::start(|_| Response::text(REPLY));
    let extractor = Extractor::<Invoice>::start(&build_model_choice(&server)).unwrap();
    let (invented, quotes) = extractor.read_document(create_text_document("An invoice")).unwrap();
    assert_eq!(invented.number.text(&quotes), None);
    let (invoice, quotes) = extractor.read_document(create_text_document("Invoice QP-12744")).unwrap();
    assert_eq!(invoice.number.text(&quotes).unwrap().escaped(), "QP-12744");
    assert_eq!(serde_json::to_string(&invoice).unwrap(), r#"{"status":"due","days":30,"number":0,"note":null}"#);
}

fn a_missing_file_a_rejection_and_a_model_failure_are_distinct_errors() {
    let server = Server::start(|request| match request.user_text().contains("outage") {
        true => Response::status(500, "down"),
        false => Response::text(&REPLY.replace("QP-12744", "longer than twelve")),
    });
    let extractor = Extractor::<Invoice>::start(&build_model_choice(&server)).unwrap();
    assert!(matches!(extractor.read("no such file"), Err(ReadError::File(_))));
    let [rejected, failed] =
        ["x", "outage"].map(|text| extractor.read_document(create_text_document(text)).unwrap_err());
    assert!(matches!(rejected, ReadError::Rejected(cause) if cause.kind == RejectionKind::Malformed));
    assert!(matches!(failed, ReadError::Failed(cause) if cause.kind == FailureKind::HttpError));
}

fn threads_share_one_extractor() {
    let server = Server::start(|request| {
        Response::text(&REPLY.replace("30", if request.user_text().contains("seven days") { "7" } else { "9" }))
    });
    let extractor = &Extractor::<Invoice>::start(&build_model_choice(&server)).unwrap();
    let days = std::thread::scope(|scope| {
        let spawn_read =
            |text| scope.spawn(move || extractor.read_document(create_text_document(text)).unwrap().0.days);
        ["seven days", "nine days"].map(spawn_read).map(|thread| thread.join().unwrap())
    });
    assert_eq!(days, [Some(7), Some(9)]);
}

fn a_type_with_a_string_is_refused_with_the_field_name() {
    #[derive(Deserialize, JsonSchema)]
    struct FreeTextRecord {
        _summary: String,
    }
    let Err(error @ Error::InvalidFile { .. }) = Extractor::<FreeTextRecord>::start(&ModelChoice::default()) else {
        panic!("expected `Error::InvalidFile` for a type with a free string")
    };
    assert!(error.to_string().contains("/properties/_summary is a free string"), "{error}");
}

fn main() {
    arrowslit::enter();
    macro_rules! trials {
        ($($test:ident),*) => { vec![$(Trial::test(stringify!($test), || { $test(); Ok(()) })),*] };
    }
    let trials = trials![
        a_file_is_extracted_into_a_struct,
        a_quote_is_returned_separately_from_the_struct,
        a_missing_file_a_rejection_and_a_model_failure_are_distinct_errors,
        threads_share_one_extractor,
        a_type_with_a_string_is_refused_with_the_field_name
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
