//! Diagnoses SAML sign-in failures from customers' files and drafts an explanation for a reviewer to approve.
//! Trusts the signed-in reviewer. All files, narratives and model replies are untrusted.
//! Accesses its data directory and one TCP port. Confined workers parse the files, and the mediator calls the webhook.

mod case;
mod checks;
mod corpus;
mod desk;
mod diagnosis;
mod display;
mod draft;
mod error;
mod eval;
mod examination;
mod examiner;
mod gate;
mod intake;
mod policy;
mod prompt;
mod score;
mod settings;
mod store;
mod ticket;
mod web;
mod webhook;

pub use checks::{Check, Fault, Finding, FindingRow, Findings, State, States};
pub use corpus::Corpus;
pub use desk::Desk;
pub use error::Error;
pub use eval::{Recording, record_corpus, replay_corpus};
pub use examination::MAX_SUBMISSION_BYTES;
pub use intake::Submission;
pub use score::{Ratio, Score};
pub use settings::Settings;
pub use web::{RequestGuard, serve_http};

/// The process roles that the desk starts in addition to the runtime's.
pub const ROLES: [sandbox::Role; 1] = [examiner::ROLE];
