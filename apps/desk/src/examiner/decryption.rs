//! Decrypts an encrypted assertion.

use bergshamra_enc::EncContext;
use bergshamra_keys::{Key, KeysManager, loader};
use uppsala::{Document, QName};

use super::error::SubmissionError;
use super::xml::{self, ASSERTION, DSIG, Element, XENC};

/// Returns `None` if there is no encrypted assertion or `key` is empty, and the outer error if `key` cannot be parsed.
/// The inner result is the response with the decrypted assertion, or the decryption error.
pub fn decrypt_assertion(
    response: &Document<'_>,
    key: &[u8],
) -> Option<Result<Result<String, String>, SubmissionError>> {
    let encrypted =
        Element::from_root(response).find_first(ASSERTION, &["EncryptedAssertion"]).filter(|_| !key.is_empty())?;
    let Some(key) = parse_private_key(&xml::decode_text(key)) else {
        return Some(Err(SubmissionError::InvalidDecryptionKey));
    };
    let mut keys = KeysManager::new();
    keys.add_key(key);
    let context = EncContext::new(keys).with_disable_cipher_reference(true);
    let normalized_xml = move_keys_into_key_info(encrypted);
    let plaintext =
        bergshamra_enc::decrypt::decrypt_to_bytes(&context, normalized_xml.as_deref().unwrap_or(response.input_text()));
    Some(Ok(plaintext.map(|bytes| xml::decode_text(&bytes)).map_err(|error| error.to_string())))
}

/// Tolerates other PEM blocks in `pem`, such as a certificate, and extra whitespace from pasting.
fn parse_private_key(pem: &str) -> Option<Key> {
    let lines: Vec<_> = pem.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty()).collect();
    let mut blocks = lines.chunk_by(|line, next| !line.starts_with("-----END") && !next.starts_with("-----BEGIN"));
    blocks.find_map(|block| loader::load_rsa_private_pem(block.join("\n").as_bytes()).ok())
}

/// SAML allows `EncryptedKey` elements as unreferenced siblings of the data (Core, 2.2.4), but the library reads only
/// the data's `KeyInfo`. Returns the response with the keys moved there, or `None` if there are no such keys.
fn move_keys_into_key_info(encrypted: Element<'_>) -> Option<String> {
    let (data, keys) = (encrypted.find_first(XENC, &["EncryptedData"])?, encrypted.find_all(XENC, &["EncryptedKey"]));
    keys.first()?;
    let mut document = encrypted.document.clone();
    let key_info = data.find_first(DSIG, &["KeyInfo"]).map(|key_info| key_info.id).unwrap_or_else(|| {
        let key_info = document.create_element(QName::full("keys", DSIG, "KeyInfo"));
        document.declare_namespace(key_info, Some("keys"), DSIG);
        document.append_child(data.id, key_info);
        key_info
    });
    keys.iter().for_each(|key| document.append_child(key_info, key.id));
    Some(document.to_xml())
}
