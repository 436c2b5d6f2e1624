//! Multiplies a matrix's largest input channels separately, without quantizing them.
//!
//! candle quantizes inputs to 8 bits, on x86 with one scale for 256 channels. In a trained model a few fixed channels
//! are 40 times larger than the others, which would be rounded to nearly zero under the same scale.

use candle_core::Result;

use super::arithmetic::compute_dot_product;
use super::bf16::{Bf16, VECTOR_LENGTH, accumulate_weighted_vectors, round_to_bf16};
use super::cpu::process_in_parallel;

/// 8 channels reduce the default model's divergence from unquantized inputs from 0.27 to 0.005 nats per token; 16 add
/// little.
const OUTLIER_COUNT: usize = 8;

pub struct OutlierChannels {
    channels: [usize; OUTLIER_COUNT],
    /// For each group of [`VECTOR_LENGTH`] outputs, their weights for each of `channels`.
    weights: Vec<[[Bf16; VECTOR_LENGTH]; OUTLIER_COUNT]>,
}

impl OutlierChannels {
    /// Selects the channels with the largest share of the squared norm in the rows of `sample`, and recovers their
    /// weights by passing unit vectors to `multiply`.
    pub fn from_sample(sample: &[f32], width: usize, multiply: impl Fn(Vec<f32>) -> Result<Vec<f32>>) -> Result<Self> {
        let mut shares = vec![0.0; width];
        for row in sample.chunks(width) {
            let squared_norm = compute_dot_product(row, row).max(f32::MIN_POSITIVE);
            shares.iter_mut().zip(row).for_each(|(share, value)| *share += value * value / squared_norm);
        }
        let mut ranked_channels: Vec<usize> = (0..width).collect();
        ranked_channels.sort_by(|&a, &b| f32::total_cmp(&shares[b], &shares[a]));
        let channels = std::array::from_fn(|rank| ranked_channels[rank]);

        let unit_vectors =
            channels.iter().flat_map(|&channel| (0..width).map(move |index| f32::from(index == channel)));
        let columns = multiply(unit_vectors.collect())?;
        let output_count = columns.len() / OUTLIER_COUNT;
        let mut weights = vec![[[0; VECTOR_LENGTH]; OUTLIER_COUNT]; output_count.div_ceil(VECTOR_LENGTH)];
        for (rank, column) in columns.chunks(output_count).enumerate() {
            for (output_index, &weight) in column.iter().enumerate() {
                weights[output_index / VECTOR_LENGTH][rank][output_index % VECTOR_LENGTH] = round_to_bf16(weight);
            }
        }
        Ok(Self { channels, weights })
    }

    /// Returns each row's values in the outlier channels, and sets them to zero in `inputs`.
    pub fn take_values(&self, inputs: &mut [f32], width: usize) -> Vec<[f32; OUTLIER_COUNT]> {
        inputs.chunks_mut(width).map(|row| self.channels.map(|channel| std::mem::take(&mut row[channel]))).collect()
    }

    /// Adds the products of `outlier_values` and their weights to `outputs`.
    pub fn add_products(&self, outlier_values: &[[f32; OUTLIER_COUNT]], outputs: &mut [f32]) {
        let output_rows = outputs.chunks_mut(outputs.len() / outlier_values.len());
        process_in_parallel(output_rows.zip(outlier_values), |(output_row, values)| {
            for (outputs, weights) in output_row.chunks_mut(VECTOR_LENGTH).zip(&self.weights) {
                let mut sums = [[0.0; VECTOR_LENGTH]];
                accumulate_weighted_vectors(&mut sums, [values], weights);
                outputs.iter_mut().zip(&sums[0]).for_each(|(output, sum)| *output += sum);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use candle_core::quantized::{GgmlDType, QTensor};
    use candle_core::{Device, Tensor};

    use super::super::matmul::multiply_quantized;
    use super::*;
    use crate::tests::compute_relative_error;

    #[test]
    fn outlier_channel_does_not_reduce_precision_of_small_channels() -> Result<()> {
        let identity = QTensor::quantize(&Tensor::eye(256, candle_core::DType::F32, &Device::Cpu)?, GgmlDType::Q8_0)?;
        let multiply = |inputs| multiply_quantized(&identity, inputs, 256);
        let expected: Vec<f32> =
            (0..256).map(|channel| if channel == 0 { 1e3 } else { (channel as f32).sin() }).collect();
        assert!(compute_relative_error(&multiply(expected.clone())?[1..], &expected[1..]) > 0.3);

        let (outliers, mut inputs) = (OutlierChannels::from_sample(&expected, 256, multiply)?, expected.clone());
        let outlier_values = outliers.take_values(&mut inputs, 256);
        let mut actual = multiply(inputs)?;
        outliers.add_products(&outlier_values, &mut actual);
        assert!(compute_relative_error(&actual[1..], &expected[1..]) < 0.01);
        assert!(compute_relative_error(&actual, &expected) < 0.01);
        Ok(())
    }
}
