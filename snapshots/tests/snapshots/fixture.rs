//! A small bag in a temporary directory, and a helper for running external programs on it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use arrowslit_snapshots::{Error, SigningKey, VerifiedBag, ViolationKind, compute_file_sha256, freeze_bag, verify_bag};
use tempfile::TempDir;

pub const SIGNATURE_FILE: &str = "tagmanifest-sha256.txt.minisig";
/// In the order in which they are written.
pub const TAG_FILES: [&str; 6] =
    ["manifest-sha256.txt", "bagit.txt", "bag-info.txt", "signer.pub", "tagmanifest-sha256.txt", SIGNATURE_FILE];
pub const PAYLOAD_FILES: [&str; 3] = ["data/a.json", "data/deep/er/Some_name-2.txt", "data/empty"];

pub struct TestBag {
    pub parent_directory: TempDir,
    pub root: PathBuf,
    pub key: SigningKey,
}

impl TestBag {
    pub fn create_unfrozen() -> Self {
        let parent_directory = TempDir::new().unwrap();
        let bag = Self { root: parent_directory.path().join("bag"), parent_directory, key: SigningKey::generate() };
        for (name, text) in PAYLOAD_FILES.into_iter().zip(["{}", "hello", ""]) {
            bag.write_file(name, text);
        }
        bag
    }

    /// Asserts that the bag verifies, so that a later failure is caused by the test's modification.
    pub fn create_frozen() -> Self {
        let bag = Self::create_unfrozen();
        bag.freeze_bag().unwrap();
        bag.verify_bag().unwrap();
        bag
    }

    pub fn freeze_bag(&self) -> Result<(), Error> {
        freeze_bag(&self.root, &self.key)
    }

    pub fn verify_bag(&self) -> Result<VerifiedBag, Error> {
        verify_bag(&self.root, &[self.key.to_public_key()])
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.get_path(name)).unwrap()
    }

    pub fn write_file(&self, name: &str, text: &str) {
        fs::create_dir_all(self.get_path(name).parent().unwrap()).unwrap();
        fs::write(self.get_path(name), text).unwrap();
    }

    pub fn append_to_file(&self, name: &str, text: &str) {
        self.write_file(name, &(self.read_file(name) + text));
    }

    pub fn remove_file(&self, name: &str) {
        fs::remove_file(self.get_path(name)).unwrap();
    }

    /// Rewrites the tag manifest for the existing tag files with `format_line`, and signs it, as another BagIt tool
    /// might.
    pub fn resign_tag_manifest(&self, format_line: impl Fn(&str, &str) -> String) {
        let existing_files = TAG_FILES[..4].iter().filter(|name| self.get_path(name).exists());
        let tags = String::from_iter(
            existing_files.map(|name| format_line(&compute_file_sha256(&self.get_path(name)).unwrap(), name)),
        );
        self.write_file(TAG_FILES[4], &tags);
        self.write_file(SIGNATURE_FILE, &self.key.sign_message(&tags).unwrap());
    }

    /// Asserts that verification reports exactly the `expected` violations, sorted by path.
    #[track_caller]
    pub fn assert_violations(&self, expected: &[(&str, ViolationKind)]) {
        assert_modified_error(&self.root, self.verify_bag().unwrap_err(), expected);
    }
}

#[track_caller]
pub fn assert_modified_error(root: &Path, error: Error, expected: &[(&str, ViolationKind)]) {
    assert!(error.is_mismatch(), "{error}");
    let Error::Modified(violations) = error else { panic!("expected `Error::Modified`: {error}") };
    let actual: Vec<_> = violations.into_iter().map(|violation| (violation.path, violation.kind)).collect();
    let expected: Vec<_> = expected.iter().map(|(name, kind)| (root.join(name), *kind)).collect();
    assert_eq!(actual, expected);
}

/// Runs `command` in `directory`, and returns whether it exited with status 0.
pub fn run_command(directory: &Path, command: &[&str]) -> bool {
    let output = Command::new(command[0]).args(&command[1..]).current_dir(directory).stdin(Stdio::null()).output();
    let output = output.unwrap_or_else(|cause| panic!("{}: {cause}\nhelp: run scripts/test", command[0]));
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    output.status.success()
}
