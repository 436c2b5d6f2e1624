//! A model and its settings.

#[cfg(feature = "engine")]
use models_embedded::PreparedModel;
use models_http::Server;
use schemas::chat::Sampling;
use serde::{Deserialize, Serialize};

const UNENFORCED_BY_A_SERVER: [&str; 2] =
    ["no state made from a document is reused", "control tokens in a document are tokenized as plain text"];

/// A model that is ready to be started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Model {
    pub source: Source,
    pub sampling: Sampling,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    #[cfg(feature = "engine")]
    Embedded(PreparedModel),
    Server(Box<Server>),
    /// No model: only the replies that come with each connection.
    Recording,
}

/// What may be published of a model: no URL, key variable or path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    /// The SHA-256 of the embedded engine's weights. A server's cannot be known.
    pub digest: Option<String>,
    pub sampling: Sampling,
    /// The guarantees that this kind of model does not give.
    pub unenforced: Vec<String>,
}

impl Model {
    pub fn new_recording(sampling: Sampling) -> Self {
        Self { source: Source::Recording, sampling }
    }

    /// The default number of concurrent calls for this model.
    pub fn get_default_job_count(&self) -> usize {
        match self.source {
            #[cfg(feature = "engine")]
            Source::Embedded(_) => models_embedded::MAX_BATCH_SIZE,
            _ => 4,
        }
    }

    pub fn get_identity(&self) -> Identity {
        let (name, digest, unenforced) = match &self.source {
            #[cfg(feature = "engine")]
            Source::Embedded(PreparedModel { name, digest, .. }) => (name.clone(), Some(digest.clone()), Vec::new()),
            Source::Server(server) => (server.model.clone(), None, UNENFORCED_BY_A_SERVER.map(String::from).into()),
            Source::Recording => ("recording".into(), None, Vec::new()),
        };
        Identity { name, digest, sampling: self.sampling, unenforced }
    }
}
