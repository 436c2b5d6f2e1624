//! The service provider's settings.

use serde::{Deserialize, Serialize};

/// The values that the service provider expects. A check reports in its note if its setting is absent.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub audience: Option<String>,
    pub acs: Option<String>,
    /// The arrival time of the response.
    #[serde(rename = "at")]
    pub arrival_time: Option<String>,
    pub request_id: Option<String>,
    pub name_id_format: Option<String>,
    pub attributes: Vec<String>,
    /// The clock drift that the service provider allows, in seconds.
    pub drift: Option<u32>,
    pub signed_assertions: bool,
}
