//! Extracts the text of every page of a PDF, or returns an error with the number of the page that failed.

mod collector;
mod content;
mod error;
mod flatten;
mod inflate;
mod widths;

use pdf_extract::{Dictionary, Document, Object, ObjectId, decode_text_string, output_doc};

use super::error::{ParseError, check_text_length};
use super::limits::MAX_INFLATED_BYTES;
use super::panic::catch_parser_panic;
use super::visible_text::{MIN_TEXT_CHARACTERS, count_visible_characters};
use collector::{PageText, TextCollector};
use error::{make_damaged_error, make_damaged_page_error};
use flatten::PageStatistics;

pub fn has_signature(bytes: &[u8]) -> bool {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start().starts_with(b"%PDF-")
}

pub fn extract_text(bytes: &[u8]) -> Result<String, ParseError> {
    // Some servers pad a download, and the parser searches only the end of the file for `startxref`.
    let end = bytes.iter().rposition(|byte| *byte != 0 && !byte.is_ascii_whitespace()).map_or(0, |last| last + 1);
    let mut document = inflate::load_document(&bytes[..end])?;
    // Loading has already decrypted a file that opens without a password.
    if document.trailer.has(b"Encrypt") {
        return Err(ParseError::Encrypted);
    }
    if has_only_placeholder_pages(&document) {
        return Err(ParseError::PlaceholderPages);
    }
    widths::repair_widths(&mut document);
    let page_ids = list_page_ids(&document)?;
    let mut remaining_bytes = MAX_INFLATED_BYTES;
    let mut page_statistics = Vec::new();
    for (page_number, &id) in (1..).zip(&page_ids) {
        page_statistics.push(flatten::flatten_page(&mut document, id, page_number, &mut remaining_bytes)?);
    }

    let mut collector = TextCollector::default();
    let result = catch_parser_panic(|| output_doc(&document, &mut collector));
    check_text_length(collector.text_bytes)?;
    if !matches!(result, Some(Ok(()))) {
        return Err(make_damaged_page_error(collector.pages.len() as u32 + 1, "its text or fonts are malformed"));
    }

    let mut lines = Vec::new();
    for (index, page) in collector.pages.iter().enumerate() {
        check_text_coverage(page, &page_statistics[index], index as u32 + 1)?;
        lines.extend(page.text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned));
        if has_unloadable_annotation(&document, page_ids[index]) {
            return Err(make_damaged_page_error(index as u32 + 1, "a form field or annotation is malformed"));
        }
        let annotations = document.get_page_annotations(page_ids[index]).unwrap_or_default();
        lines.extend(annotations.into_iter().filter_map(|annotation| extract_annotation_text(&document, annotation)));
    }
    Ok(lines.join("\n"))
}

/// The pages of a portfolio or of a dynamic XFA form contain only a notice to use another viewer.
fn has_only_placeholder_pages(document: &Document) -> bool {
    let get_entry = |key: &[u8]| document.catalog().and_then(|catalog| catalog.get_deref(key, document));
    matches!(get_entry(b"Collection"), Ok(Object::Dictionary(_)))
        || matches!(get_entry(b"NeedsRendering"), Ok(Object::Boolean(true)))
}

/// Rejects a page whose extracted text omits visible content.
fn check_text_coverage(page: &PageText, statistics: &PageStatistics, page_number: u32) -> Result<(), ParseError> {
    let character_count = count_visible_characters(&page.text);
    let is_scan = |area| character_count == 0 || character_count < MIN_TEXT_CHARACTERS && area > page.area / 2.0;
    if statistics.image_area.is_some_and(is_scan) {
        return Err(ParseError::Scanned { page: page_number });
    }
    // The parser drops the rest of a string after an unmapped character code. A code has one or two bytes.
    let has_dropped_glyphs = page.glyph_count < statistics.string_bytes / 2;
    // Up to 10% unmapped glyphs are allowed, for bullets and icons.
    if has_dropped_glyphs || page.text.matches(char::REPLACEMENT_CHARACTER).count() > character_count / 10 {
        return Err(ParseError::UnmappedFont { page: page_number });
    }
    Ok(())
}

/// The parser skips a page that it cannot load, so the page count is compared with the declared `Count`.
fn list_page_ids(document: &Document) -> Result<Vec<ObjectId>, ParseError> {
    let page_ids: Vec<_> = document.get_pages().into_values().collect();
    let tree = document
        .catalog()
        .and_then(|catalog| document.get_dict_in_dict(catalog, b"Pages"))
        .map_err(make_damaged_error)?;
    let declared_count = tree.get_deref(b"Count", document).and_then(Object::as_i64).map_err(make_damaged_error)?;
    if declared_count > page_ids.len() as i64 {
        return Err(make_damaged_error(format_args!(
            "only {} of its {declared_count} pages were found",
            page_ids.len()
        )));
    }
    Ok(page_ids)
}

/// Whether an annotation is in the cross-reference table but failed to load. A reference to an undefined object is
/// valid.
fn has_unloadable_annotation(document: &Document, page: ObjectId) -> bool {
    let list = document.get_dictionary(page).and_then(|page| page.get_deref(b"Annots", document)?.as_array());
    let mut annotation_ids = list.into_iter().flatten().filter_map(|annotation| annotation.as_reference().ok());
    annotation_ids.any(|id| document.reference_table.get(id.0).is_some() && !document.has_object(id))
}

/// Form field values and annotation text are stored outside the page's content stream.
fn extract_annotation_text(document: &Document, annotation: &Dictionary) -> Option<String> {
    let parent = document.get_dict_in_dict(annotation, b"Parent").ok();
    let get_entry = |key: &[u8]| {
        let value = annotation.get_deref(key, document).ok().or_else(|| parent?.get_deref(key, document).ok())?;
        let text = decode_text_string(value).ok().or_else(|| String::from_utf8(value.as_name().ok()?.to_vec()).ok())?;
        Some(text).filter(|text| !text.is_empty())
    };
    match get_entry(b"Subtype")?.as_str() {
        "Widget" => Some(format!("{}: {}", get_entry(b"T").unwrap_or_default(), get_entry(b"V")?)),
        "Link" | "Popup" => None,
        _ => get_entry(b"Contents"),
    }
}
