//! The engine's public interface: encodes a request, submits it to the scheduler and decodes the reply.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use candle_core::Error;
use schemas::chat::{Failure, FailureKind, Reply, Request, Turn, Usage};
use schemas::contract::Contract;
use schemas::tool_markup::parse_turn;

use crate::candle_error::{format_candle_error, to_engine_failure};
use crate::constraint::Constraint;
use crate::model::Model;
use crate::prepare::PreparedModel;
use crate::sampler::Sampler;
use crate::scheduler::{Job, Scheduler};
use crate::sequence::{GeneratedReply, Sequence};
use crate::text::build_context_overflow_failure;

/// Serves requests from any number of threads. Once loaded, it opens no file and starts no thread.
pub struct Engine {
    model: Arc<Model>,
    job_sender: Sender<Job>,
}

/// A GGUF file could not be loaded.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}\nhelp: replace the file; if it is in the model cache, delete it to rebuild it", path.display())]
pub struct EngineError {
    path: PathBuf,
    cause: String,
}

impl Engine {
    pub fn load(prepared: &PreparedModel) -> Result<Self, EngineError> {
        let engine = Model::load(&prepared.weights).and_then(|model| {
            let page_budget = model.network.config.get_page_budget();
            Self::with_page_budget(Arc::new(model), page_budget)
        });
        engine.map_err(|error| EngineError { path: prepared.weights.clone(), cause: format_candle_error(&error) })
    }

    /// Starts the scheduler thread with a KV cache of at most `page_budget` pages.
    pub(crate) fn with_page_budget(model: Arc<Model>, page_budget: usize) -> Result<Self, Error> {
        let (job_sender, job_receiver) = channel();
        let engine = Self { model: Arc::clone(&model), job_sender };
        std::thread::Builder::new()
            .name("scheduler".into())
            .spawn(move || Scheduler::new(&model, page_budget).serve_jobs(&job_receiver))?;
        Ok(engine)
    }

    /// Blocks until the reply to `request` is generated. With a `contract`, the reply is one of its records unless
    /// `max_tokens` truncates it.
    pub fn complete_chat(&self, request: &Request, contract: Option<&Contract>) -> Result<Reply, Failure> {
        let model = &*self.model;
        let context_length = model.network.config.get_context_length();
        let prompt = model.chat_format.encode_prompt(request, &model.vocabulary, context_length)?;
        let (prompt_tokens, max_tokens) = (prompt.tokens.len(), request.sampling.max_tokens as usize);

        let sampler = Sampler::new(&request.sampling, request.seed);
        let constraint = contract.map(|contract| Constraint::new(contract.build_grammar()));
        let max_length = context_length.min(prompt_tokens + max_tokens);
        let sequence =
            Sequence::new(model, prompt, max_length, sampler, constraint).map_err(|error| to_engine_failure(&error))?;
        let GeneratedReply { tokens, is_truncated } = self.generate_reply(sequence)?;
        if is_truncated && tokens.len() < max_tokens {
            let size = format!("the prompt has {prompt_tokens} tokens, its reply needs over {}", tokens.len());
            return Err(build_context_overflow_failure(&size, context_length));
        }

        let content = String::from_utf8_lossy(&model.vocabulary.decode_tokens(&tokens)).into_owned();
        // A record's strings are defined by the contract, so tool call markup in one is not parsed.
        let (turn, reasoning) = match contract {
            Some(_) => (Turn { content, ..Turn::default() }, String::new()),
            None => parse_turn(content.trim()),
        };
        if is_truncated && turn == Turn::default() {
            let cause = format!("the reply reached `max_tokens` ({max_tokens}) before any content or tool call");
            return Err(Failure::new(FailureKind::TokenCap, cause));
        }
        let usage = Usage { prompt_tokens: prompt_tokens as u64, reply_tokens: tokens.len() as u64 };
        Ok(Reply { turn, reasoning, capped: is_truncated, usage: Some(usage) })
    }

    fn generate_reply(&self, sequence: Sequence) -> Result<GeneratedReply, Failure> {
        if sequence.is_finished() {
            return Ok(sequence.into_reply());
        }
        let (reply_sender, reply_receiver) = channel();
        let result =
            self.job_sender.send(Job { sequence, reply_sender }).ok().and_then(|()| reply_receiver.recv().ok());
        result.unwrap_or_else(|| Err(Failure::new(FailureKind::Engine, "the engine's scheduler thread has crashed")))
    }
}
