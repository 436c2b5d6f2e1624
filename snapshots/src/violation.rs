//! The reasons for which one file prevents freezing or fails verification.

use std::path::{Path, PathBuf};

/// The maximum size of a file that is read into memory. It allows a manifest of about 600,000 entries.
pub(crate) const MAX_READ_BYTES: u64 = 64 << 20;

/// One file, and the rule that it violates.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{}: {kind}", escape_path(.path))]
pub struct Violation {
    pub path: PathBuf,
    pub kind: ViolationKind,
}

/// The rule that a file violates. A `usize` is a line number in a manifest, starting at 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum ViolationKind {
    #[error("was changed")]
    Changed,
    #[error("is missing")]
    Missing,
    #[error("was added")]
    Added,
    #[error("is a symbolic link")]
    SymbolicLink,
    /// Like a symbolic link, it allows a write to another path to modify the snapshot after verification.
    #[error("is hard-linked to another file (a copy made with `cp -r` would not be)")]
    HardLink,
    #[error("is not a regular file")]
    SpecialFile,
    #[error("has a non-portable name (use ASCII letters, digits, `.`, `_` and a non-leading `-`)")]
    NonPortableName,
    #[error("differs from another name only in case, so the two would collide on macOS and Windows")]
    CaseCollision,
    #[error("is outside data/, where only the bag's tag files are allowed")]
    OutsidePayload,
    #[error("is larger than the limit of {} MiB", MAX_READ_BYTES >> 20)]
    TooLarge,
    #[error("line {0} is not a SHA-256 digest and a path")]
    MalformedLine(usize),
    #[error("line {0} does not have a normalized, portable path within this manifest's scope")]
    UnsafePath(usize),
    #[error("line {0} repeats a path")]
    DuplicatePath(usize),
    #[error("is not a valid signature of tagmanifest-sha256.txt: one of the two was changed")]
    BadSignature,
    #[error("has line endings converted to CRLF, as by git's autocrlf; mark the snapshot `-text` in .gitattributes")]
    CrlfLineEndings,
}

/// Escapes control and bidirectional characters, because the file names in a bag are untrusted.
pub(crate) fn escape_path(path: &Path) -> String {
    path.to_string_lossy().escape_debug().to_string()
}
