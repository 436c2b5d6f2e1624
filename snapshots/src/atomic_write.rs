//! Atomic, durable file writes.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

/// Identifies a temporary file that a crash left before its rename, so that freezing can delete it.
const TEMPORARY_FILE_PREFIX: &str = ".arrowslit-unfinished-";

/// Creates or replaces `path`, and syncs it to disk. After a crash it has either all the old bytes or all the new ones.
pub fn write_file_atomically(path: &Path, contents: impl Read) -> io::Result<()> {
    write_temporary_file(path, contents, 0o666)?.persist(path)?;
    File::open(get_parent_directory(path))?.sync_all()
}

/// Creates a file that only its owner can read, or fails with `AlreadyExists`.
pub(crate) fn create_private_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write_temporary_file(path, bytes, 0o600)?.persist_noclobber(path)?;
    File::open(get_parent_directory(path))?.sync_all()
}

/// Whether `path` is the temporary file of an interrupted write.
pub(crate) fn is_temporary_file(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.starts_with(TEMPORARY_FILE_PREFIX))
}

fn write_temporary_file(path: &Path, mut contents: impl Read, mode: u32) -> io::Result<NamedTempFile> {
    let mut temporary_file = tempfile::Builder::new()
        .prefix(TEMPORARY_FILE_PREFIX)
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(get_parent_directory(path))?;
    io::copy(&mut contents, temporary_file.as_file_mut())?;
    temporary_file.as_file().sync_all()?;
    Ok(temporary_file)
}

fn get_parent_directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
