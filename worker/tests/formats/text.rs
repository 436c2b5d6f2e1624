use super::*;

#[test]
fn text_is_the_same_in_every_encoding_and_line_ending() {
    let expected = "item;amount\ncafé 請求書;€12,50\n";
    for encoded in encode_variants(expected) {
        for extension in ["txt", "TXT", "md", "csv", "json", ""] {
            assert_eq!(extract_text(&encoded, extension).unwrap(), expected);
        }
    }
}

#[test]
fn a_csv_file_that_libreoffice_saved_as_utf_16_is_read() {
    assert!(extract_fixture("ledger.csv").unwrap().starts_with("Item,Discount,Amount,Due\nTea & cake,,1240.5,"));
}

#[test]
fn text_in_another_encoding_is_rejected_and_not_guessed() {
    for without_bom in [&b"\xa3 12"[..], b"1\x002\x00"] {
        assert_eq!(extract_text(without_bom, "csv"), Err(ParseError::InvalidEncoding));
    }
}

#[test]
fn html_keeps_rows_and_hidden_text_and_drops_scripts_and_styles() {
    let expected = "Invoice QM-206\nQuillmere Paper & Card\nDelivered to the café on 2 April.\nCharges\n\
        Item | Discount | Amount\nEnvelopes | | €1,240.50\nTotal | | €1,240.50\nHidden from the eye";
    for encoded in encode_variants(&String::from_utf8(read_fixture("page.html")).unwrap()) {
        assert_eq!(extract_text(&encoded, "html").unwrap(), expected);
        assert_eq!(extract_text(&encoded, "").unwrap(), expected);
    }
}

#[test]
fn html_is_read_in_the_charset_that_it_declares() {
    let page = b"<meta http-equiv=Content-Type content=\"text/html; charset=windows-1252\"><p>\x80 12";
    assert_eq!(extract_text(page, "htm").unwrap(), "€ 12");
    assert_eq!(extract_text(b"<p>\x80 12", "htm"), Err(ParseError::InvalidEncoding));
}

#[test]
fn deeply_nested_html_is_read() {
    assert_eq!(extract_text(format!("{}deep", "<div>".repeat(100_000)).as_bytes(), "html").unwrap(), "deep");
}

#[test]
fn merged_cells_in_html_keep_other_cells_in_their_columns() {
    let page = "<table><tr><th rowspan=2>Item<th colspan=2>Price<th>Due<tr><td>net<td>gross<td>day\
        <tr><td colspan=3>Total<td>9</table><table><tr><td colspan=4000000000 rowspan=9>a</table><table><tr><td>b</table>";
    assert_eq!(
        extract_text(page.as_bytes(), "html").unwrap(),
        "Item | Price | | Due\n| net | gross | day\nTotal | | | 9\na\nb"
    );
}

#[test]
fn strikethrough_and_selected_inputs_in_html_are_marked() {
    let page = "<s>90</s>80<p><input type=RADIO value=paid><input type=checkbox checked>late\
        <select><option>EUR<option selected>GBP</select>";
    assert_eq!(
        extract_text(page.as_bytes(), "html").unwrap(),
        "[Struck out: 90] 80\n[ ] paid [x] late\n[ ] EUR\n[x] GBP"
    );
}
