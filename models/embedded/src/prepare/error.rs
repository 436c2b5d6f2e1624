//! Errors in downloading and converting a model.

use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};

use crate::candle_error::format_candle_error;

/// A model could not be prepared. Each message gives the cause and a `help:` line.
#[derive(Debug, thiserror::Error)]
pub enum PrepareError {
    #[error(
        "{model}: {cause}\nhelp: pass a directory, a GGUF file or a hub model such as {} (set HF_TOKEN for a gated \
         one); for a model on a server, add --base-url or an entry in models.toml",
        crate::DEFAULT_MODEL
    )]
    NotFound { model: String, cause: String },
    #[error(
        "{model}: {cause}\nhelp: use an intact SmolLM2 or Qwen3 model, or run this one on an OpenAI-compatible server \
         and pass --base-url"
    )]
    Unsupported { model: String, cause: String },
    #[error("{url}: {cause}\nhelp: check the connection and retry, or pass a directory or a GGUF file to --model")]
    Download { url: String, cause: String },
    #[error(
        "{}: {cause}\nhelp: check the permissions and the free disk space; ARROWSLIT_CACHE sets the cache directory",
        path.display()
    )]
    Io { path: PathBuf, cause: io::Error },
}

impl PrepareError {
    /// Whether the model argument is invalid, as opposed to a network or disk failure.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::NotFound { .. } | Self::Unsupported { .. })
    }

    pub(super) fn from_download_error(url: &str, error: &dyn Error) -> Self {
        Self::Download { url: url.to_owned(), cause: outbound::format_root_cause(error) }
    }
}

/// Returns a function for `map_err` that wraps an error in [`PrepareError::Io`].
pub fn map_io_error(path: &Path) -> impl Fn(io::Error) -> PrepareError {
    move |cause| PrepareError::Io { path: path.to_owned(), cause }
}

/// Returns a function for `map_err` that wraps an error in [`PrepareError::Unsupported`].
pub fn map_unsupported_error(model: &str) -> impl Fn(candle_core::Error) -> PrepareError {
    move |cause| PrepareError::Unsupported { model: model.to_owned(), cause: format_candle_error(&cause) }
}
