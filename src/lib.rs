//! Extracts a typed value from an untrusted file. The calling process neither parses the file nor receives its text.
//! The crate trusts your type, which is the contract, and nothing in the file. It re-executes the current program as
//! confined workers, and as a gateway to the model.
//!
//! ```no_run
//! #[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
//! struct Report {
//!     /// Shipments delayed
//!     delayed: u8,
//!     /// Whether anyone was hurt; null if the report does not say
//!     injuries: Option<bool>,
//! }
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     arrowslit::enter();
//!     let extractor = arrowslit::Extractor::<Report>::start(&arrowslit::ModelChoice::default())?;
//!     println!("{:?}", extractor.read("report.pdf")?);
//!     Ok(())
//! }
//! ```
//!
//! The type must have finitely many values: enums, booleans, bounded integers, options and bounded lists of these.
//! A `String` is rejected; where free text is needed, use a [`QuoteId`].
//!
//! Your program needs `serde` 1 and `schemars` 1. Build it with `--release`: without optimisation the embedded model is
//! too slow to use. A test that reads documents needs `harness = false`, so that its own `main` can call [`enter`].

#![warn(missing_docs)]

mod extractor;

pub use extractor::{Extractor, QuoteId, ReadError};
pub use runtime::{Document, Error, FileProblem, ModelChoice, Rejection, RejectionKind};
pub use schemas::UntrustedText;
pub use schemas::chat::{Failure, FailureKind};
pub use schemas::contract::Quote;

/// Call this first in `main`. In a process that arrowslit started, it runs that process's role and never returns.
pub fn enter() {
    runtime::enter();
}
