//! Resolves a model name or path to a GGUF file that the engine can load.

mod cache;
mod checkpoint;
mod error;
mod hub;
mod metadata;
mod prepared_model;
#[cfg(test)]
mod tests;
mod transfer;

use std::fs::{self, File};
use std::io;
use std::path::Path;

use crate::gguf::{self, Gguf, Metadata};
use crate::network::NetworkConfig;
use crate::text::{ChatFormat, Vocabulary};
use cache::{CacheEntry, ModelCache};
use checkpoint::Checkpoint;
pub use error::PrepareError;
use error::{map_io_error, map_unsupported_error};
use hub::Hub;
use metadata::ModelDescription;
pub use prepared_model::PreparedModel;
use transfer::{copy_and_hash, create_progress_bar};

#[cfg(test)]
pub use tests::prepare_local_model;

/// `model` is a GGUF file, a transformers checkpoint directory, or the name of a hub repository. The first call
/// downloads and quantizes, with progress on stderr; later calls read the cache and use no network.
pub fn prepare_model(model: &str) -> Result<PreparedModel, PrepareError> {
    prepare_in_cache(&ModelCache::from_environment()?, &Hub::from_environment(), model)
}

/// Returns the models in the cache, sorted by name.
pub fn list_cached_models() -> Vec<PreparedModel> {
    ModelCache::from_environment().map(|cache| cache.list_models()).unwrap_or_default()
}

fn prepare_in_cache(cache: &ModelCache, hub: &Hub, model: &str) -> Result<PreparedModel, PrepareError> {
    match Path::new(model).canonicalize() {
        Ok(path) => {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let entry = cache.get_entry(&name, path.as_os_str());
            if path.is_dir() {
                let source_paths = checkpoint::list_source_files(&path).map_err(map_io_error(&path))?;
                entry.get_or_build_model(&source_paths, |entry| {
                    quantize_checkpoint(model, &path, read_supported_description(model, &path)?, entry)
                })
            } else {
                entry.get_or_build_model(std::slice::from_ref(&path), |entry| inspect_gguf(model, &path, entry))
            }
        }
        Err(_) if hub::is_repository_name(model) => {
            cache.get_entry(model, model.as_ref()).get_or_build_model(&[], |entry| {
                let (repository, directory) = (hub.open_repository(model)?, entry.get_scratch_directory());
                repository.download_metadata(&directory)?;
                // An unsupported model is rejected before its weights are downloaded.
                let description = read_supported_description(model, &directory)?;
                // The progress bars are shown only on a terminal.
                eprintln!("fetching {model}, once, into {}", cache.0.display());
                repository.download_weights(&directory)?;
                quantize_checkpoint(model, &directory, description, entry)
            })
        }
        Err(error) => Err(PrepareError::NotFound { model: model.to_owned(), cause: error.to_string() }),
    }
}

fn read_supported_description(model: &str, directory: &Path) -> Result<ModelDescription, PrepareError> {
    metadata::read_model_description(directory)
        .and_then(|description| validate_chat_format(&description.metadata).map(|()| description))
        .map_err(map_unsupported_error(model))
}

fn validate_chat_format(metadata: &Metadata) -> candle_core::Result<()> {
    ChatFormat::from_metadata(metadata, &Vocabulary::from_metadata(metadata)?).map(drop)
}

/// Converts the checkpoint in `directory` to the GGUF file of `entry`.
fn quantize_checkpoint(
    model: &str,
    directory: &Path,
    description: ModelDescription,
    entry: &CacheEntry,
) -> Result<PreparedModel, PrepareError> {
    let to_unsupported_error = map_unsupported_error(model);
    let checkpoint = Checkpoint::open(directory).map_err(&to_unsupported_error)?;
    let specs = checkpoint.list_tensors(&description).map_err(&to_unsupported_error)?;

    let temporary_path = entry.get_scratch_directory().join("quantized");
    let to_io_error = map_io_error(&temporary_path);
    let mut file = File::create(&temporary_path).map_err(&to_io_error)?;
    let layout: Vec<_> = specs.iter().map(|spec| (spec.gguf_name.as_str(), spec.dims.as_slice())).collect();
    gguf::write_header(&mut file, &description.metadata, &layout).map_err(&to_io_error)?;
    for spec in create_progress_bar("quantizing", "{pos}/{len}", specs.len() as u64).wrap_iter(specs.iter()) {
        let data = checkpoint.quantize_tensor(spec, &description.config).map_err(&to_unsupported_error)?;
        gguf::write_with_padding(&mut file, &data).map_err(&to_io_error)?;
    }
    let weights_path = entry.get_weights_path();
    file.sync_all().and_then(|()| fs::rename(&temporary_path, &weights_path)).map_err(&to_io_error)?;
    inspect_gguf(model, &weights_path, entry)
}

/// Checks that the engine supports the GGUF file at `path`, and computes its digest.
fn inspect_gguf(model: &str, path: &Path, entry: &CacheEntry) -> Result<PreparedModel, PrepareError> {
    let (to_io_error, to_unsupported_error) = (map_io_error(path), map_unsupported_error(model));
    let gguf = Gguf::from_file(File::open(path).map_err(&to_io_error)?).map_err(&to_unsupported_error)?;
    let context_length = NetworkConfig::from_gguf(&gguf).map_err(&to_unsupported_error)?.get_context_length();
    validate_chat_format(&gguf.metadata).map_err(&to_unsupported_error)?;

    let file = File::open(path).map_err(&to_io_error)?;
    let file_size = file.metadata().map_err(&to_io_error)?.len();
    let progress_bar = create_progress_bar("hashing", "{bytes}/{total_bytes}", file_size);
    let digest = copy_and_hash(progress_bar.wrap_read(file), io::sink(), &to_io_error, &to_io_error)?;
    Ok(PreparedModel { name: entry.name.clone(), weights: path.to_owned(), digest, context_length })
}
