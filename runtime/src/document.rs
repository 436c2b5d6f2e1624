//! An untrusted file, held open for a worker.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use schemas::worker::DocumentFormat;
use worker::formats::MAX_FILE_BYTES;

use crate::error::Error;
use crate::files::compute_sha256;

/// One byte past the limit is enough for the worker to refuse a file.
const MAX_COPIED_BYTES: u64 = MAX_FILE_BYTES + 1;

/// A document that is ready to be passed to a worker. Nothing else parses it.
#[derive(Debug)]
pub struct Document {
    pub(crate) file: File,
    pub(crate) format: DocumentFormat,
}

impl Document {
    /// The file's extension selects the parser.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::from_file(File::open(path)?, path)
    }

    /// A file that is open for reading. The extension of `path` selects the parser.
    pub fn from_file(file: File, path: &Path) -> io::Result<Self> {
        let extension = Self::extension_of(path);
        // A pipe is copied first, so that a slow writer does not consume the worker's timeout.
        if file.metadata()?.is_file() {
            Ok(Self::from_descriptor(file.into(), &extension))
        } else {
            Self::from_reader(file, &extension)
        }
    }

    /// Copies the bytes into memory. With an empty `extension`, the worker detects the format from the content.
    pub fn from_reader(bytes: impl Read, extension: &str) -> io::Result<Self> {
        Ok(Self::from_descriptor(sandbox::create_memory_file(bytes.take(MAX_COPIED_BYTES))?.into(), extension))
    }

    /// As [`Document::from_reader`].
    pub fn from_bytes(bytes: &[u8], extension: &str) -> Result<Self, Error> {
        Self::from_reader(bytes, extension).map_err(Error::MemoryFile)
    }

    /// Text that the model is given exactly as it is, with no parser.
    pub fn from_text(text: &str) -> Result<Self, Error> {
        Ok(Self { format: DocumentFormat::Text, ..Self::from_bytes(text.as_bytes(), "")? })
    }

    /// The lower-case extension of `path`, without the dot.
    pub fn extension_of(path: &Path) -> String {
        path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
    }

    pub(crate) fn from_descriptor(descriptor: OwnedFd, extension: &str) -> Self {
        Self { file: descriptor.into(), format: DocumentFormat::File { extension: extension.into() } }
    }

    /// Returns an in-memory copy and its SHA-256, so that the digest is that of the bytes which the worker reads.
    pub(crate) fn copy_with_digest(self) -> io::Result<(Self, String)> {
        let mut bytes = Vec::new();
        self.file.take(MAX_COPIED_BYTES).read_to_end(&mut bytes)?;
        Ok((Self { file: sandbox::create_memory_file(&bytes[..])?, format: self.format }, compute_sha256(&bytes)))
    }
}
