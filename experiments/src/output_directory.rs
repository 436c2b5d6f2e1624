//! Creates an output directory without overwriting existing files.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use crate::error::{Error, InputError, IoResultExt};
use crate::run_directory::{EVIDENCE, OPERATOR, UNBLINDED};

/// Creates `root`, which must be absent or empty, and `subdirectory` in it with `mode`, then calls `write_files`. If
/// that fails, removes everything that was created, so that the command can be retried.
pub fn create_output_directory<T>(
    root: &Path,
    (subdirectory, mode): (&str, u32),
    write_files: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    let is_new = root.symlink_metadata().is_err();
    if !is_new && !fs::read_dir(root).is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(Error::from_input(root, InputError::OutputExists));
    }
    let absolute =
        std::path::absolute(root).map_err(|cause| Error::from_input(root, InputError::InvalidPath(cause)))?;
    let existing_ancestor =
        absolute.ancestors().find_map(|directory| directory.canonicalize().ok()).unwrap_or_default();
    if existing_ancestor.ancestors().any(is_signed_directory) {
        return Err(Error::from_input(root, InputError::OutputInsideEvidence));
    }
    fs::create_dir_all(root).or_disk_error(root)?;
    // Directory creation is atomic, so only one of several processes with the same `root` continues.
    match DirBuilder::new().mode(mode).create(root.join(subdirectory)) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
            return Err(Error::from_input(root, InputError::OutputExists));
        }
        result => result.or_disk_error(root)?,
    }
    write_files().inspect_err(|_| {
        for entry in fs::read_dir(root).into_iter().flatten().flatten() {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
        if is_new {
            let _ = fs::remove_dir(root);
        }
    })
}

/// Whether adding a file under `directory` would make verification fail.
fn is_signed_directory(directory: &Path) -> bool {
    let is_run_subdirectory = [OPERATOR, UNBLINDED].iter().any(|name| directory.ends_with(name));
    snapshots::is_frozen(&if is_run_subdirectory { directory.with_file_name(EVIDENCE) } else { directory.into() })
}
