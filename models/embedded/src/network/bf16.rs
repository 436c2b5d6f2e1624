//! Weighted sums of fixed-length bfloat16 vectors.

use super::cpu::run_with_simd;

/// The number of elements in a vector. Two `f32` accumulators of this length fit in AVX2's registers.
pub const VECTOR_LENGTH: usize = 32;

/// The bits of a bfloat16, the format that these models were trained in. Conversion to `f32` is one shift.
pub type Bf16 = u16;

pub fn round_to_bf16(value: f32) -> Bf16 {
    (value.to_bits().wrapping_add(0x8000) >> 16) as Bf16
}

/// Adds `weights[i][j] * vectors[j]` to `sums[i]`, for every `i` and `j`.
pub fn accumulate_weighted_vectors<const SUM_COUNT: usize>(
    sums: &mut [[f32; VECTOR_LENGTH]; SUM_COUNT],
    weights: [&[f32]; SUM_COUNT],
    vectors: &[[Bf16; VECTOR_LENGTH]],
) {
    run_with_simd(
        #[inline(always)]
        move || {
            // A local copy stays in registers.
            let mut accumulators = *sums;
            let weights = weights.map(|weights| &weights[..vectors.len()]);
            for (vector_index, vector) in vectors.iter().enumerate() {
                let weights: [f32; SUM_COUNT] = std::array::from_fn(|sum_index| weights[sum_index][vector_index]);
                for lane in 0..VECTOR_LENGTH {
                    let value = f32::from_bits(u32::from(vector[lane]) << 16);
                    for sum_index in 0..SUM_COUNT {
                        accumulators[sum_index][lane] += weights[sum_index] * value;
                    }
                }
            }
            *sums = accumulators;
        },
    )
}
