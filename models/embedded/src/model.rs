//! A loaded model: its network, vocabulary and chat format.

use std::path::Path;

use candle_core::Result;

use crate::gguf::Gguf;
use crate::network::Network;
use crate::text::{ChatFormat, Vocabulary, encode_calibration_prompt};

/// Immutable after loading, and shared by all requests.
pub struct Model {
    pub network: Network,
    pub vocabulary: Vocabulary,
    pub chat_format: ChatFormat,
}

impl Model {
    pub fn load(gguf_path: &Path) -> Result<Self> {
        let gguf = Gguf::open(gguf_path)?;
        let vocabulary = Vocabulary::from_metadata(&gguf.metadata)?;
        let chat_format = ChatFormat::from_metadata(&gguf.metadata, &vocabulary)?;
        let network = Network::load(&gguf, &encode_calibration_prompt(&vocabulary)?)?;
        Ok(Self { network, vocabulary, chat_format })
    }
}
