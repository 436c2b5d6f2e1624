//! Extracts the complete text of a document, or returns an error. Partial text is never returned.

mod docx;
mod error;
mod html;
mod layout;
mod limits;
mod mail;
mod office;
mod ooxml;
mod panic;
mod pdf;
mod plain;
mod visible_text;
mod xlsx;

pub use error::ParseError;
use error::check_text_length;
pub use limits::MAX_FILE_BYTES;
use panic::catch_parser_panic;
use schemas::worker::MailHeader;

/// Lists the file extensions of the supported formats.
pub fn list_extensions() -> impl Iterator<Item = &'static str> {
    ["pdf", "docx", "xlsx", "eml", "html", "htm", "xhtml"].into_iter().chain(plain::EXTENSIONS)
}

/// Extracts the text of a document. `extension` has no leading dot, and is empty if the file has none.
pub fn extract_text(bytes: &[u8], extension: &str) -> Result<String, ParseError> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(ParseError::FileTooLarge);
    }
    catch_parser_panic(|| parse_file(bytes, extension, 0))
        .unwrap_or_else(|| Err(ParseError::from_damage("file", "the parser panicked")))
}

/// The headers of a document that [`extract_text`] has parsed as a mail. Any other document has none.
pub fn extract_headers(bytes: &[u8], extension: &str) -> Vec<(MailHeader, String)> {
    let is_mail = matches!(detect_format(bytes, extension), Some(Format::Mail));
    is_mail.then(|| catch_parser_panic(|| mail::extract_headers(bytes))?.ok()).flatten().unwrap_or_default()
}

enum Format {
    Pdf,
    Office,
    Mail,
    Html,
    Plain,
    /// Plain text, unless it proves to be binary.
    Unnamed,
}

/// A signature takes precedence over `extension`: the source of a PDF or RTF file can be valid text, but is not the text
/// that a viewer displays.
fn detect_format(bytes: &[u8], extension: &str) -> Option<Format> {
    Some(match extension.to_ascii_lowercase().as_str() {
        _ if pdf::has_signature(bytes) => Format::Pdf,
        _ if office::has_signature(bytes) => Format::Office,
        _ if bytes.starts_with(br"{\rtf") || bytes.starts_with(b"%!PS") => return None,
        "pdf" => Format::Pdf,
        "docx" | "xlsx" => Format::Office,
        "eml" => Format::Mail,
        "html" | "htm" | "xhtml" => Format::Html,
        known if plain::EXTENSIONS.contains(&known) => Format::Plain,
        _ if mail::has_signature(bytes) => Format::Mail,
        _ if html::has_signature(bytes) => Format::Html,
        "" => Format::Unnamed,
        _ => return None,
    })
}

/// `depth` is the number of mail parts that enclose `bytes`.
fn parse_file(bytes: &[u8], extension: &str, depth: usize) -> Result<String, ParseError> {
    if bytes.trim_ascii().is_empty() {
        return Err(ParseError::Empty);
    }
    let text = match detect_format(bytes, extension).ok_or(ParseError::UnsupportedType)? {
        Format::Pdf => pdf::extract_text(bytes),
        Format::Office => office::extract_text(bytes),
        Format::Mail => mail::extract_text(bytes, mail::Context { depth, parse_attachment: parse_file }),
        Format::Html => html::extract_text(bytes),
        Format::Plain => plain::extract_text(bytes),
        Format::Unnamed => {
            plain::extract_text(bytes).ok().filter(|text| !plain::is_binary(text)).ok_or(ParseError::UnsupportedType)
        }
    }?;
    check_text_length(text.len())?;
    if text.trim().is_empty() { Err(ParseError::Empty) } else { Ok(text) }
}
