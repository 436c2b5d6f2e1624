//! Authenticates requests, and protects against DNS rebinding and cross-site request forgery.

use std::net::SocketAddr;

use hyper::HeaderMap;
use hyper::header::{COOKIE, HOST, HeaderValue, ORIGIN};
use schemas::generate_random_hex;
use sha2::{Digest, Sha256};

use crate::error::Error;

const MIN_TOKEN_LENGTH: usize = 16;

pub struct RequestGuard {
    allowed_hosts: Vec<String>,
    token: String,
    /// Browsers share cookies between ports, so the name includes the port and the value differs from the token.
    cookie: String,
    csrf_token: String,
}

/// Compares digests, so that timing reveals nothing about `secret`.
fn is_equal_to_secret(candidate: &str, secret: &str) -> bool {
    Sha256::digest(candidate) == Sha256::digest(secret)
}

impl RequestGuard {
    /// `allowed_hosts` are accepted `Host` header values in addition to `address` and localhost.
    pub fn new(address: SocketAddr, mut allowed_hosts: Vec<String>, token: Option<String>) -> Result<Self, Error> {
        if let Some(length) = token.as_ref().map(String::len).filter(|&length| length < MIN_TOKEN_LENGTH) {
            return Err(Error::TokenTooShort { length, min_length: MIN_TOKEN_LENGTH });
        }
        let port = address.port();
        allowed_hosts.extend([address.to_string(), format!("localhost:{port}"), format!("127.0.0.1:{port}")]);
        let cookie = format!("desk-{port}={}", generate_random_hex());
        Ok(Self {
            allowed_hosts,
            token: token.unwrap_or_else(generate_random_hex),
            cookie,
            csrf_token: generate_random_hex(),
        })
    }

    pub fn get_token(&self) -> &str {
        &self.token
    }

    pub(super) fn get_csrf_token(&self) -> &str {
        &self.csrf_token
    }

    fn is_allowed_host(&self, host: &str) -> bool {
        // Browsers omit the default port.
        self.allowed_hosts
            .iter()
            .any(|allowed| allowed.eq_ignore_ascii_case(host) || allowed.strip_suffix(":80") == Some(host))
    }

    /// Prevents DNS rebinding: another site can resolve its name to this address, but cannot change the `Host` header.
    pub(super) fn has_allowed_host(&self, headers: &HeaderMap) -> bool {
        headers.get(HOST).and_then(|host| host.to_str().ok()).is_some_and(|host| self.is_allowed_host(host))
    }

    /// Returns the `Set-Cookie` value if `token` is correct. Behind a TLS proxy, the cookie is `Secure`.
    pub(super) fn create_session_cookie(&self, headers: &HeaderMap, token: &str) -> Option<HeaderValue> {
        let is_tls = headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
        let cookie = format!("{}; Path=/; HttpOnly; SameSite=Lax{}", self.cookie, if is_tls { "; Secure" } else { "" });
        is_equal_to_secret(token.trim(), &self.token).then(|| cookie.parse().expect("the cookie is ASCII"))
    }

    pub(super) fn is_signed_in(&self, headers: &HeaderMap) -> bool {
        let cookie_headers = headers.get_all(COOKIE).iter().filter_map(|header| header.to_str().ok());
        cookie_headers
            .flat_map(|header| header.split(';'))
            .any(|cookie| is_equal_to_secret(cookie.trim(), &self.cookie))
    }

    pub(super) fn is_same_origin_form(&self, headers: &HeaderMap, csrf_token: &str) -> bool {
        let is_allowed_origin =
            |origin: &HeaderValue| Some(self.is_allowed_host(origin.to_str().ok()?.split_once("://")?.1));
        headers.get(ORIGIN).is_none_or(|origin| is_allowed_origin(origin) == Some(true))
            && is_equal_to_secret(csrf_token, &self.csrf_token)
    }
}
