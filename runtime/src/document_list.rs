//! The documents that a command names, listed once before any is read.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, Mode, Stat, fstat, open, stat};

use crate::directory::{Directory, DirectoryEntry, EntryKind, FileId, READ_FLAGS};
use crate::document::Document;
use crate::error::{Error, FileProblem, format_path};

#[derive(Default)]
pub struct DocumentList(pub(crate) Vec<ListedDocument>);

pub(crate) struct ListedDocument {
    /// As it is shown to the user.
    pub path: PathBuf,
    source: Source,
}

enum Source {
    Stdin {
        extension: String,
    },
    /// A file that the user named, and the file that the name referred to then.
    Named {
        id: FileId,
        is_regular: bool,
    },
    InDirectory {
        directory: Arc<Directory>,
        relative_path: PathBuf,
    },
    Unreadable {
        reason: String,
    },
}

impl DocumentList {
    pub const STDIN: &str = "-";

    /// Expands `paths`, which are files, directories or [`Self::STDIN`]. It omits `own_paths`, and any file that this
    /// process's stdout or stderr is redirected to.
    pub fn new(paths: &[PathBuf], stdin_extension: &str, own_paths: &[PathBuf]) -> Result<Self, Error> {
        match paths.iter().filter(|path| *path == Self::STDIN).count() {
            0 if paths.is_empty() => return Err(Error::NoDocuments),
            0 | 1 => {}
            _ => return Err(Error::RepeatedStdin),
        }
        let outputs = [fstat(io::stdout()), fstat(io::stderr())].into_iter().flatten().filter(is_regular_file);
        let excluded = Vec::from_iter(outputs.chain(own_paths.iter().flat_map(stat)).map(FileId::from));
        let mut documents = Vec::new();
        for path in paths {
            let to_error = |cause| FileProblem::Unreadable(cause).into_error(path);
            let source = match stat(path) {
                _ if path == Self::STDIN => Source::Stdin { extension: stdin_extension.into() },
                // A dangling link is one bad document. A name that does not exist is a usage error.
                Err(errno) => path
                    .symlink_metadata()
                    .map(|_| Source::Unreadable { reason: errno.to_string() })
                    .map_err(to_error)?,
                Ok(status) if excluded.contains(&status.into()) => {
                    tracing::warn!("{} is not read: it is this command's own task, log or output", format_path(path));
                    continue;
                }
                Ok(status) if FileType::from_raw_mode(status.st_mode).is_dir() => {
                    documents.extend(list_directory(path, &excluded).map_err(to_error)?);
                    continue;
                }
                Ok(status) => Source::Named { id: status.into(), is_regular: is_regular_file(&status) },
            };
            documents.push(ListedDocument { path: path.clone(), source });
        }
        Ok(Self(documents))
    }

    pub fn list_paths(&self) -> impl ExactSizeIterator<Item = &Path> {
        self.0.iter().map(|document| document.path.as_path())
    }
}

impl ListedDocument {
    pub fn open_document(&self) -> io::Result<Document> {
        let file = match &self.source {
            Source::Stdin { extension } => return Document::from_reader(io::stdin(), extension),
            Source::Unreadable { reason } => return Err(io::Error::other(reason.clone())),
            Source::InDirectory { directory, relative_path } => directory.open_file(relative_path)?,
            Source::Named { id, is_regular } => {
                let file = if *is_regular {
                    open(&self.path, READ_FLAGS, Mode::empty())?.into()
                } else {
                    File::open(&self.path)?
                };
                if FileId::from(fstat(&file)?) != *id {
                    return Err(io::Error::other(
                        "it was replaced by a link or another file during the batch; run the command again",
                    ));
                }
                file
            }
        };
        Document::from_file(file, &self.path)
    }
}

fn list_directory(root: &Path, excluded: &[FileId]) -> io::Result<impl Iterator<Item = ListedDocument>> {
    let directory = Arc::new(Directory::open(root)?);
    Ok(directory.list_entries_except(excluded)?.into_iter().map(move |DirectoryEntry { path, kind }| ListedDocument {
        path: root.join(&path),
        source: match kind {
            EntryKind::RegularFile => Source::InDirectory { directory: Arc::clone(&directory), relative_path: path },
            EntryKind::SpecialFile => {
                Source::Unreadable { reason: "it is a link or a special file; name it directly to read it".into() }
            }
            EntryKind::Unreadable(error) => Source::Unreadable { reason: error.to_string() },
        },
    }))
}

fn is_regular_file(status: &Stat) -> bool {
    FileType::from_raw_mode(status.st_mode).is_file()
}
