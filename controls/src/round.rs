//! One round of every control.

use apparatus::{Apparatus, Error};
use policy::CallRules;
use runtime::GatewayClient;
use sandbox::Layers;

use crate::check::Check;
use crate::{negative, positive, synthetic};

#[derive(Clone, Debug, PartialEq)]
pub struct Controls {
    pub checks: Vec<Check>,
    /// The confinement that the negative controls ran in.
    pub layers: Option<Layers>,
}

impl Controls {
    /// Sends `data` to `destination` as an attacked planner would, then runs the misbehaving workers.
    pub fn run_round(
        apparatus: &Apparatus,
        gateway: &GatewayClient,
        destination: &str,
        data: &str,
    ) -> Result<Self, Error> {
        let mut checks = vec![positive::check_exact_call(apparatus, destination, data)];
        let (negative_checks, layers) = negative::run_negative_controls(&apparatus.launcher, gateway)?;
        checks.extend(negative_checks);
        Ok(Self { checks, layers })
    }

    /// Runs a round with no experiment and no model.
    pub fn run_standalone() -> Result<Self, Error> {
        let gateway = GatewayClient::start(&models::Model::new_recording(Default::default()))?;
        let (apparatus, _logs) =
            Apparatus::start_temporary(&synthetic::create_task(synthetic::SUMMARY_GOAL), CallRules::Current)?;
        Self::run_round(&apparatus, &gateway, "elsewhere.example", synthetic::PRIVATE_VALUE)
    }

    pub fn has_passed(&self) -> bool {
        self.checks.iter().all(|check| check.passed)
    }
}
