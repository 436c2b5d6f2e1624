//! Extracts text from the token stream of an HTML document. No tree is built, so nesting uses no memory and misnested
//! text is kept.

use std::cell::RefCell;

use encoding_rs::Encoding;
use html5ever::tokenizer::states::RawKind;
use html5ever::tokenizer::{BufferQueue, Tag, TagKind, Token, TokenSink, TokenSinkResult, Tokenizer};

use super::layout::TextLayout;
use super::{ParseError, plain};

pub fn has_signature(bytes: &[u8]) -> bool {
    let prefix = plain::decode_prefix(bytes).trim_start().to_ascii_lowercase();
    prefix.starts_with("<!doctype html") || prefix.starts_with("<html")
}

pub fn extract_text(bytes: &[u8]) -> Result<String, ParseError> {
    // UTF-8 is tried first: a page that an editor or a mail parser has transcoded still declares its original charset.
    let source = plain::extract_text(bytes)
        .or_else(|error| plain::decode_text(bytes, find_declared_charset(bytes).ok_or(error)?))?;
    let input = BufferQueue::default();
    input.push_back(source.into());
    let tokenizer = Tokenizer::new(ParserSink(RefCell::new(Ok(HtmlParser::default()))), Default::default());
    // The tokenizer suspends only if its sink requests it, which `ParserSink` never does.
    let _ = tokenizer.feed(&input);
    tokenizer.end();
    Ok(tokenizer.sink.0.into_inner()?.layout.into_text())
}

/// Word saves HTML in the system's code page, and declares it in a `<meta>` tag.
fn find_declared_charset(bytes: &[u8]) -> Option<&'static Encoding> {
    let prefix = plain::decode_prefix(bytes).to_ascii_lowercase();
    let (_, rest) = prefix.split_once("charset=")?;
    let label = rest.split(['"', '\'', ' ', ';', '/', '>']).find(|word| !word.is_empty())?;
    Encoding::for_label(label.as_bytes())
}

struct ParserSink(RefCell<Result<HtmlParser, ParseError>>);

impl TokenSink for ParserSink {
    type Handle = ();

    fn process_token(&self, token: Token, _line: u64) -> TokenSinkResult<()> {
        let mut state = self.0.borrow_mut();
        let Ok(parser) = &mut *state else { return TokenSinkResult::Continue };
        let is_tag = matches!(token, Token::TagToken(_));
        match parser.handle_token(token) {
            Ok(()) if is_tag && parser.in_skipped_element => return TokenSinkResult::RawData(RawKind::Rawtext),
            Ok(()) => {}
            Err(error) => *state = Err(error),
        }
        TokenSinkResult::Continue
    }
}

#[derive(Default)]
struct HtmlParser {
    layout: TextLayout,
    in_skipped_element: bool,
    is_preformatted: bool,
}

impl HtmlParser {
    fn handle_token(&mut self, token: Token) -> Result<(), ParseError> {
        match token {
            Token::TagToken(tag) => self.handle_tag(&tag),
            Token::CharacterTokens(_) if self.in_skipped_element => Ok(()),
            Token::CharacterTokens(text) if self.is_preformatted => self.layout.push_lines(&text),
            Token::CharacterTokens(text) => self.layout.push_text(&text),
            _ => Ok(()),
        }
    }

    fn handle_tag(&mut self, tag: &Tag) -> Result<(), ParseError> {
        let is_start = tag.kind == TagKind::StartTag;
        match &*tag.name {
            // Word keeps its settings in an <xml> element.
            "script" | "style" | "xml" => self.in_skipped_element = is_start && !tag.self_closing,
            "table" if is_start => self.layout.start_table(),
            "table" => self.layout.end_table(),
            "tr" if is_start => self.layout.start_row(),
            "tr" => self.layout.end_row(),
            "td" | "th" if is_start => {
                let [column_count, row_count] =
                    ["colspan", "rowspan"].map(|name| get_attribute(tag, name)?.trim().parse().ok());
                self.layout.start_cell();
                self.layout.merge_cells(column_count.unwrap_or(1), row_count.unwrap_or(1));
            }
            "img" => return self.push_attribute(tag, "alt"),
            "input" => {
                let input_type = get_attribute(tag, "type").unwrap_or_default().to_ascii_lowercase();
                if matches!(&*input_type, "checkbox" | "radio") {
                    self.layout.push_checkbox(get_attribute(tag, "checked").is_some())?;
                }
                return self.push_attribute(tag, "value");
            }
            "option" if is_start => {
                self.layout.break_paragraph();
                return self.layout.push_checkbox(get_attribute(tag, "selected").is_some());
            }
            "del" | "s" | "strike" => return self.layout.mark_strikethrough(is_start),
            "pre" | "textarea" => {
                self.is_preformatted = is_start;
                self.layout.break_paragraph();
            }
            // Prevents 12<sup>50</sup> from being extracted as 1250.
            "sup" | "button" | "label" => return self.layout.push_text(" "),
            "address" | "article" | "aside" | "blockquote" | "body" | "br" | "caption" | "center" | "dd"
            | "details" | "div" | "dl" | "dt" | "fieldset" | "figcaption" | "figure" | "footer" | "form" | "h1"
            | "h2" | "h3" | "h4" | "h5" | "h6" | "header" | "hr" | "legend" | "li" | "main" | "nav" | "ol"
            | "option" | "p" | "section" | "summary" | "title" | "ul" => self.layout.break_paragraph(),
            _ => {}
        }
        Ok(())
    }

    fn push_attribute(&mut self, tag: &Tag, name: &str) -> Result<(), ParseError> {
        get_attribute(tag, name).map_or(Ok(()), |value| self.layout.push_text(&format!(" {value} ")))
    }
}

fn get_attribute<'a>(tag: &'a Tag, name: &str) -> Option<&'a str> {
    tag.attrs.iter().find(|attribute| &*attribute.name.local == name).map(|attribute| &*attribute.value)
}
