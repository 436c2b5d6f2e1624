//! Tests of the crate's public interface, on real directories.

mod fixture;
mod formats;
mod freezing;
mod keys;
mod manifests;
mod standard_tools;
mod tampering;
