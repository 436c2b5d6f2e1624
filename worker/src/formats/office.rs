//! Validates the container of an Office file, and dispatches to the parser for its content.

use std::io::{self, Cursor, Read};

use zip::ZipArchive;

use super::limits::MAX_INFLATED_BYTES;
use super::ooxml::{Archive, make_damaged_error, read_part};
use super::{ParseError, docx, xlsx};

const WORKBOOK_PART: &str = "xl/workbook.xml";
const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
/// The container of the legacy formats, and of password-protected .docx and .xlsx files.
const COMPOUND_FILE_SIGNATURE: &[u8] = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1";

pub fn has_signature(bytes: &[u8]) -> bool {
    bytes.starts_with(ZIP_SIGNATURE) || bytes.starts_with(COMPOUND_FILE_SIGNATURE)
}

pub fn extract_text(bytes: &[u8]) -> Result<String, ParseError> {
    if bytes.starts_with(COMPOUND_FILE_SIGNATURE) {
        let is_encrypted =
            cfb::CompoundFile::open(Cursor::new(bytes)).is_ok_and(|file| file.exists("EncryptedPackage"));
        return Err(if is_encrypted { ParseError::Encrypted } else { ParseError::LegacyOffice });
    }
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(make_damaged_error)?;
    let has_entry = |prefix: &[u8]| archive.file_names_raw().any(|name| name.starts_with(prefix));
    if has_entry(b"word/document") {
        check_inflated_size(&mut archive)?;
        docx::extract_text(&mut archive)
    } else if has_entry(WORKBOOK_PART.as_bytes()) {
        check_inflated_size(&mut archive)?;
        xlsx::extract_text(bytes, &read_part(&mut archive, WORKBOOK_PART)?)
    } else {
        Err(ParseError::UnsupportedType)
    }
}

/// Decompresses every entry once, since the sizes that an archive declares are untrusted.
fn check_inflated_size(archive: &mut Archive) -> Result<(), ParseError> {
    let mut remaining_bytes = MAX_INFLATED_BYTES;
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(make_damaged_error)?;
        let size = io::copy(&mut entry.take(remaining_bytes + 1), &mut io::sink()).map_err(make_damaged_error)?;
        remaining_bytes = remaining_bytes.checked_sub(size).ok_or(ParseError::InflateLimitExceeded)?;
    }
    Ok(())
}
