//! The errors of text extraction.

use std::fmt::Display;

use schemas::{TooLong, UntrustedText, escape};

use super::limits::{MAX_DEPTH, MAX_FILE_BYTES, MAX_INFLATED_BYTES};

/// Text extraction failed. Displayed as the cause and the fix on one line. For the operator only: it may quote the
/// document.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("the document contains no text; check that the file is complete, and run OCR on it if it is an image")]
    Empty,
    #[error("the file is larger than the limit of {} MiB; split the document", MAX_FILE_BYTES >> 20)]
    FileTooLarge,
    #[error("{}", TooLong)]
    TextTooLong,
    #[error("the decompressed file exceeds the limit of {} MiB, as a zip bomb does; split it if it is legitimate", MAX_INFLATED_BYTES >> 20)]
    InflateLimitExceeded,
    #[error(
        "the document's parts are nested more than {MAX_DEPTH} levels deep; save the relevant part as a separate file"
    )]
    NestingTooDeep,
    #[error(
        "the file's type is not supported; convert it to .txt (in UTF-8), .html, .eml, .pdf, .docx or .xlsx, by OCR if it is an image"
    )]
    UnsupportedType,
    #[error("the file is in an older Office format (.doc, .xls, .msg); save it as .docx, .xlsx or .eml")]
    LegacyOffice,
    #[error("the text is not valid UTF-8, or UTF-16 with a byte order mark; save it as UTF-8")]
    InvalidEncoding,
    #[error("the document is encrypted; open it with its password or key and save an unprotected copy")]
    Encrypted,
    #[error("page {page} is an image with little or no text to extract, as in a scan; run OCR on the PDF first")]
    Scanned { page: u32 },
    #[error("page {page} has a font with no Unicode mapping; run OCR on the PDF first")]
    UnmappedFont { page: u32 },
    #[error("the PDF is a portfolio or a dynamic form, whose pages are only placeholders; print its contents to PDF")]
    PlaceholderPages,
    #[error(
        "the document is an embedded image or file with little or no text; save that separately, and run OCR if needed"
    )]
    EmbeddedContentOnly,
    #[error("the {format_name} cannot be read ({detail}); get a fresh copy, or open it and save it again")]
    Damaged { format_name: String, detail: String },
    #[error("attachment \"{name}\": {cause}")]
    Attachment { name: String, cause: Box<ParseError> },
}

impl ParseError {
    pub(super) fn from_damage(format_name: impl Display, detail: impl Display) -> Self {
        Self::Damaged { format_name: format_name.to_string(), detail: sanitize_excerpt(&detail.to_string()) }
    }

    pub(super) fn wrap_in_attachment(self, name: &str) -> Self {
        Self::Attachment { name: sanitize_excerpt(name), cause: Box::new(self) }
    }
}

pub fn check_text_length(text_bytes: usize) -> Result<(), ParseError> {
    if text_bytes > UntrustedText::MAX_BYTES { Err(ParseError::TextTooLong) } else { Ok(()) }
}

/// Truncates text from the document to 120 characters, and escapes it to one line.
fn sanitize_excerpt(untrusted_text: &str) -> String {
    escape(&untrusted_text.chars().take(120).collect::<String>())
}
