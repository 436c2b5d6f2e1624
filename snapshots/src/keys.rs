//! Minisign keys, and their text encoding.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use minisign::{KeyAlgorithm, KeyPair, SecretKeyBox};

use crate::error::{Error, KeyError};
use crate::signature::{Signature, create_signature};

/// The library's default is newer, and minisign 0.12 and older cannot verify it.
const ALGORITHM: KeyAlgorithm = KeyAlgorithm::Ed25519;
/// The prefixes of the base64 line of a public or secret key, for Ed25519 and for SLH-DSA.
const BASE64_PREFIXES: [&str; 2] = ["RW", "U0"];
const COMMENT_PREFIX: &str = "untrusted comment: ";
const MAX_KEY_FILE_BYTES: u64 = 4096;

/// A secret key that signs snapshots. Its `Debug` output contains no key material.
#[derive(Debug)]
pub struct SigningKey(minisign::SecretKey);

impl SigningKey {
    /// Generates a random key, without storing it.
    ///
    /// # Panics
    /// If the operating system cannot provide random bytes.
    pub fn generate() -> Self {
        Self(KeyPair::generate_unencrypted_keypair(ALGORITHM).expect("the system provides random bytes").sk)
    }

    /// Returns the key that verifies this key's signatures.
    pub fn to_public_key(&self) -> PublicKey {
        PublicKey(minisign::PublicKey::from_secret_key(&self.0).expect("a signing key is stored decrypted"))
    }

    /// Returns the text of a `.minisig` file for `message`.
    pub fn sign_message(&self, message: &str) -> io::Result<String> {
        create_signature(&self.0, message)
    }

    /// Whether `signature` is a valid signature of `message` by this key.
    pub fn has_signed(&self, message: &str, signature: &str) -> bool {
        let public_key = self.to_public_key().0;
        Signature::from_text(signature)
            .is_some_and(|signature| signature.has_key_id(&public_key) && signature.is_valid(&public_key, message))
    }

    /// Parses a secret key file, or its base64 line, without prompting. A key may be encrypted with an empty
    /// `password`.
    pub(crate) fn from_text(text: &str, password: &str) -> Option<Self> {
        let key_box = SecretKeyBox::from(format!("{COMMENT_PREFIX}\n{}", extract_base64_line(text)?));
        let unencrypted_key = key_box.clone().into_unencrypted_secret_key().ok();
        let key = unencrypted_key.or_else(|| key_box.into_secret_key(Some(password.to_owned())).ok())?;
        (key.algorithm() == ALGORITHM).then_some(Self(key))
    }

    /// Returns the text of a secret key file. It is unencrypted if the key came from [`Self::generate`].
    pub(crate) fn to_file_text(&self) -> String {
        self.0.to_box(Some("arrowslit operator key")).expect("the comment is one short line").into_string()
    }
}

/// A key that verifies snapshots. Displays as the base64 line that `minisign -P` takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(pub(crate) minisign::PublicKey);

impl PublicKey {
    /// `path_or_base64` is the path of a minisign public key file, or that file's base64 line.
    pub fn from_path_or_base64(path_or_base64: &str) -> Result<Self, Error> {
        let path = Path::new(path_or_base64);
        if path_or_base64.split_whitespace().any(is_base64_key) && !path.exists() {
            // This may be the secret key, pasted by mistake, so the error does not include it.
            return Self::from_text(path_or_base64)
                .ok_or_else(|| KeyError::InvalidPublicKey { origin: "--key".into() }.into());
        }
        Self::from_file(path)
    }

    /// Returns the id as 16 hex digits, in minisign's order. It does not authenticate the key: anyone can copy an id.
    pub fn format_key_id(&self) -> String {
        self.0.keynum().iter().rev().map(|byte| format!("{byte:02X}")).collect()
    }

    pub(crate) fn from_file(path: &Path) -> Result<Self, Error> {
        Self::from_text(&read_key_file(path)?)
            .ok_or_else(|| KeyError::InvalidPublicKey { origin: path.to_owned() }.into())
    }

    pub(crate) fn from_text(text: &str) -> Option<Self> {
        minisign::PublicKey::from_base64(extract_base64_line(text)?).ok().map(Self)
    }

    pub(crate) fn to_file_text(&self) -> String {
        format!("{COMMENT_PREFIX}minisign public key {}\n{self}\n", self.format_key_id())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_base64())
    }
}

pub(crate) fn read_key_file(path: &Path) -> Result<String, Error> {
    let text = File::open(path).and_then(|file| io::read_to_string(file.take(MAX_KEY_FILE_BYTES)));
    text.map_err(|cause| Error::from_io(path, cause))
}

/// Returns the line that contains the key, ignoring a byte order mark and whitespace that an editor or a CI form added.
/// As in minisign, the preceding comment line may have any content.
fn extract_base64_line(text: &str) -> Option<&str> {
    text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty()).take(2).last()
}

/// A file name may have the same prefix as a key, but base64 contains no dot.
fn is_base64_key(word: &str) -> bool {
    BASE64_PREFIXES.iter().any(|prefix| word.starts_with(prefix)) && !word.contains('.')
}
