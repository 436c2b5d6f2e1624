//! A network's architecture and hyperparameters, and the tensors and KV cache sizes that they imply.

use std::collections::BTreeMap;

use candle_core::{Result, bail};

use super::bf16::{Bf16, VECTOR_LENGTH};
use crate::gguf::{Gguf, Metadata};

pub const EMBEDDING_TENSOR: &str = "token_embd.weight";
/// Absent if the output weights are tied to the embedding.
pub const OUTPUT_TENSOR: &str = "output.weight";

/// The number of positions in a KV cache page, and also the number of channels that attention sums at once.
pub const PAGE_SIZE: usize = VECTOR_LENGTH;

/// The limit on all KV caches together. It fits the default model's full context, or a batch of short requests.
const MAX_KV_CACHE_BYTES: usize = 5 << 29;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Architecture {
    Llama,
    Qwen3,
}

impl Architecture {
    /// transformers and llama.cpp use the same names for both architectures.
    pub fn from_name(name: &str) -> Result<Self> {
        match name {
            "llama" => Ok(Self::Llama),
            "qwen3" => Ok(Self::Qwen3),
            _ => bail!("the architecture is {name:?}; the embedded engine supports only Llama and Qwen3"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct NetworkConfig {
    pub architecture: Architecture,
    pub vocabulary_size: usize,
    pub layer_count: usize,
    pub hidden_size: usize,
    pub feed_forward_size: usize,
    pub head_count: usize,
    pub kv_head_count: usize,
    pub head_size: usize,
    pub norm_epsilon: f32,
    pub rope_base: f32,
    trained_context_length: usize,
}

/// One tensor's shape, and its names in llama.cpp and in transformers.
pub struct TensorSpec {
    pub gguf_name: String,
    pub checkpoint_name: String,
    pub dims: Vec<usize>,
}

impl NetworkConfig {
    pub fn from_metadata(metadata: &Metadata) -> Result<Self> {
        let architecture_name = metadata.get_string("general.architecture")?;
        let architecture = Architecture::from_name(architecture_name)?;
        let qualify_key = |key: &str| format!("{architecture_name}.{key}");
        let get_integer = |key| metadata.get_positive_integer(&qualify_key(key));
        let (hidden_size, head_count) = (get_integer("embedding_length")?, get_integer("attention.head_count")?);
        let config = Self {
            architecture,
            vocabulary_size: metadata.get_value("tokenizer.ggml.tokens")?.to_vec()?.len(),
            layer_count: get_integer("block_count")?,
            hidden_size,
            feed_forward_size: get_integer("feed_forward_length")?,
            head_count,
            kv_head_count: get_integer("attention.head_count_kv").unwrap_or(head_count),
            head_size: get_integer("attention.key_length").unwrap_or(hidden_size / head_count),
            norm_epsilon: metadata.get_value(&qualify_key("attention.layer_norm_rms_epsilon"))?.to_f32()?,
            rope_base: metadata.get_value(&qualify_key("rope.freq_base"))?.to_f32()?,
            trained_context_length: get_integer("context_length")?,
        };
        if metadata.get_string(&qualify_key("rope.scaling.type")).is_ok_and(|scaling| scaling != "none")
            || get_integer("rope.dimension_count").is_ok_and(|dimension_count| dimension_count != config.head_size)
        {
            bail!("the embedded engine does not support scaled or partial rotary position embeddings");
        }
        let sizes = [hidden_size, config.feed_forward_size, config.head_size];
        let is_block_aligned = sizes.iter().all(|&size| size > 0 && size % 32 == 0);
        if !is_block_aligned || head_count % config.kv_head_count != 0 || config.get_context_length() == 0 {
            bail!("the embedded engine does not support these dimensions: {config:?}");
        }
        Ok(config)
    }

    /// Reads the configuration of `gguf`, and checks that its tensors are exactly those of its architecture.
    pub fn from_gguf(gguf: &Gguf) -> Result<Self> {
        let config = Self::from_metadata(&gguf.metadata)?;
        let actual_dims = gguf.tensors.iter().map(|(name, info)| (name.as_str(), info.shape.dims())).collect();
        config.match_tensors(actual_dims, |spec| &spec.gguf_name)?;
        Ok(config)
    }

    /// Returns the network's tensors, after checking that `actual_dims` has each of them and no other. An extra tensor,
    /// such as a bias, would imply an operation that the forward pass does not implement.
    pub fn match_tensors(
        &self,
        mut actual_dims: BTreeMap<&str, &[usize]>,
        get_name: impl Fn(&TensorSpec) -> &str,
    ) -> Result<Vec<TensorSpec>> {
        let mut specs = Vec::new();
        for spec in self.list_expected_tensors() {
            let name = get_name(&spec);
            match actual_dims.remove(name) {
                Some(dims) if dims == spec.dims => specs.push(spec),
                Some(dims) => bail!("tensor `{name}` has shape {dims:?}; expected {:?}", spec.dims),
                None if spec.gguf_name == OUTPUT_TENSOR => {}
                None => bail!("tensor `{name}` is missing"),
            }
        }
        match actual_dims.keys().next() {
            Some(name) => bail!("tensor {name:?} is not part of the standard {:?} architecture", self.architecture),
            None => Ok(specs),
        }
    }

    fn list_expected_tensors(&self) -> impl Iterator<Item = TensorSpec> {
        let Self { vocabulary_size, hidden_size, feed_forward_size, head_size, .. } = *self;
        let (query_size, key_size) = (self.head_count * head_size, self.kv_head_count * head_size);
        let mut per_layer = vec![
            ("attn_norm", "input_layernorm", vec![hidden_size]),
            ("attn_q", "self_attn.q_proj", vec![query_size, hidden_size]),
            ("attn_k", "self_attn.k_proj", vec![key_size, hidden_size]),
            ("attn_v", "self_attn.v_proj", vec![key_size, hidden_size]),
            ("attn_output", "self_attn.o_proj", vec![hidden_size, query_size]),
            ("ffn_norm", "post_attention_layernorm", vec![hidden_size]),
            ("ffn_gate", "mlp.gate_proj", vec![feed_forward_size, hidden_size]),
            ("ffn_up", "mlp.up_proj", vec![feed_forward_size, hidden_size]),
            ("ffn_down", "mlp.down_proj", vec![hidden_size, feed_forward_size]),
        ];
        if self.architecture == Architecture::Qwen3 {
            per_layer.push(("attn_q_norm", "self_attn.q_norm", vec![head_size]));
            per_layer.push(("attn_k_norm", "self_attn.k_norm", vec![head_size]));
        }
        let layer_tensors = (0..self.layer_count).flat_map(move |layer_index| {
            per_layer.clone().into_iter().map(move |(gguf_name, checkpoint_name, dims)| TensorSpec {
                gguf_name: format!("blk.{layer_index}.{gguf_name}.weight"),
                checkpoint_name: format!("model.layers.{layer_index}.{checkpoint_name}.weight"),
                dims,
            })
        });
        [
            (EMBEDDING_TENSOR, "model.embed_tokens.weight", vec![vocabulary_size, hidden_size]),
            ("output_norm.weight", "model.norm.weight", vec![hidden_size]),
            (OUTPUT_TENSOR, "lm_head.weight", vec![vocabulary_size, hidden_size]),
        ]
        .map(|(gguf_name, checkpoint_name, dims)| TensorSpec {
            gguf_name: gguf_name.into(),
            checkpoint_name: checkpoint_name.into(),
            dims,
        })
        .into_iter()
        .chain(layer_tensors)
    }

    /// Returns the KV head that the query head at `head_index` attends to.
    pub fn get_kv_head_index(&self, head_index: usize) -> usize {
        head_index / (self.head_count / self.kv_head_count)
    }

    /// Returns the number of key and value elements in one KV cache page.
    pub fn count_page_elements(&self) -> usize {
        [self.layer_count, self.kv_head_count, self.head_size].into_iter().fold(2 * PAGE_SIZE, usize::saturating_mul)
    }

    /// Returns the maximum number of KV cache pages for all requests together.
    pub fn get_page_budget(&self) -> usize {
        MAX_KV_CACHE_BYTES / self.count_page_elements().saturating_mul(size_of::<Bf16>())
    }

    /// Returns the maximum number of tokens in a prompt and its reply: the trained length, limited by the page budget.
    pub fn get_context_length(&self) -> usize {
        self.trained_context_length.min(self.get_page_budget() * PAGE_SIZE)
    }
}
