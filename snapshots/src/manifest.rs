//! Writes and verifies digest lists, in the format that both BagIt and `sha256sum -c` read.

use std::collections::{HashMap, HashSet};

use crate::digest::HexDigest;
use crate::directory::{Directory, find_size_violation, is_portable_name};
use crate::error::Error;
use crate::violation::{Violation, ViolationKind};

pub(crate) struct Manifest {
    pub file_name: &'static str,
    /// Selects files by their relative path. The manifest must list exactly these.
    pub is_covered: fn(&str) -> bool,
}

/// The text of a manifest, and the totals of the files that it lists.
pub(crate) struct WrittenManifest {
    pub text: String,
    pub file_count: usize,
    pub byte_count: u64,
}

impl Manifest {
    /// Hashes the covered files of `directory` and writes the manifest, sorted by path.
    pub fn write_file(&self, directory: &mut Directory) -> Result<WrittenManifest, Error> {
        let mut entries = directory.select_entries(self.is_covered);
        entries.sort_unstable_by_key(|entry| &entry.name);
        let mut written = WrittenManifest { text: String::new(), file_count: entries.len(), byte_count: 0 };
        let mut violations = Vec::new();
        let mut lowercase_names = HashSet::new();
        for (entry, result) in entries.iter().zip(directory.hash_entries(&entries)) {
            if !lowercase_names.insert(entry.name.to_ascii_lowercase()) {
                violations.push(directory.build_violation(&entry.name, ViolationKind::CaseCollision));
            }
            match result? {
                Ok(hash) => {
                    written.text.extend(hash.digest.map(char::from));
                    written.text.extend(["  ", &entry.name, "\n"]);
                    written.byte_count += hash.byte_count;
                }
                Err(kind) => violations.push(directory.build_violation(&entry.name, kind)),
            }
        }
        if let Some(kind) = find_size_violation(written.text.len() as u64) {
            violations.push(directory.build_violation(self.file_name, kind));
        }
        if !violations.is_empty() {
            return Err(Error::InvalidContents(violations));
        }
        directory.write_file(self.file_name, &written.text)?;
        Ok(written)
    }

    /// Maps each path in `text` to its digest. Accepts every line ending and separator that RFC 8493 allows.
    fn parse_digests<'t>(&self, text: &'t str) -> Result<HashMap<&'t str, &'t str>, ViolationKind> {
        const SEPARATORS: [char; 2] = [' ', '\t'];
        let mut digests = HashMap::with_capacity(text.len() / size_of::<HexDigest>());
        let lines = text.lines().flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'));
        for (line_number, line) in (1..).zip(lines) {
            let (digest, remainder) = line
                .split_at_checked(size_of::<HexDigest>())
                .filter(|(_, remainder)| remainder.starts_with(SEPARATORS))
                .ok_or(ViolationKind::MalformedLine(line_number))?;
            let path = remainder.trim_start_matches(SEPARATORS);
            if !(path.split('/').all(is_portable_name) && (self.is_covered)(path)) {
                return Err(ViolationKind::UnsafePath(line_number));
            }
            if digests.insert(path, digest).is_some() {
                return Err(ViolationKind::DuplicatePath(line_number));
            }
        }
        Ok(digests)
    }
}

/// Collects every difference between a directory and its manifests, so that one error lists them all.
pub(crate) struct Verifier<'a> {
    directory: &'a Directory,
    violations: Vec<Violation>,
}

impl<'a> Verifier<'a> {
    pub fn new(directory: &'a Directory) -> Self {
        Self { directory, violations: Vec::new() }
    }

    pub fn add_violation(&mut self, name: &str, kind: ViolationKind) {
        self.violations.push(self.directory.build_violation(name, kind));
    }

    /// Returns the text of the file `name`, or records a violation and returns `None`.
    pub fn read_file(&mut self, name: &str) -> Result<Option<String>, Error> {
        Ok(self.directory.read_file(name)?.map_err(|kind| self.add_violation(name, kind)).ok())
    }

    /// Compares the files that `manifest` covers with its `text`, and returns how many of them `text` lists.
    pub fn check_manifest(&mut self, manifest: &Manifest, text: &str) -> Result<usize, Error> {
        let mut unmatched_digests = match manifest.parse_digests(text) {
            Ok(digests) => digests,
            Err(kind) => {
                self.add_violation(manifest.file_name, kind);
                return Ok(0);
            }
        };
        let directory = self.directory;
        let (mut entries, mut expected_digests) = (Vec::new(), Vec::new());
        for entry in directory.select_entries(manifest.is_covered) {
            match (unmatched_digests.remove(entry.name.as_str()), entry.violation) {
                (Some(digest), _) => {
                    entries.push(entry);
                    expected_digests.push(digest);
                }
                (None, Some(kind @ ViolationKind::SymbolicLink)) => self.add_violation(&entry.name, kind),
                (None, _) => self.add_violation(&entry.name, ViolationKind::Added),
            }
        }
        for name in unmatched_digests.keys() {
            self.add_violation(name, ViolationKind::Missing);
        }
        for ((entry, expected), result) in entries.iter().zip(expected_digests).zip(directory.hash_entries(&entries)) {
            match result? {
                Ok(hash) if hash.digest.eq_ignore_ascii_case(expected.as_bytes()) => {}
                Ok(_) => self.add_violation(&entry.name, ViolationKind::Changed),
                Err(kind) => self.add_violation(&entry.name, kind),
            }
        }
        Ok(entries.len())
    }

    /// Returns `value` if no violation was recorded. `value` may be `None` only if one was.
    pub fn into_result<T>(mut self, value: Option<T>) -> Result<T, Error> {
        self.violations.sort();
        self.violations.dedup();
        value.filter(|_| self.violations.is_empty()).ok_or(Error::Modified(self.violations))
    }
}
