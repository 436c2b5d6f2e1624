//! The API key: sent in the `Authorization` header, and redacted from every response.

use std::net::IpAddr;

use reqwest::header::HeaderValue;
use schemas::chat::{Failure, FailureKind, Opaque, Reply};
use serde_json::Value;
use url::Url;

use crate::failure::build_failure;

const REDACTION_MARKER: &str = "[API key]";
const MAX_EXCERPT_CHARS: usize = 500;
/// A shorter key is a placeholder such as "ollama" or "none". Redacting that from replies would change results.
const MIN_SECRET_LENGTH: usize = 7;

/// Does not implement `Debug`, so that no type that contains it can be logged.
pub struct ApiKey(Option<String>);

impl ApiKey {
    /// Trims `key`, because a key that was read from a file often ends in a newline.
    pub fn new(key: Option<String>) -> Self {
        Self(key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()))
    }

    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    /// Fails if a request to `url` would send a secret unencrypted to a public address. A host name that does not
    /// resolve passes here, and fails on connecting.
    pub fn check_transport_security(&self, url: &Url) -> Result<(), Failure> {
        let is_exposed = self.is_secret()
            && url.scheme() == "http"
            && url.socket_addrs(|| None).is_ok_and(|addresses| addresses.iter().any(|address| !is_local(address.ip())));
        if !is_exposed {
            return Ok(());
        }
        let cause = format!("{url} resolves to a public address, and http:// would send the API key unencrypted");
        Err(build_failure(FailureKind::Unreachable, cause, "use https://, or a tunnel with a local endpoint"))
    }

    fn is_secret(&self) -> bool {
        self.0.as_ref().is_some_and(|key| key.len() >= MIN_SECRET_LENGTH)
    }

    pub fn build_authorization_header(&self) -> Result<Option<HeaderValue>, Failure> {
        let Some(key) = &self.0 else { return Ok(None) };
        let mut header = HeaderValue::from_str(&format!("Bearer {key}")).map_err(|_| {
            let help = "set the environment variable to the key and nothing else";
            build_failure(FailureKind::HttpError, "the API key contains a control character", help)
        })?;
        header.set_sensitive(true);
        Ok(Some(header))
    }

    /// Redacts, truncates and escapes a server's text for an error message. Redaction comes first, because truncation
    /// could split the key.
    pub fn sanitize_text(&self, untrusted_text: &str) -> String {
        schemas::escape(&self.redact_text(untrusted_text).trim().chars().take(MAX_EXCERPT_CHARS).collect::<String>())
    }

    /// Like [`Self::sanitize_text`], but does not redact a placeholder key, because the model id is recorded.
    pub fn sanitize_model_id(&self, untrusted_id: &str) -> String {
        if self.is_secret() { self.sanitize_text(untrusted_id) } else { Self(None).sanitize_text(untrusted_id) }
    }

    /// Takes the complete `reply`, because a stream may split the key across two events.
    pub fn redact_reply(&self, reply: &mut Reply) {
        if !self.is_secret() {
            return;
        }
        let turn = &mut reply.turn;
        let mut texts = vec![&mut reply.reasoning, &mut turn.content];
        self.redact_fields(&mut turn.opaque);
        for call in &mut turn.tool_calls {
            texts.extend([&mut call.id, &mut call.name, &mut call.arguments]);
            self.redact_fields(&mut call.opaque);
        }
        for text in texts {
            *text = self.redact_text(text);
        }
    }

    fn redact_fields(&self, fields: &mut Opaque) {
        for (name, mut value) in std::mem::take(fields) {
            self.redact_value(&mut value);
            fields.insert(self.redact_text(&name), value);
        }
    }

    fn redact_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.redact_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_value(item)),
            Value::Object(fields) => self.redact_fields(fields),
            _ => {}
        }
    }

    fn redact_text(&self, text: &str) -> String {
        let Some(key) = &self.0 else { return text.to_owned() };
        let json_escaped = key.replace('\\', r"\\").replace('"', "\\\"");
        let mut encodings = vec![json_escaped.replace('/', r"\/"), json_escaped, key.clone()];
        encodings.dedup();
        encodings.iter().fold(text.to_owned(), |text, encoding| text.replace(encoding, REDACTION_MARKER))
    }
}

/// Whether `address` is this host or in a private network, including the shared range 100.64.0.0/10 that VPNs use.
fn is_local(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let is_private = match address {
        IpAddr::V4(v4) => v4.is_private() || v4.is_link_local() || matches!(v4.octets(), [100, 64..128, ..]),
        IpAddr::V6(v6) => v6.is_unique_local() || v6.is_unicast_link_local(),
    };
    is_private || address.is_loopback() || address.is_unspecified()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The addresses are only parsed: nothing is resolved or sent.
    #[test]
    fn secret_is_sent_unencrypted_only_to_loopback_or_private_address() {
        let check_url =
            |key: &str, url: &str| ApiKey::new(Some(key.into())).check_transport_security(&url.parse().unwrap());
        for host in ["127.0.0.1", "0.0.0.0", "[::1]", "10.1.2.3", "100.64.0.1", "[fd00::1]", "[::ffff:192.168.0.1]"] {
            assert_eq!(check_url("sk-secret", &format!("http://{host}/v1")), Ok(()), "{host}");
        }
        for host in ["192.0.2.1", "[2001:db8::1]"] {
            assert_eq!(check_url("sk-secret", &format!("https://{host}/v1")), Ok(()), "{host}");
            assert_eq!(check_url("none", &format!("http://{host}/v1")), Ok(()), "{host}");
            let failure = check_url("sk-secret", &format!("http://{host}/v1")).unwrap_err();
            assert!(failure.kind == FailureKind::Unreachable && failure.detail.contains("unencrypted"), "{failure}");
        }
    }
}
