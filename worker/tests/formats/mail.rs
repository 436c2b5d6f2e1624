use super::*;

const HEADERS: &str = "From: billing@quillmere.example\nMIME-Version: 1.0\n";

#[test]
fn headers_and_bodies_are_decoded_in_every_file_encoding() {
    let expected = "From: Quillmere Büro <billing@quillmere.example>\nTo: payables@customer.example\n\
        Date: Thu, 02 Apr 2026 09:30:00 +0200\nSubject: Rechnung für März\n\nGrüße aus Zürich: £1,240.50 is due.";
    let mail = String::from_utf8(read_fixture("latin1.eml")).unwrap();
    let from_mbox = format!("From billing@quillmere.example Thu Apr  2 09:30:00 2026\n{mail}");
    for encoded in [encode_variants(&mail), encode_variants(&from_mbox)].concat() {
        assert_eq!(extract_text(&encoded, "eml").unwrap(), expected);
        assert_eq!(extract_text(&encoded, "").unwrap(), expected);
    }
    assert_eq!(extract_text(Vec::from_iter(mail.lines()).join("\r").as_bytes(), "eml").unwrap(), expected);
}

#[test]
fn the_body_is_the_alternative_that_a_mail_client_displays() {
    assert!(
        extract_fixture("rich.eml").unwrap().ends_with("Subject: Statement\n\nBalance: €88.00\n\n[Not read: logo.png]")
    );
}

#[test]
fn every_attachment_is_read() {
    let mail = extract_fixture("attachments.eml").unwrap();
    for section in [
        "All attached.",
        "[Attachment: Order.PDF]\nOrder form\nQuantity: 48",
        "[Attachment: ledger.xlsx]\nSheet: Invoices",
        "[Attachment: export.csv]\nitem;amount\ncafé;12,50",
        "SUMMARY:Payment run",
        &extract_fixture("latin1.eml").unwrap(),
    ] {
        assert!(mail.contains(section), "{section}");
    }
}

#[test]
fn an_attachment_that_cannot_be_read_rejects_the_mail_and_is_named() {
    let attached = String::from_utf8(read_fixture("photo.eml")).unwrap();
    for mail in [attached.replace("attachment;", "inline;"), attached] {
        let cause = Box::new(ParseError::UnsupportedType);
        assert_eq!(
            extract_text(mail.as_bytes(), "eml"),
            Err(ParseError::Attachment { name: "invoice.png".into(), cause })
        );
    }
}

#[test]
fn an_attachment_sent_as_text_is_read_whatever_its_name() {
    let mail = format!("{HEADERS}Content-Type: text/plain; name=\"Bill 2.4.2026\"\n\nTotal 88.00");
    assert!(extract_text(mail.as_bytes(), "eml").unwrap().ends_with("[Attachment: Bill 2.4.2026]\nTotal 88.00"));
}

#[test]
fn control_characters_in_an_attachment_name_are_escaped() {
    let mail = format!("{HEADERS}Content-Type: application/x; name=\"=?utf-8?q?=1B[2J.bin?=\"\n\nx");
    let message = extract_text(mail.as_bytes(), "eml").unwrap_err().to_string();
    assert!(message.starts_with(r#"attachment "\u{1b}[2J.bin""#), "{message:?}");
}

#[test]
fn encrypted_mail_is_rejected() {
    let pgp = "Content-Type: multipart/encrypted; boundary=b\n\n--b\n\nVersion: 1\n--b--\n";
    let s_mime = "Content-Type: application/pkcs7-mime; smime-type=enveloped-data; name=smime.p7m\n\nMIAG";
    for rest in [pgp, s_mime] {
        assert_eq!(extract_text(format!("{HEADERS}{rest}").as_bytes(), "eml"), Err(ParseError::Encrypted));
    }
}

#[test]
fn parts_nested_deeper_than_the_limit_are_rejected() {
    let extract_nested = |depth| {
        let wrap_in_multipart = |inner, level| {
            format!("Content-Type: multipart/mixed; boundary={level}x\n\n--{level}x\n{inner}\n--{level}x--\n")
        };
        extract_text(format!("{HEADERS}{}", (0..depth).fold("\ncore".to_owned(), wrap_in_multipart)).as_bytes(), "eml")
    };
    assert!(extract_nested(16).unwrap().ends_with("core"));
    assert_eq!(extract_nested(17), Err(ParseError::NestingTooDeep));
}

#[test]
fn a_file_with_no_mail_headers_is_rejected() {
    assert!(matches!(extract_text(b"Total 88.00", "eml"), Err(ParseError::Damaged { .. })));
}

#[test]
fn a_mail_with_a_large_embedded_image_and_little_text_is_rejected() {
    let extract_mail = |character_count, image_bytes| {
        let (body, image) = ("x".repeat(character_count), "p".repeat(image_bytes));
        let parts = format!("--b\n\n{body}\n--b\nContent-Type: image/png\n\n{image}\n--b--\n");
        extract_text(format!("{HEADERS}Content-Type: multipart/related; boundary=b\n\n{parts}").as_bytes(), "eml")
    };
    for result in [extract_mail(80, 20_000), extract_mail(79, 2_000)] {
        assert!(result.unwrap().ends_with("x\n\n[Not read: image/png]"));
    }
    assert_eq!(extract_mail(79, 20_000), Err(ParseError::EmbeddedContentOnly));
}

#[test]
fn a_mail_over_the_parsers_part_limit_is_rejected_instead_of_truncated() {
    let parse_mail = |part_count| {
        let parts = "--b\n\nx\n".repeat(part_count);
        extract_text(format!("{HEADERS}Content-Type: multipart/mixed; boundary=b\n\n{parts}--b--\n").as_bytes(), "eml")
    };
    assert_eq!(parse_mail(9_000).unwrap().lines().filter(|line| *line == "x").count(), 9_000);
    let reason = parse_mail(10_001).unwrap_err().to_string();
    assert!(reason.contains("exceeds the parser's limit on parts"), "{reason}");
}
