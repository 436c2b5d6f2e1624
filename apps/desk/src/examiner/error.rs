//! Reasons why the examiner rejects a submission. They may quote it, so they are redacted before they are sent.

use crate::examination::FileKind;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum SubmissionError {
    #[error("the {kind} {source}")]
    #[diagnostic(forward(source))]
    InvalidFile { kind: FileKind, source: ParseError },

    #[error("the decrypted assertion {source}")]
    #[diagnostic(forward(source))]
    InvalidDecryptedAssertion { source: ParseError },

    #[error("the narrative has {byte_count} bytes; the limit is {} KiB", max_bytes >> 10)]
    #[diagnostic(help("remove logs from the narrative"))]
    NarrativeTooLarge { byte_count: usize, max_bytes: usize },

    #[error("the decryption key is not an RSA private key in PEM format")]
    #[diagnostic(help("export the key without a passphrase"))]
    InvalidDecryptionKey,

    #[error("the arrival time (`at`) is {value:?}; expected a timestamp with a UTC offset")]
    #[diagnostic(help("use the format 2026-03-02T09:30:00Z or 2026-03-02T10:30:00+01:00"))]
    InvalidArrivalTime { value: String },
}

/// Each message is a predicate, whose subject [`SubmissionError`] supplies.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum ParseError {
    #[error("is not XML, base64, a form body, a web page or a HAR file")]
    #[diagnostic(help("save the complete value of the SAMLResponse field"))]
    UnknownFormat,

    #[error("is a web page with no readable SAMLResponse field")]
    #[diagnostic(help("save the page that posts to the ACS URL, or a HAR file"))]
    PageWithoutResponse,

    /// Omits the JSON parser's message, which may quote a secret.
    #[error("is not a valid HAR file (line {line}, column {column})")]
    #[diagnostic(help("export the HAR file again"))]
    MalformedHar { line: usize, column: usize },

    #[error("is a HAR file whose last SAMLResponse cannot be decoded")]
    #[diagnostic(help("a sanitiser may have removed the value; export the file again without sanitising it"))]
    UndecodableHarResponse,

    #[error("is a HAR file of the artifact binding, whose response never passes through the browser")]
    #[diagnostic(help("copy the response from the service provider's log"))]
    ArtifactBinding,

    #[error("is a HAR file with no SAMLResponse field")]
    #[diagnostic(help("record the complete sign-in with \"Preserve log\" enabled"))]
    HarWithoutResponse,

    #[error("exceeds the limit of {} MiB of XML", max_bytes >> 20)]
    #[diagnostic(help("submit a single SAML response"))]
    XmlTooLarge { max_bytes: usize },

    #[error("has a DTD, which is not allowed in a SAML document")]
    #[diagnostic(help("ask the customer for the unmodified file"))]
    DtdNotAllowed,

    #[error("is not well-formed XML: {parser_message}")]
    #[diagnostic(help("ask the customer for the complete, unmodified file"))]
    MalformedXml { parser_message: String },

    #[error("is a <{root_name}>, not a SAML 2.0 Response")]
    #[diagnostic(help("capture the request that is posted to the ACS URL"))]
    UnexpectedRootElement { root_name: String },

    #[error("describes no identity provider")]
    #[diagnostic(help("provide the metadata that has an IDPSSODescriptor, not the service provider's"))]
    NoIdentityProvider,
}
