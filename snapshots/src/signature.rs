//! Detached minisign signatures.

use std::io::{self, Cursor};

use minisign::{PublicKey, SecretKey, SignatureBox};

/// The format does not sign this comment, so no other value is accepted. The minisign program writes the same one.
const UNTRUSTED_COMMENT: &str = "signature from minisign secret key";

/// Returns the text of a `.minisig` file for `message`.
pub(crate) fn create_signature(key: &SecretKey, message: &str) -> io::Result<String> {
    let signature = minisign::sign(None, key, message.as_bytes(), None, Some(UNTRUSTED_COMMENT));
    signature.map(SignatureBox::into_string).map_err(io::Error::other)
}

/// A parsed `.minisig` file in canonical form.
pub(crate) struct Signature(SignatureBox);

impl Signature {
    pub fn from_text(text: &str) -> Option<Self> {
        let signature = SignatureBox::from_string(text).ok()?;
        // The parser ignores padding and extra lines, which would allow adding text to a frozen bag.
        let is_canonical = signature.to_string() == text && signature.untrusted_comment().ok()? == UNTRUSTED_COMMENT;
        is_canonical.then_some(Self(signature))
    }

    pub fn has_key_id(&self, key: &PublicKey) -> bool {
        key.keynum() == self.0.keynum()
    }

    pub fn is_valid(&self, key: &PublicKey, message: &str) -> bool {
        let (quiet, echo, allow_legacy) = (true, false, false);
        minisign::verify(key, &self.0, Cursor::new(message), quiet, echo, allow_legacy).is_ok()
    }
}
