//! Converts one document to text, and that text to the indices of a record.
//! It trusts nothing after it has confined itself, and nothing trusts it.
//! It accesses only one document, and its connections to the gateway and the supervisor.

pub mod formats;
mod role;

pub use role::{Assignment, ROLE, WRITER, accept_job};
