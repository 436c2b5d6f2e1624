//! Verifies one element's signature under the SAML profile of XML Signature.

use bergshamra_dsig::verify::verify_all_document_with_source;
use bergshamra_dsig::{DsigContext, VerifyResult};
use bergshamra_keys::{KeysManager, loader};

use super::metadata::Certificate;
use super::xml::{DSIG, Element};

const MAX_SIGNATURES: usize = 16;

/// Any other transform could leave part of the element unsigned.
const ALLOWED_TRANSFORMS: [&str; 7] = [
    "http://www.w3.org/2000/09/xmldsig#enveloped-signature",
    "http://www.w3.org/2001/10/xml-exc-c14n#",
    "http://www.w3.org/2001/10/xml-exc-c14n#WithComments",
    "http://www.w3.org/TR/2001/REC-xml-c14n-20010315",
    "http://www.w3.org/TR/2001/REC-xml-c14n-20010315#WithComments",
    "http://www.w3.org/2006/12/xml-c14n11",
    "http://www.w3.org/2006/12/xml-c14n11#WithComments",
];

pub struct Signature {
    pub status: SignatureStatus,
    /// The certificate that verified the signature, or else the embedded leaf certificate.
    pub signer: Option<Certificate>,
    pub algorithm: String,
    /// The name of the insecure hash algorithm that the signature uses, if any.
    pub weak_hash: Option<&'static str>,
}

pub enum SignatureStatus {
    /// Verified by a key in the metadata.
    Trusted,
    /// Verified only by the embedded certificate, which anyone can generate.
    Untrusted,
    /// Neither the metadata nor the signature has a certificate.
    NoCertificate,
    /// The signature value was redacted from a stored copy.
    Redacted,
    Invalid(String),
}

impl Signature {
    /// Returns `None` if `element` is not signed.
    pub fn from_element(element: Element<'_>, trusted: &[Certificate], is_redacted_copy: bool) -> Option<Self> {
        let signature = element.find_first(DSIG, &["Signature"])?;
        let get_algorithm = |path| {
            signature.find_first(DSIG, path).and_then(|method| method.get_attribute("Algorithm")).unwrap_or_default()
        };
        let methods = [
            get_algorithm(&["SignedInfo", "SignatureMethod"]),
            get_algorithm(&["SignedInfo", "Reference", "DigestMethod"]),
        ];
        let embedded = Certificate::list_from_key_info(signature);
        let (status, signer) = match validate_profile(element, signature) {
            Err(reason) => (SignatureStatus::Invalid(reason.into()), None),
            Ok(()) if is_redacted_copy => (SignatureStatus::Redacted, None),
            Ok(()) if trusted.is_empty() && embedded.is_empty() => (SignatureStatus::NoCertificate, None),
            Ok(()) => match verify_signature(element, signature, trusted) {
                Ok(signer) => (SignatureStatus::Trusted, Some(signer)),
                Err(reason) => match verify_signature(element, signature, &embedded) {
                    Ok(signer) => (SignatureStatus::Untrusted, Some(signer)),
                    Err(embedded_reason) => {
                        (SignatureStatus::Invalid(if trusted.is_empty() { embedded_reason } else { reason }), None)
                    }
                },
            },
        };
        // The metadata may list one key in both an old and a renewed certificate. Prefer the embedded one.
        let prefer_embedded = |signer: Certificate| {
            let is_listed = |certificate: &&Certificate| trusted.iter().any(|listed| listed.der == certificate.der);
            embedded
                .iter()
                .filter(is_listed)
                .find(|certificate| certificate.has_same_key(&signer))
                .cloned()
                .unwrap_or(signer)
        };
        let is_hash_used = |(suffix, _): &(&str, &str)| methods.iter().any(|method| method.ends_with(suffix));
        Some(Self {
            status,
            signer: signer.map(prefer_embedded).or_else(|| Certificate::find_leaf(&embedded).cloned()),
            algorithm: methods[0].rsplit('#').next().unwrap_or_default().into(),
            weak_hash: [("md5", "MD5"), ("sha1", "SHA-1")].into_iter().find(is_hash_used).map(|(_, name)| name),
        })
    }
}

fn validate_profile(element: Element<'_>, signature: Element<'_>) -> Result<(), &'static str> {
    // The library resolves the references of every signature in the document, so all are validated.
    let all_signatures = Element::from_root(element.document).find_descendants(DSIG, "Signature");
    if all_signatures.len() > MAX_SIGNATURES || element.find_all(DSIG, &["Signature"]).len() > 1 {
        return Err("there are more signatures than elements to sign");
    }
    for reference in all_signatures.iter().flat_map(|signature| signature.find_all(DSIG, &["SignedInfo", "Reference"]))
    {
        if !reference.get_attribute("URI").is_some_and(|uri| uri.starts_with('#') && !uri.contains('(')) {
            return Err("a signature refers to something other than an #id, which SAML does not allow");
        }
        let transforms = reference.find_all(DSIG, &["Transforms", "Transform"]);
        if !transforms.iter().all(|transform| {
            transform.get_attribute("Algorithm").is_some_and(|name| ALLOWED_TRANSFORMS.contains(&name))
        }) {
            return Err("a signature has a transform that SAML does not allow");
        }
    }
    let expected_uri = element.get_attribute("ID").map(|id| format!("#{id}"));
    match signature.find_all(DSIG, &["SignedInfo", "Reference"])[..] {
        [reference] if reference.get_attribute("URI") == expected_uri.as_deref() => Ok(()),
        _ => Err("the signature covers another element than the one that is read, as in signature wrapping"),
    }
}

fn verify_signature(
    element: Element<'_>,
    signature: Element<'_>,
    candidates: &[Certificate],
) -> Result<Certificate, String> {
    let mut keys = KeysManager::new();
    keys.add_keys(candidates.iter().filter_map(|certificate| loader::load_x509_cert_der(&certificate.der).ok()));
    if keys.is_empty() {
        return Err("no certificate has a key of a supported kind".into());
    }
    // A separate check validates the certificate's validity period at the arrival time.
    let context = DsigContext::new(keys).with_skip_time_checks(true);
    let document = element.document;
    let results = verify_all_document_with_source(&context, document, Some(document.input_text()));
    let signatures = Element::from_root(document).find_descendants(DSIG, "Signature");
    let mut results = signatures.iter().zip(results.map_err(|error| error.to_string())?);
    match results.find(|(candidate, _)| candidate.id == signature.id).map(|(_, result)| result) {
        Some(VerifyResult::Valid { signature_node, references, key_info })
            if signature_node == signature.id
                && matches!(&references[..], [reference]
                    if reference.digest_verified && reference.resolved_node == Some(element.id)) =>
        {
            let signer = candidates.iter().find(|candidate| key_info.x509_chain.first() == Some(&candidate.der));
            signer.cloned().ok_or_else(|| "the key that verified it belongs to no certificate".into())
        }
        Some(VerifyResult::Invalid { reason }) if reason.starts_with("Reference digest failed") => {
            Err("the content was changed after it was signed; reformatting a copy does that too".into())
        }
        Some(VerifyResult::Invalid { reason }) => Err(reason),
        _ => Err("the signature does not cover the element that is read".into()),
    }
}
