//! A directory of untrusted files. Whoever fills it could point a link at any of the operator's files, at any moment, so
//! every step below its root is taken with `O_NOFOLLOW`. Hidden entries do not exist for it.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, open, openat, statat};
use rustix::io::Errno;

const MAX_DEPTH: usize = 128;

/// Without `O_NONBLOCK`, opening a named pipe would wait for its writer.
pub(crate) const READ_FLAGS: OFlags =
    OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

pub struct Directory(OwnedFd);

pub struct DirectoryEntry {
    /// Relative to the root.
    pub path: PathBuf,
    pub kind: EntryKind,
}

pub enum EntryKind {
    RegularFile,
    /// A symbolic link, a pipe, a socket or a device.
    SpecialFile,
    Unreadable(io::Error),
}

/// Identifies a file under any of its names.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct FileId(i128, u64);

impl From<Stat> for FileId {
    fn from(status: Stat) -> Self {
        Self(status.st_dev.into(), status.st_ino)
    }
}

impl Directory {
    /// Links in `path` itself are followed, once.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(open(path, READ_FLAGS | OFlags::DIRECTORY, Mode::empty())?))
    }

    /// Lists everything below the root except directories, depth first and in name order.
    pub fn list_entries(&self) -> io::Result<Vec<DirectoryEntry>> {
        self.list_entries_except(&[])
    }

    pub(crate) fn list_entries_except(&self, excluded: &[FileId]) -> io::Result<Vec<DirectoryEntry>> {
        let mut entries = Vec::new();
        append_entries(&self.0, Path::new(""), excluded, &mut entries).map(|()| entries)
    }

    /// Opens a regular file, unless `relative_path` leaves the root or has a hidden or linked component.
    pub fn open_file(&self, relative_path: &Path) -> io::Result<File> {
        let mut opened: Vec<OwnedFd> = Vec::new();
        for component in relative_path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir if opened.pop().is_some() => {}
                Component::Normal(name) if !is_hidden(name) => {
                    opened.push(open_child(opened.last().unwrap_or(&self.0), name)?)
                }
                _ => return Err(io::Error::other("the path is hidden, or is outside the directory")),
            }
        }
        let file = File::from(opened.pop().ok_or(io::ErrorKind::IsADirectory)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
    }
}

fn append_entries(
    directory: &OwnedFd,
    prefix: &Path,
    excluded: &[FileId],
    entries: &mut Vec<DirectoryEntry>,
) -> io::Result<()> {
    if prefix.components().count() > MAX_DEPTH {
        return Err(io::Error::other(format!("it is more than {MAX_DEPTH} directories deep")));
    }
    let mut children = Dir::read_from(directory)?.collect::<Result<Vec<_>, _>>()?;
    children.sort_unstable_by(|first, second| first.file_name().cmp(second.file_name()));
    for child in children {
        let name = OsStr::from_bytes(child.file_name().to_bytes());
        let path = prefix.join(name);
        let file_type = match child.file_type() {
            _ if is_hidden(name) => continue,
            // The listing's own type saves a system call, where the file system supplies it.
            file_type if file_type != FileType::Unknown && excluded.is_empty() => Ok(file_type),
            _ => match statat(directory, name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                Ok(status) if excluded.contains(&status.into()) => continue,
                status => status.map(|status| FileType::from_raw_mode(status.st_mode)),
            },
        };
        let kind = match file_type {
            Ok(FileType::RegularFile) => EntryKind::RegularFile,
            Ok(FileType::Directory) => {
                match open_child(directory, name).and_then(|child| append_entries(&child, &path, excluded, entries)) {
                    Ok(()) => continue,
                    Err(error) => EntryKind::Unreadable(error),
                }
            }
            Ok(_) => EntryKind::SpecialFile,
            Err(errno) => EntryKind::Unreadable(errno.into()),
        };
        entries.push(DirectoryEntry { path, kind });
    }
    Ok(())
}

fn open_child(directory: impl AsFd, name: &OsStr) -> io::Result<OwnedFd> {
    openat(directory, name, READ_FLAGS | OFlags::NOFOLLOW, Mode::empty()).map_err(|errno| match errno {
        Errno::LOOP => io::Error::other("it, or a directory above it, has become a link; name it directly to read it"),
        errno => errno.into(),
    })
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".")
}
