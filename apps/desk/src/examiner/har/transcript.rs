//! Builds a redacted transcript of a HAR file's requests.

use serde_json::Value;

use super::entry::{Entry, HttpMessage, list_pairs, parse_integer};
use crate::examination::SecretKind;
use crate::examiner::redact::Redactor;
use crate::examiner::transport::strip_url_parameters;

/// The maximum number of requests in the transcript, which ends at most nine requests after the sign-in.
const MAX_REQUESTS: usize = 100;

/// Larger bodies are assumed to be page data, not authentication responses, and are not searched for secrets.
const MAX_JSON_BYTES: usize = 64 << 10;

/// Lists each request with a placeholder for each of its credentials. Other headers and all bodies are omitted.
pub fn build_transcript(entries: &[Entry], sign_in_index: usize, redactor: &mut Redactor) -> String {
    let mut requests = Vec::new();
    for Entry { started_date_time, request, response, .. } in entries {
        let status = response.as_ref().and_then(|response| parse_integer(&response.status)).unwrap_or_default();
        let [start_time, method, url] =
            [started_date_time, &request.method, &request.url].map(|text| text.as_deref().unwrap_or(""));
        let mut lines = format!(
            "{start_time} {status} {method} {}",
            redactor.redact_url_path(strip_url_parameters(url)).chars().take(300).collect::<String>()
        );
        let mut credentials: Vec<_> =
            response.iter().chain([request]).flat_map(|message| list_credentials(message, redactor)).collect();
        credentials.sort();
        credentials.dedup();
        lines.extend(credentials.iter().map(|line| format!("\n    {line}")));
        requests.push(lines);
    }
    let end = requests.len().min(sign_in_index + 10);
    redactor.redact_prose(&requests[end.saturating_sub(MAX_REQUESTS)..end].join("\n"))
}

fn list_credentials(message: &HttpMessage, redactor: &mut Redactor) -> Vec<String> {
    let query_and_fragment = message.url.iter().flat_map(|url| url.split(['?', '#']).skip(1));
    let forms = message.post_data.iter().filter_map(|body| body.text.as_deref()).chain(query_and_fragment);
    let bodies = message.post_data.iter().chain(&message.content).filter_map(|body| body.text.as_deref());
    let bodies = bodies.filter(|text| text.len() <= MAX_JSON_BYTES).filter_map(|text| serde_json::from_str(text).ok());
    let bodies: Vec<Value> = bodies.collect();
    let form_pairs: Vec<_> = forms.flat_map(|form| url::form_urlencoded::parse(form.as_bytes())).collect();
    let fields = message.post_data.iter().flat_map(|body| list_pairs(&body.params));
    let fields = fields.chain(form_pairs.iter().map(|(name, value)| (&**name, &**value)));
    let fields = fields.chain(bodies.iter().flat_map(list_string_members));
    let mut credentials: Vec<_> =
        list_pairs(&message.cookies).map(|(name, value)| (SecretKind::Cookie, name, value)).collect();
    for (name, value) in list_pairs(&message.headers).chain(fields) {
        match redactor.classify_secret_name(name) {
            Some(SecretKind::Cookie) if name.to_ascii_lowercase().ends_with("cookie") => {
                // In `Set-Cookie`, the pairs after the first are attributes.
                let cookie_count = if name.eq_ignore_ascii_case("set-cookie") { 1 } else { usize::MAX };
                let cookies = value.split(';').take(cookie_count).filter_map(|pair| pair.trim().split_once('='));
                credentials.extend(cookies.map(|(name, value)| (SecretKind::Cookie, name, value)));
            }
            Some(kind) => credentials.push((kind, name, value.strip_prefix("Bearer ").unwrap_or(value))),
            None => {}
        }
    }
    // Parsing a non-form body as a form can yield arbitrary text as a name.
    let is_valid_name = |name: &str| name.len() <= 64 && !name.contains(['"', ' ', '<', '\n']);
    credentials.retain(|(_, name, value)| is_valid_name(name) && !value.is_empty());
    credentials
        .into_iter()
        .map(|(kind, name, value)| format!("{name} {}", redactor.get_placeholder(kind, value)))
        .collect()
}

/// Returns each string-valued object member, at any depth.
fn list_string_members(value: &Value) -> Vec<(&str, &str)> {
    let list_members = || value.as_object().into_iter().flatten();
    let string_members = list_members().filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)));
    string_members
        .chain(
            list_members()
                .map(|(_, value)| value)
                .chain(value.as_array().into_iter().flatten())
                .flat_map(list_string_members),
        )
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_in_json_bodies_fragments_and_paths_are_redacted() {
        let response_body =
            json!({"steps": [{"sessionToken": "first-secret", "sessionId": "third-secret"}], "status": "plain-status"})
                .to_string();
        let unnamed_token = "Zq8".repeat(120);
        let entries = json!([
            {"request": {"url": "https://idp.example/authn"}, "response": {"content": {"text": response_body}}},
            {"request": {"url": "https://idp.example/login/first-secret/next#access_token=second-secret"}},
            {"request": {"url": format!("https://idp.example/magic/{unnamed_token}-x")}},
            {"request": {"url": "https://idp.example/9188040d-6c67-4c5b-b112-36a304b66dad/saml2"}},
        ]);
        let entries: Vec<Entry> = serde_json::from_str(&entries.to_string()).unwrap();
        let mut redactor = Redactor::new("salt");
        let redacted = build_transcript(&entries, 0, &mut redactor)
            + &redactor.redact_prose("I saw first-secret, second-secret, third-secret, plain-status.");
        assert!(!redacted.contains("-secret") && !redacted.contains("Zq8"), "{redacted}");
        assert!(
            ["/next", "plain-status", "36a304b66dad/saml2"].iter().all(|expected| redacted.contains(expected)),
            "{redacted}"
        );
    }
}
