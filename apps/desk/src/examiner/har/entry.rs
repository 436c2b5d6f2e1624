//! One entry of a HAR 1.2 file. Exporters may omit almost any field or set it to null.

use std::fmt;
use std::ops::Deref;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::examiner::binding::{DecodedMessage, RESPONSE_FIELD, decode_base64, decode_field_value};
use crate::examiner::{page, timestamp, xml};

/// A `Date` header has a resolution of one second, and a server may cache it for another second.
const DATE_TOLERANCE_MS: i64 = 2000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub started_date_time: Option<LossyString>,
    /// The request's duration in milliseconds.
    pub time: Option<Value>,
    pub request: HttpMessage,
    pub response: Option<HttpMessage>,
}

impl Entry {
    /// Returns each value of the form or query field `name`, without decoding it.
    pub fn list_field_values(&self, name: &'static str) -> impl Iterator<Item = &str> {
        let body = self.request.post_data.as_ref();
        let parameters = body.into_iter().flat_map(|body| list_pairs(&body.params));
        let forms = [body.and_then(|body| body.text.as_deref()), self.request.url.as_deref()];
        let encoded_pairs = forms.into_iter().flatten().flat_map(|form| form.split(['&', '?', '#']));
        let all_pairs = parameters.chain(encoded_pairs.filter_map(|pair| pair.split_once('=')));
        all_pairs.filter(move |(field_name, _)| field_name.trim() == name).map(|(_, value)| value)
    }

    pub fn decode_request_field(&self, name: &'static str) -> Option<DecodedMessage> {
        self.list_field_values(name).find_map(decode_field_value)
    }

    /// Decodes the SAML response in the HTML page of this entry's HTTP response.
    pub fn decode_response_page(&self) -> Option<DecodedMessage> {
        let content = self.response.as_ref()?.content.as_ref()?;
        let text = content.text.as_deref()?;
        let text =
            if content.encoding.as_deref() == Some("base64") { &xml::decode_text(&decode_base64(text)?) } else { text };
        let mut message =
            (text.contains(RESPONSE_FIELD) && page::is_html_page(text)).then(|| page::extract_response(text))??;
        message.transport.is_unposted = true;
        Some(message)
    }

    pub fn get_start_time(&self) -> Option<Timestamp> {
        timestamp::parse_timestamp(self.started_date_time.as_deref()?)
    }

    fn get_duration_ms(&self) -> i64 {
        parse_integer(&self.time).unwrap_or(0).clamp(0, i32::MAX.into())
    }

    /// Returns the end time if `use_end_time` is set, otherwise the start time. A SAML response is sent at the start of
    /// its POST, and received at the end of its page's request.
    pub fn get_time(&self, use_end_time: bool) -> Option<Timestamp> {
        let elapsed_ms = if use_end_time { self.get_duration_ms() } else { 0 };
        self.get_start_time()?.checked_add(jiff::SignedDuration::from_millis(elapsed_ms)).ok()
    }

    /// Entry times use the browser's clock, but the service provider validates a response with its own. If the `Date`
    /// header is outside the entry's time span, returns that date and the browser's offset from it in milliseconds.
    pub fn get_server_time(&self) -> Option<(Timestamp, i64)> {
        let (_, date) =
            list_pairs(&self.response.as_ref()?.headers).find(|(name, _)| name.eq_ignore_ascii_case("date"))?;
        let date = DateTimeParser::new().parse_timestamp(date).ok()?;
        let offset_ms = timestamp::compute_elapsed_ms(date, self.get_start_time()?);
        (!(-self.get_duration_ms() - DATE_TOLERANCE_MS..=DATE_TOLERANCE_MS).contains(&offset_ms))
            .then_some((date, offset_ms))
    }
}

/// A request or a response.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HttpMessage {
    pub method: Option<LossyString>,
    pub url: Option<LossyString>,
    pub status: Option<Value>,
    pub headers: Option<Vec<NameValuePair>>,
    pub cookies: Option<Vec<NameValuePair>>,
    pub post_data: Option<Body>,
    pub content: Option<Body>,
}

#[derive(Deserialize)]
pub struct Body {
    pub text: Option<LossyString>,
    pub encoding: Option<LossyString>,
    pub params: Option<Vec<NameValuePair>>,
}

#[derive(Deserialize)]
pub struct NameValuePair {
    name: Option<LossyString>,
    value: Option<LossyString>,
}

pub fn list_pairs(list: &Option<Vec<NameValuePair>>) -> impl Iterator<Item = (&str, &str)> {
    list.iter().flatten().filter_map(|pair| pair.name.as_deref().zip(pair.value.as_deref()))
}

/// Accepts an integer, a float or a numeric string.
pub fn parse_integer(value: &Option<Value>) -> Option<i64> {
    let value = value.as_ref()?;
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).map(|number| number as i64)
}

/// Browsers export binary bodies with lone surrogates, which `String` cannot deserialize.
pub struct LossyString(String);

impl Deref for LossyString {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for LossyString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct LossyVisitor;
        impl Visitor<'_> for LossyVisitor {
            type Value = LossyString;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a string")
            }

            fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<LossyString, E> {
                Ok(LossyString(String::from_utf8_lossy(bytes).into()))
            }
        }
        deserializer.deserialize_bytes(LossyVisitor)
    }
}
