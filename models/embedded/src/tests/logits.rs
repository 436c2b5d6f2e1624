//! Compares the optimized forward pass with two independent implementations.

use candle_core::Device;

use super::*;
use crate::gguf::Gguf;

/// Returns the Kullback-Leibler divergence KL(`expected` || `actual`) of two logit vectors, in nats.
fn compute_kl_divergence(actual: &[f32], expected: &[f32]) -> f64 {
    let compute_log_softmax = |logits: &[f32]| {
        let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
        logits.iter().map(|&logit| f64::from(logit) - total.ln()).collect::<Vec<_>>()
    };
    compute_log_softmax(expected).iter().zip(compute_log_softmax(actual)).map(|(p, q)| p.exp() * (p - q)).sum()
}

#[test]
fn optimized_forward_pass_matches_reference_implementation() {
    let _cpu_lock = lock_cpu();
    let text = "Delivery note 4471. Forty pumps left the Leeds depot on Monday; twelve arrived with cracked housings, \
                and the customer asks for replacements before the end of the month.";
    let request = build_request("You summarise documents.", text, 0);
    let tokens = SMOLLM.chat_format.encode_prompt(&request, &SMOLLM.vocabulary, usize::from(u16::MAX)).unwrap().tokens;
    let expected =
        reference::compute_reference_logits(&Gguf::open(&PREPARED_SMOLLM.weights).unwrap(), &tokens).unwrap();
    let actual = compute_step_logits(&SMOLLM, tokens.as_chunks::<2>().0.iter().map(|pair| pair.as_slice()));
    let pairs = actual.iter().zip(expected.iter().skip(1).step_by(2));
    let mean_divergence =
        pairs.map(|(actual, expected)| compute_kl_divergence(actual, expected)).sum::<f64>() / actual.len() as f64;
    // The remaining divergence comes from quantizing each product's input to 8 bits.
    assert!(mean_divergence < 0.01, "{mean_divergence}");
}

#[test]
fn tiny_llama_and_qwen3_match_transformers_tokens_and_logits() {
    for architecture in ["llama", "qwen3"] {
        let path = get_fixture_path(&format!("{architecture}-expected.safetensors"));
        let expected = candle_core::safetensors::load(path, &Device::Cpu).unwrap();
        let read_integers = |name: &str| expected[name].to_vec1::<i64>().unwrap().into_iter();
        let text = String::from_utf8(read_integers("text").map(|byte| byte as u8).collect()).unwrap();
        let model = load_tiny_model(architecture);
        let tokens = model.vocabulary.encode_text(&text).unwrap();
        assert_eq!(tokens, read_integers("tokens").map(|token| token as Token).collect::<Vec<_>>());

        let expected = expected["logits"].to_vec2::<f32>().unwrap();
        let (prompt, continuation) = tokens.split_at(tokens.len() + 1 - expected.len());
        let actual = compute_step_logits(&model, [prompt].into_iter().chain(continuation.chunks(1)));
        let error = compute_relative_error(&actual.concat(), &expected.concat());
        assert!(error < 0.05, "{architecture}: {error}");
    }
}

#[test]
fn token_subset_logits_match_full_vocabulary_logits() {
    for model in [load_tiny_model("llama"), load_tiny_model("qwen3")] {
        let (network, tokens) = (&model.network, [200, 7, 99, 275]);
        let hidden_state = network.evaluate_step(&mut [StepInput {
            kv_cache: &mut KvCache::default(),
            tokens: &tokens,
            needs_logits: true,
        }]);
        let hidden_state = hidden_state.unwrap();
        let (subset_logits, all_logits) = (
            network.compute_token_logits(&hidden_state, &tokens).unwrap(),
            network.compute_logits(hidden_state).unwrap(),
        );
        assert!(compute_relative_error(&subset_logits, &tokens.map(|token| all_logits[token as usize])) < 0.03);
    }
}
