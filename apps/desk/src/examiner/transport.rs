//! The transport details that a capture shows, and their effect on the findings.

use serde::{Deserialize, Serialize};
use url::Url;

use super::finding::Finding;
use crate::Check;

/// Stored with the redacted copies, so that it persists across a reply that has no response.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Transport {
    /// The URL that the browser posted the response to, or the form's `action`.
    #[serde(rename = "posted_to")]
    pub post_url: Option<String>,
    /// Whether the response was deflated, which only the redirect binding does.
    #[serde(rename = "deflated")]
    pub is_deflated: bool,
    /// The number of responses that precede this one in the capture.
    #[serde(rename = "earlier_responses")]
    pub earlier_response_count: usize,
    /// Whether a HAR file contains the response only in the identity provider's page.
    #[serde(rename = "unposted")]
    pub is_unposted: bool,
    /// The browser's time minus the service provider's, if the difference is significant.
    #[serde(rename = "browser_ahead_ms")]
    pub browser_clock_offset_ms: Option<i64>,
}

/// Removes the query, fragment and path parameters, any of which may contain a credential.
pub fn strip_url_parameters(url: &str) -> &str {
    url.split(['?', '#', ';']).next().unwrap_or_default()
}

impl Transport {
    /// Ignores a relative `url`, which does not identify a host.
    pub fn set_post_url(&mut self, url: Option<&str>) {
        self.post_url = url.map(strip_url_parameters).filter(|url| Url::parse(url).is_ok()).map(String::from);
    }

    pub fn annotate_findings(&self, findings: &mut [Finding; 20]) {
        if self.earlier_response_count > 0 {
            let response_count = self.earlier_response_count + 1;
            findings[Check::Status as usize]
                .append_note(format!("the file has {response_count} responses, and only the last is checked"));
        }
        if self.is_unposted {
            findings[Check::Destination as usize].append_note("the HAR file does not show the browser posting it");
        }
        if let Some(offset_ms) = self.browser_clock_offset_ms {
            let direction = if offset_ms < 0 { "behind" } else { "ahead of" };
            let note = format!("the browser's clock was {} ms {direction} the service provider's", offset_ms.abs());
            findings[Check::Skew as usize].append_note(note);
        }
        // Core, 3.2.2: `Destination` must equal the URL at which the response was received.
        let destination = &mut findings[Check::Destination as usize];
        let parse_url = |url| Url::parse(strip_url_parameters(url)).ok();
        let destination_url = destination.observed.as_deref().and_then(parse_url);
        if let Some(post_url) = self
            .post_url
            .as_deref()
            .filter(|post_url| destination_url.is_some() && parse_url(post_url) != destination_url)
        {
            destination.require_review(format!("the browser posted it elsewhere: to {post_url}"));
        }
    }
}
