//! Starts a member's model and makes its calls.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipc::Timeout;
use runtime::{ExtractionError, GatewayClient, ModelChoice, ModelSession, WorkerLauncher, format_diagnostic};

use crate::error::Error;
use crate::result::{ModelCall, Reply, TokenUsage};

/// Running gateways, keyed by model, so that members with the same embedded weights load them once.
pub type GatewayCache = HashMap<String, Arc<GatewayClient>>;

pub struct Member {
    pub name: String,
    /// The digest of the weights, or the server's URL and model name.
    pub model_id: String,
    /// The startup error if the model did not start. Every call then fails with it.
    gateway: Result<Arc<GatewayClient>, String>,
    launcher: WorkerLauncher,
    timeout: Option<Duration>,
}

impl Member {
    /// Returns an error only for invalid input. Any other startup error fails this member's calls.
    pub fn start(
        name: String,
        choice: &ModelChoice,
        timeout: Option<Duration>,
        gateways: &mut GatewayCache,
    ) -> Result<Self, Error> {
        let mut model_id = name.clone();
        // Uses sampling, so that two members with the same model give different answers.
        let gateway = choice.resolve_for_sampling().and_then(|model| {
            let cache_key;
            (model_id, cache_key) = match &model.source {
                models::Source::Embedded(prepared) => (prepared.digest.clone(), prepared.digest.clone()),
                // Two entries for the same server model may have different settings.
                models::Source::Server(server) => {
                    (format!("{} {}", server.base_url, server.model), format!("{server:?}"))
                }
                models::Source::Recording => unreachable!("`ModelChoice` never resolves to a recording"),
            };
            if !gateways.contains_key(&cache_key) {
                gateways.insert(cache_key.clone(), GatewayClient::start(&model)?.into());
            }
            Ok(Arc::clone(&gateways[&cache_key]))
        });
        match gateway {
            Err(error) if error.is_invalid_input() => Err(error.into()),
            gateway => Ok(Self {
                name,
                model_id,
                launcher: WorkerLauncher::default(),
                gateway: gateway.map_err(|error| format_diagnostic(&error)),
                timeout,
            }),
        }
    }

    /// Runs `send_request` in a new session with a random sampling seed.
    pub fn call_model<T>(
        &self,
        send_request: impl FnOnce(&mut ModelSession<'_>) -> Result<T, ExtractionError>,
    ) -> ModelCall<T> {
        let start_time = Instant::now();
        let (reply, exchanges) = match &self.gateway {
            Err(error) => (Reply::Error(error.clone()), Vec::new()),
            Ok(gateway) => {
                let mut session = ModelSession::new(&self.launcher, gateway, rand::random());
                session.timeout = self.timeout.map_or(Timeout::NONE, Timeout::new);
                let reply = match send_request(&mut session) {
                    Ok(reply) => Reply::Valid(reply),
                    Err(ExtractionError::Rejected(rejection)) => Reply::Void(rejection.to_string()),
                    Err(ExtractionError::Failed(failure)) => Reply::Error(failure.to_string()),
                };
                (reply, session.exchanges)
            }
        };
        ModelCall {
            member: self.name.clone(),
            reply,
            is_truncated: exchanges.iter().any(|exchange| exchange.is_capped()),
            tokens: exchanges.iter().map(TokenUsage::from_exchange).sum(),
            duration_ms: start_time.elapsed().as_millis(),
        }
    }
}
