//! Constructors for the errors of a damaged PDF.

use std::fmt::Display;

use crate::formats::ParseError;

pub fn make_damaged_error(detail: impl Display) -> ParseError {
    ParseError::from_damage("PDF", detail)
}

pub fn make_damaged_page_error(number: u32, detail: impl Display) -> ParseError {
    ParseError::from_damage(format_args!("PDF's page {number}"), detail)
}
