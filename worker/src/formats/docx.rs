//! Extracts the text of a Word document, with all tracked changes accepted.

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

use super::ParseError;
use super::layout::TextLayout;
use super::ooxml::{Archive, get_attribute, is_true, make_damaged_error, read_part};
use super::visible_text::{MIN_TEXT_CHARACTERS, NOT_READ_PREFIX, count_visible_characters};

/// The name prefixes of the parts that contain text, in output order.
const TEXT_PART_PREFIXES: [&str; 6] =
    ["word/header", "word/document", "word/footnotes", "word/endnotes", "word/comments", "word/footer"];

/// Elements whose content is skipped. `del` and `moveFrom` are tracked deletions, `Fallback` duplicates a text box for
/// older readers, `pPr` contains tab stops that are not tab characters, and `*PrChange` contains former properties.
const SKIPPED_ELEMENTS: [&str; 7] = ["del", "moveFrom", "Fallback", "pPr", "rPrChange", "tcPrChange", "trPrChange"];

pub fn extract_text(archive: &mut Archive) -> Result<String, ParseError> {
    let mut names: Vec<String> = archive.file_names().flatten().map(String::from).collect();
    names.sort();
    let mut parser = DocxParser::default();
    for prefix in TEXT_PART_PREFIXES {
        for name in names.iter().filter(|name| name.starts_with(prefix) && name.ends_with(".xml")) {
            parser.parse_part(&read_part(archive, name)?)?;
        }
    }
    if parser.has_unparsed_content && parser.visible_character_count < MIN_TEXT_CHARACTERS {
        return Err(ParseError::EmbeddedContentOnly);
    }
    Ok(parser.layout.into_text())
}

#[derive(Default)]
struct DocxParser {
    layout: TextLayout,
    run: Run,
    is_checked: bool,
    /// Excludes whitespace and placeholders.
    visible_character_count: usize,
    has_unparsed_content: bool,
}

/// The state of a run: a span of text with uniform formatting.
#[derive(Default)]
struct Run {
    in_text: bool,
    is_strikethrough: bool,
}

impl DocxParser {
    fn parse_part(&mut self, xml: &str) -> Result<(), ParseError> {
        let mut reader = Reader::from_str(xml);
        reader.config_mut().expand_empty_elements = true;
        let mut depth = 0_usize;
        loop {
            match reader.read_event().map_err(make_damaged_error)? {
                Event::Start(element) if SKIPPED_ELEMENTS.contains(&element.local_name().as_ref()) => {
                    reader.read_to_end(element.name()).map_err(make_damaged_error)?;
                }
                Event::Start(element) => {
                    depth += 1;
                    self.handle_start_tag(&element)?;
                }
                Event::End(element) => {
                    depth -= 1;
                    self.handle_end_tag(element.local_name().as_ref())?;
                }
                Event::Text(text) if self.run.in_text => self.push_run_text(&text)?,
                Event::CData(text) if self.run.in_text => self.push_run_text(&text)?,
                Event::GeneralRef(name) if self.run.in_text => {
                    self.push_run_text(&unescape(&format!("&{};", &*name)).map_err(make_damaged_error)?)?;
                }
                Event::Eof if depth > 0 => return Err(make_damaged_error("an XML part is truncated")),
                Event::Eof => return Ok(()),
                _ => {}
            }
        }
    }

    fn handle_start_tag(&mut self, element: &BytesStart) -> Result<(), ParseError> {
        let get_value = || get_attribute(element, "val");
        let is_set = || get_value().is_none_or(|value| is_true(&value));
        match element.local_name().as_ref() {
            "altChunk" => {
                return Err(make_damaged_error("it has an altChunk, an embedded document that only Word can merge"));
            }
            "r" => self.run = Run::default(),
            "strike" | "dstrike" => self.run.is_strikethrough |= is_set(),
            "t" => self.mark_text_boundary(true)?,
            "p" | "br" | "cr" => self.layout.break_paragraph(),
            "tbl" => self.layout.start_table(),
            "tr" => self.layout.start_row(),
            "tc" => self.layout.start_cell(),
            "gridSpan" => self.layout.merge_cells(get_value().and_then(|columns| columns.parse().ok()).unwrap_or(1), 1),
            "tab" | "ptab" => self.layout.push_text(" ")?,
            // Separates 12 from a superscript 50, which would otherwise be extracted as 1250.
            "vertAlign" if get_value().as_deref() == Some("superscript") => self.layout.push_text(" ")?,
            "position" if get_value().is_some_and(|offset| !offset.starts_with(['0', '-'])) => {
                self.layout.push_text(" ")?
            }
            "noBreakHyphen" => self.layout.push_text("-")?,
            // A glyph of a symbol font, such as a check mark, has no Unicode mapping.
            "sym" => self.layout.push_text("\u{fffd}")?,
            "checkBox" => self.is_checked = false,
            "default" | "checked" => self.is_checked = is_set(),
            "blip" | "imagedata" => self.push_placeholder("picture")?,
            "chart" => self.push_placeholder("chart")?,
            "OLEObject" => self.push_placeholder("embedded file")?,
            _ => {}
        }
        Ok(())
    }

    fn handle_end_tag(&mut self, name: &str) -> Result<(), ParseError> {
        match name {
            "t" => self.mark_text_boundary(false)?,
            "p" => self.layout.break_paragraph(),
            "tbl" => self.layout.end_table(),
            "checkBox" => self.layout.push_checkbox(self.is_checked)?,
            _ => {}
        }
        Ok(())
    }

    fn mark_text_boundary(&mut self, is_start: bool) -> Result<(), ParseError> {
        self.run.in_text = is_start;
        if self.run.is_strikethrough { self.layout.mark_strikethrough(is_start) } else { Ok(()) }
    }

    fn push_run_text(&mut self, text: &str) -> Result<(), ParseError> {
        self.visible_character_count += count_visible_characters(text);
        self.layout.push_text(text)
    }

    fn push_placeholder(&mut self, content_type: &str) -> Result<(), ParseError> {
        self.has_unparsed_content = true;
        self.layout.push_text(&format!(" {NOT_READ_PREFIX}{content_type}] "))
    }
}
