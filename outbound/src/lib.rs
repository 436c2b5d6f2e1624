//! Configures HTTP clients: the only crate that selects a TLS provider and defines the policy of a direct connection.
//! It trusts the system's CA certificates.
//! It opens no connection itself.

use std::error::Error;

use reqwest::ClientBuilder;
use reqwest::redirect::Policy;

/// Returns a builder with reqwest's defaults, which use the system proxy and follow redirects. For public downloads.
pub fn configure_download_client() -> ClientBuilder {
    // reqwest has no feature for ring. Installation fails only if a provider is already installed, which is sufficient.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but the other provider is a long C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().user_agent(concat!("arrowslit/", env!("CARGO_PKG_VERSION")))
}

/// Returns a builder without proxy, redirects or retries, so that each request is sent once and only to its own URL.
pub fn configure_direct_client(needs_tls: bool) -> ClientBuilder {
    let builder = configure_download_client().no_proxy().redirect(Policy::none()).retry(reqwest::retry::never());
    // The system's root certificates are slow to load, and a minimal installation has none.
    if needs_tls { builder } else { builder.tls_certs_only([]) }
}

/// Returns the message of the innermost source of `error`. The outer errors of an HTTP client only repeat the URL.
pub fn format_root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), format_root_cause)
}
