//! Classifies a server's error response, and selects the help text for it.

use reqwest::StatusCode;
use schemas::chat::{Failure, FailureKind};
use serde_json::Value;

use crate::api_key::ApiKey;
use crate::failure::{ENABLE_TOOLS_HELP, LARGER_CONTEXT_HELP, build_failure};

/// These errors have no standard code, so they are identified by lower-case substrings of the servers' messages.
const CONTEXT_OVERFLOW_PATTERNS: [&str; 8] = [
    "context_length",
    "context length",
    "context_size",
    "context size",
    "context window",
    "input token count",
    "maximum model length",
    "prompt is too long",
];
const CONTENT_FILTER_PATTERNS: [&str; 6] =
    ["content_filter", "content_policy", "content management policy", "prohibited_content", "flagged", "moderation"];
/// From Ollama, vLLM and llama-server, in that order.
const NO_TOOLS_PATTERNS: [&str; 3] = ["does not support tools", "--enable-auto-tool-choice", "requires --jinja"];

/// A substring that identifies a rejected request field, and the fix in models.toml. The first match is used.
const SETTING_FIXES: [(&str, &str); 8] = [
    ("use 'max_completion_tokens'", "set max_tokens_field = \"max_completion_tokens\""),
    ("temperature", "set omit = [\"temperature\", \"top_p\"]"),
    ("top_p", "add \"top_p\" to omit"),
    ("seed", "add \"seed\" to omit"),
    ("stream_options", "add \"stream_options\" to omit"),
    ("response_format", "add \"response_format\" to omit"),
    ("reasoning", "change or remove reasoning_effort"),
    ("_tokens", "lower max_tokens, or switch max_tokens_field between \"max_tokens\" and \"max_completion_tokens\""),
];

/// An error status with its body, or an error event in a stream.
pub struct ServerError {
    /// `None` for an error event.
    status: Option<StatusCode>,
    untrusted_message: String,
    /// Patterns are matched against the entire body, because an error code may be more specific than the message.
    lowercase_body: String,
}

impl ServerError {
    pub fn from_response(status: StatusCode, body: &str) -> Self {
        Self { status: Some(status), ..Self::from_event(body) }
    }

    pub fn from_event(body: &str) -> Self {
        let untrusted_message =
            serde_json::from_str(body).map_or_else(|_| body.to_owned(), |json| extract_message(&json));
        Self { status: None, untrusted_message, lowercase_body: body.to_lowercase() }
    }

    /// OpenAI also returns 429 for an account without credit, where a retry cannot succeed.
    pub fn is_rate_limit(&self) -> bool {
        self.status == Some(StatusCode::TOO_MANY_REQUESTS) && !self.lowercase_body.contains("insufficient_quota")
    }

    pub fn to_failure(&self, api_key: &ApiKey) -> Failure {
        Failure { http_status: self.status.map(|status| status.as_u16()), ..self.classify_error(api_key) }
    }

    fn classify_error(&self, api_key: &ApiKey) -> Failure {
        let summary = self.status.map_or("sent an error".to_owned(), |status| format!("answered {status}"));
        let message = api_key.sanitize_text(&self.untrusted_message);
        let cause = format!("the server {summary}{}{message}", if message.is_empty() { "" } else { ": " });
        let matches_any = |patterns: &[&str]| patterns.iter().any(|pattern| self.lowercase_body.contains(pattern));
        if self.is_rate_limit() {
            build_failure(FailureKind::RateLimited, cause, "lower --jobs, or raise `rate_limit_seconds` in models.toml")
        } else if self.status == Some(StatusCode::PAYLOAD_TOO_LARGE) || matches_any(&CONTEXT_OVERFLOW_PATTERNS) {
            build_failure(FailureKind::OverlongPrompt, cause, LARGER_CONTEXT_HELP)
        } else if matches_any(&NO_TOOLS_PATTERNS) {
            build_failure(FailureKind::NoTools, cause, ENABLE_TOOLS_HELP)
        } else if matches_any(&CONTENT_FILTER_PATTERNS) {
            Failure::new(FailureKind::ProviderFilter, cause)
        } else {
            build_failure(FailureKind::HttpError, cause, &self.select_help(api_key))
        }
    }

    fn select_help(&self, api_key: &ApiKey) -> String {
        let status = self.status.map(|status| status.as_u16());
        let is_auth_error = matches!(status, Some(401 | 403)) || self.lowercase_body.contains("api key");
        let setting_fix = SETTING_FIXES.iter().find(|(pattern, _)| self.lowercase_body.contains(pattern));
        match (status, setting_fix) {
            (Some(300..400), _) => "redirects are not followed; use the redirect target as the base URL",
            _ if is_auth_error && api_key.is_set() => "check that the API key is valid for this server and this model",
            _ if is_auth_error => "set ARROWSLIT_API_KEY for --base-url, or set `key_env` in models.toml",
            (Some(402 | 429), _) => "check the account's credit",
            (Some(404 | 405), _) => "check the model name and the base URL, which usually ends in /v1",
            (Some(400 | 422), Some((_, fix))) => return format!("in this model's entry of models.toml, {fix}"),
            (Some(400..500), _) => "check the model name, and its settings in models.toml",
            _ => "see the server's log, or wait until the server is ready",
        }
        .to_owned()
    }
}

/// Gemini wraps its error in an array; other servers nest it in an object, or send a bare string.
fn extract_message(json: &Value) -> String {
    let nested =
        [&json[0], &json["error"], &json["message"], &json["detail"]].into_iter().find(|nested| !nested.is_null());
    match (json, nested) {
        (Value::String(text), _) => text.clone(),
        (_, Some(nested)) if !json.is_array() || nested.get("error").is_some() => extract_message(nested),
        _ => json.to_string(),
    }
}
