//! Lists and reads an untrusted directory. Only a path that the listing found to be a regular file is ever opened.

use std::fs::{self, File, FileType};
use std::io::{self, Read, Take};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::Mode;
use rayon::prelude::*;

use crate::atomic_write::{is_temporary_file, write_file_atomically};
use crate::digest::{HexDigest, hash_stream};
use crate::error::Error;
use crate::violation::{MAX_READ_BYTES, Violation, ViolationKind};

/// For fewer files, starting threads costs more than it saves.
const MIN_PARALLEL_FILE_COUNT: usize = 64;

/// The outer error aborts a check. The inner one is recorded, and the check continues with the other files.
pub(crate) type FileResult<T> = Result<Result<T, ViolationKind>, Error>;

/// A directory entry of any type except a subdirectory.
pub(crate) struct Entry {
    /// The path relative to the root, with `/` as the separator.
    pub name: String,
    pub violation: Option<ViolationKind>,
}

pub(crate) struct FileHash {
    pub digest: HexDigest,
    pub byte_count: u64,
}

/// An open directory, and a recursive listing of it from the time of opening.
pub(crate) struct Directory {
    path: PathBuf,
    root_fd: OwnedFd,
    entries: Vec<Entry>,
}

impl Directory {
    /// Lists `path` without following any symbolic link, including `path` itself.
    pub fn open(path: &Path) -> Result<Self, Error> {
        // With a trailing `/` or `/.`, the kernel would follow a symbolic link despite `O_NOFOLLOW`.
        let path: PathBuf = path.components().collect();
        if path.is_symlink() {
            return Err(Error::Modified(vec![Violation { path, kind: ViolationKind::SymbolicLink }]));
        }
        let flags = OFlag::from_iter([OFlag::O_DIRECTORY, OFlag::O_NOFOLLOW, OFlag::O_CLOEXEC]);
        let root_fd = open(&path, flags, Mode::empty()).map_err(|cause| Error::from_io(&path, cause))?;
        let mut entries = Vec::new();
        let mut pending_prefixes = vec![String::new()];
        while let Some(prefix) = pending_prefixes.pop() {
            let subdirectory = path.join(&prefix);
            list_children(&subdirectory, &prefix, &mut entries, &mut pending_prefixes)
                .map_err(|cause| Error::from_io(&subdirectory, cause))?;
        }
        Ok(Self { path, root_fd, entries })
    }

    /// Opens `path`, and deletes the temporary files of interrupted writes in it.
    pub fn open_for_writing(path: &Path) -> Result<Self, Error> {
        let mut directory = Self::open(path)?;
        for entry in directory.entries.extract_if(.., |entry| is_temporary_file(&entry.name)) {
            let temporary_path = directory.path.join(entry.name);
            fs::remove_file(&temporary_path).map_err(|cause| Error::from_io(&temporary_path, cause))?;
        }
        Ok(directory)
    }

    pub fn select_entries(&self, is_selected: impl Fn(&str) -> bool) -> Vec<&Entry> {
        self.entries.iter().filter(|entry| is_selected(&entry.name)).collect()
    }

    pub fn build_violation(&self, name: &str, kind: ViolationKind) -> Violation {
        Violation { path: self.path.join(name), kind }
    }

    /// Writes the file `name` and adds it to the listing.
    pub fn write_file(&mut self, name: &str, text: &str) -> Result<(), Error> {
        let path = self.path.join(name);
        write_file_atomically(&path, text.as_bytes()).map_err(|cause| Error::from_io(&path, cause))?;
        self.entries.retain(|entry| entry.name != name);
        self.entries.push(Entry { name: name.to_owned(), violation: None });
        Ok(())
    }

    /// Reads the text file `name`, which may have at most [`MAX_READ_BYTES`].
    pub fn read_file(&self, name: &str) -> FileResult<String> {
        let Some(entry) = self.entries.iter().find(|entry| entry.name == name) else {
            return Ok(Err(ViolationKind::Missing));
        };
        self.read_entry(entry, |mut file| {
            if let Some(kind) = find_size_violation(file.limit()) {
                return Ok(Err(kind));
            }
            let mut bytes = Vec::with_capacity(file.limit() as usize);
            file.read_to_end(&mut bytes)?;
            // These files are always written as UTF-8, so any other content is a modification.
            Ok(String::from_utf8(bytes).map_err(|_| ViolationKind::Changed))
        })
    }

    /// Returns the results in the order of `entries`.
    pub fn hash_entries(&self, entries: &[&Entry]) -> Vec<FileResult<FileHash>> {
        let hash_entry = |entry: &&Entry| {
            self.read_entry(entry, |file| Ok(Ok(FileHash { byte_count: file.limit(), digest: hash_stream(file)? })))
        };
        match entries.len() {
            ..MIN_PARALLEL_FILE_COUNT => entries.iter().map(hash_entry).collect(),
            MIN_PARALLEL_FILE_COUNT.. => entries.par_iter().map(hash_entry).collect(),
        }
    }

    /// Passes `entry` to `read_contents` if it is a regular file with one link.
    fn read_entry<T>(
        &self,
        entry: &Entry,
        read_contents: impl FnOnce(Take<File>) -> io::Result<Result<T, ViolationKind>>,
    ) -> FileResult<T> {
        if let Some(kind) = entry.violation {
            return Ok(Err(kind));
        }
        let open_and_read = || {
            // The entry may have been replaced by a symbolic link or a FIFO since the listing. So the open neither
            // follows links nor blocks, and the file type is checked again.
            let flags = OFlag::from_iter([OFlag::O_NOFOLLOW, OFlag::O_NONBLOCK, OFlag::O_NOCTTY, OFlag::O_CLOEXEC]);
            let file = File::from(openat(&self.root_fd, entry.name.as_str(), flags, Mode::empty())?);
            let metadata = file.metadata()?;
            match find_type_violation(metadata.file_type()) {
                Some(kind) => Ok(Err(kind)),
                None if metadata.nlink() > 1 => Ok(Err(ViolationKind::HardLink)),
                // Limiting the reader to the known length saves the system call that would only return EOF.
                None => read_contents(file.take(metadata.len())),
            }
        };
        open_and_read().map_err(|cause: io::Error| Error::from_io(&self.path.join(&entry.name), cause))
    }
}

/// Appends the files of `directory` to `entries`, and its subdirectories to `pending_prefixes`.
fn list_children(
    directory: &Path,
    prefix: &str,
    entries: &mut Vec<Entry>,
    pending_prefixes: &mut Vec<String>,
) -> io::Result<()> {
    for child in fs::read_dir(directory)? {
        let child = child?;
        let (file_name, file_type) = (child.file_name(), child.file_type()?);
        let name = [prefix, &file_name.to_string_lossy()].concat();
        if !file_name.to_str().is_some_and(is_portable_name) {
            entries.push(Entry { name, violation: Some(ViolationKind::NonPortableName) });
        } else if file_type.is_dir() {
            pending_prefixes.push(name + "/");
        } else {
            entries.push(Entry { name, violation: find_type_violation(file_type) });
        }
    }
    Ok(())
}

/// Whether the path component `name` is a POSIX portable file name. Tools disagree on other names: BagIt and
/// `sha256sum` use incompatible escapes, BagIt parses a leading space as part of the separator, `sha256sum` reads `-`
/// as stdin, and some file systems normalize accented letters.
pub(crate) fn is_portable_name(name: &str) -> bool {
    !matches!(name.as_bytes(), b"" | b"." | b".." | [b'-', ..])
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-'))
}

pub(crate) fn find_size_violation(byte_count: u64) -> Option<ViolationKind> {
    (byte_count > MAX_READ_BYTES).then_some(ViolationKind::TooLarge)
}

fn find_type_violation(file_type: FileType) -> Option<ViolationKind> {
    if file_type.is_symlink() {
        Some(ViolationKind::SymbolicLink)
    } else {
        (!file_type.is_file()).then_some(ViolationKind::SpecialFile)
    }
}
