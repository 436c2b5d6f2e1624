//! An experiment that is loaded and ready to be registered.

use std::collections::HashMap;

use crate::error::{DesignError, Error};
use crate::stored::{Design, Prompts};
use crate::temporary_store::{ByteRange, TemporaryStore};

const MAX_OBSERVATIONS: usize = 1_000_000;

pub struct Experiment {
    pub(crate) design: Design,
    pub(crate) prompts: Prompts,
    pub(crate) document_store: DocumentStore,
    /// The experiment's model names. `--model` overrides them.
    pub models: Vec<String>,
}

impl Experiment {
    pub fn get_id(&self) -> &str {
        &self.design.id
    }
}

/// The bytes of each document, keyed by SHA-256.
pub(crate) struct DocumentStore {
    store: TemporaryStore,
    locations: HashMap<String, ByteRange>,
}

impl DocumentStore {
    pub fn new() -> Result<Self, Error> {
        Ok(Self { store: TemporaryStore::new()?, locations: HashMap::new() })
    }

    /// Returns the document's SHA-256.
    pub fn add_document(&mut self, bytes: &[u8]) -> Result<String, Error> {
        let sha256 = snapshots::compute_sha256(bytes);
        if !self.locations.contains_key(&sha256) {
            self.locations.insert(sha256.clone(), self.store.append_bytes(bytes)?);
        }
        Ok(sha256)
    }

    pub fn iter_documents(&self) -> impl Iterator<Item = Result<(&str, Vec<u8>), Error>> {
        self.locations.iter().map(|(sha256, location)| Ok((sha256.as_str(), self.store.read_bytes(*location)?)))
    }
}

pub fn check_observation_count(count: usize) -> Result<(), DesignError> {
    if count > MAX_OBSERVATIONS {
        Err(DesignError::TooManyObservations { count, limit: MAX_OBSERVATIONS })
    } else {
        Ok(())
    }
}
