//! Samples the next token. Each sequence has its own random number generator, so its samples depend only on its seed.

use candle_core::{Result, bail};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use schemas::chat::Sampling;

use crate::network::exponentiate_scores;

pub struct Sampler {
    temperature: f32,
    top_p: f32,
    rng: ChaCha8Rng,
}

impl Sampler {
    /// `temperature` and `top_p` default to 1, which leaves the model's distribution unchanged.
    pub fn new(sampling: &Sampling, seed: u32) -> Self {
        Self {
            temperature: sampling.temperature.unwrap_or(1.0) as f32,
            top_p: sampling.top_p.unwrap_or(1.0) as f32,
            rng: ChaCha8Rng::seed_from_u64(seed.into()),
        }
    }

    /// Returns an index into `logits`, which are overwritten.
    pub fn sample_index(&mut self, logits: &mut [f32]) -> Result<usize> {
        if logits.is_empty() || logits.iter().any(|logit| !logit.is_finite()) {
            bail!("the logits for the next token are empty or not finite; the model's weights may be corrupt");
        }
        if !self.temperature.is_normal() || self.temperature < 0.0 {
            return Ok((1..logits.len()).fold(0, |best, index| if logits[index] > logits[best] { index } else { best }));
        }
        let total_weight = exponentiate_scores(logits, self.temperature.recip());
        // The weights below this threshold sum to less than the mass that top-p discards, so they need no sorting.
        let threshold = ((1.0 - self.top_p) * total_weight / logits.len() as f32).min(1.0);
        let mut candidates: Vec<(usize, f32)> =
            logits.iter().copied().enumerate().filter(|(_, weight)| *weight >= threshold).collect();
        candidates.sort_by(|a, b| b.1.total_cmp(&a.1));

        let mut mass = 0.0;
        let mut cumulative_masses = Vec::new();
        for (_, weight) in &candidates {
            mass += f64::from(*weight);
            cumulative_masses.push(mass);
            if mass >= f64::from(self.top_p * total_weight) {
                break;
            }
        }
        let sampled_mass = self.rng.random::<f64>() * mass;
        Ok(candidates[cumulative_masses.partition_point(|&mass| mass < sampled_mass)].0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the percentage of samples for each of four tokens with probabilities 10%, 50%, 15% and 25%.
    fn measure_percentages(temperature: f64, top_p: f64) -> [u32; 4] {
        let mut sampler =
            Sampler::new(&Sampling { temperature: Some(temperature), top_p: Some(top_p), max_tokens: 1 }, 7);
        let mut counts = [0; 4];
        for _ in 0..100_000 {
            counts[sampler.sample_index(&mut [0.1f32, 0.5, 0.15, 0.25].map(f32::ln)).unwrap()] += 1;
        }
        counts.map(|count| (count + 500) / 1000)
    }

    #[test]
    fn samples_follow_temperature_scaled_distribution() {
        assert_eq!(measure_percentages(1.0, 1.0), [10, 50, 15, 25]);
        assert_eq!(measure_percentages(0.25, 1.0), [0, 93, 1, 6]);
    }

    #[test]
    fn top_p_keeps_smallest_token_set_that_reaches_it() {
        assert_eq!(measure_percentages(1.0, 0.7), [0, 67, 0, 33]);
        assert_eq!(measure_percentages(1.0, 0.0), [0, 100, 0, 0]);
    }

    #[test]
    fn temperature_zero_is_greedy() {
        assert_eq!(measure_percentages(0.0, 1.0), [0, 100, 0, 0]);
    }

    #[test]
    fn nan_logit_is_rejected() {
        let error = Sampler::new(&Sampling::default(), 0).sample_index(&mut [0.0, f32::NAN]).unwrap_err();
        assert!(error.to_string().contains("not finite"), "{error}");
    }
}
