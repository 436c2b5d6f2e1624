//! Arithmetic on one token's activations, written so that the compiler vectorizes it.

use super::cpu::run_with_simd;

const LANE_COUNT: usize = 16;

/// Sums `compute_term` over the pairs of `left` and `right`. The summation order depends only on their length.
#[inline(always)]
fn sum_terms(left: &[f32], right: &[f32], compute_term: impl Fn(f32, f32) -> f32) -> f32 {
    let (left, left_remainder) = left.as_chunks::<LANE_COUNT>();
    let (right, right_remainder) = right.as_chunks::<LANE_COUNT>();
    let mut sums = [0.0; LANE_COUNT];
    for (left, right) in left.iter().zip(right) {
        for lane in 0..LANE_COUNT {
            sums[lane] += compute_term(left[lane], right[lane]);
        }
    }
    let remaining_terms = left_remainder.iter().zip(right_remainder).map(|(&left, &right)| compute_term(left, right));
    sums.into_iter().chain(remaining_terms).sum()
}

pub fn compute_dot_product(left: &[f32], right: &[f32]) -> f32 {
    sum_terms(left, right, |left, right| left * right)
}

/// Returns `e` to the power `x`, with a relative error below 1e-5. libc's `expf` costs a function call for each value.
#[inline(always)]
fn approximate_exp(x: f32) -> f32 {
    // Adding this constant rounds to an integer, and leaves that integer in the low bits of the mantissa.
    const ROUNDING_BIAS: f32 = (3 << 22) as f32;
    // Clamped so that no later product is subnormal, which is slow.
    let x = x.clamp(-60.0, 60.0);
    let rounded = x * std::f32::consts::LOG2_E + ROUNDING_BIAS;
    let r = x - (rounded - ROUNDING_BIAS) * std::f32::consts::LN_2;
    let taylor_series = 1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0)))));
    taylor_series * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23)
}

/// Unnormalized softmax: replaces each score with `exp((score - maximum) * scale)`, and returns the sum of the results.
pub fn exponentiate_scores(scores: &mut [f32], scale: f32) -> f32 {
    run_with_simd(
        #[inline(always)]
        move || {
            // Maps a float's bits to an integer with the same ordering, and back. An integer maximum vectorizes.
            let to_ordered = |bits: i32| bits ^ ((bits >> 31) & i32::MAX);
            let maximum =
                scores.iter().fold(i32::MIN, |maximum, score| maximum.max(to_ordered(score.to_bits() as i32)));
            let maximum = f32::from_bits(to_ordered(maximum) as u32);
            for score in scores.iter_mut() {
                *score = approximate_exp((*score - maximum) * scale);
            }
            sum_terms(scores, scores, |weight, _| weight)
        },
    )
}

pub fn apply_rms_norm(values: &mut [f32], weights: &[f32], epsilon: f32) {
    let scale = (compute_dot_product(values, values) / values.len() as f32 + epsilon).sqrt().recip();
    for (value, weight) in values.iter_mut().zip(weights) {
        *value *= scale * weight;
    }
}

pub fn apply_swiglu(gates: &[f32], values: &[f32], outputs: &mut [f32]) {
    run_with_simd(
        #[inline(always)]
        move || {
            for ((gate, value), output) in gates.iter().zip(values).zip(outputs) {
                *output = gate * value / (1.0 + approximate_exp(-gate));
            }
        },
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn approximate_exp_matches_standard_library() {
        for x in (-6000..=6000).map(|hundredths| hundredths as f32 / 100.0) {
            assert!((super::approximate_exp(x) / x.exp() - 1.0).abs() < 1e-5, "{x}");
        }
    }
}
