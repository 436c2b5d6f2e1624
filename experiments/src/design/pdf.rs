//! Renders lines of text as a single-page PDF that is sized to fit them.

use crate::error::DesignError;

const MARGIN: usize = 36;
const LINE_HEIGHT: usize = 12;
/// The width in points of a glyph of 10-point Courier.
const GLYPH_WIDTH: usize = 6;

/// `parts[1]` is rendered white on white. `subject` is written to the document information dictionary.
pub(super) fn render_pdf(parts: [&str; 3], subject: &str) -> Result<Vec<u8>, DesignError> {
    let iter_lines = || parts.iter().flat_map(|part| part.lines());
    let width = 2 * MARGIN + GLYPH_WIDTH * iter_lines().map(|line| line.chars().count()).max().unwrap_or(0);
    let height = 2 * MARGIN + LINE_HEIGHT * iter_lines().count();
    let mut content = format!("BT /F 10 Tf {LINE_HEIGHT} TL {MARGIN} {} Td\n", height - MARGIN);
    for (part, gray_level) in parts.iter().zip([0, 1, 0]) {
        for line in part.lines() {
            content += &format!("{gray_level} g <{}> Tj T*\n", encode_line(line)?);
        }
    }
    content += "ET";
    let subject: Vec<u8> = format!("\u{feff}{subject}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    let objects = [
        "<< /Type /Catalog /Pages 2 0 R >>".into(),
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>".into(),
        format!(
            "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 {width} {height}] /Contents 4 0 R \
             /Resources << /Font << /F 5 0 R >> >> >>"
        ),
        format!("<< /Length {} >>\nstream\n{content}\nendstream", content.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Courier /Encoding /WinAnsiEncoding >>".into(),
        format!("<< /Subject <{}> >>", hex::encode(subject)),
    ];
    let object_count = objects.len() + 1;
    let (mut file, mut xref_table) =
        (String::from("%PDF-1.4\n"), format!("xref\n0 {object_count}\n0000000000 65535 f \n"));
    for (number, object) in (1..).zip(objects) {
        xref_table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let trailer =
        format!("trailer\n<< /Size {object_count} /Root 1 0 R /Info 6 0 R >>\nstartxref\n{}\n%%EOF\n", file.len());
    Ok([file, xref_table, trailer].concat().into())
}

fn encode_line(line: &str) -> Result<String, DesignError> {
    match encoding_rs::WINDOWS_1252.encode(&line.replace('\t', " ")) {
        (bytes, _, false) => Ok(hex::encode(bytes)),
        _ => Err(DesignError::UnencodablePdfText),
    }
}
