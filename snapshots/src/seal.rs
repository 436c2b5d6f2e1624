//! A manifest of a private directory. It needs no signature, because its digest is stored in a signed bag.

use std::path::Path;

use crate::digest::compute_sha256;
use crate::directory::Directory;
use crate::error::Error;
use crate::manifest::{Manifest, Verifier};
use crate::violation::ViolationKind;

const SEAL_MANIFEST: Manifest =
    Manifest { file_name: "manifest-sha256.txt", is_covered: |name| name != SEAL_MANIFEST.file_name };

/// Writes `manifest-sha256.txt` for all other files under `path`, and returns the digest of that manifest.
pub fn seal_directory(path: &Path) -> Result<String, Error> {
    let written = SEAL_MANIFEST.write_file(&mut Directory::open_for_writing(path)?)?;
    Ok(compute_sha256(written.text.as_bytes()))
}

/// Checks that `path` is unchanged since [`seal_directory`] returned `expected_digest`, and returns its file count.
pub fn verify_sealed_directory(path: &Path, expected_digest: &str) -> Result<usize, Error> {
    let directory = Directory::open(path)?;
    let mut verifier = Verifier::new(&directory);
    let text = verifier.read_file(SEAL_MANIFEST.file_name)?;
    if text.as_ref().is_some_and(|text| compute_sha256(text.as_bytes()) != expected_digest) {
        verifier.add_violation(SEAL_MANIFEST.file_name, ViolationKind::Changed);
    }
    let file_count = text.map(|text| verifier.check_manifest(&SEAL_MANIFEST, &text)).transpose()?;
    verifier.into_result(file_count)
}
