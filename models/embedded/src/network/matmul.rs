//! Calls candle's quantized matrix multiplication kernels.

use candle_core::quantized::QTensor;
use candle_core::{CpuStorage, CustomOp1, Layout, Result, bail};

/// Multiplies each row of `inputs`, which has `width` values, by `weights`, whose rows may be zero-padded.
/// Calls the kernel directly, because a `Tensor` cannot return its values without a copy.
pub fn multiply_quantized(weights: &QTensor, inputs: Vec<f32>, width: usize) -> Result<Vec<f32>> {
    let padded_width = weights.shape().dim(1)?;
    let layout = Layout::contiguous((inputs.len() / width, padded_width));
    let inputs = if padded_width == width { inputs } else { pad_rows(&inputs, width, padded_width) };
    match weights.cpu_fwd(&CpuStorage::F32(inputs), &layout)?.0 {
        CpuStorage::F32(outputs) => Ok(outputs),
        _ => bail!("a matrix product of f32 inputs returned another data type"),
    }
}

/// Returns a copy of `matrix` with each row zero-padded from `width` to `padded_width` elements.
pub fn pad_rows<T: Copy + Default>(matrix: &[T], width: usize, padded_width: usize) -> Vec<T> {
    let mut padded = vec![T::default(); matrix.len() / width * padded_width];
    for (padded_row, row) in padded.chunks_mut(padded_width).zip(matrix.chunks(width)) {
        padded_row[..width].copy_from_slice(row);
    }
    padded
}
