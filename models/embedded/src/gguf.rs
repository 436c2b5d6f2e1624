//! GGUF, llama.cpp's file format: typed access to the metadata, and reading and writing one tensor at a time.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use candle_core::quantized::gguf_file::{Content, DEFAULT_ALIGNMENT, TensorInfo, Value};
use candle_core::quantized::{GgmlDType, QTensor, ggml_file::qtensor_from_ggml};
use candle_core::{Device, Error, Result, bail};

/// A model's metadata, under llama.cpp's keys.
#[derive(Default)]
pub struct Metadata(BTreeMap<String, Value>);

impl Metadata {
    pub fn set_value(&mut self, key: impl Into<String>, value: Value) {
        self.0.insert(key.into(), value);
    }

    pub fn get_value(&self, key: &str) -> Result<&Value> {
        self.0.get(key).ok_or_else(|| Error::msg(format!("metadata key `{key}` is missing")))
    }

    pub fn get_string(&self, key: &str) -> Result<&str> {
        Ok(self.get_value(key)?.to_string()?)
    }

    pub fn get_string_array(&self, key: &str) -> Result<Vec<&str>> {
        self.get_value(key)?.to_vec()?.iter().map(|value| Ok(value.to_string()?.as_str())).collect()
    }

    pub fn get_positive_integer(&self, key: &str) -> Result<usize> {
        match self.get_value(key)?.to_u64()? {
            value @ 1..=0xffff_ffff => Ok(value as usize),
            value => bail!("metadata key `{key}` is {value}; expected 1 to {}", u32::MAX),
        }
    }
}

/// An open GGUF file. Several threads can read tensors concurrently.
pub struct Gguf {
    pub metadata: Metadata,
    pub tensors: HashMap<String, TensorInfo>,
    file: File,
    data_offset: u64,
}

impl Gguf {
    /// Reads the header from `file`, and checks that no tensor is truncated.
    pub fn from_file(file: File) -> Result<Self> {
        let content = Content::read(&mut BufReader::new(&file))?;
        let data_size = file.metadata()?.len().saturating_sub(content.tensor_data_offset);
        for (name, info) in &content.tensor_infos {
            let end = info.offset.saturating_add(compute_tensor_size(info.ggml_dtype, info.shape.dims()) as u64);
            if end > data_size {
                bail!("the file is truncated: tensor `{name}` needs {end} bytes of data, but there are {data_size}");
            }
        }
        let metadata = Metadata(content.metadata.into_iter().collect());
        Ok(Self { metadata, tensors: content.tensor_infos, file, data_offset: content.tensor_data_offset })
    }

    pub fn open(path: &Path) -> Result<Self> {
        Self::from_file(File::open(path)?)
    }

    pub fn get_tensor_info(&self, name: &str) -> Result<&TensorInfo> {
        self.tensors.get(name).ok_or_else(|| Error::msg(format!("tensor `{name}` is missing")))
    }

    /// Concatenates the data of `tensors` at the start of `buffer`, which never shrinks, and returns that slice.
    pub fn read_tensor_data<'b>(&self, tensors: &[&TensorInfo], buffer: &'b mut Vec<u8>) -> Result<&'b [u8]> {
        let mut end = 0;
        for info in tensors {
            let start = end;
            end += compute_tensor_size(info.ggml_dtype, info.shape.dims());
            buffer.resize(end.max(buffer.len()), 0);
            self.file.read_exact_at(&mut buffer[start..end], self.data_offset + info.offset)?;
        }
        Ok(&buffer[..end])
    }

    pub fn read_tensor(&self, name: &str, buffer: &mut Vec<u8>) -> Result<QTensor> {
        let info = self.get_tensor_info(name)?;
        let dims = info.shape.dims().to_vec();
        qtensor_from_ggml(info.ggml_dtype, self.read_tensor_data(&[info], buffer)?, dims, &Device::Cpu)
    }

    pub fn read_f32_vector(&self, name: &str) -> Result<Vec<f32>> {
        self.read_tensor(name, &mut Vec::new())?.dequantize(&Device::Cpu)?.flatten_all()?.to_vec1()
    }
}

/// Returns the size of a tensor's data in bytes.
fn compute_tensor_size(dtype: GgmlDType, dims: &[usize]) -> usize {
    let element_count = dims.iter().fold(1usize, |count, dim| count.saturating_mul(*dim));
    (element_count / dtype.block_size()).saturating_mul(dtype.type_size())
}

/// Returns the type in which a tensor of shape `dims` is written, and GGUF's id for that type.
pub fn select_storage_type(dims: &[usize]) -> (GgmlDType, u32) {
    if dims.len() == 1 { (GgmlDType::F32, 0) } else { (GgmlDType::Q8_0, 8) }
}

/// Writes everything that precedes the tensor data. candle's own writer needs the whole model in memory.
pub fn write_header(writer: &mut impl Write, metadata: &Metadata, tensors: &[(&str, &[usize])]) -> io::Result<()> {
    let mut header = b"GGUF".to_vec();
    header.extend(3u32.to_le_bytes());
    header.extend((tensors.len() as u64).to_le_bytes());
    header.extend((metadata.0.len() as u64).to_le_bytes());
    for (key, value) in &metadata.0 {
        let (type_id, bytes) = encode_value(value);
        header.extend([encode_string(key), type_id.to_le_bytes().into(), bytes].concat());
    }
    let mut offset = 0;
    for (name, dims) in tensors {
        let (dtype, type_id) = select_storage_type(dims);
        header.extend(encode_string(name));
        header.extend((dims.len() as u32).to_le_bytes());
        header.extend(dims.iter().rev().flat_map(|dim| (*dim as u64).to_le_bytes()));
        header.extend(type_id.to_le_bytes());
        header.extend((offset as u64).to_le_bytes());
        offset += align_size(compute_tensor_size(dtype, dims));
    }
    write_with_padding(writer, &header)
}

/// Writes `data`, which is the header or one tensor, and pads it to GGUF's alignment.
pub fn write_with_padding(writer: &mut impl Write, data: &[u8]) -> io::Result<()> {
    writer.write_all(data)?;
    writer.write_all(&vec![0; align_size(data.len()) - data.len()])
}

fn align_size(byte_count: usize) -> usize {
    byte_count.next_multiple_of(DEFAULT_ALIGNMENT as usize)
}

fn encode_string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// Returns GGUF's id for the type of `value`, and its encoded bytes.
fn encode_value(value: &Value) -> (u32, Vec<u8>) {
    match value {
        Value::U32(number) => (4, number.to_le_bytes().into()),
        Value::I32(number) => (5, number.to_le_bytes().into()),
        Value::F32(number) => (6, number.to_le_bytes().into()),
        Value::Bool(flag) => (7, vec![u8::from(*flag)]),
        Value::String(text) => (8, encode_string(text)),
        Value::Array(items) => {
            let item_type_id = items.first().map_or(8, |item| encode_value(item).0);
            let header = item_type_id.to_le_bytes().into_iter().chain((items.len() as u64).to_le_bytes());
            (9, header.chain(items.iter().flat_map(|item| encode_value(item).1)).collect())
        }
        other => unreachable!("conversion never sets a metadata value of type {:?}", other.value_type()),
    }
}
