//! SHA-256, as lower-case hex.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::error::Error;

/// A digest's hex digits, as written in a manifest. It is an array so that hashing a file does not allocate.
pub(crate) type HexDigest = [u8; 64];

/// Returns the SHA-256 of `bytes`, in hex.
pub fn compute_sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Returns the SHA-256 of a file of any size, in hex.
pub fn compute_file_sha256(path: &Path) -> Result<String, Error> {
    File::open(path).and_then(compute_stream_sha256).map_err(|cause| Error::from_io(path, cause))
}

/// Returns the SHA-256 of `stream` up to EOF, in hex.
pub fn compute_stream_sha256(stream: impl Read) -> io::Result<String> {
    Ok(hash_stream(stream)?.map(char::from).iter().collect())
}

pub(crate) fn hash_stream(mut stream: impl Read) -> io::Result<HexDigest> {
    let mut hasher = HashWriter(Sha256::new());
    io::copy(&mut stream, &mut hasher)?;
    let mut digest = [0; 64];
    hex::encode_to_slice(hasher.0.finalize(), &mut digest).expect("32 bytes encode to 64 hex digits");
    Ok(digest)
}

struct HashWriter(Sha256);

impl Write for HashWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
