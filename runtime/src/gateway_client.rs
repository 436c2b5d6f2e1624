//! The supervisor's handle to a gateway process.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};

use ipc::Channel;
use models::{Model, Source};
use schemas::chat::Failure;
use schemas::gateway::Binding;

use crate::error::Error;
use crate::model_choice::KEY_VARIABLE;
use crate::service::{Service, get_certificate_variables, to_process_failure};

/// A running gateway, with its model loaded.
pub struct GatewayClient {
    service: Service,
    /// The model id that a server returned to the preflight request.
    pub served_model: Option<String>,
}

/// A gateway that is started on first use, and again if it has exited.
#[derive(Default)]
pub struct LazyGateway(Mutex<Option<Arc<GatewayClient>>>);

impl GatewayClient {
    pub fn start(model: &Model) -> Result<Self, Error> {
        Self::start_process(model, false)
    }

    /// Also sends a server one short request, to check that it accepts the settings.
    pub fn start_with_preflight(model: &Model) -> Result<Self, Error> {
        Self::start_process(model, true)
    }

    fn start_process(model: &Model, preflight: bool) -> Result<Self, Error> {
        let setup = models::Setup { model: model.clone(), key: read_api_key(model)?, preflight };
        let environment = match model.source {
            #[cfg(feature = "engine")]
            Source::Embedded(_) => models::embedded::get_engine_environment().into(),
            _ => get_certificate_variables(),
        };
        let (service, served_model): (_, Result<_, Failure>) = Service::start(models::ROLE, &environment, &setup, &[])?;
        Ok(Self { service, served_model: served_model? })
    }

    pub fn check_alive(&self) -> Result<(), Failure> {
        self.service.check_alive()
    }

    /// Opens a connection for a confined role, and a channel on which the gateway reports what that role does.
    pub(crate) fn open_connection(&self, binding: &Binding) -> Result<(OwnedFd, Channel), Failure> {
        let create_pair = || Channel::pair().map_err(to_process_failure(&models::ROLE));
        let ((gateway_end, role_end), (events, event_sender)) = (create_pair()?, create_pair()?);
        self.service.send_message(binding, &[gateway_end.as_fd(), event_sender.as_fd()])?;
        Ok((role_end, events))
    }
}

impl LazyGateway {
    /// Calls `start` unless a gateway is running.
    pub fn get_or_start(
        &self,
        start: impl FnOnce() -> Result<GatewayClient, Error>,
    ) -> Result<Arc<GatewayClient>, Error> {
        let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let running = slot.take().filter(|gateway| gateway.check_alive().is_ok());
        Ok(Arc::clone(slot.insert(running.map_or_else(|| start().map(Arc::new), Ok)?)))
    }
}

fn read_api_key(model: &Model) -> Result<Option<String>, Error> {
    let Source::Server(server) = &model.source else { return Ok(None) };
    let Some(variable) = &server.key_env else { return Ok(None) };
    match std::env::var(variable).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()) {
        None if variable != KEY_VARIABLE => Err(Error::MissingApiKey { variable: variable.clone() }),
        key => Ok(key),
    }
}
