//! Access to the ZIP archive and XML parts of a .docx or .xlsx file.

use std::fmt::Display;
use std::io::{Cursor, Read};

use quick_xml::events::BytesStart;
use zip::ZipArchive;

use super::{ParseError, plain};

pub type Archive<'a> = ZipArchive<Cursor<&'a [u8]>>;

pub fn read_part(archive: &mut Archive, name: &str) -> Result<String, ParseError> {
    let mut xml = Vec::new();
    archive.by_name(name).map_err(make_damaged_error)?.read_to_end(&mut xml).map_err(make_damaged_error)?;
    plain::extract_text(&xml).map_err(|_| make_damaged_error("an XML part is not valid UTF-8 or UTF-16"))
}

pub fn get_attribute(element: &BytesStart, name: &str) -> Option<String> {
    let found = element.attributes().flatten().find(|attribute| attribute.key.local_name().as_ref() == name)?;
    Some(found.value.into_owned())
}

pub fn is_true(value: &str) -> bool {
    matches!(value, "1" | "true" | "on")
}

pub fn make_damaged_error(detail: impl Display) -> ParseError {
    ParseError::from_damage("Office file", detail)
}
