//! The embedded engine: downloads and quantizes a Llama or Qwen3 model, then serves chat requests on the CPU.
//! It trusts the model's files and a request's first system message; every other message is tokenized as plain text.
//! [`prepare_model`] accesses the model hub and the cache directory; an [`Engine`] reads one file while it loads.

mod candle_error;
mod constraint;
mod engine;
mod gguf;
mod model;
mod network;
mod prefix_cache;
mod prepare;
mod sampler;
mod scheduler;
mod sequence;
#[cfg(test)]
mod tests;
mod text;

pub use engine::{Engine, EngineError};
pub use network::{detect_vector_instructions, get_engine_environment};
pub use prepare::{PrepareError, PreparedModel, list_cached_models, prepare_model};
pub use scheduler::MAX_BATCH_SIZE;

/// The model that is used when `--model` is not given.
pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";
