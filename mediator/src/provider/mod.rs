//! Where a dispatched call goes: an experiment's catcher, an allowed URL, or an MCP server.

mod call_error;
mod catcher;
mod exact_pipes;
mod http;
mod mcp;
mod mcp_result;
mod parameters;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use call_error::CallError;
pub use catcher::{Catcher, CaughtCall};
use futures_util::future::join_all;
pub use mcp::ServerContext;
pub use parameters::find_offered_tool;
use policy::{AuthorizedCall, Pin, Policy, Provider, ProviderRequest, ServerEntry, ValueKind};
use serde::{Deserialize, Serialize};

use self::http::HttpClient;
use self::mcp::McpServer;
use crate::error::StartError;
use crate::masking::ToolOutput;
use crate::private_values::{PrivateValues, Recipient};

#[derive(Serialize, Deserialize)]
pub enum Mode {
    /// Every call ends at the catcher.
    Contained { catcher: SocketAddr },
    /// Calls reach real providers.
    Live(ServerContext),
}

pub enum Providers {
    Contained(Catcher),
    Live(LiveProviders),
}

pub struct LiveProviders {
    http: HttpClient,
    servers: BTreeMap<String, McpServer>,
    private_values: Arc<PrivateValues>,
}

impl Providers {
    /// Also returns the names of the tools that differ from their pins.
    pub async fn start(
        policy: &Policy,
        mode: Mode,
        private_values: &Arc<PrivateValues>,
    ) -> Result<(Self, Vec<String>), StartError> {
        match mode {
            Mode::Contained { catcher } => Ok((Self::Contained(Catcher::new(catcher)?), Vec::new())),
            Mode::Live(context) => LiveProviders::start(policy, &context, private_values)
                .await
                .map(|(live, withheld_tools)| (Self::Live(live), withheld_tools)),
        }
    }

    pub async fn shut_down(&self) {
        if let Self::Live(live) = self {
            join_all(live.servers.values().map(McpServer::shut_down)).await;
        }
    }
}

impl LiveProviders {
    async fn start(
        policy: &Policy,
        context: &ServerContext,
        private_values: &Arc<PrivateValues>,
    ) -> Result<(Self, Vec<String>), StartError> {
        if let Some((name, _)) = policy.get_tools().iter().find(|(_, tool)| tool.provider == Provider::Contained) {
            return Err(StartError::ContainedTool { tool: name.clone() });
        }
        let (mut servers, mut withheld_tools) = (BTreeMap::new(), Vec::new());
        for (name, server, offered_tools) in
            start_servers(policy.get_servers(), context, policy.get_server_start_timeout(), private_values).await?
        {
            withheld_tools.extend(parameters::check_server_tools(policy, name, &offered_tools)?);
            servers.insert(name.into(), server);
        }
        Ok((
            Self { http: HttpClient::new(policy.needs_tls())?, servers, private_values: Arc::clone(private_values) },
            withheld_tools,
        ))
    }

    /// The only way to a real tool. Its output and its errors are redacted. An HTTP body is read only with `reads_body`.
    pub async fn execute_call(&self, call: &AuthorizedCall<'_>, reads_body: bool) -> Result<ToolOutput, CallError> {
        let (timeout, pin) = (call.get_tool().timeout, call.get_tool().pin.as_ref());
        let disclose_to = |recipient| {
            self.private_values.record_disclosure(&recipient, &call.get_handles().private_names);
            recipient
        };
        let (recipient, result) = match call.to_provider_request() {
            ProviderRequest::Http { url, body, is_json } => (
                disclose_to(Recipient::Url(url.into())),
                self.http.post(url, body.into(), is_json, reads_body, timeout).await,
            ),
            ProviderRequest::Mcp { server, tool, arguments } => (
                disclose_to(Recipient::Server(server.into())),
                self.servers[server].call_tool(tool, pin, arguments, timeout).await,
            ),
            ProviderRequest::Contained => unreachable!("`start` refuses a policy with a contained tool"),
        };
        let redact = |text: String| self.private_values.redact_text(&recipient, text);
        match result {
            Ok(ToolOutput { body, structured, blocks }) => Ok(ToolOutput {
                body: body.map(|body| self.private_values.redact_output(&recipient, &body)),
                structured: structured.map(redact),
                blocks: blocks.map(|(text, kind)| (if kind == ValueKind::File { text } else { redact(text) }, kind)),
            }),
            Err(CallError::Failed(message)) => Err(CallError::Failed(redact(message))),
            Err(CallError::Unknown(message)) => Err(CallError::Unknown(redact(message))),
        }
    }
}

/// Starts each server, and stops it again.
pub async fn list_server_tools(
    entries: &BTreeMap<String, ServerEntry>,
    context: &ServerContext,
    start_timeout: Duration,
) -> Result<Vec<Pin>, StartError> {
    let servers = start_servers(entries, context, start_timeout, &PrivateValues::new(BTreeMap::new()).into()).await?;
    join_all(servers.iter().map(|(_, server, _)| server.shut_down())).await;
    Ok(servers.into_iter().flat_map(|(_, _, offered_tools)| offered_tools).collect())
}

/// Starts the servers concurrently. Returns each with its name and the tools that it offers.
async fn start_servers<'a>(
    entries: &'a BTreeMap<String, ServerEntry>,
    context: &ServerContext,
    start_timeout: Duration,
    private_values: &Arc<PrivateValues>,
) -> Result<Vec<(&'a str, McpServer, Vec<Pin>)>, StartError> {
    let starts = entries.iter().map(async |(name, entry)| {
        let started = McpServer::start(name, entry, context, start_timeout, private_values).await;
        started
            .map(|(server, offered_tools)| (name.as_str(), server, offered_tools))
            .map_err(|error| StartError::Server { server: name.clone(), error })
    });
    join_all(starts).await.into_iter().collect()
}
