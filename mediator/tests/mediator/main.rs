//! Masking, queries and decisions together, without processes.

mod answers;
mod limits;
mod masking;
mod properties;
mod provenance;
mod session;
