//! One entry of models.toml.

use schemars::JsonSchema;
use schemas::chat::Sampling;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

use crate::config_error::ServerConfigError;

const SECONDS_PER_DAY: f64 = 86_400.0;

/// Request fields that `extra` must not set, because the evidence would then misstate the request.
const RESERVED_FIELDS: [&str; 16] = [
    "functions",
    "max_completion_tokens",
    "max_tokens",
    "messages",
    "model",
    "n",
    "n_predict",
    "reasoning_effort",
    "response_format",
    "seed",
    "stream",
    "stream_options",
    "temperature",
    "tools",
    "top_p",
    "truncate_prompt_tokens",
];

/// A model on an OpenAI-compatible server. It contains no API key, so it can be recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Server {
    /// The URL to which `/chat/completions` is appended. It usually ends in `/v1`.
    pub base_url: String,
    /// The model's name on that server.
    pub model: String,
    /// The environment variable that holds the API key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_env: Option<String>,
    /// The server's context length, in tokens of prompt and reply together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_tokens: Option<u32>,
    /// Unless set or omitted: 0.7 in studies, 0 otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// Unless set or omitted: 0.9 in studies, otherwise not sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    /// Request fields to omit because the server rejects them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub omit: Vec<OptionalField>,
    /// The maximum number of tokens in a reply, including reasoning.
    #[serde(default = "get_default_max_tokens")]
    pub max_tokens: u32,
    /// The request field in which `max_tokens` is sent.
    #[serde(default)]
    pub max_tokens_field: MaxTokensField,
    /// Sent unchanged. On most servers "none" disables reasoning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning_effort: Option<String>,
    /// The timeout for one request, until the end of its reply.
    #[serde(default = "get_default_timeout_seconds")]
    pub timeout_seconds: f64,
    /// The maximum total delay of one call for retries after status 429.
    #[serde(default = "get_default_rate_limit_seconds")]
    pub rate_limit_seconds: f64,
    /// Additional fields for each request. They are recorded, so they must contain no secret.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub extra: Map<String, Value>,
}

/// A request field that can be omitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Omitted")]
pub enum OptionalField {
    Temperature,
    TopP,
    Seed,
    StreamOptions,
    ResponseFormat,
}

/// The two request fields in which servers accept the limit on a reply's tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "CapField")]
pub enum MaxTokensField {
    #[default]
    MaxTokens,
    MaxCompletionTokens,
}

fn get_default_max_tokens() -> u32 {
    Sampling::default().max_tokens
}

fn get_default_timeout_seconds() -> f64 {
    300.0
}

fn get_default_rate_limit_seconds() -> f64 {
    60.0
}

impl Server {
    /// Returns an entry with default values for all other settings.
    pub fn new(base_url: &str, model: &str) -> Self {
        Self {
            base_url: base_url.to_owned(),
            model: model.to_owned(),
            key_env: None,
            context_tokens: None,
            temperature: None,
            top_p: None,
            omit: Vec::new(),
            max_tokens: get_default_max_tokens(),
            max_tokens_field: MaxTokensField::default(),
            reasoning_effort: None,
            timeout_seconds: get_default_timeout_seconds(),
            rate_limit_seconds: get_default_rate_limit_seconds(),
            extra: Map::new(),
        }
    }

    /// Returns this entry's sampling parameters, with `defaults` for those that are neither set nor omitted.
    pub fn resolve_sampling(&self, defaults: Sampling) -> Sampling {
        Sampling {
            temperature: self
                .temperature
                .or(defaults.temperature)
                .filter(|_| self.is_field_sent(OptionalField::Temperature)),
            top_p: self.top_p.or(defaults.top_p).filter(|_| self.is_field_sent(OptionalField::TopP)),
            max_tokens: self.max_tokens,
        }
    }

    /// Returns the first invalid setting.
    pub fn validate_settings(&self) -> Result<(), ServerConfigError> {
        self.build_endpoint_url()?;
        if self.model.trim().is_empty() {
            return Err(ServerConfigError::EmptyModel);
        }
        if !self.key_env.as_deref().is_none_or(is_variable_name) {
            return Err(ServerConfigError::InvalidKeyVariable);
        }
        for (key, value, field, maximum) in [
            ("temperature", self.temperature, OptionalField::Temperature, 2.0),
            ("top_p", self.top_p, OptionalField::TopP, 1.0),
        ] {
            let Some(value) = value else { continue };
            check_range(key, value, 0.0, maximum)?;
            if !self.is_field_sent(field) {
                return Err(ServerConfigError::SetAndOmitted { key, value });
            }
        }
        check_range("timeout_seconds", self.timeout_seconds, 0.001, SECONDS_PER_DAY)?;
        check_range("rate_limit_seconds", self.rate_limit_seconds, 0.0, SECONDS_PER_DAY)?;
        if self.max_tokens == 0 {
            return Err(ServerConfigError::ZeroMaxTokens);
        }
        if let Some(context_tokens) = self.context_tokens.filter(|&context_tokens| context_tokens <= self.max_tokens) {
            return Err(ServerConfigError::MaxTokensFillContext { max_tokens: self.max_tokens, context_tokens });
        }
        if self.extra.get("tool_choice").is_some_and(|choice| choice == "none") {
            return Err(ServerConfigError::ToolsDisabled);
        }
        match RESERVED_FIELDS.into_iter().find(|field| self.extra.contains_key(*field)) {
            Some(field) => Err(ServerConfigError::ReservedField { field }),
            None => Ok(()),
        }
    }

    pub(crate) fn is_field_sent(&self, field: OptionalField) -> bool {
        !self.omit.contains(&field)
    }

    /// Validates `base_url`, and appends `/chat/completions` to it.
    pub(crate) fn build_endpoint_url(&self) -> Result<Url, ServerConfigError> {
        let mut url = Url::parse(&self.base_url).map_err(|cause| ServerConfigError::MalformedUrl { cause })?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(ServerConfigError::UnsupportedScheme);
        }
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
            return Err(ServerConfigError::UrlMayContainCredential);
        }
        let path = url.path().trim_end_matches('/').to_owned();
        if path.ends_with("/chat/completions") {
            return Err(ServerConfigError::UrlIncludesEndpoint);
        }
        url.set_path(&format!("{path}/chat/completions"));
        Ok(url)
    }
}

fn check_range(key: &'static str, value: f64, minimum: f64, maximum: f64) -> Result<(), ServerConfigError> {
    let is_in_range = (minimum..=maximum).contains(&value);
    if is_in_range { Ok(()) } else { Err(ServerConfigError::OutOfRange { key, value, minimum, maximum }) }
}

/// Rejects mixed case, because an API key such as `gsk_4fX…` is also a syntactically valid name.
fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
        && (name == name.to_ascii_uppercase() || name == name.to_ascii_lowercase())
}
