//! A client for one MCP server, which it restarts after a crash. Nothing that the server says of itself is passed on.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use policy::{Arguments, Pin, ServerEntry};
use rmcp::model::{CallToolRequestParams, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, Peer, RunningService};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{RoleClient, ServiceError};
use schemas::escape;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::call_error::CallError;
use super::exact_pipes::{MAX_LINE_BYTES, adapt_pipes};
use super::mcp_result::{convert_result, convert_to_pin};
use crate::display::sanitize_message;
use crate::error::ServerError;
use crate::masking::ToolOutput;
use crate::private_values::{PrivateValues, Recipient};

/// Timeout for the server to exit after stdin closes, and again after SIGTERM.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct McpServer(Mutex<(Launcher, Option<Connection>)>);

struct Launcher {
    name: String,
    command: Command,
    start_timeout: Duration,
    private_values: Arc<PrivateValues>,
}

struct Connection {
    service: RunningService<RoleClient, ClientConfig>,
    child: Child,
    offered_tools: Vec<Pin>,
}

/// MCP servers start in `directory`, with their variables from `environment`.
#[derive(Serialize, Deserialize)]
pub struct ServerContext {
    pub directory: PathBuf,
    pub environment: BTreeMap<String, String>,
}

fn build_command(entry: &ServerEntry, ServerContext { directory, environment }: &ServerContext) -> Command {
    let program = &entry.command[0];
    let mut command = Command::new(if program.contains('/') { directory.join(program) } else { program.into() });
    command
        .args(&entry.command[1..])
        .current_dir(directory)
        .env_clear()
        .envs(entry.list_variables().filter_map(|variable| environment.get_key_value(variable)))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    command
}

impl McpServer {
    /// Also returns the tools that the server offers.
    pub async fn start(
        name: &str,
        entry: &ServerEntry,
        context: &ServerContext,
        start_timeout: Duration,
        private_values: &Arc<PrivateValues>,
    ) -> Result<(Self, Vec<Pin>), ServerError> {
        let command = build_command(entry, context);
        let mut launcher =
            Launcher { name: name.into(), command, start_timeout, private_values: Arc::clone(private_values) };
        let connection = launcher.launch_server().await?;
        let tools = connection.offered_tools.clone();
        Ok((Self(Mutex::new((launcher, Some(connection)))), tools))
    }

    /// Makes no call if a restarted server describes the tool differently from `pin`.
    pub async fn call_tool(
        &self,
        tool: &str,
        pin: Option<&Pin>,
        arguments: &Arguments,
        call_timeout: Duration,
    ) -> Result<ToolOutput, CallError> {
        let peer = self.get_live_peer(pin).await.map_err(CallError::Failed)?;
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments.clone());
        match timeout(call_timeout, peer.call_tool(request)).await.map_err(|_| CallError::from_timeout(call_timeout))? {
            Ok(result) if result.is_error == Some(true) => {
                Err(CallError::Failed(String::from_utf8_lossy(convert_result(result).get_text()).into()))
            }
            Ok(result) => Ok(convert_result(result)),
            Err(error @ ServiceError::McpError(_)) => Err(CallError::Failed(error.to_string())),
            // The response was not parsed, so it may have been either a result or an error.
            Err(ServiceError::ResponseTooLarge { max_line_length }) => Err(CallError::Unknown(format!(
                "the server's response exceeds the limit of {} MiB; have the tool return less. The call may have taken effect",
                max_line_length >> 20
            ))),
            Err(error) => {
                if matches!(error, ServiceError::TransportClosed | ServiceError::TransportSend(_)) {
                    self.0.lock().await.1 = None;
                }
                Err(CallError::Unknown(format!("the server gave no result ({error}); the call may have taken effect")))
            }
        }
    }

    async fn get_live_peer(&self, pin: Option<&Pin>) -> Result<Peer<RoleClient>, String> {
        let (launcher, slot) = &mut *self.0.lock().await;
        slot.take_if(|Connection { service, child, .. }| {
            service.is_transport_closed() || !matches!(child.try_wait(), Ok(None))
        });
        let connection = match slot {
            Some(connection) => connection,
            None => {
                eprintln!("warning: servers.{} has exited, and is being restarted", escape(&launcher.name));
                slot.insert(
                    launcher
                        .launch_server()
                        .await
                        .map_err(|error| format!("the server had exited, and its restart failed: {error}"))?,
                )
            }
        };
        if pin.is_some_and(|pin| !connection.offered_tools.contains(pin)) {
            return Err("the tool differs from its pin, and is withheld".into());
        }
        Ok(connection.service.peer().clone())
    }

    /// Lets the server finish its writes: closes its stdin, then sends SIGTERM. It is killed with the mediator.
    pub async fn shut_down(&self) {
        let Some(Connection { service, child, .. }) = &mut self.0.lock().await.1 else { return };
        let _ = timeout(EXIT_TIMEOUT, async { (service.close().await, child.wait().await) }).await;
        // A child that has been reaped has no id.
        if let Some(id) = child.id() {
            let _ = kill(Pid::from_raw(id.cast_signed()), Signal::SIGTERM);
            let _ = timeout(EXIT_TIMEOUT, child.wait()).await;
        }
    }
}

impl Launcher {
    async fn launch_server(&mut self) -> Result<Connection, ServerError> {
        let start_timeout = self.start_timeout;
        let launch = async {
            let mut connection = self.connect_to_server().await?;
            let tools = connection.service.list_all_tools().await.map_err(|_| ServerError::Handshake)?;
            connection.offered_tools = tools.into_iter().map(|tool| convert_to_pin(&self.name, tool)).collect();
            Ok(connection)
        };
        timeout(start_timeout, launch)
            .await
            .map_err(|_| ServerError::Timeout { seconds: start_timeout.as_secs_f64() })?
    }

    /// The newest protocol has no handshake. It is tried second, since its first request can crash an older server.
    async fn connect_to_server(&mut self) -> Result<Connection, ServerError> {
        let newest = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
        for lifecycle in [ClientLifecycleMode::Initialize, newest] {
            let mut child = self.command.spawn().map_err(|error| ServerError::Spawn {
                program: self.command.as_std().get_program().display().to_string(),
                cause: error.to_string(),
            })?;
            let stderr = child.stderr.take().expect("stderr is piped");
            tokio::spawn(relay_stderr(self.name.clone(), stderr, Arc::clone(&self.private_values)));
            let (reader, writer) =
                adapt_pipes(child.stdout.take().expect("stdout is piped"), child.stdin.take().expect("stdin is piped"));
            let transport = AsyncRwTransport::new(reader, writer).with_max_line_length(MAX_LINE_BYTES);
            let client =
                ClientConfig::new(Default::default(), Implementation::new("arrowslit", env!("CARGO_PKG_VERSION")));
            match client.serve_with_lifecycle(transport, lifecycle).await {
                Ok(service) => return Ok(Connection { service, child, offered_tools: Vec::new() }),
                Err(ClientInitializeError::JsonRpcError(_)) => {}
                Err(_) => break,
            }
        }
        Err(ServerError::Handshake)
    }
}

/// A server's log may quote a document or a private value, so each line is sanitized.
async fn relay_stderr(name: String, stderr: ChildStderr, private_values: Arc<PrivateValues>) {
    let (mut lines, recipient) = (BufReader::new(stderr).split(b'\n'), Recipient::Server(name.clone()));
    while let Ok(Some(line)) = lines.next_segment().await {
        eprintln!("{}: {}", escape(&name), sanitize_message(&private_values.redact_text(&recipient, line)));
    }
}
