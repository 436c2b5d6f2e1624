//! Parses identity provider metadata and X.509 certificates.

use std::fmt;

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use x509_cert::der::Decode;
use x509_cert::time::Time;

use super::binding::decode_base64;
use super::error::ParseError;
use super::near_miss::describe_near_miss;
use super::timestamp;
use super::xml::{DSIG, Element, METADATA};

pub struct IdentityProvider {
    pub entity_id: String,
    /// The signing certificates.
    pub certificates: Vec<Certificate>,
    /// The earliest `validUntil` that applies to the provider.
    pub valid_until: Option<Timestamp>,
}

impl IdentityProvider {
    /// Selects the provider whose entity ID equals `issuer`, or else is a near miss of it, or else the first.
    pub fn from_metadata(root: Element<'_>, issuer: Option<&str>) -> Result<Self, ParseError> {
        let mut entities = root.find_descendants(METADATA, "EntityDescriptor");
        entities.retain(|entity| entity.find_first(METADATA, &["IDPSSODescriptor"]).is_some());
        let exact_match = entities.iter().find(|entity| entity.get_attribute("entityID") == issuer);
        let is_near_miss = |entity: &&Element<'_>| {
            entity
                .get_attribute("entityID")
                .zip(issuer)
                .is_some_and(|(id, issuer)| describe_near_miss(id, issuer).is_some())
        };
        let entity = exact_match
            .or_else(|| entities.iter().find(is_near_miss))
            .or(entities.first())
            .ok_or(ParseError::NoIdentityProvider)?;
        let mut keys = entity.find_all(METADATA, &["IDPSSODescriptor", "KeyDescriptor"]);
        keys.retain(|key| key.get_attribute("use") != Some("encryption"));
        let certificates = keys.into_iter().flat_map(Certificate::list_from_key_info).collect();
        let ancestors = entity.document.ancestors(entity.id).into_iter().map(|id| Element { id, ..*entity });
        let applicable_elements = ancestors.chain([*entity]).chain(entity.find_all(METADATA, &["IDPSSODescriptor"]));
        let valid_until = applicable_elements
            .filter_map(|element| timestamp::parse_timestamp(element.get_attribute("validUntil")?))
            .min();
        Ok(Self { entity_id: entity.get_attribute("entityID").unwrap_or_default().into(), certificates, valid_until })
    }

    pub fn has_signing_key(&self, certificate: &Certificate) -> bool {
        self.certificates.iter().any(|listed| listed.has_same_key(certificate))
    }
}

#[derive(Clone)]
pub struct Certificate {
    pub der: Vec<u8>,
    parsed: x509_cert::Certificate,
}

impl Certificate {
    pub fn from_base64(text: &str) -> Option<Self> {
        let der = decode_base64(text)?;
        Some(Self { parsed: x509_cert::Certificate::from_der(&der).ok()?, der })
    }

    /// Returns the certificates in the `KeyInfo` of `parent`.
    pub fn list_from_key_info(parent: Element<'_>) -> Vec<Self> {
        let elements = parent.find_all(DSIG, &["KeyInfo", "X509Data", "X509Certificate"]);
        elements.into_iter().filter_map(|element| Self::from_base64(&element.get_text())).collect()
    }

    /// A renewed certificate with the same public key verifies the same signatures.
    pub fn has_same_key(&self, other: &Self) -> bool {
        self.parsed.tbs_certificate().subject_public_key_info()
            == other.parsed.tbs_certificate().subject_public_key_info()
    }

    /// Returns the certificate that issued no other in `chain`. XML Signature does not define the order of a chain.
    pub fn find_leaf(chain: &[Self]) -> Option<&Self> {
        let is_issuer_of = |issuer: &Self, subject: &Self| {
            issuer.der != subject.der
                && issuer.parsed.tbs_certificate().subject() == subject.parsed.tbs_certificate().issuer()
        };
        chain.iter().find(|issuer| !chain.iter().any(|subject| is_issuer_of(issuer, subject))).or(chain.first())
    }

    pub fn get_validity_period(&self) -> [Timestamp; 2] {
        let validity = self.parsed.tbs_certificate().validity();
        let to_timestamp = |time: Time| Timestamp::from_second(time.to_unix_duration().as_secs() as i64);
        [validity.not_before, validity.not_after].map(|time| to_timestamp(time).unwrap_or(Timestamp::MAX))
    }
}

impl fmt::Display for Certificate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fingerprint = hex::encode(&Sha256::digest(&self.der)[..8]);
        write!(formatter, "{} (SHA-256 {fingerprint}…)", self.parsed.tbs_certificate().subject())
    }
}
