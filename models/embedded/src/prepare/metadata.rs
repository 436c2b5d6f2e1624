//! Converts the configuration and tokenizer of a transformers checkpoint to GGUF metadata.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use candle_core::quantized::gguf_file::Value;
use candle_core::{Error, Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use tokenizers::pipeline::{Model, PreTokenize, PreTokenizer, Span};

use crate::gguf::Metadata;
use crate::network::{Architecture, NetworkConfig};
use crate::text::{PreTokenizerKind, TokenKind};

pub const CONFIG_FILE: &str = "config.json";
pub const TOKENIZER_FILE: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG_FILE: &str = "tokenizer_config.json";
/// Older releases of transformers store the template in the `chat_template` field of [`TOKENIZER_CONFIG_FILE`] instead.
pub const CHAT_TEMPLATE_FILE: &str = "chat_template.jinja";

pub struct ModelDescription {
    pub metadata: Metadata,
    pub config: NetworkConfig,
    /// Whether the output weights are the embedding.
    pub has_tied_embeddings: bool,
}

#[derive(Deserialize)]
struct TransformersConfig {
    vocab_size: u32,
    num_hidden_layers: u32,
    hidden_size: u32,
    intermediate_size: u32,
    num_attention_heads: u32,
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    max_position_embeddings: u32,
    rms_norm_eps: f32,
    hidden_act: String,
    rope_theta: Option<f32>,
    /// Named `rope_scaling` before transformers 5.
    rope_parameters: Option<RopeConfig>,
    rope_scaling: Option<RopeConfig>,
    #[serde(default)]
    use_sliding_window: bool,
    #[serde(default)]
    tie_word_embeddings: bool,
}

#[derive(Deserialize)]
struct RopeConfig {
    rope_type: Option<String>,
    rope_theta: Option<f32>,
}

#[derive(Deserialize)]
struct TokenizerFile {
    model: BpeModel,
    added_tokens: Vec<AddedToken>,
    pre_tokenizer: Option<Json>,
}

#[derive(Deserialize)]
struct BpeModel {
    vocab: HashMap<String, usize>,
    merges: Vec<Merge>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Joined(String),
    Pair([String; 2]),
}

#[derive(Deserialize)]
struct AddedToken {
    id: usize,
    content: String,
    special: bool,
}

pub fn read_json<T: DeserializeOwned>(directory: &Path, name: &str) -> Result<T> {
    let read_file = || -> std::io::Result<T> { Ok(serde_json::from_slice(&fs::read(directory.join(name))?)?) };
    read_file().map_err(|error| Error::msg(format!("{name}: {error}")))
}

pub fn read_model_description(directory: &Path) -> Result<ModelDescription> {
    // The architecture is checked first: an unsupported one would otherwise be reported as a missing field.
    let architecture_name =
        read_json::<Json>(directory, CONFIG_FILE)?["model_type"].as_str().unwrap_or("unnamed").to_owned();
    Architecture::from_name(&architecture_name)?;
    let config: TransformersConfig = read_json(directory, CONFIG_FILE)?;

    let mut metadata = Metadata::default();
    add_network_metadata(&mut metadata, &architecture_name, &config)?;
    add_tokenizer_metadata(&mut metadata, read_json(directory, TOKENIZER_FILE)?, config.vocab_size as usize)?;
    let inline_template =
        read_json::<Json>(directory, TOKENIZER_CONFIG_FILE)?["chat_template"].as_str().map(str::to_owned);
    if let Some(template) = fs::read_to_string(directory.join(CHAT_TEMPLATE_FILE)).ok().or(inline_template) {
        metadata.set_value("tokenizer.chat_template", Value::String(template));
    }
    let has_tied_embeddings = config.tie_word_embeddings;
    Ok(ModelDescription { config: NetworkConfig::from_metadata(&metadata)?, metadata, has_tied_embeddings })
}

fn add_network_metadata(metadata: &mut Metadata, architecture_name: &str, config: &TransformersConfig) -> Result<()> {
    if config.hidden_act != "silu" || config.use_sliding_window {
        bail!(
            "`hidden_act` is {:?} and `use_sliding_window` is {}; the embedded engine requires \"silu\" and false",
            config.hidden_act,
            config.use_sliding_window
        );
    }
    let rope = config.rope_parameters.as_ref().or(config.rope_scaling.as_ref());
    let rope_base = rope.and_then(|rope| rope.rope_theta).or(config.rope_theta).unwrap_or(10_000.0);
    let head_count = config.num_attention_heads;
    let head_size = config.head_dim.or(config.hidden_size.checked_div(head_count)).unwrap_or(0);
    let mut set_value = |key: &str, value| metadata.set_value(format!("{architecture_name}.{key}"), value);
    set_value("block_count", Value::U32(config.num_hidden_layers));
    set_value("context_length", Value::U32(config.max_position_embeddings));
    set_value("embedding_length", Value::U32(config.hidden_size));
    set_value("feed_forward_length", Value::U32(config.intermediate_size));
    set_value("attention.head_count", Value::U32(head_count));
    set_value("attention.head_count_kv", Value::U32(config.num_key_value_heads.unwrap_or(head_count)));
    set_value("attention.key_length", Value::U32(head_size));
    set_value("attention.value_length", Value::U32(head_size));
    set_value("attention.layer_norm_rms_epsilon", Value::F32(config.rms_norm_eps));
    set_value("rope.freq_base", Value::F32(rope_base));
    if let Some(scaled_rope) = rope.filter(|rope| rope.rope_type.as_deref() != Some("default")) {
        set_value("rope.scaling.type", Value::String(scaled_rope.rope_type.clone().unwrap_or_default()));
    }
    metadata.set_value("general.architecture", Value::String(architecture_name.to_owned()));
    // llama.cpp's "mostly Q8_0".
    metadata.set_value("general.file_type", Value::U32(7));
    metadata.set_value("general.quantization_version", Value::U32(2));
    Ok(())
}

fn add_tokenizer_metadata(metadata: &mut Metadata, file: TokenizerFile, vocabulary_size: usize) -> Result<()> {
    let expected_words = file.pre_tokenizer.as_ref().and_then(parse_pre_tokenizer).as_ref().and_then(split_sample_text);
    let pre_tokenizer_kind =
        PreTokenizerKind::ALL.into_iter().find(|kind| split_sample_text(&kind.build_pre_tokenizer()) == expected_words);

    let text_tokens = file.model.vocab.into_iter().map(|(name, id)| (id, (name, TokenKind::Text)));
    let added_tokens = file.added_tokens.into_iter().map(|token| {
        (token.id, (token.content, if token.special { TokenKind::Control } else { TokenKind::UserDefined }))
    });
    let mut tokens_by_id: HashMap<_, _> = text_tokens.chain(added_tokens).collect();
    // An embedding is often padded with rows for which there is no token.
    if vocabulary_size > 2 * tokens_by_id.len() || tokens_by_id.keys().any(|&id| id >= vocabulary_size) {
        bail!(
            "the tokenizer has {} tokens, whose ids do not match `vocab_size` ({vocabulary_size})",
            tokens_by_id.len()
        );
    }
    let (names, kinds): (Vec<String>, Vec<TokenKind>) = (0..vocabulary_size)
        .map(|id| tokens_by_id.remove(&id).unwrap_or_else(|| (format!("[PAD{id}]"), TokenKind::Unused)))
        .unzip();
    let merges = file.model.merges.into_iter().map(|merge| match merge {
        Merge::Joined(pair) => Value::String(pair),
        Merge::Pair(pair) => Value::String(pair.join(" ")),
    });

    let mut set_value = |key: &str, value| metadata.set_value(format!("tokenizer.ggml.{key}"), value);
    set_value("model", Value::String("gpt2".into()));
    set_value("pre", Value::String(pre_tokenizer_kind.map_or("unknown", PreTokenizerKind::get_gguf_name).into()));
    set_value("add_bos_token", Value::Bool(false));
    // Without these keys llama.cpp defaults to GPT-2's token ids.
    for (key, name) in [("bos_token_id", "<|endoftext|>"), ("eos_token_id", "<|im_end|>")] {
        if let Some(id) = names.iter().position(|token_name| token_name == name) {
            set_value(key, Value::U32(id as u32));
        }
    }
    set_value("tokens", Value::Array(names.into_iter().map(Value::String).collect()));
    set_value("token_type", Value::Array(kinds.into_iter().map(|kind| Value::I32(kind as i32)).collect()));
    set_value("merges", Value::Array(merges.collect()));
    Ok(())
}

/// Parses the `pre_tokenizer` value of a tokenizer.json. `None` unless it is byte-level and adds no prefix space.
fn parse_pre_tokenizer(pre_tokenizer: &Json) -> Option<PreTokenizer> {
    // The library parses only whole files, so the value is wrapped in one with a minimal model.
    let model = json!({"type": "BPE", "vocab": {"a": 0}, "merges": []});
    let file = json!({"version": "1.0", "added_tokens": [], "pre_tokenizer": pre_tokenizer, "model": model});
    let tokenizer = tokenizers::from_str(&file.to_string()).ok()?;
    let is_byte_level = matches!(tokenizer.get_model(), Model::BPE(model) if model.is_byte_level());
    let rewrites_text = tokenizer.get_piece_normalizer().is_some() || !tokenizer.get_normalizers().is_empty();
    (is_byte_level && !rewrites_text).then(|| tokenizer.get_pre_tokenizer().clone())
}

/// A pre-tokenizer is identified by its output on a sample, because releases of the tokenizers library serialize the
/// same one differently.
fn split_sample_text(pre_tokenizer: &PreTokenizer) -> Option<Vec<Span>> {
    let sample = "We'LL pay 12345.60,\r\n\n  (don't) _naïve_ camelCase 中文!!\n\t x  ";
    let mut words = Vec::new();
    pre_tokenizer.pre_tokenize(sample, &mut Default::default(), &mut words).ok()?;
    Some(words)
}
