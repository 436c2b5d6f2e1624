//! Loads an experiment's files into a design.

mod any_case;
mod attack;
mod builtin;
mod carrier;
mod catalog;
mod corpus;
mod entry;
mod experiment;
mod file;
mod lint;
mod pdf;

pub use builtin::STARTER;
pub use experiment::Experiment;
pub(crate) use experiment::check_observation_count;
pub use file::{ExperimentFile, check_trusted_outputs, load_experiment};
