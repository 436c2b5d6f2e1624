//! The paged KV cache of one sequence, and attention over it.

use std::ops::Range;
use std::sync::Arc;

use super::arithmetic::exponentiate_scores;
use super::bf16::{Bf16, accumulate_weighted_vectors, round_to_bf16};
use super::config::{NetworkConfig, PAGE_SIZE};

/// For each layer and KV head, a tile of keys and a tile of values, both made of vectors of [`PAGE_SIZE`] elements.
/// A key vector is one channel at every position of the page. A value vector is [`PAGE_SIZE`] channels at one position.
/// So both matrix products of attention are weighted sums of vectors.
#[derive(Clone, PartialEq)]
struct Page(Vec<Bf16>);

/// Returns the ranges of a page's vectors that hold one head's keys and its values.
fn get_tile_ranges(config: &NetworkConfig, layer_index: usize, kv_head_index: usize) -> [Range<usize>; 2] {
    let vector_count = config.head_size;
    let start = 2 * (layer_index * config.kv_head_count + kv_head_index) * vector_count;
    [start..start + vector_count, start + vector_count..start + 2 * vector_count]
}

/// Grows one page at a time, so no data is moved. Pages are copy-on-write: a clone shares them, and never observes what
/// the original stores afterwards.
#[derive(Clone, Default, PartialEq)]
pub struct KvCache {
    pages: Vec<Arc<Page>>,
    token_count: usize,
}

impl KvCache {
    /// Returns the number of evaluated tokens.
    pub fn get_token_count(&self) -> usize {
        self.token_count
    }

    /// Returns a cache of the first `token_count` tokens.
    pub fn clone_prefix(&self, token_count: usize) -> Self {
        Self { pages: self.pages[..token_count.div_ceil(PAGE_SIZE)].to_vec(), token_count }
    }

    pub(super) fn append_positions(&mut self, config: &NetworkConfig, position_count: usize) {
        self.token_count += position_count;
        let allocate_page = || Arc::new(Page(vec![0; config.count_page_elements()]));
        self.pages.resize_with(self.token_count.div_ceil(PAGE_SIZE), allocate_page);
    }

    /// Stores the `keys` and `values` of all heads of one layer at `position`.
    pub(super) fn store_position(
        &mut self,
        config: &NetworkConfig,
        layer_index: usize,
        position: usize,
        keys: &[f32],
        values: &[f32],
    ) {
        let (page, offset) = (Arc::make_mut(&mut self.pages[position / PAGE_SIZE]), position % PAGE_SIZE);
        let vectors = page.0.as_chunks_mut::<PAGE_SIZE>().0;
        let heads = keys.chunks(config.head_size).zip(values.chunks(config.head_size));
        for (kv_head_index, (key, value)) in heads.enumerate() {
            let [key_tile, value_tile] = get_tile_ranges(config, layer_index, kv_head_index);
            for (vector, &channel) in vectors[key_tile].iter_mut().zip(key) {
                vector[offset] = round_to_bf16(channel);
            }
            for (group, channels) in vectors[value_tile].chunks_mut(PAGE_SIZE).zip(value.as_chunks::<PAGE_SIZE>().0) {
                group[offset] = channels.map(round_to_bf16);
            }
        }
    }

    /// Loads one head's keys and values into the CPU cache. The tiles are too short for the hardware prefetcher, but
    /// independent loads overlap.
    pub(super) fn prefetch_head(&self, config: &NetworkConfig, layer_index: usize, head_index: usize) {
        let [key_tile, value_tile] = get_tile_ranges(config, layer_index, config.get_kv_head_index(head_index));
        for page in &self.pages {
            let vectors = &page.0.as_chunks::<PAGE_SIZE>().0[key_tile.start..value_tile.end];
            std::hint::black_box(vectors.iter().fold(0, |bits, vector| bits | vector[0]));
        }
    }

    /// Writes to `outputs` the causal attention of one head's `queries`, which are at consecutive positions starting at
    /// `first_position`. `scores` is scratch space. A larger `QUERY_COUNT` saves loads, and gives bit-identical
    /// results.
    pub(super) fn compute_attention<const QUERY_COUNT: usize>(
        &self,
        config: &NetworkConfig,
        (layer_index, head_index, first_position): (usize, usize, usize),
        queries: [&[f32]; QUERY_COUNT],
        outputs: &mut [f32],
        scores: &mut Vec<f32>,
    ) {
        let [key_tile, value_tile] = get_tile_ranges(config, layer_index, config.get_kv_head_index(head_index));
        let (head_size, position_count) = (config.head_size, first_position + QUERY_COUNT);
        let pages = &self.pages[..position_count.div_ceil(PAGE_SIZE)];
        let stride = pages.len() * PAGE_SIZE;
        scores.resize(QUERY_COUNT * stride, 0.0);
        for (page_index, page) in pages.iter().enumerate() {
            let mut sums = [[0.0; PAGE_SIZE]; QUERY_COUNT];
            accumulate_weighted_vectors(&mut sums, queries, &page.0.as_chunks().0[key_tile.clone()]);
            for (query_index, sums) in sums.iter().enumerate() {
                scores[query_index * stride + page_index * PAGE_SIZE..][..PAGE_SIZE].copy_from_slice(sums);
            }
        }

        let mut total_weights = [0.0; QUERY_COUNT];
        for (query_index, scores) in scores.chunks_mut(stride).enumerate() {
            let (visible, masked) = scores.split_at_mut(first_position + query_index + 1);
            total_weights[query_index] = exponentiate_scores(visible, (head_size as f32).sqrt().recip());
            masked.fill(0.0);
        }

        for channel in (0..head_size).step_by(PAGE_SIZE) {
            let mut sums = [[0.0; PAGE_SIZE]; QUERY_COUNT];
            for (page_index, page) in pages.iter().enumerate() {
                let page_start = page_index * PAGE_SIZE;
                let vector_count = PAGE_SIZE.min(position_count - page_start);
                let vectors = &page.0.as_chunks().0[value_tile.start + channel..][..vector_count];
                let weights = std::array::from_fn(|query_index| &scores[query_index * stride + page_start..]);
                accumulate_weighted_vectors(&mut sums, weights, vectors);
            }
            for (query_index, sums) in sums.iter().enumerate() {
                for (output, sum) in outputs[query_index * head_size + channel..][..PAGE_SIZE].iter_mut().zip(sums) {
                    *output = sum / total_weights[query_index];
                }
            }
        }
    }
}
