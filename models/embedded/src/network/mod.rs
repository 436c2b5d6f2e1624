//! The forward pass of Llama and Qwen3, over a batch of sequences at different positions.
//!
//! Sequences are combined only in matrix products, where each row is quantized and summed independently. So a
//! sequence's results depend neither on the other sequences nor on how its tokens are divided into steps. With Q8_0
//! weights on x86 they are bit-identical; elsewhere candle may round a single row differently from a row in a batch.

mod arithmetic;
mod bf16;
mod config;
mod cpu;
mod kv_cache;
mod layer;
mod matmul;
mod matrix;
mod outliers;
mod repack;
mod step;

use candle_core::quantized::QTensor;
use candle_core::{Device, Error, Result, Tensor};
use rayon::prelude::*;

use crate::gguf::Gguf;
use crate::text::Token;
pub use arithmetic::exponentiate_scores;
pub use config::{Architecture, EMBEDDING_TENSOR, NetworkConfig, OUTPUT_TENSOR, PAGE_SIZE, TensorSpec};
pub use cpu::{detect_vector_instructions, get_engine_environment};
pub use kv_cache::KvCache;
use layer::{Layer, Row, normalize_rows};
use matrix::Matrix;
pub use step::{MAX_STEP_ROWS, StepInput};

/// The minimum number of layers that a loading thread reads through one buffer.
const MIN_LAYERS_PER_BUFFER: usize = 3;

pub struct Network {
    pub config: NetworkConfig,
    embedding: QTensor,
    layers: Vec<Layer>,
    output_norm: Vec<f32>,
    output: Matrix,
    /// The weights of `output` in a layout that can be indexed by token. `None` if they are tied to `embedding`.
    output_rows: Option<QTensor>,
}

impl Network {
    /// `calibration_tokens` is the start of a typical prompt. Evaluating it selects each matrix's outlier channels.
    pub fn load(gguf: &Gguf, calibration_tokens: &[Token]) -> Result<Self> {
        let config = NetworkConfig::from_gguf(gguf)?;
        let has_output = gguf.tensors.contains_key(OUTPUT_TENSOR);
        let output_name = [if has_output { OUTPUT_TENSOR } else { EMBEDDING_TENSOR }.to_owned()];
        let load_embeddings = || -> Result<_> {
            let mut buffer = Vec::new();
            let output = Matrix::load(gguf, &output_name, &mut buffer)?;
            let output_rows = has_output.then(|| gguf.read_tensor(OUTPUT_TENSOR, &mut buffer)).transpose()?;
            Ok((gguf.read_tensor(EMBEDDING_TENSOR, &mut buffer)?, output, output_rows))
        };
        let load_layers = || -> Result<_> {
            let indices = (0..config.layer_count).into_par_iter().with_min_len(MIN_LAYERS_PER_BUFFER);
            indices.map_init(Vec::new, |buffer, index| Layer::load(gguf, &config, index, buffer)).collect()
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(cpu::start_thread_pool()).build().map_err(Error::msg)?;
        let (embeddings, layers) = pool.install(|| rayon::join(load_embeddings, load_layers));
        let ((embedding, output, output_rows), layers) = (embeddings?, layers?);
        let output_norm = gguf.read_f32_vector("output_norm.weight")?;
        let network = Self { config, embedding, layers, output_norm, output, output_rows };
        let input = StepInput { kv_cache: &mut KvCache::default(), tokens: calibration_tokens, needs_logits: true };
        network.compute_logits(network.evaluate_step(&mut [input])?)?;
        Ok(network)
    }

    /// Evaluates each input's tokens and appends them to its KV cache. Returns the final hidden state of each input
    /// that has `needs_logits` set.
    pub fn evaluate_step(&self, inputs: &mut [StepInput]) -> Result<Vec<f32>> {
        let config = &self.config;
        let (mut rows, mut tokens, mut logit_row_indices) = (Vec::new(), Vec::new(), Vec::new());
        for (input_index, input) in inputs.iter_mut().enumerate() {
            let first_position = input.kv_cache.get_token_count();
            input.kv_cache.append_positions(config, input.tokens.len());
            let positions = first_position..input.kv_cache.get_token_count();
            rows.extend(positions.map(|position| Row::new(config, input_index, position)));
            tokens.extend(input.tokens);
            logit_row_indices.extend(input.needs_logits.then_some(rows.len() - 1));
        }

        let mut hidden_states = look_up_embeddings(&self.embedding, &tokens)?;
        for (layer_index, layer) in self.layers.iter().enumerate() {
            let mut qkv = layer.project_and_cache_qkv(config, inputs, &rows, &hidden_states)?;
            // Later tokens need only the keys and values of the last layer, so rows without logits are dropped here.
            if layer_index + 1 == config.layer_count {
                hidden_states = select_rows(&hidden_states, rows.len(), &logit_row_indices);
                qkv = select_rows(&qkv, rows.len(), &logit_row_indices);
                rows = select_rows(&rows, rows.len(), &logit_row_indices);
            }
            if !rows.is_empty() {
                layer.update_hidden_states(config, inputs, &rows, &qkv, &mut hidden_states)?;
            }
        }
        Ok(normalize_rows(config, &hidden_states, &self.output_norm))
    }

    /// Returns the logits of the whole vocabulary for each row of `hidden_states`.
    pub fn compute_logits(&self, hidden_states: Vec<f32>) -> Result<Vec<f32>> {
        if hidden_states.is_empty() { Ok(hidden_states) } else { self.output.multiply_rows(hidden_states) }
    }

    /// Returns the logits of only `tokens`.
    pub fn compute_token_logits(&self, hidden_state: &[f32], tokens: &[Token]) -> Result<Vec<f32>> {
        let rows = look_up_embeddings(self.output_rows.as_ref().unwrap_or(&self.embedding), tokens)?;
        Ok(rows.chunks(hidden_state.len()).map(|row| arithmetic::compute_dot_product(row, hidden_state)).collect())
    }
}

fn look_up_embeddings(table: &QTensor, tokens: &[Token]) -> Result<Vec<f32>> {
    table.embedding(&Tensor::new(tokens, &Device::Cpu)?)?.flatten_all()?.to_vec1()
}

/// Returns the rows at `row_indices` of `matrix`, which has `row_count` rows.
fn select_rows<T: Clone>(matrix: &[T], row_count: usize, row_indices: &[usize]) -> Vec<T> {
    let width = matrix.len() / row_count;
    row_indices.iter().flat_map(|row_index| &matrix[row_index * width..][..width]).cloned().collect()
}
