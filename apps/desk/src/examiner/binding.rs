//! Decodes a SAML message from the field value of an HTTP binding.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use flate2::read::DeflateDecoder;

use super::transport::Transport;
use super::xml;

pub const RESPONSE_FIELD: &str = "SAMLResponse";

pub const MAX_XML_BYTES: usize = 1 << 20;

/// The XML of a SAML message, with what the capture shows about its transport.
pub struct DecodedMessage {
    pub xml: String,
    pub transport: Transport,
}

/// Decodes `value`, which is base64 that may be percent-encoded and may contain deflated XML.
pub fn decode_field_value(value: &str) -> Option<DecodedMessage> {
    let escaped = value.replace('=', "%3D");
    // A `+` is a base64 digit if the form was already URL-decoded. Otherwise it is an encoded space from line wrapping.
    [escaped.replace('+', "%2B"), escaped.replace(' ', "%2B"), escaped].iter().find_map(|value| {
        let bytes = decode_base64(&url::form_urlencoded::parse(value.as_bytes()).next()?.0)?;
        let mut inflated = Vec::new();
        let is_inflated =
            DeflateDecoder::new(&bytes[..]).take(MAX_XML_BYTES as u64 + 1).read_to_end(&mut inflated).is_ok();
        is_inflated.then_some((&inflated, true)).into_iter().chain([(&bytes, false)]).find_map(
            |(bytes, is_deflated)| {
                let (xml, transport) = (xml::decode_text(bytes), Transport { is_deflated, ..Transport::default() });
                xml.trim_start().starts_with('<').then_some(DecodedMessage { xml, transport })
            },
        )
    })
}

pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    STANDARD_NO_PAD.decode(text.split_whitespace().collect::<String>().trim_end_matches('=')).ok()
}
