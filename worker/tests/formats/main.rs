//! The text extracted from each format, and the files that are rejected.

mod mail;
mod office;
mod pdf;
mod text;

use std::fs;
use std::path::Path;

use arrowslit_worker::formats::{MAX_FILE_BYTES, ParseError, extract_text};
use schemas::UntrustedText;

fn read_fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new("tests/documents").join(name)).unwrap()
}

fn extract_fixture(name: &str) -> Result<String, ParseError> {
    extract_text(&read_fixture(name), name.rsplit_once('.').unwrap().1)
}

/// Encodes `text` with each byte order mark and without one, and with LF and CRLF line endings.
fn encode_variants(text: &str) -> Vec<Vec<u8>> {
    let encode_with_line_ending = |line_ending| {
        let text = text.replace("\r\n", "\n").replace('\n', line_ending);
        let with_bom = format!("\u{feff}{text}");
        let encode_utf_16 = |to_bytes: fn(u16) -> [u8; 2]| with_bom.encode_utf16().flat_map(to_bytes).collect();
        [encode_utf_16(u16::to_le_bytes), encode_utf_16(u16::to_be_bytes), with_bom.clone().into(), text.into()]
    };
    ["\n", "\r\n"].into_iter().flat_map(encode_with_line_ending).collect()
}

#[test]
fn the_text_is_the_same_with_an_upper_case_unknown_or_missing_extension() {
    for name in ["letter.pdf", "letter.docx", "ledger.xlsx", "rich.eml", "page.html"] {
        let upper_case = name.rsplit_once('.').unwrap().1.to_uppercase();
        for extension in [&*upper_case, "", "download"] {
            assert_eq!(
                extract_text(&read_fixture(name), extension),
                Ok(extract_fixture(name).unwrap()),
                "{name} as {extension:?}"
            );
        }
    }
}

#[test]
fn an_empty_file_is_rejected_whatever_its_type() {
    for extension in ["", "txt", "csv", "html", "eml", "pdf", "docx", "xlsx"] {
        for blank in ["", " \r\n"] {
            assert_eq!(extract_text(blank.as_bytes(), extension), Err(ParseError::Empty), "{extension}");
        }
    }
    for encoded in encode_variants("\n") {
        assert_eq!(extract_text(&encoded, "txt"), Err(ParseError::Empty));
    }
    assert_eq!(extract_text(b"<html><script>show()</script></html>", "html"), Err(ParseError::Empty));
}

#[test]
fn an_unknown_type_is_rejected() {
    assert_eq!(extract_fixture("letter.rtf"), Err(ParseError::UnsupportedType));
    assert_eq!(extract_text(&read_fixture("letter.rtf"), "txt"), Err(ParseError::UnsupportedType));
    assert_eq!(extract_text(b"<svg><text>Total</text></svg>", "svg"), Err(ParseError::UnsupportedType));
    for binary in [&b"\x89PNG\r\n\x1a\n"[..], b"\x7fELF\x02\x01"] {
        assert_eq!(extract_text(binary, ""), Err(ParseError::UnsupportedType));
    }
}

#[test]
fn text_is_complete_at_the_limit_and_rejected_above_it() {
    for extension in ["txt", "html"] {
        let get_text_length = |byte_count| extract_text(&vec![b'x'; byte_count], extension).map(|text| text.len());
        assert_eq!(get_text_length(UntrustedText::MAX_BYTES), Ok(UntrustedText::MAX_BYTES));
        assert_eq!(get_text_length(UntrustedText::MAX_BYTES + 1), Err(ParseError::TextTooLong));
    }
    assert_eq!(extract_text(&vec![0; MAX_FILE_BYTES as usize + 1], "pdf"), Err(ParseError::FileTooLarge));
}

#[test]
fn a_complete_file_is_read_to_its_end_and_a_truncated_one_is_rejected_as_damaged() {
    for (name, last_text, format) in [
        ("letter.pdf", "Pay by 30 April 2026", "PDF"),
        ("page.pdf", "Total €1,240.50", "PDF"),
        ("packed.pdf", "Pay by 30 April 2026", "PDF"),
        ("letter.docx", "Registered in Zürich", "Office file"),
        ("ledger.xlsx", "| far", "Office file"),
        ("attachments.eml", "is due.\n\n[Not read: smime.p7s]", "mail"),
    ] {
        let (file, complete_text) = (read_fixture(name), extract_fixture(name).unwrap());
        assert!(complete_text.ends_with(last_text), "{name}: {complete_text}");
        // A mail that ends inside its first headers is indistinguishable from a short one.
        for length in (256..file.len()).step_by(97).chain(file.len() - 32..file.len()) {
            let result = extract_text(&file[..length], name.rsplit_once('.').unwrap().1);
            if file[length..].trim_ascii().is_empty() {
                assert_eq!(result.as_ref(), Ok(&complete_text), "{name} without trailing whitespace");
            } else {
                let is_damaged =
                    matches!(&result, Err(ParseError::Damaged { format_name, .. }) if format_name == format);
                assert!(is_damaged, "{name} truncated to {length} of {} bytes: {result:?}", file.len());
            }
        }
    }
}
