//! Freezes a directory as a signed BagIt bag (RFC 8493), and verifies that its bytes have not changed since.
//! Trusts the public keys that its caller passes in, and nothing inside a bag.
//! Accesses the directories and key files that it is given, and the operator's key; no network, no other process.
//!
//! One signature covers every byte, through a chain that standard tools can also verify:
//!
//! | file | covers | also verified by |
//! |---|---|---|
//! | `tagmanifest-sha256.txt.minisig` | the tag manifest | `minisign -V` |
//! | `tagmanifest-sha256.txt` | each other file outside `data/` | `sha256sum -c`, bagit |
//! | `manifest-sha256.txt` | each file in `data/` | `sha256sum -c`, bagit |
//!
//! File names and contents are covered. Timestamps, permissions and empty directories are not, because copying changes
//! them.
//!
//! This is not a general BagIt validator. It accepts the subset of each format on which all those tools agree: SHA-256,
//! portable file names, no `fetch.txt`, and a prehashed Ed25519 signature in the layout of the minisign program.

mod atomic_write;
mod bag;
mod digest;
mod directory;
mod error;
mod keys;
mod manifest;
mod operator_key;
mod seal;
mod signature;
mod violation;

pub use atomic_write::write_file_atomically;
pub use bag::{VerifiedBag, freeze_bag, is_frozen, verify_bag};
pub use digest::{compute_file_sha256, compute_sha256, compute_stream_sha256};
pub use error::{Error, KeyError};
pub use keys::{PublicKey, SigningKey};
pub use operator_key::{find_operator_public_key, load_or_create_operator_key};
pub use seal::{seal_directory, verify_sealed_directory};
pub use violation::{Violation, ViolationKind};
