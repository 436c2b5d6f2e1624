//! Reads a transformers checkpoint, and quantizes its tensors a few rows at a time.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use candle_core::quantized::QTensor;
use candle_core::{DType, Device, Error, Result, Tensor, bail};
use rayon::prelude::*;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;

use super::metadata::{ModelDescription, read_json};
use crate::gguf::select_storage_type;
use crate::network::{Architecture, NetworkConfig, OUTPUT_TENSOR, TensorSpec};

pub const UNSHARDED_WEIGHTS_FILE: &str = "model.safetensors";
pub const SHARD_INDEX_FILE: &str = "model.safetensors.index.json";
const SOURCE_EXTENSIONS: [&str; 3] = ["json", "jinja", "safetensors"];

/// Returns the files in `directory` from which a model is built.
pub fn list_source_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| SOURCE_EXTENSIONS.iter().any(|extension| path.extension() == Some(extension.as_ref())));
    paths.sort();
    Ok(paths)
}

/// Returns the file names in the shard index of `directory`.
pub fn read_shard_names(directory: &Path) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct ShardIndex {
        weight_map: HashMap<String, String>,
    }
    let index: ShardIndex = read_json(directory, SHARD_INDEX_FILE)?;
    let names: BTreeSet<String> = index.weight_map.into_values().collect();
    match names.iter().find(|name| name.contains('/') || !name.ends_with(".safetensors")) {
        Some(name) => bail!("{SHARD_INDEX_FILE} lists {name:?}; expected a .safetensors file in the same directory"),
        None => Ok(names),
    }
}

struct Shard {
    file: File,
    tensors: HashMap<String, TensorInfo>,
    data_offset: u64,
}

impl Shard {
    /// A safetensors file consists of the length of a JSON header, that header, and the data.
    fn open(path: &Path) -> io::Result<Self> {
        let (mut file, mut header_length) = (File::open(path)?, [0; 8]);
        file.read_exact(&mut header_length)?;
        let header_length = u64::from_le_bytes(header_length);
        let header: Metadata = serde_json::from_reader(io::BufReader::new((&file).take(header_length)))?;
        let (data_offset, data_size) = (header_length.saturating_add(8), header.data_len() as u64);
        let file_size = file.metadata()?.len();
        if file_size.checked_sub(data_offset) != Some(data_size) {
            return Err(io::Error::other(format!(
                "the file has {file_size} bytes, but its header declares {data_size} data bytes at offset {data_offset}"
            )));
        }
        let tensors = header.tensors().into_iter().map(|(name, info)| (name, info.clone())).collect();
        Ok(Self { file, tensors, data_offset })
    }
}

pub struct Checkpoint(Vec<Shard>);

impl Checkpoint {
    pub fn open(directory: &Path) -> Result<Self> {
        let is_sharded = directory.join(SHARD_INDEX_FILE).exists();
        let names = if is_sharded { read_shard_names(directory)? } else { [UNSHARDED_WEIGHTS_FILE.to_owned()].into() };
        let open_shard =
            |name| Shard::open(&directory.join(name)).map_err(|error| Error::msg(format!("{name}: {error}")));
        names.iter().map(open_shard).collect::<Result<_>>().map(Self)
    }

    /// Returns the tensors to convert, after checking them against `description`.
    pub fn list_tensors(&self, description: &ModelDescription) -> Result<Vec<TensorSpec>> {
        let tensors = self.0.iter().flat_map(|shard| &shard.tensors);
        let actual_dims = tensors.map(|(name, info)| (name.as_str(), info.shape.as_slice())).collect();
        let mut specs = description.config.match_tensors(actual_dims, |spec| &spec.checkpoint_name)?;
        if description.has_tied_embeddings {
            specs.retain(|spec| spec.gguf_name != OUTPUT_TENSOR);
        } else if !specs.iter().any(|spec| spec.gguf_name == OUTPUT_TENSOR) {
            bail!("tensor `lm_head.weight` is missing");
        }
        Ok(specs)
    }

    /// Returns the data of the tensor `spec` as it is stored in GGUF.
    pub fn quantize_tensor(&self, spec: &TensorSpec, config: &NetworkConfig) -> Result<Vec<u8>> {
        let name = &spec.checkpoint_name;
        let Some((shard, info)) = self.0.iter().find_map(|shard| Some((shard, shard.tensors.get(name)?))) else {
            bail!("tensor `{name}` is missing");
        };
        let dtype @ (DType::F32 | DType::F16 | DType::BF16) = DType::try_from(info.dtype)? else {
            bail!("tensor `{name}` is already quantized as {:?}; expected F32, F16 or BF16", info.dtype);
        };
        let (row_count, column_count) = match spec.dims[..] {
            [row_count, column_count] => (row_count, column_count),
            _ => (1, spec.dims[0]),
        };
        // For Llama's RoPE, transformers pairs a head's first half with its second, and llama.cpp pairs adjacent rows.
        let needs_interleaving = config.architecture == Architecture::Llama
            && ["attn_q.weight", "attn_k.weight"].iter().any(|suffix| spec.gguf_name.ends_with(suffix));

        let row_bytes = column_count * dtype.size_in_bytes();
        let chunks = (0..row_count).into_par_iter().step_by(config.head_size).map(|first_row| {
            let chunk_rows = config.head_size.min(row_count - first_row);
            let mut bytes = vec![0; chunk_rows * row_bytes];
            let offset = shard.data_offset + (info.data_offsets.0 + first_row * row_bytes) as u64;
            shard.file.read_exact_at(&mut bytes, offset)?;
            let mut chunk = Tensor::from_raw_buffer(&bytes, dtype, &[chunk_rows, column_count], &Device::Cpu)?;
            if needs_interleaving {
                let halves = chunk.reshape((2, chunk_rows / 2, column_count))?;
                chunk = halves.transpose(0, 1)?.reshape((chunk_rows, column_count))?;
            }
            Ok(QTensor::quantize(&chunk, select_storage_type(&spec.dims).0)?.data()?.into_owned())
        });
        Ok(chunks.collect::<Result<Vec<_>>>()?.concat())
    }
}
