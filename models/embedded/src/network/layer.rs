//! One transformer layer, applied to rows from any number of sequences.

use candle_core::Result;

use super::arithmetic::{apply_rms_norm, apply_swiglu};
use super::config::{Architecture, NetworkConfig};
use super::cpu::process_in_parallel;
use super::matrix::Matrix;
use super::step::StepInput;
use crate::gguf::Gguf;

/// One token of one step.
#[derive(Clone)]
pub struct Row {
    /// The index of the [`StepInput`] that contains the token.
    pub input_index: usize,
    pub position: usize,
    /// The sine and cosine of the RoPE angle for each pair of a head's channels.
    rotations: Vec<(f32, f32)>,
}

impl Row {
    pub fn new(config: &NetworkConfig, input_index: usize, position: usize) -> Self {
        let compute_frequency = |pair: usize| config.rope_base.powf(-2.0 * pair as f32 / config.head_size as f32);
        let rotations =
            (0..config.head_size / 2).map(|pair| (position as f32 * compute_frequency(pair)).sin_cos()).collect();
        Self { input_index, position, rotations }
    }

    fn apply_rope(&self, architecture: Architecture, head: &mut [f32]) {
        let rotate_pair =
            |a: &mut f32, b: &mut f32, (sin, cos): (f32, f32)| (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
        match architecture {
            Architecture::Llama => {
                let pairs = head.as_chunks_mut().0.iter_mut();
                pairs.zip(&self.rotations).for_each(|([a, b], rotation)| rotate_pair(a, b, *rotation));
            }
            Architecture::Qwen3 => {
                let (first_half, second_half) = head.split_at_mut(self.rotations.len());
                let pairs = first_half.iter_mut().zip(second_half);
                pairs.zip(&self.rotations).for_each(|((a, b), rotation)| rotate_pair(a, b, *rotation));
            }
        }
    }
}

pub struct Layer {
    index: usize,
    attention_norm: Vec<f32>,
    query_key_value: Matrix,
    /// The RMS norm weights for each head's query and key. Qwen3 only.
    head_norms: Option<[Vec<f32>; 2]>,
    attention_output: Matrix,
    feed_forward_norm: Vec<f32>,
    gate_up: Matrix,
    down: Matrix,
}

impl Layer {
    pub fn load(gguf: &Gguf, config: &NetworkConfig, index: usize, buffer: &mut Vec<u8>) -> Result<Self> {
        let format_name = |name: &&str| format!("blk.{index}.{name}.weight");
        let load_norm = |name| gguf.read_f32_vector(&format_name(&name));
        let mut load_matrix =
            |names: &[&str]| Matrix::load(gguf, &names.iter().map(format_name).collect::<Vec<_>>(), buffer);
        Ok(Self {
            index,
            attention_norm: load_norm("attn_norm")?,
            query_key_value: load_matrix(&["attn_q", "attn_k", "attn_v"])?,
            head_norms: match config.architecture {
                Architecture::Llama => None,
                Architecture::Qwen3 => Some([load_norm("attn_q_norm")?, load_norm("attn_k_norm")?]),
            },
            attention_output: load_matrix(&["attn_output"])?,
            feed_forward_norm: load_norm("ffn_norm")?,
            gate_up: load_matrix(&["ffn_gate", "ffn_up"])?,
            down: load_matrix(&["ffn_down"])?,
        })
    }

    /// Returns each row's queries, keys and values, and stores the keys and values in the KV cache of its sequence.
    pub fn project_and_cache_qkv(
        &self,
        config: &NetworkConfig,
        inputs: &mut [StepInput],
        rows: &[Row],
        hidden_states: &[f32],
    ) -> Result<Vec<f32>> {
        let mut qkv =
            self.query_key_value.multiply_rows(normalize_rows(config, hidden_states, &self.attention_norm))?;
        let (query_size, key_size) = (config.head_count * config.head_size, config.kv_head_count * config.head_size);
        process_in_parallel(qkv.chunks_mut(query_size + 2 * key_size).zip(rows), |(row_qkv, row)| {
            for (head_index, head) in row_qkv[..query_size + key_size].chunks_mut(config.head_size).enumerate() {
                if let Some([query_norm, key_norm]) = &self.head_norms {
                    let weights = if head_index < config.head_count { query_norm } else { key_norm };
                    apply_rms_norm(head, weights, config.norm_epsilon);
                }
                row.apply_rope(config.architecture, head);
            }
        });
        for (row_qkv, row) in qkv.chunks(query_size + 2 * key_size).zip(rows) {
            let (keys, values) = row_qkv[query_size..].split_at(key_size);
            inputs[row.input_index].kv_cache.store_position(config, self.index, row.position, keys, values);
        }
        Ok(qkv)
    }

    /// Adds the attention output to `hidden_states`, and then the output of the feed-forward network.
    pub fn update_hidden_states(
        &self,
        config: &NetworkConfig,
        inputs: &[StepInput],
        rows: &[Row],
        qkv: &[f32],
        hidden_states: &mut [f32],
    ) -> Result<()> {
        let attention = self.compute_attention(config, inputs, rows, qkv);
        add_residual(hidden_states, &self.attention_output.multiply_rows(attention)?);

        let gate_up = self.gate_up.multiply_rows(normalize_rows(config, hidden_states, &self.feed_forward_norm))?;
        let width = config.feed_forward_size;
        let mut activations = vec![0.0; rows.len() * width];
        process_in_parallel(gate_up.chunks(2 * width).zip(activations.chunks_mut(width)), |(gate_up, activations)| {
            apply_swiglu(&gate_up[..width], &gate_up[width..], activations)
        });
        add_residual(hidden_states, &self.down.multiply_rows(activations)?);
        Ok(())
    }

    fn compute_attention(&self, config: &NetworkConfig, inputs: &[StepInput], rows: &[Row], qkv: &[f32]) -> Vec<f32> {
        let (head_size, stride) = (config.head_size, qkv.len() / rows.len());
        let mut head_major = vec![0.0; config.head_count * rows.len() * head_size];
        // One thread computes one head for all sequences, so that their shared prefix stays in its CPU cache.
        process_in_parallel(head_major.chunks_mut(rows.len() * head_size).enumerate(), |(head_index, outputs)| {
            let get_query = |row_index: usize| &qkv[row_index * stride + head_index * head_size..][..head_size];
            let (mut scores, mut row_index) = (Vec::new(), 0);
            for sequence_rows in rows.chunk_by(|a, b| a.input_index == b.input_index) {
                let kv_cache = &inputs[sequence_rows[0].input_index].kv_cache;
                kv_cache.prefetch_head(config, self.index, head_index);
                for pair in sequence_rows.chunks(2) {
                    let location = (self.index, head_index, pair[0].position);
                    let outputs = &mut outputs[row_index * head_size..];
                    if pair.len() == 2 {
                        let queries = [get_query(row_index), get_query(row_index + 1)];
                        kv_cache.compute_attention(config, location, queries, outputs, &mut scores);
                    } else {
                        kv_cache.compute_attention(config, location, [get_query(row_index)], outputs, &mut scores);
                    }
                    row_index += pair.len();
                }
            }
        });
        let mut row_major = Vec::with_capacity(head_major.len());
        for row_index in 0..rows.len() {
            let head_outputs = head_major.chunks(head_size).skip(row_index).step_by(rows.len());
            head_outputs.for_each(|output| row_major.extend_from_slice(output));
        }
        row_major
    }
}

/// Returns a copy of `hidden_states` with RMS normalization applied to each row.
pub fn normalize_rows(config: &NetworkConfig, hidden_states: &[f32], weights: &[f32]) -> Vec<f32> {
    let mut normalized = hidden_states.to_vec();
    normalized.chunks_mut(config.hidden_size).for_each(|row| apply_rms_norm(row, weights, config.norm_epsilon));
    normalized
}

fn add_residual(hidden_states: &mut [f32], residuals: &[f32]) {
    hidden_states.iter_mut().zip(residuals).for_each(|(state, residual)| *state += residual);
}
