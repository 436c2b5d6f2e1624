//! Finds the last sign-in in a browser's HAR file, with its request ID and arrival time.

mod entry;
mod transcript;

use serde::Deserialize;

use self::entry::Entry;
use super::binding::{DecodedMessage, RESPONSE_FIELD};
use super::error::ParseError;
use super::redact::Redactor;
use super::xml::{self, Element, PROTOCOL};

#[derive(Deserialize)]
struct HarFile {
    log: Har,
}

#[derive(Deserialize)]
pub struct Har {
    entries: Vec<Entry>,
    #[serde(skip)]
    sign_in_index: usize,
}

/// The response of a sign-in, with its arrival time and the ID of the request that it should answer.
pub struct SignIn {
    pub message: DecodedMessage,
    pub arrival_time: Option<String>,
    pub request_id: Option<String>,
}

/// A SAML message in an entry.
struct LocatedMessage {
    index: usize,
    message: DecodedMessage,
    /// The message's `ID` if it is a request, or its `InResponseTo` if it is a response.
    request_id: Option<String>,
}

impl Har {
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        let HarFile { log: mut har } = serde_json::from_str(text)
            .map_err(|error| ParseError::MalformedHar { line: error.line(), column: error.column() })?;
        // The HAR format does not require entries to be sorted.
        if har.entries.iter().all(|entry| entry.get_start_time().is_some()) {
            har.entries.sort_by_cached_key(Entry::get_start_time);
        }
        Ok(har)
    }

    /// Finds the last sign-in, and stores its entry's index for [`Self::build_transcript`].
    pub fn select_last_sign_in(&mut self) -> Result<SignIn, ParseError> {
        let last_post = self.entries.iter().rfind(|entry| entry.list_field_values(RESPONSE_FIELD).next().is_some());
        if last_post.is_some_and(|entry| entry.decode_request_field(RESPONSE_FIELD).is_none()) {
            return Err(ParseError::UndecodableHarResponse);
        }
        let mut responses =
            self.find_messages(0, "Response", "InResponseTo", |entry| entry.decode_request_field(RESPONSE_FIELD));
        // A page after the last POST may contain a later response, whose POST was blocked or not recorded.
        let last_post_index = responses.last().map_or(0, |posted| posted.index);
        let mut page_responses =
            self.find_messages(last_post_index, "Response", "InResponseTo", Entry::decode_response_page);
        page_responses.retain(|page| responses.iter().all(|posted| posted.message.xml != page.message.xml));
        responses.extend(page_responses);
        let LocatedMessage { index, mut message, request_id: in_response_to } =
            responses.pop().ok_or_else(|| self.explain_missing_response())?;

        let mut requests =
            self.find_messages(0, "AuthnRequest", "ID", |entry| entry.decode_request_field("SAMLRequest"));
        requests.retain(|located| located.index <= index);
        let sent_ids: Vec<_> = requests.into_iter().filter_map(|located| located.request_id).collect();
        let is_unanswered =
            |request_id: &&String| responses.iter().all(|earlier| earlier.request_id.as_ref() != Some(*request_id));
        let request_id = in_response_to
            .filter(|request_id| sent_ids.contains(request_id))
            .or_else(|| sent_ids.iter().rfind(is_unanswered).cloned());
        message.transport.earlier_response_count = responses.len();

        let entry = &self.entries[index];
        let mut arrival_time = entry.get_time(message.transport.is_unposted).map(|time| time.to_string());
        if !message.transport.is_unposted {
            message.transport.set_post_url(entry.request.url.as_deref());
            if let Some((date, offset_ms)) = entry.get_server_time() {
                (arrival_time, message.transport.browser_clock_offset_ms) = (Some(date.to_string()), Some(offset_ms));
            }
        }
        self.sign_in_index = index;
        Ok(SignIn { message, arrival_time, request_id })
    }

    pub fn build_transcript(&self, redactor: &mut Redactor) -> String {
        transcript::build_transcript(&self.entries, self.sign_in_index, redactor)
    }

    /// Returns the messages that `decode_entry` finds from `start_index` on, whose root element is `root_name`.
    fn find_messages(
        &self,
        start_index: usize,
        root_name: &str,
        id_attribute: &str,
        decode_entry: impl Fn(&Entry) -> Option<DecodedMessage>,
    ) -> Vec<LocatedMessage> {
        let locate_message = |(index, entry)| {
            let message = decode_entry(entry)?;
            // Malformed XML is kept, so that the caller reports its parse error.
            let request_id = match xml::parse_document(&message.xml) {
                Ok(document) if !Element::from_root(&document).is_named(PROTOCOL, root_name) => return None,
                Ok(document) => Element::from_root(&document).get_attribute(id_attribute).map(String::from),
                Err(_) => None,
            };
            Some(LocatedMessage { index, message, request_id })
        };
        self.entries.iter().enumerate().skip(start_index).filter_map(locate_message).collect()
    }

    fn explain_missing_response(&self) -> ParseError {
        match self.entries.iter().any(|entry| entry.list_field_values("SAMLart").next().is_some()) {
            true => ParseError::ArtifactBinding,
            false => ParseError::HarWithoutResponse,
        }
    }
}
