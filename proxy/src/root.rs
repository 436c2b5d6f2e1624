//! The directory that an MCP client may read from.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use runtime::{Directory, Document, EntryKind};

/// The maximum number of ids in one listing.
const PAGE_SIZE: usize = 1000;

pub struct Root {
    path: PathBuf,
    /// Prevents whoever names a file from choosing its id.
    salt: String,
    relative_paths_by_id: Mutex<HashMap<String, PathBuf>>,
}

impl Root {
    pub fn open(path: &Path) -> io::Result<Self> {
        Directory::open(path)?;
        Ok(Self {
            path: path.canonicalize()?,
            salt: schemas::generate_random_hex(),
            relative_paths_by_id: Mutex::default(),
        })
    }

    /// Returns the ids of one page of regular files, and the offset of the next page.
    pub fn list_ids(&self, offset: usize) -> io::Result<(Vec<String>, Option<usize>)> {
        let entries = Directory::open(&self.path)?.list_entries()?;
        let mut files = entries.into_iter().filter(|entry| matches!(entry.kind, EntryKind::RegularFile)).skip(offset);
        let page =
            Vec::from_iter(files.by_ref().take(PAGE_SIZE).map(|entry| (self.compute_id(&entry.path), entry.path)));
        let ids = page.iter().map(|(id, _)| id.clone()).collect();
        self.lock_paths().extend(page);
        Ok((ids, files.next().map(|_| offset + PAGE_SIZE)))
    }

    /// Opens a file by its id or its path, and also returns its id.
    pub fn open_document(&self, id_or_path: &str) -> io::Result<(String, Document)> {
        let path = self.lock_paths().get(id_or_path).cloned().unwrap_or_else(|| id_or_path.into());
        let relative_path = path.strip_prefix(&self.path).unwrap_or(&path);
        let file = Directory::open(&self.path)?.open_file(relative_path)?;
        Ok((self.compute_id(relative_path), Document::from_file(file, relative_path)?))
    }

    fn compute_id(&self, relative_path: &Path) -> String {
        let digest =
            snapshots::compute_sha256(&[self.salt.as_bytes(), relative_path.as_os_str().as_encoded_bytes()].concat());
        format!("doc-{}", &digest[..16])
    }

    fn lock_paths(&self) -> MutexGuard<'_, HashMap<String, PathBuf>> {
        self.relative_paths_by_id.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
