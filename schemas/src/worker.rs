//! Every message between a worker and the supervisor.

use serde::{Deserialize, Serialize};

use crate::UntrustedText;
use crate::contract::Contract;

/// Sent with two descriptors: the document, and a connection to the gateway.
#[derive(Debug, Serialize, Deserialize)]
pub struct WorkerJob {
    pub format: DocumentFormat,
    /// Without a contract the worker reports the parsed document.
    pub contract: Option<Contract>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DocumentFormat {
    /// A file with this extension, which is all that a worker learns of its name. If it is empty, the content decides.
    File { extension: String },
    /// UTF-8 text that goes through no parser.
    Text,
}

/// A worker's only message after it has read from the document. The supervisor trusts none of it.
#[derive(Debug, Serialize, Deserialize)]
pub enum WorkerReport {
    Record { indices: Vec<u8>, quotes: Vec<(u32, UntrustedText)> },
    Parsed(ParsedDocument),
    Unreadable(UntrustedText),
    Malformed(UntrustedText),
}

/// A document's text, or a writer's reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParsedDocument {
    pub text: UntrustedText,
    /// Empty unless the document is a mail.
    pub headers: Vec<(MailHeader, UntrustedText)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MailHeader {
    From,
    ReplyTo,
    To,
    Cc,
    Date,
    Subject,
    MessageId,
}

impl MailHeader {
    pub const ALL: [Self; 7] =
        [Self::From, Self::ReplyTo, Self::To, Self::Cc, Self::Date, Self::Subject, Self::MessageId];

    /// Its key in a masked document, and so its path after `document:/`.
    pub fn as_key(self) -> &'static str {
        match self {
            Self::From => "from",
            Self::ReplyTo => "reply_to",
            Self::To => "to",
            Self::Cc => "cc",
            Self::Date => "date",
            Self::Subject => "subject",
            Self::MessageId => "message_id",
        }
    }
}

impl From<UntrustedText> for ParsedDocument {
    fn from(text: UntrustedText) -> Self {
        Self { text, headers: Vec::new() }
    }
}
