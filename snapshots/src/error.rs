//! The crate's errors. Their messages are safe to print, whatever a bag contains.

use std::io;
use std::path::{Path, PathBuf};

use crate::violation::{Violation, escape_path};

/// A snapshot could not be created, or failed verification.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The directory differs from what was frozen.
    #[error("{}help: do not rely on this copy; get an unmodified one from the operator", format_violations(.0))]
    Modified(Vec<Violation>),
    /// The bag is internally consistent, but anyone could have created it.
    #[error(
        "{}: is consistent, but signed by key {signer}, which is not trusted\n\
         help: get the public key from the operator, not from the snapshot, and pass it with --key FILE",
        escape_path(.bag)
    )]
    UnknownSigner { bag: PathBuf, signer: String },
    /// The directory has contents that a manifest cannot cover.
    #[error(
        "{}help: a snapshot may contain only regular files with portable names; replace or remove these",
        format_violations(.0)
    )]
    InvalidContents(Vec<Violation>),
    /// A key is missing or invalid.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// A file system operation failed.
    #[error("{}: {cause}\nhelp: check the path, its permissions and the space on its disk", escape_path(.path))]
    Io { path: PathBuf, cause: io::Error },
}

impl Error {
    /// Whether verification completed and failed, as opposed to being unable to run.
    pub fn is_mismatch(&self) -> bool {
        matches!(self, Self::Modified(_) | Self::UnknownSigner { .. })
    }

    pub(crate) fn from_io(path: &Path, cause: impl Into<io::Error>) -> Self {
        Self::Io { path: path.to_owned(), cause: cause.into() }
    }
}

/// A key could not be loaded. `origin` is a path, a flag or an environment variable; no variant holds key material.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error(
        "{}: is not a minisign public key\nhelp: pass the operator's operator.pub file, or the base64 line in it",
        escape_path(.origin)
    )]
    InvalidPublicKey { origin: PathBuf },
    #[error(
        "{}: is not an Ed25519 minisign secret key, or its password is missing or wrong\n\
         help: use the contents of a minisign secret key file; if it is encrypted, set ARROWSLIT_SIGNING_PASSWORD",
        escape_path(.origin)
    )]
    InvalidSecretKey { origin: PathBuf },
    #[error(
        "HOME: there is no home directory in which to store the operator's key\n\
         help: set HOME, or set ARROWSLIT_SIGNING_KEY to a minisign secret key"
    )]
    NoHomeDirectory,
}

fn format_violations(violations: &[Violation]) -> String {
    violations.iter().map(|violation| format!("{violation}\n")).collect()
}
