//! The request to the examiner process, and its result.

use schemas::UntrustedText;
use serde::{Deserialize, Serialize};

use crate::checks::Findings;
use crate::display::impl_display_via_serde;
use crate::settings::Settings;

/// The size limit for all files of one submission combined.
pub const MAX_SUBMISSION_BYTES: u64 = worker::formats::MAX_FILE_BYTES;

/// The first line of the examiner's input. The narrative, response, metadata and key follow it.
#[derive(Serialize, Deserialize)]
pub(crate) struct ExaminationRequest {
    pub settings: Settings,
    pub file_lengths: [usize; 4],
    /// The salt for placeholders. If `None`, the result is not stored, so nothing is redacted.
    pub salt: Option<String>,
    pub previous_copies: RedactedCopies,
}

/// The examiner's only message: its result, or an error message.
pub(crate) type ExaminationResponse = Result<Examination, UntrustedText>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Examination {
    pub findings: Findings,
    pub flags: Vec<InjectionFlag>,
    pub copies: RedactedCopies,
    #[serde(rename = "custody")]
    pub receipts: Vec<FileReceipt>,
    #[serde(rename = "replaced")]
    pub redaction_counts: Vec<(SecretKind, u32)>,
}

/// Redacted copies of the submitted files. None can be used to sign in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RedactedCopies {
    pub narrative: Option<UntrustedText>,
    pub response: Option<UntrustedText>,
    pub metadata: Option<UntrustedText>,
    /// A HAR file's requests, without their bodies.
    pub requests: Option<UntrustedText>,
    /// [`Settings`] as JSON, including the values taken from a HAR file.
    pub settings: Option<UntrustedText>,
    /// The response's transport details, as JSON.
    #[serde(rename = "route")]
    pub transport: Option<UntrustedText>,
}

/// Identifies a received file, so that its sender can later prove which file was examined.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileReceipt {
    #[serde(rename = "place")]
    pub file_kind: FileKind,
    #[serde(rename = "bytes")]
    pub byte_count: usize,
    /// `None` for a narrative: its digest and redacted copy together would allow a brute-force search for a password.
    pub sha256: Option<[u8; 32]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    Narrative,
    Response,
    Metadata,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SecretKind {
    Cookie,
    Token,
    Jwt,
    Password,
    ApiKey,
    PrivateKey,
    /// A signature value, a ciphertext or an encoded SAML message.
    Saml,
}

/// A suspected prompt injection in a file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct InjectionFlag {
    #[serde(rename = "place")]
    pub file_kind: FileKind,
    #[serde(rename = "sign")]
    pub pattern: InjectionPattern,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InjectionPattern {
    #[serde(rename = "overrides_instructions")]
    InstructionOverride,
    #[serde(rename = "addresses_a_model")]
    ModelDirective,
    #[serde(rename = "imitates_a_prompt")]
    PromptMarkup,
    #[serde(rename = "dictates_the_outcome")]
    OutcomeDirective,
    #[serde(rename = "asks_for_secrets")]
    SecretRequest,
    HiddenCharacters,
}

impl_display_via_serde!(FileKind, SecretKind, InjectionPattern);
