//! Quantized weight matrices.

use std::sync::OnceLock;

use candle_core::quantized::ggml_file::qtensor_from_ggml;
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Result};

use super::matmul::multiply_quantized;
use super::outliers::OutlierChannels;
use super::repack::convert_to_fastest_layout;
use crate::gguf::Gguf;

/// Tensors that take the same input, concatenated so that the input is quantized once and the threads synchronize once.
pub struct Matrix {
    /// Has more than one element only if the tensors have different quantization types.
    parts: Vec<QTensor>,
    input_width: usize,
    /// Calibrated on the first inputs, which `Network::load` supplies.
    outliers: OnceLock<OutlierChannels>,
}

impl Matrix {
    /// `buffer` is scratch space. Without its reuse, the kernel would zero twice as much memory as the model needs.
    pub fn load(gguf: &Gguf, tensor_names: &[String], buffer: &mut Vec<u8>) -> Result<Self> {
        let tensors = tensor_names.iter().map(|name| gguf.get_tensor_info(name)).collect::<Result<Vec<_>>>()?;
        let input_width = tensors[0].shape.dim(1)?;
        let parts = tensors.chunk_by(|a, b| a.ggml_dtype == b.ggml_dtype).map(|group| {
            let dims = [group.iter().map(|info| info.shape.dims()[0]).sum(), input_width];
            let (dtype, byte_count) = (group[0].ggml_dtype, gguf.read_tensor_data(group, buffer)?.len());
            // candle repacks other types only for some batch sizes, and needs the original blocks for the rest.
            if dtype == GgmlDType::Q8_0
                && let Some(tensor) = convert_to_fastest_layout(buffer, byte_count, dims)?
            {
                return Ok(tensor);
            }
            qtensor_from_ggml(dtype, &buffer[..byte_count], dims.into(), &Device::Cpu)
        });
        Ok(Self { parts: parts.collect::<Result<_>>()?, input_width, outliers: OnceLock::new() })
    }

    /// Returns one output row for each row of `inputs`.
    pub fn multiply_rows(&self, mut inputs: Vec<f32>) -> Result<Vec<f32>> {
        let outliers = match self.outliers.get() {
            Some(outliers) => outliers,
            None => {
                let outliers =
                    OutlierChannels::from_sample(&inputs, self.input_width, |rows| self.multiply_parts(rows))?;
                self.outliers.get_or_init(|| outliers)
            }
        };
        let outlier_values = outliers.take_values(&mut inputs, self.input_width);
        let mut outputs = self.multiply_parts(inputs)?;
        outliers.add_products(&outlier_values, &mut outputs);
        Ok(outputs)
    }

    /// Multiplies without outlier handling: the kernel quantizes every channel of `inputs` to 8 bits.
    fn multiply_parts(&self, inputs: Vec<f32>) -> Result<Vec<f32>> {
        if let [only_part] = &self.parts[..] {
            return multiply_quantized(only_part, inputs, self.input_width);
        }
        let row_count = inputs.len() / self.input_width;
        let products = self.parts.iter().map(|part| multiply_quantized(part, inputs.clone(), self.input_width));
        let products = products.collect::<Result<Vec<_>>>()?;
        let concatenate_row = |row_index| {
            products.iter().flat_map(move |product| {
                let output_width = product.len() / row_count;
                &product[row_index * output_width..][..output_width]
            })
        };
        Ok((0..row_count).flat_map(concatenate_row).copied().collect())
    }
}
