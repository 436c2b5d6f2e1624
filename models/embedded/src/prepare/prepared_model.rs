//! The result of preparing a model.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A model that is ready to load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PreparedModel {
    /// The hub name, or the last component of the path.
    pub name: String,
    /// The path of a GGUF file, which llama.cpp can also load.
    pub weights: PathBuf,
    /// The SHA-256 of `weights`, in hexadecimal.
    pub digest: String,
    /// The maximum number of tokens in a prompt and its reply together.
    #[serde(rename = "context")]
    pub context_length: usize,
}
