use pdf_extract::{Document, Object, Stream, dictionary};

use super::*;

/// Extracts the text of `logo.pdf` after applying `edit`.
fn extract_edited_pdf(edit: impl FnOnce(&mut Document)) -> Result<String, ParseError> {
    let mut document = Document::load_mem(&read_fixture("logo.pdf")).unwrap();
    edit(&mut document);
    let mut encoded = Vec::new();
    document.save_to(&mut encoded).unwrap();
    extract_text(&encoded, "pdf")
}

/// Extracts the text of `logo.pdf` with `content` as its page's content stream.
fn extract_content_stream(content: &str) -> Result<String, ParseError> {
    extract_edited_pdf(|document| {
        let stream = document.get_page_contents(document.get_pages()[&1])[0];
        document.set_object(stream, Stream::new(dictionary! {}, content.into()));
    })
}

#[test]
fn a_portfolio_or_dynamic_form_is_rejected() {
    let extract_with_catalog_entry =
        |key, value: Object| extract_edited_pdf(|document| document.catalog_mut().unwrap().set(key, value));
    assert_eq!(extract_with_catalog_entry("NeedsRendering", false.into()), extract_fixture("logo.pdf"));
    assert_eq!(extract_with_catalog_entry("NeedsRendering", true.into()), Err(ParseError::PlaceholderPages));
    assert_eq!(extract_with_catalog_entry("Collection", dictionary! {}.into()), Err(ParseError::PlaceholderPages));
}

#[test]
fn comments_and_every_text_operator_are_parsed() {
    let content = "% one (\n\n BT /F1 % two\n 12 Tf 14 TL (VAT \\) 20%) Tj (net) ' 0 0 (gross) \" ET\0";
    assert_eq!(extract_content_stream(content).unwrap(), "VAT ) 20%\nnet\ngross");
}

#[test]
fn a_truncated_content_stream_is_rejected() {
    assert_eq!(extract_content_stream("BT /F1 12 Tf (net) Tj ET").unwrap(), "net");
    assert!(matches!(extract_content_stream("BT /F1 12 Tf (net) Tj (gro"), Err(ParseError::Damaged { .. })));
}

#[test]
fn a_damaged_form_field_rejects_the_document() {
    let mut form = read_fixture("form.pdf");
    let value = form.windows(7).position(|window| window == b"/V (48)").unwrap();
    form[value] = b')';
    assert!(matches!(extract_text(&form, "pdf"), Err(ParseError::Damaged { .. })));
}

#[test]
fn pdfs_from_four_writers_are_read() {
    assert!(
        extract_fixture("letter.pdf")
            .unwrap()
            .starts_with("Quillmere Paper & Card\nInvoice QM-204 for the café <north>\n")
    );
    assert!(extract_fixture("letter.pdf").unwrap().ends_with("\nPay by 30 April 2026"));
    assert_eq!(
        extract_fixture("page.pdf").unwrap(),
        "Quillmere Paper & Card\nDelivered to the café on 2 April.\nCharges\n\
         Item Discount Amount\nEnvelopes €1,240.50\nTotal €1,240.50"
    );
    assert!(extract_fixture("cyrillic.pdf").unwrap().starts_with("Core café £5\nСчёт €12 office"));
    assert_eq!(extract_fixture("form.pdf").unwrap(), "Order form\nQuantity: 48");
}

#[test]
fn a_page_drawn_over_another_keeps_its_own_fonts() {
    let both = format!("{}\n{}", extract_fixture("page.pdf").unwrap(), extract_fixture("letter.pdf").unwrap());
    assert_eq!(extract_fixture("overlaid.pdf").unwrap(), both);
}

#[test]
fn a_pdf_is_rejected_as_encrypted_only_if_it_needs_a_password_to_open() {
    assert_eq!(extract_fixture("owner-password.pdf").unwrap(), extract_fixture("page.pdf").unwrap());
    assert_eq!(extract_fixture("packed.pdf").unwrap(), extract_fixture("letter.pdf").unwrap());
    assert_eq!(extract_fixture("locked.pdf"), Err(ParseError::Encrypted));
}

#[test]
fn one_scanned_page_rejects_the_document() {
    assert_eq!(extract_fixture("scan.pdf"), Err(ParseError::Scanned { page: 1 }));
    assert_eq!(extract_fixture("part-scan.pdf"), Err(ParseError::Scanned { page: 2 }));
}

#[test]
fn a_scan_with_only_a_text_stamp_is_rejected() {
    assert_eq!(extract_fixture("logo.pdf").unwrap(), "Received 2 April 2026");
    assert!(extract_fixture("letterhead.pdf").unwrap().ends_with("due by 30 April 2026."));
    assert_eq!(extract_fixture("stamped-scan.pdf"), Err(ParseError::Scanned { page: 1 }));
}

#[test]
fn a_font_with_no_unicode_table_is_rejected() {
    assert_eq!(extract_fixture("unmapped.pdf"), Err(ParseError::UnmappedFont { page: 1 }));
}

#[test]
fn a_byte_order_mark_or_padding_around_a_pdf_is_ignored() {
    let padded = [&b"\xef\xbb\xbf"[..], &read_fixture("letter.pdf"), &[0; 4096]].concat();
    assert_eq!(extract_text(&padded, "").unwrap(), extract_fixture("letter.pdf").unwrap());
}

#[test]
fn a_pdf_bomb_is_rejected() {
    assert_eq!(extract_fixture("bomb.pdf"), Err(ParseError::InflateLimitExceeded));
}
