//! Extracts the response's XML from any supported capture format.

use super::binding::{DecodedMessage, MAX_XML_BYTES, RESPONSE_FIELD, decode_field_value};
use super::error::ParseError;
use super::har::{Har, SignIn};
use super::transport::Transport;
use super::{page, xml};

#[derive(Default)]
pub struct Capture {
    pub xml: String,
    pub arrival_time: Option<String>,
    pub request_id: Option<String>,
    pub transport: Transport,
    pub har: Option<Har>,
}

impl From<DecodedMessage> for Capture {
    fn from(DecodedMessage { xml, transport }: DecodedMessage) -> Self {
        Self { xml, transport, ..Self::default() }
    }
}

impl Capture {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ParseError> {
        let text = xml::decode_text(bytes);
        let text = strip_code_fence(text.trim());
        let capture = match text.chars().next() {
            Some('{') => {
                let mut har = Har::parse(text)?;
                let SignIn { message, arrival_time, request_id } = har.select_last_sign_in()?;
                Self { arrival_time, request_id, har: Some(har), ..message.into() }
            }
            Some('<') if page::is_html_page(text) => {
                page::extract_response(text).ok_or(ParseError::PageWithoutResponse)?.into()
            }
            Some('<') => Self { xml: text.into(), ..Self::default() },
            _ => Self::from_pasted_text(text).ok_or(ParseError::UnknownFormat)?,
        };
        if capture.xml.len() > MAX_XML_BYTES {
            return Err(ParseError::XmlTooLarge { max_bytes: MAX_XML_BYTES });
        }
        Ok(capture)
    }

    /// Accepts the bare field value, a form body, a URL, a curl command, a raw request or developer tools output.
    fn from_pasted_text(text: &str) -> Option<Self> {
        // A cmd.exe command escapes each special character with a caret.
        let text = text.replace('^', "").replace("\r\n", "\n");
        let decode_leading_value = |rest: &str| {
            let rest = rest.trim_start_matches(['"', '\'', ':', '=', ' ', '\t', '\n']);
            let end =
                ["&", "#", "\"", "'", "\n\n", "RelayState"].iter().filter_map(|terminator| rest.find(terminator)).min();
            decode_field_value(&rest[..end.unwrap_or(rest.len())])
        };
        let mut messages: Vec<_> = text.split(RESPONSE_FIELD).skip(1).filter_map(decode_leading_value).collect();
        let mut last_message = messages.pop().or_else(|| decode_field_value(text.trim_matches(['"', '\''])))?;
        last_message.transport.earlier_response_count = messages.len();
        Some(last_message.into())
    }
}

/// Removes the Markdown code fence that a ticket system or chat may add.
fn strip_code_fence(text: &str) -> &str {
    let content = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```")?.split_once('\n'));
    content.map_or(text, |(_language, content)| content.trim())
}
