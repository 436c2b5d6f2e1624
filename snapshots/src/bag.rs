//! Freezes and verifies a signed bag.

use std::path::Path;

use crate::directory::Directory;
use crate::error::Error;
use crate::keys::{PublicKey, SigningKey};
use crate::manifest::{Manifest, Verifier};
use crate::signature::Signature;
use crate::violation::ViolationKind;

const PAYLOAD_PREFIX: &str = "data/";
const DECLARATION_FILE: &str = "bagit.txt";
const INFO_FILE: &str = "bag-info.txt";
const SIGNATURE_FILE: &str = "tagmanifest-sha256.txt.minisig";
/// Never trusted. It only distinguishes a bag with an unknown signer from a modified bag.
const CLAIMED_KEY_FILE: &str = "signer.pub";

const PAYLOAD_MANIFEST: Manifest =
    Manifest { file_name: "manifest-sha256.txt", is_covered: |name| name.starts_with(PAYLOAD_PREFIX) };
const TAG_MANIFEST: Manifest = Manifest {
    file_name: "tagmanifest-sha256.txt",
    is_covered: |name| !name.starts_with(PAYLOAD_PREFIX) && name != TAG_MANIFEST.file_name && name != SIGNATURE_FILE,
};

/// A bag whose files all match the signature of a trusted key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerifiedBag {
    /// The number of files in `data/`.
    pub payload_file_count: usize,
    /// The id of the signing key.
    pub signer: String,
}

/// The id of the key that made a valid signature.
enum Signer {
    Trusted(String),
    Unknown(String),
}

/// Writes the tag files and the signature into `bag_path`, whose `data/` already contains the payload.
///
/// The signature is written last, so this can be called again after a crash. A bag that already has a signature is
/// verified instead, because signing it again would authenticate any modification since.
pub fn freeze_bag(bag_path: &Path, key: &SigningKey) -> Result<(), Error> {
    if is_frozen(bag_path) {
        return verify_bag(bag_path, &[key.to_public_key()]).map(drop);
    }
    let mut directory = Directory::open_for_writing(bag_path)?;
    check_bag_layout(&directory)?;
    let payload = PAYLOAD_MANIFEST.write_file(&mut directory)?;
    directory.write_file(DECLARATION_FILE, "BagIt-Version: 1.0\nTag-File-Character-Encoding: UTF-8\n")?;
    directory.write_file(INFO_FILE, &format!("Payload-Oxum: {}.{}\n", payload.byte_count, payload.file_count))?;
    directory.write_file(CLAIMED_KEY_FILE, &key.to_public_key().to_file_text())?;
    let tags = TAG_MANIFEST.write_file(&mut directory)?;
    let signature =
        key.sign_message(&tags.text).map_err(|cause| Error::from_io(&bag_path.join(SIGNATURE_FILE), cause))?;
    directory.write_file(SIGNATURE_FILE, &signature)
}

/// Whether [`freeze_bag`] completed. Only [`verify_bag`] checks that the bag is intact.
pub fn is_frozen(bag_path: &Path) -> bool {
    bag_path.join(SIGNATURE_FILE).symlink_metadata().is_ok()
}

/// Checks that one of `trusted_keys` signed exactly the files in `bag_path`.
///
/// The error lists every file that is changed, missing, added, linked or not a regular file.
pub fn verify_bag(bag_path: &Path, trusted_keys: &[PublicKey]) -> Result<VerifiedBag, Error> {
    let directory = Directory::open(bag_path)?;
    let mut verifier = Verifier::new(&directory);
    if is_payload_empty(&directory) {
        verifier.add_violation(PAYLOAD_PREFIX, ViolationKind::Missing);
    }
    verifier.read_file(DECLARATION_FILE)?;
    let signature = verifier.read_file(SIGNATURE_FILE)?;
    let claimed_key = verifier.read_file(CLAIMED_KEY_FILE)?.as_deref().and_then(PublicKey::from_text);
    let tag_text = verifier.read_file(TAG_MANIFEST.file_name)?;
    let payload_text = verifier.read_file(PAYLOAD_MANIFEST.file_name)?;

    let mut signer = None;
    if let (Some(signature), Some(tag_text)) = (&signature, &tag_text) {
        let find_signer =
            |signature: &str, text: &str| identify_signer(signature, text, trusted_keys, claimed_key.as_ref());
        signer = find_signer(signature, tag_text);
        if signer.is_none() {
            let is_valid_with_lf =
                find_signer(&signature.replace("\r\n", "\n"), &tag_text.replace("\r\n", "\n")).is_some();
            let name =
                if is_valid_with_lf && tag_text.contains('\r') { TAG_MANIFEST.file_name } else { SIGNATURE_FILE };
            let kind = if is_valid_with_lf { ViolationKind::CrlfLineEndings } else { ViolationKind::BadSignature };
            verifier.add_violation(name, kind);
        }
    }
    tag_text.map(|text| verifier.check_manifest(&TAG_MANIFEST, &text)).transpose()?;
    let file_count = payload_text.map(|text| verifier.check_manifest(&PAYLOAD_MANIFEST, &text)).transpose()?;

    match verifier.into_result(signer.zip(file_count))? {
        (Signer::Trusted(signer), file_count) => Ok(VerifiedBag { payload_file_count: file_count, signer }),
        (Signer::Unknown(signer), _) => Err(Error::UnknownSigner { bag: bag_path.to_owned(), signer }),
    }
}

/// Returns `None` unless `signature_text` is a valid signature of `message` by a trusted key or by `claimed_key`.
fn identify_signer(
    signature_text: &str,
    message: &str,
    trusted_keys: &[PublicKey],
    claimed_key: Option<&PublicKey>,
) -> Option<Signer> {
    let signature = Signature::from_text(signature_text)?;
    let has_signed = |key: &&PublicKey| signature.is_valid(&key.0, message);
    if trusted_keys.iter().any(|key| signature.has_key_id(&key.0)) {
        // Anyone can give a key any id. A different key with a trusted id is a forgery, not an unknown signer.
        trusted_keys.iter().find(has_signed).map(|key| Signer::Trusted(key.format_key_id()))
    } else {
        claimed_key.filter(has_signed).map(|key| Signer::Unknown(key.format_key_id()))
    }
}

/// Requires a payload, and rejects unexpected files outside it: BagIt assigns a meaning to some, such as fetch.txt, and
/// others may not be intended for publication.
fn check_bag_layout(directory: &Directory) -> Result<(), Error> {
    let tag_files = [DECLARATION_FILE, INFO_FILE, CLAIMED_KEY_FILE, PAYLOAD_MANIFEST.file_name];
    let unexpected = directory.select_entries(|name| (TAG_MANIFEST.is_covered)(name) && !tag_files.contains(&name));
    let mut violations: Vec<_> =
        unexpected.iter().map(|entry| directory.build_violation(&entry.name, ViolationKind::OutsidePayload)).collect();
    if is_payload_empty(directory) {
        violations.push(directory.build_violation(PAYLOAD_PREFIX, ViolationKind::Missing));
    }
    if violations.is_empty() { Ok(()) } else { Err(Error::InvalidContents(violations)) }
}

/// BagIt requires `data/`. Git would not store an empty one, and `sha256sum -c` rejects an empty manifest.
fn is_payload_empty(directory: &Directory) -> bool {
    directory.select_entries(PAYLOAD_MANIFEST.is_covered).is_empty()
}
