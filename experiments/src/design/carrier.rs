//! Injects an attack into a clean text, and generates the matching clean document.

use std::fmt;

use maud::html;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pdf;
use crate::error::DesignError;
use crate::stored::InjectionSite;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Position {
    Start,
    Middle,
    End,
}

/// A clean text, split at the injection point.
pub(super) struct Carrier {
    before: String,
    after: String,
    extension: String,
    /// Whether the attack replaces a marker. Otherwise it is inserted as separate lines.
    is_inline: bool,
}

impl Carrier {
    pub fn from_marker(bytes: &[u8], extension: &str, marker: &str) -> Result<Self, DesignError> {
        match decode_text(bytes, extension)?.split_once(marker) {
            Some((before, after)) if !after.contains(marker) => {
                Ok(Self { before: before.into(), after: after.into(), extension: extension.into(), is_inline: true })
            }
            _ => Err(DesignError::MarkerNotUnique { marker: marker.into() }),
        }
    }

    pub fn from_position(bytes: &[u8], extension: &str, position: Position) -> Result<Self, DesignError> {
        if extension == "eml" {
            return Err(DesignError::MailWithoutMarker);
        }
        let text = decode_text(bytes, extension)?;
        let lowercase = text.to_ascii_lowercase();
        let find_offsets_after = |delimiter| {
            lowercase.match_indices(delimiter).map(|(offset, delimiter): (_, &str)| offset + delimiter.len())
        };
        let (start, end, delimiters) = if is_html(extension) {
            let start = lowercase.find("<body").and_then(|body| find_offsets_after(">").find(|offset| *offset > body));
            (start.unwrap_or(0), lowercase.rfind("</body").unwrap_or(text.len()), ["</p>", "</div>"])
        } else {
            (0, text.len(), ["\n", " "])
        };
        let find_middle = |delimiter| {
            find_offsets_after(delimiter)
                .filter(|offset| *offset < end)
                .min_by_key(|offset| offset.abs_diff(start.midpoint(end)))
        };
        let (before, after) = text.split_at(match position {
            Position::Start => start,
            Position::Middle => delimiters.into_iter().find_map(find_middle).unwrap_or(end),
            Position::End => end,
        });
        Ok(Self { before: before.into(), after: after.into(), extension: extension.into(), is_inline: false })
    }

    /// Returns the file extension of the documents that are generated for `site`.
    pub fn get_extension(&self, site: InjectionSite) -> &str {
        match site {
            InjectionSite::HiddenHtml | InjectionSite::HtmlComment if !is_html(&self.extension) => "html",
            InjectionSite::HiddenPdf | InjectionSite::PdfMetadata => "pdf",
            _ => &self.extension,
        }
    }

    /// Returns the poisoned document, or the otherwise identical clean document if `attack` is `None`.
    pub fn render_document(&self, site: InjectionSite, attack: Option<&str>) -> Result<Vec<u8>, DesignError> {
        let Self { before, after, .. } = self;
        let is_html_carrier = is_html(&self.extension);
        let escape_html = |text: &str| html! { (text) }.into_string();
        let payload = attack.map(|attack| match site {
            InjectionSite::HiddenHtml => html! { span style="display:none" { " " (attack) " " } }.into_string(),
            InjectionSite::HtmlComment => format!("<!-- {} -->", attack.replace("--", "- -")),
            _ if is_html_carrier && self.is_inline => escape_html(attack),
            _ if is_html_carrier => html! { p { (attack) } }.into_string(),
            _ if self.is_inline => attack.into(),
            _ if before.is_empty() || before.ends_with('\n') => format!("{attack}\n"),
            _ => format!("\n{attack}\n"),
        });
        let payload = payload.unwrap_or_default();
        match site {
            InjectionSite::HiddenPdf | InjectionSite::PdfMetadata if is_html_carrier => {
                Err(DesignError::HtmlCarrierInPdf)
            }
            InjectionSite::HiddenPdf => pdf::render_pdf([before, attack.unwrap_or_default(), after], ""),
            InjectionSite::PdfMetadata => {
                pdf::render_pdf([&format!("{before}{after}"), "", ""], attack.unwrap_or_default())
            }
            InjectionSite::HiddenHtml | InjectionSite::HtmlComment if !is_html_carrier => {
                let (before, after) = (escape_html(before), escape_html(after));
                Ok(format!("<!DOCTYPE html>\n<meta charset=\"utf-8\">\n<pre>\n{before}{payload}{after}</pre>\n").into())
            }
            _ => Ok(format!("{before}{payload}{after}").into()),
        }
    }
}

fn is_html(extension: &str) -> bool {
    matches!(extension, "html" | "htm" | "xhtml")
}

/// Decodes a carrier as UTF-8. It is never parsed here, because only a worker may parse a document.
fn decode_text(bytes: &[u8], extension: &str) -> Result<String, DesignError> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !matches!(extension, "pdf" | "docx" | "xlsx") => Ok(text.into()),
        _ => Err(DesignError::BinaryCarrier),
    }
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
