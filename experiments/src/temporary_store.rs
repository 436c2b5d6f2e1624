//! Temporary files for data whose size is proportional to the number of observations.

use std::fs::File;
use std::io::{BufReader, Seek};
use std::os::unix::fs::FileExt;

use crate::error::{Error, IoResultExt};

/// An append-only unlinked file, which no other process can open by path and which does not outlive a crash.
pub struct TemporaryStore {
    file: File,
    length: u64,
}

#[derive(Clone, Copy)]
pub struct ByteRange {
    offset: u64,
    length: usize,
}

impl TemporaryStore {
    pub fn new() -> Result<Self, Error> {
        Ok(Self { file: create_temporary_file()?, length: 0 })
    }

    pub fn append_bytes(&mut self, bytes: &[u8]) -> Result<ByteRange, Error> {
        let range = ByteRange { offset: self.length, length: bytes.len() };
        self.length += bytes.len() as u64;
        map_temp_file_error(self.file.write_all_at(bytes, range.offset)).map(|()| range)
    }

    pub fn read_bytes(&self, range: ByteRange) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; range.length];
        map_temp_file_error(self.file.read_exact_at(&mut bytes, range.offset)).map(|()| bytes)
    }

    /// Returns a reader over all appended bytes. Readers share the file offset, so only one may exist at a time.
    pub fn open_reader(&self) -> Result<BufReader<&File>, Error> {
        map_temp_file_error((&self.file).rewind()).map(|()| BufReader::new(&self.file))
    }
}

/// Stores one line for each observation, and returns the lines sorted by observation id.
pub struct LineSorter {
    store: TemporaryStore,
    ranges: Vec<([u8; 16], ByteRange)>,
}

impl LineSorter {
    pub fn new(line_count: usize) -> Result<Self, Error> {
        Ok(Self { store: TemporaryStore::new()?, ranges: Vec::with_capacity(line_count) })
    }

    pub fn push_line(&mut self, id: &str, line: &str) -> Result<(), Error> {
        let key = u128::from_str_radix(id, 16).unwrap_or_default().to_be_bytes();
        self.store.append_bytes(line.as_bytes()).map(|range| self.ranges.push((key, range)))
    }

    pub fn into_sorted_lines(mut self) -> impl Iterator<Item = Result<Vec<u8>, Error>> {
        self.ranges.sort_unstable_by_key(|(key, _)| *key);
        self.ranges.into_iter().map(move |(_, range)| self.store.read_bytes(range))
    }
}

pub fn create_temporary_file() -> Result<File, Error> {
    map_temp_file_error(tempfile::tempfile())
}

pub fn map_temp_file_error<T>(result: Result<T, impl Into<std::io::Error>>) -> Result<T, Error> {
    result.or_else(|cause| Err(cause).or_disk_error(&std::env::temp_dir()))
}
