//! Tests of the whole engine: on SmolLM2-135M, which is downloaded to the default cache, and on tiny random models.

mod contracts;
mod isolation;
mod limits;
mod logits;
mod prompts;
mod reference;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use schemas::chat::{Message, Request, Sampling};

use crate::model::Model;
use crate::network::{KvCache, StepInput};
use crate::prepare::prepare_local_model;
use crate::text::Token;
use crate::{Engine, PreparedModel};

static PREPARED_SMOLLM: LazyLock<PreparedModel> = LazyLock::new(|| {
    crate::prepare_model("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap_or_else(|error| panic!("{error}"))
});
static SMOLLM: LazyLock<Arc<Model>> = LazyLock::new(|| Model::load(&PREPARED_SMOLLM.weights).unwrap().into());

/// Serializes CPU-intensive tests. The kernels' threads spin-wait, so two such tests are slower concurrently than in
/// sequence.
fn lock_cpu() -> MutexGuard<'static, ()> {
    static CPU_LOCK: Mutex<()> = Mutex::new(());
    CPU_LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

fn load_tiny_model(architecture: &str) -> Arc<Model> {
    let cache_directory = tempfile::tempdir().unwrap();
    let prepared = prepare_local_model(cache_directory.path(), &get_fixture_path(architecture)).unwrap();
    Model::load(&prepared.weights).unwrap().into()
}

fn start_engine(model: &Arc<Model>) -> Engine {
    Engine::with_page_budget(Arc::clone(model), model.network.config.get_page_budget()).unwrap()
}

fn build_request(system_text: &str, user_text: &str, max_tokens: u32) -> Request {
    let messages = vec![Message::System { content: system_text.into() }, Message::User { content: user_text.into() }];
    Request { messages, tools: Vec::new(), sampling: Sampling { max_tokens, ..Sampling::default() }, seed: 0 }
}

fn build_greedy_request(system_text: &str, user_text: &str, max_tokens: u32) -> Request {
    let mut request = build_request(system_text, user_text, max_tokens);
    request.sampling.temperature = Some(0.0);
    request
}

/// Evaluates `steps` as one sequence, and returns the logits after each step.
fn compute_step_logits<'a>(model: &Model, steps: impl IntoIterator<Item = &'a [Token]>) -> Vec<Vec<f32>> {
    let (network, mut kv_cache) = (&model.network, KvCache::default());
    let evaluate_tokens = |tokens| {
        network.evaluate_step(&mut [StepInput { kv_cache: &mut kv_cache, tokens, needs_logits: true }]).unwrap()
    };
    steps.into_iter().map(evaluate_tokens).map(|hidden_state| network.compute_logits(hidden_state).unwrap()).collect()
}

/// Returns the L2 norm of `actual - expected`, divided by the L2 norm of `expected`.
pub fn compute_relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    let squared_error: f32 = actual.iter().zip(expected).map(|(actual, expected)| (actual - expected).powi(2)).sum();
    (squared_error / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

fn decode_to_string(model: &Model, tokens: &[Token]) -> String {
    String::from_utf8(model.vocabulary.decode_tokens(tokens)).unwrap()
}
