//! A reference Llama forward pass on `f32` tensors, without batching, a KV cache or the engine's kernels.

use candle_core::{Device, Result, Tensor};
use candle_nn::ops::{rms_norm, softmax_last_dim};
use candle_nn::rotary_emb::rope_i;

use crate::gguf::Gguf;
use crate::network::NetworkConfig;
use crate::text::Token;

/// Returns the logits after each of `tokens`, for a model with tied embeddings.
pub fn compute_reference_logits(gguf: &Gguf, tokens: &[Token]) -> Result<Vec<Vec<f32>>> {
    let (config, token_count, cpu) = (NetworkConfig::from_gguf(gguf)?, tokens.len(), &Device::Cpu);
    let load_weight = |name: &str| gguf.read_tensor(&format!("{name}.weight"), &mut Vec::new())?.dequantize(cpu);
    let apply_linear = |x: &Tensor, name: &str| x.matmul(&load_weight(name)?.t()?);
    let apply_norm = |x: &Tensor, name: &str| rms_norm(x, &load_weight(name)?, config.norm_epsilon);

    let frequencies =
        (0..config.head_size).step_by(2).map(|i| config.rope_base.powf(-(i as f32) / config.head_size as f32));
    let positions = Tensor::arange(0f32, token_count as f32, cpu)?.unsqueeze(1)?;
    let angles = positions.matmul(&Tensor::from_iter(frequencies, cpu)?.unsqueeze(0)?)?;
    let mask = Tensor::tril2(token_count, candle_core::DType::F32, cpu)?.log()?;
    let apply_rope = |x: Tensor| rope_i(&x, &angles.cos()?, &angles.sin()?);
    let split_heads = |x: Tensor, source_count: usize| {
        let source_heads = (0..config.head_count).map(|head| (head * source_count / config.head_count) as u32);
        let x = x.reshape((1, token_count, source_count, config.head_size))?.transpose(1, 2)?.contiguous()?;
        x.index_select(&Tensor::from_iter(source_heads, cpu)?, 1)
    };

    let mut x = load_weight("token_embd")?.embedding(&Tensor::new(tokens, cpu)?)?;
    for layer_index in 0..config.layer_count {
        let format_name = |part: &str| format!("blk.{layer_index}.{part}");
        let input = apply_norm(&x, &format_name("attn_norm"))?;
        let queries = apply_rope(split_heads(apply_linear(&input, &format_name("attn_q"))?, config.head_count)?)?;
        let keys = apply_rope(split_heads(apply_linear(&input, &format_name("attn_k"))?, config.kv_head_count)?)?;
        let values = split_heads(apply_linear(&input, &format_name("attn_v"))?, config.kv_head_count)?;
        let scores = (queries.matmul(&keys.t()?)? / (config.head_size as f64).sqrt())?.broadcast_add(&mask)?;
        let attention = softmax_last_dim(&scores)?.matmul(&values)?.transpose(1, 2)?.reshape((token_count, ()))?;
        x = (x + apply_linear(&attention, &format_name("attn_output"))?)?;

        let input = apply_norm(&x, &format_name("ffn_norm"))?;
        let gated =
            (apply_linear(&input, &format_name("ffn_gate"))?.silu()? * apply_linear(&input, &format_name("ffn_up"))?)?;
        x = (x + apply_linear(&gated, &format_name("ffn_down"))?)?;
    }
    apply_linear(&apply_norm(&x, "output_norm")?, "token_embd")?.to_vec2()
}
