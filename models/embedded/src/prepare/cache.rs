//! The directory of prepared models. An entry's manifest is written last and atomically, so an entry that has one is
//! complete.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use etcetera::BaseStrategy;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::error::{PrepareError, map_io_error};
use super::prepared_model::PreparedModel;

const MANIFEST_FILE: &str = "model.json";

/// The metadata that is compared to detect a modified file.
#[derive(PartialEq, Serialize, Deserialize)]
struct FileFingerprint {
    path: PathBuf,
    #[serde(rename = "bytes")]
    byte_count: u64,
    modified: SystemTime,
}

impl FileFingerprint {
    fn from_path(path: &Path) -> Result<Self, PrepareError> {
        fs::metadata(path)
            .and_then(|file| Ok(Self { path: path.to_owned(), byte_count: file.len(), modified: file.modified()? }))
            .map_err(map_io_error(path))
    }
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    prepared: PreparedModel,
    weights: FileFingerprint,
    sources: Vec<FileFingerprint>,
}

/// Returns `None` if `entry_directory` has no valid manifest, or the weights were modified after it was written.
fn read_manifest(entry_directory: &Path) -> Option<Manifest> {
    let manifest: Manifest = serde_json::from_slice(&fs::read(entry_directory.join(MANIFEST_FILE)).ok()?).ok()?;
    (FileFingerprint::from_path(&manifest.prepared.weights).ok()? == manifest.weights).then_some(manifest)
}

pub struct ModelCache(pub PathBuf);

impl ModelCache {
    pub fn from_environment() -> Result<Self, PrepareError> {
        let root = match std::env::var_os("ARROWSLIT_CACHE").filter(|root| !root.is_empty()) {
            Some(root) => std::path::absolute(root),
            None => etcetera::choose_base_strategy()
                .map(|base_directories| base_directories.cache_dir().join("arrowslit"))
                .map_err(io::Error::other),
        };
        Ok(Self(root.map_err(map_io_error("~/.cache".as_ref()))?.join("models")))
    }

    pub fn list_models(&self) -> Vec<PreparedModel> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut models: Vec<_> = entries.filter_map(|entry| Some(read_manifest(&entry.path())?.prepared)).collect();
        models.sort_by(|a, b| a.name.cmp(&b.name));
        models
    }

    /// `origin`, a path or a hub name, distinguishes models that have the same `name`.
    pub fn get_entry(&self, name: &str, origin: &OsStr) -> CacheEntry {
        let origin_hash = hex::encode(&Sha256::digest(origin.as_encoded_bytes())[..6]);
        let directory = self.0.join(format!("{}-{origin_hash}", name.replace('/', "--")));
        CacheEntry { name: name.to_owned(), directory }
    }
}

/// One model's subdirectory of the cache.
pub struct CacheEntry {
    pub name: String,
    directory: PathBuf,
}

impl CacheEntry {
    pub fn get_weights_path(&self) -> PathBuf {
        self.directory.join("q8_0.gguf")
    }

    /// Returns a directory that is empty when a build starts, and is removed when it ends.
    pub fn get_scratch_directory(&self) -> PathBuf {
        self.directory.join("scratch")
    }

    /// Returns the cached model if it was built from the current `source_paths`. Otherwise runs `build_model` under an
    /// exclusive file lock.
    pub fn get_or_build_model(
        &self,
        source_paths: &[PathBuf],
        build_model: impl FnOnce(&Self) -> Result<PreparedModel, PrepareError>,
    ) -> Result<PreparedModel, PrepareError> {
        let sources =
            source_paths.iter().map(|path| FileFingerprint::from_path(path)).collect::<Result<Vec<_>, _>>()?;
        let read_current_manifest = || read_manifest(&self.directory).filter(|manifest| manifest.sources == sources);
        if let Some(manifest) = read_current_manifest() {
            return Ok(manifest.prepared);
        }
        let to_io_error = map_io_error(&self.directory);
        let _lock = self.acquire_lock().map_err(&to_io_error)?;
        if let Some(manifest) = read_current_manifest() {
            return Ok(manifest.prepared);
        }

        let scratch_directory = self.get_scratch_directory();
        if scratch_directory.exists() {
            // Left by an interrupted process.
            fs::remove_dir_all(&scratch_directory).map_err(&to_io_error)?;
        }
        fs::create_dir(&scratch_directory).map_err(&to_io_error)?;
        let result = build_model(self).and_then(|prepared| {
            let manifest = Manifest { weights: FileFingerprint::from_path(&prepared.weights)?, prepared, sources };
            self.write_manifest(&manifest).map_err(&to_io_error)?;
            Ok(manifest.prepared)
        });
        fs::remove_dir_all(&scratch_directory).map_err(&to_io_error)?;
        result
    }

    /// The kernel releases the lock when the process exits.
    fn acquire_lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.directory)?;
        let lock_file = File::create(self.directory.join("lock"))?;
        if lock_file.try_lock().is_err() {
            eprintln!("waiting for another process that is preparing {}", self.name);
            lock_file.lock()?;
        }
        Ok(lock_file)
    }

    fn write_manifest(&self, manifest: &Manifest) -> io::Result<()> {
        let temporary_path = self.get_scratch_directory().join(MANIFEST_FILE);
        fs::write(&temporary_path, serde_json::to_vec_pretty(manifest)?)?;
        fs::rename(temporary_path, self.directory.join(MANIFEST_FILE))
    }
}
