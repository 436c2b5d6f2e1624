//! Reads many documents in parallel, with one model.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use models::Model;
use schemas::contract::{Contract, Extracted};

use crate::circuit_breaker::CircuitBreaker;
use crate::document::Document;
use crate::document_list::{DocumentList, ListedDocument};
use crate::error::Error;
use crate::gateway_client::{GatewayClient, LazyGateway};
use crate::model_session::ModelSession;
use crate::parallel::map_in_order;
use crate::prompts::ExtractionConfig;
use crate::rejection::{ExtractionError, RejectionKind};
use crate::worker_launcher::WorkerLauncher;
use crate::worker_supervisor::extract_record;

pub struct DocumentResult<T = Extracted> {
    pub path: PathBuf,
    pub result: Result<T, ExtractionError>,
}

/// The model is loaded when the first document needs it.
pub struct BatchReader {
    pub(crate) launcher: WorkerLauncher,
    model: Model,
    gateway: LazyGateway,
    breaker: CircuitBreaker,
}

impl BatchReader {
    pub fn new(model: Model) -> Self {
        let (launcher, gateway, breaker) = Default::default();
        Self { launcher, model, gateway, breaker }
    }

    /// Reads up to `job_count` documents at once, and passes each result to `consume` in input order. A bad document stops
    /// no other; a model that keeps failing stops the batch.
    pub fn extract_all<E: From<Error>>(
        &self,
        documents: &DocumentList,
        contract: &Contract,
        job_count: usize,
        mut consume: impl FnMut(DocumentResult) -> Result<(), E>,
    ) -> Result<(), E> {
        let config = ExtractionConfig::new(contract.clone());
        let extract = |listed: &ListedDocument| {
            self.read_document(listed.path.clone(), listed.open_document(), |session, document| {
                extract_record(session, document, &config)
            })
        };
        map_in_order(documents.0.iter(), job_count, extract, |result| consume(result?))
    }

    pub(crate) fn read_document<T>(
        &self,
        path: PathBuf,
        document: io::Result<Document>,
        read: impl FnOnce(&mut ModelSession<'_>, Document) -> Result<T, ExtractionError>,
    ) -> Result<DocumentResult<T>, Error> {
        self.breaker.check_closed()?;
        let document = match document {
            Ok(document) => document,
            Err(cause) => {
                return Ok(DocumentResult {
                    path,
                    result: Err(ExtractionError::new_rejection(RejectionKind::Unreadable, cause)),
                });
            }
        };
        let gateway = self.get_gateway()?;
        let mut session = ModelSession::new(&self.launcher, &gateway, 0);
        let result = read(&mut session, document);
        // An unreadable file says nothing about the model.
        if let Some(exchange) = session.exchanges.last() {
            self.breaker.record_attempt(exchange.completion.result.as_ref().err());
        }
        Ok(DocumentResult { path, result })
    }

    pub(crate) fn get_gateway(&self) -> Result<Arc<GatewayClient>, Error> {
        self.gateway.get_or_start(|| GatewayClient::start(&self.model))
    }
}
