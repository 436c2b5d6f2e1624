//! The HTTP client for one server.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use outbound::format_root_cause;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONNECTION, HeaderMap, HeaderValue, SERVER};
use schemas::chat::{Completion, Failure, FailureKind, Message, Reply, Request, Sampling};
use serde_json::Value;
use tokio::runtime::Runtime;
use url::Url;

use crate::api_key::ApiKey;
use crate::cross_check::{BaselineCounts, CrossCheck, ServerSoftware};
use crate::failure::build_failure;
use crate::partial_reply::PartialReply;
use crate::prompt_size::PromptSizeEstimate;
use crate::request::build_request_body;
use crate::root_object::{unwrap_reply, wrap_schema};
use crate::server::Server;
use crate::server_error::ServerError;
use crate::{rate_limit, stream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Common servers close an idle connection after 2 to 5 s. A request that races with the close fails, and is not
/// retried.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
const PREFLIGHT_PROMPT: &str = "Reply with the one word: ready";

/// Calls one model. Any number of threads may share it. Its methods block, so they must not be called in an async task.
pub struct Client {
    server: Server,
    api_key: ApiKey,
    endpoint: Url,
    http_client: reqwest::Client,
    runtime: Runtime,
    preflight_prompt_tokens: OnceLock<u64>,
    baseline_counts: BaselineCounts,
    /// llama-server advertises keep-alive, but closes the connection after each stream. So connections are not reused
    /// until a response shows that the server is not llama-server.
    can_reuse_connections: AtomicBool,
}

enum ServerResponse {
    Reply(Box<PartialReply>),
    Error { error: ServerError, retry_after: Option<Duration> },
}

impl Client {
    /// Validates `server`, without connecting to it.
    pub fn new(server: Server, api_key: Option<String>) -> Result<Self, Failure> {
        let endpoint = server.validate_settings().and_then(|()| server.build_endpoint_url());
        let endpoint = endpoint.map_err(|error| Failure::new(FailureKind::Unreachable, error))?;
        let api_key = ApiKey::new(api_key);
        api_key.check_transport_security(&endpoint)?;
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("text/event-stream, */*"))]);
        headers.extend(api_key.build_authorization_header()?.map(|header| (AUTHORIZATION, header)));
        let builder = outbound::configure_direct_client(endpoint.scheme() == "https")
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .default_headers(headers);
        let http_client = builder.build().map_err(|error| {
            let cause = format!("cannot initialize TLS: {}", format_root_cause(&error));
            build_failure(FailureKind::Unreachable, cause, "install the system's CA certificates")
        })?;
        // The single worker thread performs I/O and detects closed idle connections. Callers parse on their own
        // threads.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(|error| {
            Failure::new(FailureKind::Unreachable, format!("cannot start the HTTP client: {error}"))
        })?;
        Ok(Self {
            server,
            api_key,
            endpoint,
            http_client,
            runtime,
            preflight_prompt_tokens: OnceLock::new(),
            baseline_counts: BaselineCounts::default(),
            can_reuse_connections: false.into(),
        })
    }

    /// Calls the model once. A server may ignore `response_schema`, so the caller must still validate the reply.
    pub fn complete_chat(&self, request: &Request, response_schema: Option<&Value>) -> Completion {
        let mut rate_limit_waits_ms = Vec::new();
        let wrapped_schema = response_schema.and_then(wrap_schema);
        let mut result =
            self.fetch_checked_reply(request, wrapped_schema.as_ref().or(response_schema), &mut rate_limit_waits_ms);
        if let (Ok(reply), Some(_)) = (&mut result, wrapped_schema) {
            unwrap_reply(&mut reply.turn.content);
        }
        Completion { result, rate_limit_waits_ms }
    }

    /// Checks that the server accepts the settings and passes tools to the model; the reply's content is ignored.
    /// Returns the model id that the server reports.
    pub fn run_preflight(&self) -> Result<String, Failure> {
        let messages = vec![Message::User { content: PREFLIGHT_PROMPT.to_owned() }];
        let sampling = self.server.resolve_sampling(Sampling::default());
        let request = Request { messages, tools: Vec::new(), sampling, seed: 1 };
        let waits_ms = &mut Vec::new();
        let reply = self.send_with_retries(&build_request_body(&self.server, &request, None), waits_ms)?;
        if let Some(usage) = reply.usage {
            self.preflight_prompt_tokens.get_or_init(|| usage.prompt_tokens);
            let mut cross_check = self.create_cross_check(sampling, waits_ms);
            if reply.software.is_some() && cross_check.has_reliable_counts()? {
                cross_check.check_tools_reach_model()?;
            }
        }
        Ok(self.api_key.sanitize_model_id(reply.model_id.as_ref().unwrap_or(&self.server.model)))
    }

    /// Sends `request`, and checks from the token counts that the server dropped no part of it.
    fn fetch_checked_reply(
        &self,
        request: &Request,
        response_schema: Option<&Value>,
        waits_ms: &mut Vec<u64>,
    ) -> Result<Reply, Failure> {
        let estimate = PromptSizeEstimate::new(request, self.server.context_tokens);
        estimate.check_prompt_fits()?;
        let reply = self.send_with_retries(&build_request_body(&self.server, request, response_schema), waits_ms)?;
        let Some(usage) = reply.usage else { return reply.into_reply(request, &self.api_key) };
        let mut cross_check = self.create_cross_check(request.sampling, waits_ms);
        if reply.software.is_some() && cross_check.has_reliable_counts()? {
            if !request.tools.is_empty() {
                cross_check.check_tools_reach_model()?;
            }
            if reply.software == Some(ServerSoftware::Ollama) {
                cross_check.check_prompt_not_truncated(request, usage)?;
            } else if reply.has_length_finish_reason() {
                estimate.check_max_tokens_reached(usage)?;
            }
        } else {
            estimate.check_reported_count(usage.prompt_tokens, self.preflight_prompt_tokens.get().copied())?;
        }
        estimate.check_context_not_full(usage)?;
        reply.into_reply(request, &self.api_key)
    }

    fn create_cross_check(
        &self,
        sampling: Sampling,
        waits_ms: &mut Vec<u64>,
    ) -> CrossCheck<'_, impl FnMut(&Request) -> Result<u64, Failure>> {
        let send_probe = move |request: &Request| {
            let reply = self.send_with_retries(&build_request_body(&self.server, request, None), waits_ms)?;
            Ok(reply.usage.unwrap_or_default().prompt_tokens)
        };
        CrossCheck { baseline_counts: &self.baseline_counts, sampling, send_probe }
    }

    /// Retries only after status 429, when no reply has started. Appends the delay before each retry to `waits_ms`.
    fn send_with_retries(&self, body: &Value, waits_ms: &mut Vec<u64>) -> Result<PartialReply, Failure> {
        let max_total_delay = Duration::from_secs_f64(self.server.rate_limit_seconds);
        loop {
            let (error, retry_after) = match self.runtime.block_on(self.send_with_timeout(body))? {
                ServerResponse::Reply(reply) => return Ok(*reply),
                ServerResponse::Error { error, retry_after } => (error, retry_after),
            };
            let delay_ms = rate_limit::compute_retry_delay_ms(retry_after, waits_ms, max_total_delay)
                .filter(|_| error.is_rate_limit())
                .ok_or_else(|| error.to_failure(&self.api_key))?;
            tracing::info!("rate limited by the server; retrying in {delay_ms} ms");
            waits_ms.push(delay_ms);
            std::thread::sleep(Duration::from_millis(delay_ms));
        }
    }

    async fn send_with_timeout(&self, body: &Value) -> Result<ServerResponse, Failure> {
        let timeout_seconds = self.server.timeout_seconds;
        tokio::time::timeout(Duration::from_secs_f64(timeout_seconds), self.send_request(body)).await.map_err(|_| {
            let cause =
                format!("{}: model response incomplete after {timeout_seconds} s (`timeout_seconds`)", self.endpoint);
            build_failure(FailureKind::Timeout, cause, "lower --jobs, or raise `timeout_seconds` in models.toml")
        })?
    }

    async fn send_request(&self, body: &Value) -> Result<ServerResponse, Failure> {
        let mut request = self.http_client.post(self.endpoint.clone()).json(body);
        if !self.can_reuse_connections.load(Ordering::Relaxed) {
            request = request.header(CONNECTION, "close");
        }
        let response = request.send().await.map_err(|error| self.build_transport_failure(&error))?;
        let is_llama_server = response.headers().get(SERVER).is_some_and(|name| name == "llama.cpp");
        self.can_reuse_connections.store(!is_llama_server, Ordering::Relaxed);
        let status = response.status();
        if status.is_success() {
            return Ok(ServerResponse::Reply(Box::new(stream::read_reply(response, &self.api_key).await?)));
        }
        let retry_after = rate_limit::parse_retry_after(response.headers());
        let error = ServerError::from_response(status, &stream::read_error_body(response).await);
        Ok(ServerResponse::Error { error, retry_after })
    }

    fn build_transport_failure(&self, error: &reqwest::Error) -> Failure {
        let (url, cause) = (&self.endpoint, self.api_key.sanitize_text(&format_root_cause(error)));
        if error.is_connect() {
            let help = "start the server, or correct the base URL; no proxy is used";
            build_failure(FailureKind::Unreachable, format!("cannot connect to {url}: {cause}"), help)
        } else {
            let help = "see the server's log, and check whether it uses http or https";
            build_failure(FailureKind::CutStream, format!("no response from {url}: {cause}"), help)
        }
    }
}
