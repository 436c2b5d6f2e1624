//! The gateway: the one process that calls a model, whether embedded, over HTTP or from a recording.
//! It trusts the supervisor's binding of each connection, and nothing sent on one.
//! It holds the weights or the API key, and accesses the model's server or no network at all.

mod backend;
mod gateway;
mod model;

pub use gateway::{ROLE, Setup};
pub use model::{Identity, Model, Source};
#[cfg(feature = "engine")]
pub use models_embedded as embedded;
pub use models_http::{Server, ServerConfigError};
