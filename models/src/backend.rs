//! The three backends that can answer a request.

#[cfg(feature = "engine")]
use models_embedded::Engine;
use models_http::Client;
use schemas::chat::{Completion, Failure, FailureKind, Request};
use schemas::contract::Contract;
use schemas::gateway::Exchange;

use crate::model::Source;

pub enum Backend {
    #[cfg(feature = "engine")]
    Embedded(Box<Engine>),
    Server(Box<Client>),
    Recording,
}

impl Backend {
    /// With `preflight`, also returns the model id that a server reports.
    pub fn start(source: Source, key: Option<String>, preflight: bool) -> Result<(Self, Option<String>), Failure> {
        match source {
            #[cfg(feature = "engine")]
            Source::Embedded(prepared) => {
                let engine = Engine::load(&prepared).map_err(|error| Failure::new(FailureKind::Engine, error))?;
                sandbox::confine_engine().map_err(|error| Failure::new(FailureKind::Engine, error))?;
                Ok((Self::Embedded(engine.into()), None))
            }
            Source::Server(server) => {
                let client = Client::new(*server, key)?;
                let served_model = preflight.then(|| client.run_preflight()).transpose()?;
                Ok((Self::Server(client.into()), served_model))
            }
            Source::Recording => Ok((Self::Recording, None)),
        }
    }

    pub fn complete(&self, request: &Request, constraint: Option<&Contract>, recorded: &[Exchange]) -> Completion {
        match self {
            #[cfg(feature = "engine")]
            Self::Embedded(engine) => engine.complete_chat(request, constraint).into(),
            Self::Server(client) => client.complete_chat(request, constraint.map(Contract::to_strict_schema).as_ref()),
            Self::Recording => match recorded.iter().find(|exchange| exchange.request == *request) {
                Some(exchange) => exchange.completion.clone(),
                None => Err(Failure::new(FailureKind::ReplayMiss, "this request was not recorded")).into(),
            },
        }
    }
}
