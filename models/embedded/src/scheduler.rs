//! Continuous batching: jobs enter and leave the batch between steps, and each step reads the weights only once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};

use candle_core::Error;
use schemas::chat::Failure;

use crate::candle_error::to_engine_failure;
use crate::model::Model;
use crate::network::MAX_STEP_ROWS;
use crate::prefix_cache::{Prefix, PrefixCache};
use crate::sequence::{GeneratedReply, Sequence};

/// The maximum number of requests that are evaluated together. Further requests are queued.
pub const MAX_BATCH_SIZE: usize = 16;

/// One request, and the channel for its result.
pub struct Job {
    pub sequence: Sequence,
    pub reply_sender: Sender<Result<GeneratedReply, Failure>>,
}

struct RunningJob {
    job: Job,
    failure: Option<Failure>,
    /// Prevents the eviction of the job's prefix.
    _prefix: Arc<Prefix>,
}

impl RunningJob {
    /// An error here fails only this job.
    fn sample_next_token(&mut self, model: &Model, logits: &mut [f32]) {
        self.failure = self.job.sequence.sample_next_token(model, logits).err().map(|error| to_engine_failure(&error));
    }
}

pub struct Scheduler<'model> {
    model: &'model Model,
    /// The maximum number of KV cache pages for all jobs and cached prefixes together.
    page_budget: usize,
    pub prefix_cache: PrefixCache,
    queue: VecDeque<Job>,
    batch: Vec<RunningJob>,
}

impl<'model> Scheduler<'model> {
    pub fn new(model: &'model Model, page_budget: usize) -> Self {
        Self { model, page_budget, prefix_cache: PrefixCache::default(), queue: VecDeque::new(), batch: Vec::new() }
    }

    /// Runs jobs until `job_receiver` is disconnected.
    pub fn serve_jobs(&mut self, job_receiver: &Receiver<Job>) {
        while let Ok(first_job) = job_receiver.recv() {
            self.queue.push_back(first_job);
            while !(self.queue.is_empty() && self.batch.is_empty()) {
                self.queue.extend(job_receiver.try_iter());
                self.admit_jobs();
                if let Err(error) = self.run_step() {
                    self.batch.iter_mut().for_each(|running| running.failure = Some(to_engine_failure(&error)));
                }
                self.release_finished_jobs();
            }
        }
    }

    /// Starts jobs in FIFO order. Each reserves pages for its longest possible reply, so none is ever preempted.
    /// A job always starts if the batch is empty, because the context length never exceeds the page budget.
    fn admit_jobs(&mut self) {
        while self.batch.len() < MAX_BATCH_SIZE
            && let Some(mut job) = self.queue.pop_front()
        {
            let trusted_tokens = job.sequence.get_trusted_tokens();
            let jobs = self.batch.iter().map(|running| &running.job).chain([&job]);
            let prefix_budget = self.page_budget.checked_sub(jobs.map(|job| job.sequence.count_reserved_pages()).sum());
            let is_within_budget =
                prefix_budget.is_some_and(|budget| self.prefix_cache.evict_idle_prefixes(trusted_tokens, budget));
            if !is_within_budget && !self.batch.is_empty() {
                return self.queue.push_front(job);
            }
            match self.prefix_cache.get_or_evaluate_prefix(&self.model.network, trusted_tokens) {
                Ok(prefix) => {
                    job.sequence.set_prefix_cache(&prefix.kv_cache);
                    self.batch.push(RunningJob { job, failure: None, _prefix: prefix });
                }
                Err(error) => drop(job.reply_sender.send(Err(to_engine_failure(&error)))),
            }
        }
    }

    /// Advances the jobs that are decoding, and fills the step's remaining rows with prompt tokens in FIFO order.
    fn run_step(&mut self) -> Result<(), Error> {
        let (model, mut remaining_rows) = (self.model, MAX_STEP_ROWS);
        self.batch.sort_by_key(|running| running.job.sequence.is_prefilling());
        let mut inputs = Vec::new();
        for RunningJob { job, .. } in &mut self.batch {
            let row_count = job.sequence.count_pending_tokens().min(remaining_rows);
            remaining_rows -= row_count;
            inputs.extend((row_count > 0).then(|| job.sequence.build_step_input(row_count)));
        }
        if inputs.is_empty() {
            return Ok(());
        }
        let network = &model.network;
        let hidden_states = network.evaluate_step(&mut inputs)?;

        let sampling_jobs = self.batch.iter_mut().filter(|running| running.job.sequence.count_pending_tokens() == 0);
        let (constrained, unconstrained): (Vec<_>, Vec<_>) = sampling_jobs
            .zip(hidden_states.chunks(network.config.hidden_size))
            .partition(|(running, _)| running.job.sequence.get_allowed_tokens().is_some());
        let mut logits =
            network.compute_logits(unconstrained.iter().flat_map(|(_, state)| *state).copied().collect())?;
        for ((running, _), logits) in unconstrained.into_iter().zip(logits.chunks_mut(network.config.vocabulary_size)) {
            running.sample_next_token(model, logits);
        }
        for (running, hidden_state) in constrained {
            let allowed_tokens = running.job.sequence.get_allowed_tokens().unwrap_or_default();
            let mut logits = network.compute_token_logits(hidden_state, allowed_tokens)?;
            running.sample_next_token(model, &mut logits);
        }
        Ok(())
    }

    fn release_finished_jobs(&mut self) {
        let is_finished = |running: &mut RunningJob| running.failure.is_some() || running.job.sequence.is_finished();
        for RunningJob { job, failure, .. } in self.batch.extract_if(.., is_finished) {
            // The receiver may have been dropped.
            let _ = job.reply_sender.send(failure.map_or_else(|| Ok(job.sequence.into_reply()), Err));
        }
    }
}
