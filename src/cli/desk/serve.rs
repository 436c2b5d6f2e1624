//! `desk serve`: the queue and the review pages.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;

use clap::Args;
use desk::{Desk, RequestGuard};

use super::error::DeskCommandError;
use crate::cli::error::CommandError;
use crate::cli::options::ModelOptions;
use crate::cli::output::{self, Exit};

const TOKEN_VARIABLE: &str = "ARROWSLIT_DESK_TOKEN";

#[derive(Args)]
#[command(
    after_help = "The sign-in token is read from ARROWSLIT_DESK_TOKEN. If it is unset, a token is generated and printed."
)]
pub struct Serve {
    /// The directory for the database and the mediator's log
    #[arg(long, value_name = "DIR", default_value = "desk")]
    data: PathBuf,
    /// The address to listen on; port 0 selects a free port
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7265")]
    listen: SocketAddr,
    /// An additional allowed Host header, as NAME or NAME:PORT; may be repeated
    #[arg(long = "host", value_name = "NAME")]
    hosts: Vec<String>,
    /// Post each approved explanation to this URL, as JSON
    #[arg(long, value_name = "URL", env = "ARROWSLIT_DESK_WEBHOOK", hide_env_values = true)]
    webhook: Option<String>,
    /// Draft from the rules, without a model
    #[arg(long, conflicts_with_all = ["model", "base_url"])]
    no_model: bool,
    #[command(flatten)]
    options: ModelOptions,
}

impl Serve {
    pub fn run(self) -> Result<Exit, CommandError> {
        let to_listen_error = |source| DeskCommandError::Listen { address: self.listen, source };
        let listener = TcpListener::bind(self.listen).map_err(to_listen_error)?;
        let address = listener.local_addr().map_err(to_listen_error)?;
        let configured_token = std::env::var(TOKEN_VARIABLE).ok();
        let guard = RequestGuard::new(address, self.hosts, configured_token.clone())?;
        let model = (!self.no_model).then(|| self.options.to_model_choice(None).resolve_greedy()).transpose()?;
        let desk = Desk::start(&self.data, model.as_ref(), self.webhook.as_deref())?;
        if !address.ip().is_loopback() {
            output::print_to_stderr(
                "warning: the desk serves unencrypted HTTP, and uploads contain credentials; use a TLS reverse proxy",
            );
        }
        let query = if configured_token.is_some() { String::new() } else { format!("?token={}", guard.get_token()) };
        output::print_line(format_args!("http://{address}/{query}"))?;
        let Err(source) = desk::serve_http(desk, listener, guard);
        Err(DeskCommandError::StartServer { address, source }.into())
    }
}
