//! No request can affect another, whether they run concurrently or sequentially.

use std::sync::mpsc::channel;

use schemas::chat::Turn;

use super::*;
use crate::sampler::Sampler;
use crate::scheduler::{Job, MAX_BATCH_SIZE, Scheduler};
use crate::sequence::Sequence;

#[test]
fn logits_are_bit_identical_for_any_batch_and_step_size() {
    let _cpu_lock = lock_cpu();
    let all_tokens: Vec<Token> = (1000..1045).collect();
    let expected = compute_step_logits(&SMOLLM, [&all_tokens[..]]).remove(0);

    let [mut preceding_cache, mut kv_cache, mut following_cache] = <[KvCache; 3]>::default();
    let mut batch_logits = Vec::new();
    for tokens in [&all_tokens[..7], &all_tokens[7..8], &all_tokens[8..33], &all_tokens[33..]] {
        let mut inputs = [
            StepInput { kv_cache: &mut preceding_cache, tokens: &[5, 6, 7], needs_logits: false },
            StepInput { kv_cache: &mut kv_cache, tokens, needs_logits: true },
            StepInput { kv_cache: &mut following_cache, tokens: &[900; 6], needs_logits: true },
        ];
        batch_logits = SMOLLM.network.compute_logits(SMOLLM.network.evaluate_step(&mut inputs).unwrap()).unwrap();
    }
    let (actual, other_logits) = batch_logits.split_at(expected.len());
    assert!(actual == expected && other_logits != expected);
}

#[test]
fn reply_is_independent_of_batching_and_page_budget() {
    let model = load_tiny_model("qwen3");
    let requests: Vec<Request> = (0..3 * MAX_BATCH_SIZE)
        .map(|index| Request {
            seed: index as u32,
            ..build_request(&"Be brief. ".repeat(index % 11), &"word ".repeat(index), 4 + index as u32 % 7)
        })
        .collect();
    let expected: Vec<_> =
        requests.iter().map(|request| start_engine(&model).complete_chat(request, None).unwrap()).collect();
    for page_budget in [1000, 16, 0] {
        let shared_engine = &Engine::with_page_budget(Arc::clone(&model), page_budget).unwrap();
        let actual: Vec<_> = std::thread::scope(|scope| {
            let threads =
                requests.iter().map(|request| scope.spawn(move || shared_engine.complete_chat(request, None).unwrap()));
            threads.collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!(actual, expected, "{page_budget} pages");
    }
}

#[test]
fn seed_determines_sampled_reply() {
    let engine = start_engine(&load_tiny_model("llama"));
    let generate_reply =
        |seed| engine.complete_chat(&Request { seed, ..build_request("", "Hello", 12) }, None).unwrap();
    assert_eq!(generate_reply(1), generate_reply(1));
    assert_ne!(generate_reply(1), generate_reply(2));
}

#[test]
fn prefix_cache_retains_no_state_derived_from_document() {
    let model = load_tiny_model("llama");
    let document = "The secret document";
    let mut conversation = build_request("The operator's words.", document, 3);
    conversation.messages.extend([
        Message::System { content: document.into() },
        Message::Assistant(Turn { content: document.into(), ..Turn::default() }),
        Message::Tool { call_id: "call00000".into(), content: document.into() },
    ]);
    let without_system = Request { messages: conversation.messages[1..].to_vec(), ..conversation.clone() };

    let ((job_sender, job_receiver), (reply_sender, reply_receiver)) = (channel(), channel());
    for request in [&conversation, &without_system, &conversation] {
        let prompt = model.chat_format.encode_prompt(request, &model.vocabulary, 512).unwrap();
        let (max_length, sampler) = (prompt.tokens.len() + 3, Sampler::new(&request.sampling, 0));
        let sequence = Sequence::new(&model, prompt, max_length, sampler, None).unwrap();
        job_sender.send(Job { sequence, reply_sender: reply_sender.clone() }).unwrap();
    }
    drop(job_sender);
    let mut scheduler = Scheduler::new(&model, 1000);
    scheduler.serve_jobs(&job_receiver);
    assert_eq!(reply_receiver.try_iter().flatten().count(), 3);

    let cached_prefixes: Vec<_> =
        scheduler.prefix_cache.0.iter().map(|prefix| decode_to_string(&model, &prefix.tokens)).collect();
    assert_eq!(cached_prefixes, ["", "<|im_start|>system\nThe operator's words.<|im_end|>\n"]);
    // The cache equals one built without any document, including the unused positions of its last page.
    let prefix = &scheduler.prefix_cache.0[1];
    let mut clean_cache = KvCache::default();
    model
        .network
        .evaluate_step(&mut [StepInput { kv_cache: &mut clean_cache, tokens: &prefix.tokens, needs_logits: false }])
        .unwrap();
    assert!(prefix.kv_cache == clean_cache);
}
