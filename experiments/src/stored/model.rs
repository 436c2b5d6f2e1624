//! Models, in plan.json, registration.json and launch.json.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The publishable description of a model: no URL, key variable or path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelIdentity {
    pub name: String,
    /// The SHA-256 of an embedded model's weights.
    pub digest: Option<String>,
    pub sampling: Sampling,
    /// The properties that the backend does not guarantee, in English.
    pub unenforced: Vec<String>,
}

impl ModelIdentity {
    /// Ignores `unenforced`, whose wording depends on the release.
    pub fn is_same_model(&self, other: &Self) -> bool {
        (&self.name, &self.digest, self.sampling) == (&other.name, &other.digest, other.sampling)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub max_tokens: u32,
}

/// launch.json. It names servers and key variables, so it is used only if the operator's key signed it.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    /// A JSON array of [`Model`], as the exact text that was signed.
    pub models: String,
    pub signature: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Model {
    pub source: ModelSource,
    pub sampling: Sampling,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModelSource {
    Embedded(EmbeddedModel),
    Server(Box<ModelServer>),
    Recording,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EmbeddedModel {
    pub name: String,
    pub weights: PathBuf,
    pub digest: String,
    pub context: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelServer {
    pub base_url: String,
    pub model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_env: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub omit: Vec<OmittedField>,
    pub max_tokens: u32,
    pub max_tokens_field: MaxTokensField,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_effort: Option<String>,
    pub timeout_seconds: f64,
    pub rate_limit_seconds: f64,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub extra: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OmittedField {
    Temperature,
    TopP,
    Seed,
    StreamOptions,
    ResponseFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MaxTokensField {
    MaxTokens,
    MaxCompletionTokens,
}
