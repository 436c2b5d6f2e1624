//! An append-only JSON Lines file that survives a crash.
//! It trusts the file system's `fdatasync`.
//! It accesses only the file that it is given.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Mutex;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A log that many threads may append to.
#[derive(Debug)]
pub struct Log {
    file: File,
    /// Set after a failed write, because an entry appended to a partial line could not be parsed.
    write_error: Mutex<Option<io::ErrorKind>>,
}

impl Log {
    /// Opens the log at `path`, creating it with mode 0600, and terminates a last line that a crash truncated.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
        let mut last_byte = *b"\n";
        if let Some(offset) = file.metadata()?.len().checked_sub(1) {
            file.read_exact_at(&mut last_byte, offset)?;
        }
        if last_byte != *b"\n" {
            (&file).write_all(b"\n")?;
        }
        Ok(OwnedFd::from(file).into())
    }

    /// Appends `entry`. It survives a crash of this process, and
    /// after the next [`Log::commit_entry`] also a power failure.
    pub fn append_entry(&self, entry: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(entry)?;
        line.push(b'\n');
        let mut write_error = self.write_error.lock().expect("the mutex is not poisoned");
        if let Some(kind) = *write_error {
            return Err(kind.into());
        }
        (&self.file).write_all(&line).inspect_err(|error| *write_error = Some(error.kind()))
    }

    /// Appends `entry`, and returns when it and all earlier entries are synced to disk.
    pub fn commit_entry(&self, entry: &impl Serialize) -> io::Result<()> {
        self.append_entry(entry)?;
        self.file.sync_data()
    }

    /// Blocks until it has an exclusive `flock` on the file. The lock is held until every duplicate of the descriptor
    /// is closed, including those passed to other processes.
    pub fn acquire_lock(self) -> io::Result<Self> {
        self.file.lock().map(|()| self)
    }

    /// Yields each entry of the log at `path` with its byte offset. Lines that a crash truncated are skipped.
    pub fn read_entries<T: DeserializeOwned>(
        path: &Path,
    ) -> io::Result<impl Iterator<Item = io::Result<(u64, T)>> + use<T>> {
        let mut next_offset = 0;
        Ok(BufReader::new(File::open(path)?).split(b'\n').filter_map(move |line| {
            let line = match line {
                Ok(line) => line,
                Err(error) => return Some(Err(error)),
            };
            let offset = next_offset;
            next_offset += line.len() as u64 + 1;
            match serde_json::from_slice(&line) {
                Ok(entry) => Some(Ok((offset, entry))),
                Err(error) => error.is_data().then(|| Err(error.into())),
            }
        }))
    }

    /// Returns the entry at an `offset` from [`Log::read_entries`], and its raw line.
    pub fn read_entry_at<T: DeserializeOwned>(path: &Path, offset: u64) -> io::Result<(T, Vec<u8>)> {
        let (mut file, mut line) = (File::open(path)?, Vec::new());
        file.seek(SeekFrom::Start(offset))?;
        BufReader::new(file).read_until(b'\n', &mut line)?;
        Ok((serde_json::from_slice(&line)?, line))
    }
}

impl From<OwnedFd> for Log {
    fn from(descriptor: OwnedFd) -> Self {
        Self { file: descriptor.into(), write_error: Mutex::new(None) }
    }
}

impl AsFd for Log {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_after_a_truncated_line_starts_a_new_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "[1]\n[2").unwrap();
        for entry in [[3], [4]] {
            Log::open(file.path()).unwrap().commit_entry(&entry).unwrap();
        }
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "[1]\n[2\n[3]\n[4]\n");
        let entries: Vec<(u64, [u8; 1])> = Log::read_entries(file.path()).unwrap().map(Result::unwrap).collect();
        assert_eq!(entries, [(0, [1]), (7, [3]), (11, [4])]);
    }
}
