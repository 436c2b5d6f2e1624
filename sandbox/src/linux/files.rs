//! Creates the descriptors from which a worker reads a document.

use std::fs::File;
use std::io::{self, Read, Seek};

use nix::sys::memfd::{MFdFlags, memfd_create};

/// Creates an in-memory file with `content`, to pass bytes to a worker without writing them to disk.
pub fn create_memory_file(mut content: impl Read) -> io::Result<File> {
    let mut file = File::from(memfd_create("document", MFdFlags::MFD_CLOEXEC)?);
    io::copy(&mut content, &mut file)?;
    file.rewind()?;
    Ok(file)
}
