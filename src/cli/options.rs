//! Options that several commands share.

use std::path::PathBuf;

use clap::builder::{RangedU64ValueParser, TypedValueParser};
use clap::{ArgAction, Args};
use runtime::ModelChoice;

use super::error::UsageError;

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelOptions {
    /// An entry of models.toml; or a hub name, directory or GGUF file; or with --base-url, the server's name for a model
    #[arg(long, action = ArgAction::Set, num_args = 1)]
    model: Vec<String>,
    /// An OpenAI-compatible server, ending in /v1. Its key is read from ARROWSLIT_API_KEY
    #[arg(long, value_name = "URL", requires = "model")]
    base_url: Option<String>,
    #[command(flatten)]
    settings: ModelSettings,
}

// Settings for every model of a command. A doc comment here would become the command's help.
#[derive(Args)]
pub struct ModelSettings {
    /// A models.toml to use instead of the one in the configuration directory
    #[arg(long, value_name = "FILE")]
    models: Option<PathBuf>,
    /// Sampling temperature [default: 0.7 in studies, sweeps and councils, 0 for real work]
    #[arg(long)]
    temperature: Option<f64>,
    /// The maximum number of tokens in each reply [default: 512]
    #[arg(long, value_name = "N")]
    max_tokens: Option<u32>,
}

impl ModelSettings {
    pub fn to_model_choice(&self, model: Option<String>, base_url: Option<String>) -> ModelChoice {
        let Self { temperature, max_tokens, .. } = *self;
        ModelChoice { model, base_url, models_file: self.models.clone(), temperature, max_tokens }
    }
}

impl ModelOptions {
    /// `configured` is the model name in the task or experiment file. `--model` overrides it.
    pub fn to_model_choice(&self, configured: Option<&String>) -> ModelChoice {
        self.settings.to_model_choice(self.model.first().or(configured).cloned(), self.base_url.clone())
    }

    /// Like [`Self::to_model_choice`], for several models. Returns at least one choice.
    pub fn to_model_choices(&self, configured: &[String]) -> Result<Vec<ModelChoice>, UsageError> {
        let names = if self.model.is_empty() { configured } else { &self.model };
        if let Some((_, name)) = names.iter().enumerate().find(|(index, name)| names[..*index].contains(name)) {
            return Err(UsageError::RepeatedModel { name: name.clone() });
        }
        let choices = names.iter().map(|name| ModelChoice { model: Some(name.clone()), ..self.to_model_choice(None) });
        Ok(choices.chain(names.is_empty().then(|| self.to_model_choice(None))).collect())
    }

    pub fn is_given(&self) -> bool {
        let ModelSettings { models, temperature, max_tokens } = &self.settings;
        !self.model.is_empty() || models.is_some() || temperature.is_some() || max_tokens.is_some()
    }
}

#[derive(Args, Clone, Copy)]
pub struct JobOptions {
    /// The number of documents or observations to process concurrently [default: depends on the model]
    #[arg(long, short, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=256).try_map(check_descriptor_limit))]
    pub jobs: Option<usize>,
}

/// Rejects a `jobs` value that could exhaust the file descriptors, which would make observations fail.
fn check_descriptor_limit(jobs: usize) -> Result<usize, String> {
    let (required_count, limit) = (12 * jobs as u64 + 32, sandbox::raise_descriptor_limit());
    let format_error = || {
        format!(
            "it may need {required_count} open files, and the limit is {limit}\nhelp: lower it, or raise `ulimit -Hn`"
        )
    };
    (required_count <= limit).then_some(jobs).ok_or_else(format_error)
}

impl JobOptions {
    pub fn get_job_count(self, model: &models::Model) -> usize {
        self.jobs.unwrap_or(model.get_default_job_count())
    }
}
