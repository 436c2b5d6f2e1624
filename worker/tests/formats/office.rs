use std::io::{Cursor, Write};

use zip::write::{SimpleFileOptions, ZipWriter};

use super::*;

fn extract_docx_body(body: &str) -> Result<String, ParseError> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("word/document.xml", SimpleFileOptions::default()).unwrap();
    write!(archive, "<w:document><w:body>{body}</w:body></w:document>").unwrap();
    extract_text(archive.finish().unwrap().get_ref(), "docx")
}

fn make_run_xml(properties: &str, content: &str) -> String {
    format!("<w:r><w:rPr>{properties}</w:rPr><w:t>{content}</w:t></w:r>")
}

#[test]
fn strikethrough_and_superscript_digits_are_separated_from_an_amount() {
    let runs = [
        make_run_xml("<w:strike/>", "90"),
        make_run_xml(r#"<w:strike w:val="0"/>"#, "1"),
        make_run_xml("<w:rPrChange><w:rPr><w:strike/></w:rPr></w:rPrChange>", "2"),
        make_run_xml(r#"<w:vertAlign w:val="superscript"/>"#, "50"),
        make_run_xml(r#"<w:position w:val="8"/>"#, "7"),
        make_run_xml(r#"<w:position w:val="0"/>"#, "5"),
    ];
    assert_eq!(extract_docx_body(&runs.concat()).unwrap(), "[Struck out: 90] 12 50 75");
}

#[test]
fn checkbox_states_in_a_word_file_are_extracted() {
    let checkbox_states =
        [r#"<w:default w:val="0"/><w:checked/>"#, r#"<w:default w:val="1"/><w:checked w:val="0"/>"#, ""];
    let body =
        checkbox_states.map(|state| format!("<w:checkBox>{state}</w:checkBox>{}", make_run_xml("", "paid"))).concat();
    assert_eq!(extract_docx_body(&(body + r#"<w:sym w:char="F0FC"/>"#)).unwrap(), "[x] paid [ ] paid [ ] paid\u{fffd}");
}

#[test]
fn a_merged_cell_in_a_word_file_keeps_the_next_in_its_column() {
    let row = format!(
        r#"<w:tc><w:gridSpan w:val="2"/>{}</w:tc><w:tc>{}</w:tc>"#,
        make_run_xml("", "Total"),
        make_run_xml("", "9")
    );
    assert_eq!(extract_docx_body(&format!("<w:tbl><w:tr>{row}</w:tr></w:tbl>")).unwrap(), "Total | | 9");
}

#[test]
fn an_image_in_a_word_file_gets_a_placeholder_and_requires_80_characters_of_text() {
    let extract_with_image =
        |character_count| extract_docx_body(&format!("<a:blip/>{}", make_run_xml("", &"x".repeat(character_count))));
    assert!(extract_with_image(80).unwrap().starts_with("[Not read: picture] x"));
    assert_eq!(extract_with_image(79), Err(ParseError::EmbeddedContentOnly));
}

#[test]
fn a_word_file_is_read_with_its_notes_and_without_its_deletions() {
    assert_eq!(
        extract_fixture("letter.docx").unwrap().replace('\u{a0}', " "),
        "Quillmere Paper & Card\nInvoice QM-204 for the café <north>\nItem | Discount | Amount\n\
         Envelopes | | 1,240.50\nTotal: €1,240.50\nPay by 30 April 2026\nPrices include delivery.\nRegistered in Zürich"
    );
}

#[test]
fn a_table_inside_a_table_is_read() {
    assert_eq!(extract_fixture("order.docx").unwrap(), "head\nOrder\na | b\nc\n| in\nx y");
}

#[test]
fn every_sheet_is_read_with_its_dates_as_dates() {
    assert_eq!(
        extract_fixture("ledger.xlsx").unwrap(),
        "Sheet: Invoices\nItem | Discount | Amount | Due\nTea & cake | | 1240.5 | 2026-04-30\n\
         Stamps | 0.1 | 0.3 | 2026-05-01T09:30:00\nSheet: Sparse\nnear\n| far"
    );
}

#[test]
fn a_formula_with_no_cached_value_is_extracted_as_a_formula() {
    assert!(extract_fixture("uncomputed.xlsx").unwrap().contains("Stamps | 0.1 | =B3+0.2 |"));
    // XlsxWriter stored 0 as the cached value.
    assert!(extract_fixture("formats.xlsx").unwrap().contains("\n=1+2\n"));
}

#[test]
fn empty_rows_and_columns_of_a_sparse_sheet_are_omitted() {
    assert_eq!(
        extract_fixture("formats.xlsx").unwrap(),
        "Sheet: Sheet1\nx | 0.2 | 12.5 | 2026-04-02\n=1+2\n| | | | far"
    );
}

#[test]
fn an_encrypted_file_is_distinguished_from_a_legacy_one() {
    assert_eq!(extract_fixture("locked.docx"), Err(ParseError::Encrypted));
    assert_eq!(extract_fixture("letter.doc"), Err(ParseError::LegacyOffice));
}

#[test]
fn a_zip_bomb_is_rejected() {
    assert_eq!(extract_fixture("bomb.docx"), Err(ParseError::InflateLimitExceeded));
}
