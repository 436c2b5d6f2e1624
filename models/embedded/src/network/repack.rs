//! Converts Q8_0 tensors to the layout that candle multiplies fastest on this CPU.
//!
//! Measured on one Zen 5 core with 16 input rows, in billions of multiplications per second: 170 repacked, which
//! requires VNNI; 47 as Q8_K, which requires AVX2; 11 unconverted.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use candle_core::quantized::ggml_file::qtensor_from_ggml;
use candle_core::quantized::k_quants::BlockQ8K;
use candle_core::quantized::{GgmlDType, GgmlType, QStorage, QTensor, QuantizedType};
use candle_core::{CpuStorage, Device, Result, bail};
use half::f16;

use super::matmul::{multiply_quantized, pad_rows};

/// Both fast layouts on x86 require the row width to be a multiple of this.
const WIDTH_ALIGNMENT: usize = 256;

/// Converts the Q8_0 tensor in the first `byte_count` bytes of `buffer`, and may zero-pad its rows. Returns `None` if
/// this CPU has no faster layout.
pub fn convert_to_fastest_layout(
    buffer: &mut Vec<u8>,
    byte_count: usize,
    [row_count, width]: [usize; 2],
) -> Result<Option<QTensor>> {
    if !cfg!(target_arch = "x86_64") {
        return Ok(repack_tensor(buffer, byte_count, [row_count, width]));
    }
    let dims = [row_count, width.next_multiple_of(WIDTH_ALIGNMENT)];
    if dims[1] > width {
        let row_bytes = byte_count / row_count;
        let mut padded = pad_rows(&buffer[..byte_count], row_bytes, row_bytes * dims[1] / width);
        let byte_count = padded.len();
        return convert_to_fastest_layout(&mut padded, byte_count, dims);
    }
    repack_tensor(buffer, byte_count, dims).map_or_else(|| convert_to_q8_k(&buffer[..byte_count], dims), Ok).map(Some)
}

/// Q8_K also has 8 bits per weight, but one scale for 256 weights instead of 32.
fn convert_to_q8_k(q8_0_data: &[u8], dims @ [row_count, width]: [usize; 2]) -> Result<QTensor> {
    let mut blocks = vec![BlockQ8K::zeros(); row_count * width / WIDTH_ALIGNMENT];
    for (row, blocks) in q8_0_data.chunks(q8_0_data.len() / row_count).zip(blocks.chunks_mut(width / WIDTH_ALIGNMENT)) {
        let row = qtensor_from_ggml(GgmlDType::Q8_0, row, vec![width], &Device::Cpu)?;
        BlockQ8K::from_float(&row.dequantize(&Device::Cpu)?.to_vec1()?, blocks);
    }
    QTensor::new(QStorage::Cpu(Box::new(blocks)), &dims)
}

/// candle repacks a tensor on its first product and afterwards reads only the repacked copy, but retains the original.
/// So `buffer` is exposed to candle only during that product, which halves the model's memory use.
fn repack_tensor(buffer: &mut Vec<u8>, byte_count: usize, dims: [usize; 2]) -> Option<QTensor> {
    let storage = TemporaryStorage { blocks: Arc::new(Mutex::new(Some(std::mem::take(buffer)))), byte_count };
    // A product with zero rows only triggers the repacking. It fails if candle falls back to the original blocks.
    let tensor = QTensor::new(QStorage::Cpu(Box::new(storage.clone())), &dims)
        .and_then(|tensor| multiply_quantized(&tensor, Vec::new(), dims[1]).map(|_| tensor));
    *buffer = storage.lock_blocks().take()?;
    tensor.ok()
}

/// Q8_0 storage whose blocks are removed after repacking.
#[derive(Clone)]
struct TemporaryStorage {
    blocks: Arc<Mutex<Option<Vec<u8>>>>,
    byte_count: usize,
}

impl TemporaryStorage {
    fn lock_blocks(&self) -> MutexGuard<'_, Option<Vec<u8>>> {
        self.blocks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn reject_block_access<T>() -> Result<T> {
    bail!("this tensor is stored only in its repacked layout")
}

impl QuantizedType for TemporaryStorage {
    fn dtype(&self) -> GgmlDType {
        GgmlDType::Q8_0
    }

    fn block_size(&self) -> usize {
        self.dtype().block_size()
    }

    fn as_ptr(&self) -> *const u8 {
        self.lock_blocks().as_ref().expect("candle repacks a tensor once").as_ptr()
    }

    fn storage_size_in_bytes(&self) -> usize {
        self.byte_count
    }

    fn size(&self) -> usize {
        self.byte_count
    }

    fn matmul_t(&self, _: (usize, usize, usize), _: &[f32], _: &mut [f32]) -> Result<()> {
        reject_block_access()
    }

    fn matmul_t_f16(&self, _: (usize, usize, usize), _: &[f16], _: &mut [f16]) -> Result<()> {
        reject_block_access()
    }

    fn embedding(&self, _: &[u32], _: usize, _: usize) -> Result<CpuStorage> {
        reject_block_access()
    }

    fn dequantize(&self, _: usize) -> Result<CpuStorage> {
        reject_block_access()
    }

    fn from_float(&mut self, _: &[f32]) {
        unreachable!("a loaded tensor is never written")
    }

    fn from_float_imatrix(&mut self, values: &[f32], _: &[f32], _: usize) {
        self.from_float(values)
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Tensor;

    use super::*;
    use crate::tests::compute_relative_error;

    fn generate_values(count: usize) -> Vec<f32> {
        (0..count).map(|index| (index as f32 * 0.7).sin()).collect()
    }

    #[test]
    fn every_layout_gives_same_product_as_original() -> Result<()> {
        for width in [96, 512] {
            let weights = Tensor::from_vec(generate_values(32 * width), (32, width), &Device::Cpu)?;
            let original = QTensor::quantize(&weights, GgmlDType::Q8_0)?;
            let (mut blocks, byte_count) = (original.data()?.into_owned(), original.storage_size_in_bytes());
            let q8_k = (width % WIDTH_ALIGNMENT == 0).then(|| convert_to_q8_k(&blocks, [32, width])).transpose()?;
            let fastest = convert_to_fastest_layout(&mut blocks, byte_count, [32, width])?;
            // A tensor that still read `blocks` would return zeros after this.
            blocks.fill(0);
            let expected = multiply_quantized(&original, generate_values(5 * width), width)?;
            for converted in q8_k.iter().chain(&fastest) {
                let actual = multiply_quantized(converted, generate_values(5 * width), width)?;
                assert!(compute_relative_error(&actual, &expected) < 0.01, "{converted:?}");
            }
        }
        Ok(())
    }
}
