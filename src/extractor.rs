//! Compiles a Rust type into a contract, and deserializes records into that type.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::path::Path;

use runtime::{
    Document, Error, Extracted, ExtractionConfig, ExtractionError, FileProblem, GatewayClient, ModelChoice,
    ModelSession, Rejection, RejectionKind, WorkerLauncher, extract_record,
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema, schema_for};
use schemas::UntrustedText;
use schemas::chat::Failure;
use schemas::contract::{Contract, Quote};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Reads documents as values of `T`. It loads the model once, and may be shared between threads.
pub struct Extractor<T> {
    launcher: WorkerLauncher,
    gateway: GatewayClient,
    config: ExtractionConfig,
    record: PhantomData<fn() -> T>,
}

/// Why no value was extracted from a document.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The file could not be opened.
    #[error(transparent)]
    File(#[from] Error),
    /// The document was rejected. The reason is for a person, and must not go to a model that holds tools.
    #[error("the document was rejected: {0}")]
    Rejected(Rejection),
    /// The model or a process failed. The same document may succeed later.
    #[error(transparent)]
    Failed(Failure),
}

impl<T: JsonSchema + DeserializeOwned> Extractor<T> {
    /// Fails if `T` has unbounded values, or the model cannot be started.
    pub fn start(model: &ModelChoice) -> Result<Self, Error> {
        let contract = Contract::compile(schema_for!(T).as_value())
            .map_err(|error| FileProblem::Contract(error).into_error(Path::new(std::any::type_name::<T>())))?;
        runtime::check_sandbox()?;
        let gateway = GatewayClient::start(&model.resolve_greedy()?)?;
        Ok(Self {
            launcher: WorkerLauncher::default(),
            gateway,
            config: ExtractionConfig::new(contract),
            record: PhantomData,
        })
    }

    /// Reads a file in a fresh, confined worker.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<T, ReadError> {
        let path = path.as_ref();
        Ok(self
            .read_document(Document::open(path).map_err(|cause| FileProblem::Unreadable(cause).into_error(path))?)?
            .0)
    }

    /// Reads an open file or bytes, and also returns the text of each [`QuoteId`].
    pub fn read_document(&self, document: Document) -> Result<(T, Vec<Quote>), ReadError> {
        let deserialize_record =
            |Extracted { record, quotes, .. }| match T::deserialize(self.config.contract.render_record(&record)) {
                Ok(value) => Ok((value, quotes)),
                Err(error) => Err(ExtractionError::new_rejection(
                    RejectionKind::Malformed,
                    format!("the type refused the record: {error}"),
                )),
            };
        extract_record(&mut ModelSession::new(&self.launcher, &self.gateway, 0), document, &self.config)
            .and_then(deserialize_record)
            .map_err(|error| match error {
                ExtractionError::Rejected(rejection) => ReadError::Rejected(rejection),
                ExtractionError::Failed(failure) => ReadError::Failed(failure),
            })
    }
}

/// A handle to up to `MAX` characters of the document's text. It is the `slot` of a [`Quote`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuoteId<const MAX: usize>(pub u32);

impl<const MAX: usize> QuoteId<MAX> {
    /// Finds the text among the quotes that [`Extractor::read_document`] returned with this value. There is none if
    /// the model's text did not occur in the document.
    pub fn text(self, quotes: &[Quote]) -> Option<&UntrustedText> {
        quotes.iter().find(|quote| quote.slot == self.0).map(|quote| &quote.text)
    }
}

impl<const MAX: usize> JsonSchema for QuoteId<MAX> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Quote{MAX}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": MAX, "x-quote": true})
    }
}
