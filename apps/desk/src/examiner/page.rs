//! Parses the HTML form with which an identity provider makes the browser post a response (SAML Bindings, 3.5.4).

use std::cell::RefCell;

use html5ever::tokenizer::states::RawKind;
use html5ever::tokenizer::{BufferQueue, Tag, TagKind, Token, TokenSink, TokenSinkResult, Tokenizer};

use super::binding::{DecodedMessage, RESPONSE_FIELD, decode_field_value};

/// Tests only the first element, so that a form embedded in a SAML response is never parsed instead of the response.
pub fn is_html_page(text: &str) -> bool {
    let outside_comments = text.split("<!--").map(|part| part.split_once("-->").map_or(part, |(_, after)| after));
    let mut tags = outside_comments.flat_map(|part| part.split('<').skip(1));
    let first_tag = tags
        .find(|tag| !tag.starts_with(['!', '?']))
        .and_then(|tag| tag.split(|character: char| " \t\r\n/>".contains(character)).next());
    let html_tag_names = ["html", "head", "meta", "title", "script", "body", "div", "form", "input"];
    first_tag.is_some_and(|first_tag| html_tag_names.iter().any(|name| first_tag.eq_ignore_ascii_case(name)))
}

/// Decodes the first `SAMLResponse` field in `text`.
pub fn extract_response(text: &str) -> Option<DecodedMessage> {
    let input = BufferQueue::default();
    input.push_back(text.into());
    let tokenizer = Tokenizer::new(FormSink::default(), Default::default());
    // The tokenizer pauses only at the sink's request, which `FormSink` never makes.
    let _ = tokenizer.feed(&input);
    tokenizer.end();
    let Form { action, value, .. } = tokenizer.sink.0.into_inner();
    let mut message = decode_field_value(&value?)?;
    message.transport.set_post_url(action.as_deref());
    Some(message)
}

#[derive(Default)]
struct FormSink(RefCell<Form>);

#[derive(Default)]
struct Form {
    action: Option<String>,
    value: Option<String>,
    /// Whether the tokenizer is inside the field's `<textarea>`.
    is_in_textarea: bool,
}

impl TokenSink for FormSink {
    type Handle = ();

    fn process_token(&self, token: Token, _line: u64) -> TokenSinkResult<()> {
        let form = &mut *self.0.borrow_mut();
        match token {
            Token::TagToken(tag) if tag.kind == TagKind::StartTag && form.value.is_none() => {
                return form.handle_start_tag(&tag);
            }
            Token::TagToken(_) => form.is_in_textarea = false,
            Token::CharacterTokens(text) if form.is_in_textarea => form.value.get_or_insert_default().push_str(&text),
            _ => {}
        }
        TokenSinkResult::Continue
    }
}

impl Form {
    fn handle_start_tag(&mut self, tag: &Tag) -> TokenSinkResult<()> {
        let get_attribute = |name| {
            tag.attrs
                .iter()
                .find(|attribute| &*attribute.name.local == name)
                .map(|attribute| attribute.value.to_string())
        };
        let is_field = get_attribute("name").as_deref() == Some(RESPONSE_FIELD);
        match &*tag.name {
            "form" => self.action = get_attribute("action"),
            "input" if is_field => self.value = get_attribute("value"),
            "textarea" => {
                self.is_in_textarea = is_field;
                return TokenSinkResult::RawData(RawKind::Rcdata);
            }
            "script" | "style" if !tag.self_closing => return TokenSinkResult::RawData(RawKind::Rawtext),
            _ => {}
        }
        TokenSinkResult::Continue
    }
}
