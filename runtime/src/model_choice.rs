//! Resolves the user's model options to a model.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;
use models::{Model, Server, Source};
use schemars::JsonSchema;
use schemas::chat::Sampling;
use serde::Deserialize;

use crate::error::{Error, FileProblem};
use crate::files::FileSource;

/// The only variable that supplies the key of a server that is named by its URL.
pub const KEY_VARIABLE: &str = "ARROWSLIT_API_KEY";

/// The model options of the command line. The default is the embedded default model.
#[derive(Clone, Debug, Default)]
pub struct ModelChoice {
    /// An entry of models.toml; a hub name, directory or GGUF file; or with `base_url`, the server's name for a model.
    pub model: Option<String>,
    /// An OpenAI-compatible server. Its key is read from `ARROWSLIT_API_KEY`.
    pub base_url: Option<String>,
    /// A models.toml to use in place of the one in the configuration directory.
    pub models_file: Option<PathBuf>,
    pub temperature: Option<f64>,
    pub max_tokens: Option<u32>,
}

/// The user's own servers.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelsFile {
    #[serde(default)]
    pub models: BTreeMap<String, Server>,
}

impl ModelsFile {
    pub fn get_default_path() -> Option<PathBuf> {
        Some(Xdg::new().ok()?.config_dir().join("arrowslit/models.toml"))
    }

    /// Reads `path`, or else the file in the configuration directory if it exists.
    pub fn read(path: Option<&Path>) -> Result<Self, Error> {
        let Some(path) = path.map(Path::to_owned).or_else(|| Self::get_default_path().filter(|path| path.exists()))
        else {
            return Ok(Self::default());
        };
        let file: Self = FileSource::Disk.read_toml(&path)?;
        for (name, server) in &file.models {
            server
                .validate_settings()
                .map_err(|cause| FileProblem::ModelEntry { name: name.clone(), cause }.into_error(&path))?;
        }
        Ok(file)
    }
}

impl ModelChoice {
    /// Resolves the model with the sampling of studies. An embedded one is downloaded and quantized if it is not cached.
    pub fn resolve_for_sampling(&self) -> Result<Model, Error> {
        self.resolve_model(Sampling::default())
    }

    /// Resolves the model with greedy decoding, as real work uses it.
    pub fn resolve_greedy(&self) -> Result<Model, Error> {
        self.resolve_model(Sampling { temperature: Some(0.0), top_p: None, ..Sampling::default() })
    }

    fn resolve_model(&self, default_sampling: Sampling) -> Result<Model, Error> {
        if let Some(temperature) = self.temperature.filter(|value| !(0.0..=2.0).contains(value)) {
            return Err(Error::InvalidTemperature(temperature));
        }
        if self.max_tokens == Some(0) {
            return Err(Error::ZeroMaxTokens);
        }
        let (source, mut sampling) = match (&self.base_url, &self.model) {
            (Some(_), None) => return Err(Error::BaseUrlWithoutModel),
            (Some(url), Some(name)) => {
                let mut server = Server::new(url, name);
                server.validate_settings().map_err(Error::InvalidBaseUrl)?;
                server.key_env = Some(KEY_VARIABLE.into());
                (Source::Server(server.into()), default_sampling)
            }
            (None, name) => {
                let mut entries = ModelsFile::read(self.models_file.as_deref())?.models;
                match name.as_ref().and_then(|name| entries.remove(name)) {
                    Some(server) => (Source::Server(server.clone().into()), server.resolve_sampling(default_sampling)),
                    None => (prepare_embedded_model(name.as_deref(), &entries)?, default_sampling),
                }
            }
        };
        sampling.temperature = self.temperature.or(sampling.temperature);
        sampling.max_tokens = self.max_tokens.unwrap_or(sampling.max_tokens);
        Ok(Model { source, sampling })
    }
}

#[cfg(feature = "engine")]
fn prepare_embedded_model(name: Option<&str>, entries: &BTreeMap<String, Server>) -> Result<Source, Error> {
    models::embedded::prepare_model(name.unwrap_or(models::embedded::DEFAULT_MODEL)).map(Source::Embedded).map_err(
        |cause| {
            let names = Vec::from_iter(entries.keys().map(String::as_str));
            let configured_models =
                (cause.is_usage() && !names.is_empty()).then(|| format!("models.toml has {}", names.join(", ")));
            Error::EmbeddedModel { cause, configured_models }
        },
    )
}

#[cfg(not(feature = "engine"))]
fn prepare_embedded_model(name: Option<&str>, _: &BTreeMap<String, Server>) -> Result<Source, Error> {
    Err(Error::EngineNotBuilt { name: name.unwrap_or_default().into() })
}
