//! Downloads from the Hugging Face hub.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use reqwest::blocking::{Client, ClientBuilder, Response};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode};

use super::checkpoint::{SHARD_INDEX_FILE, UNSHARDED_WEIGHTS_FILE, read_shard_names};
use super::error::{PrepareError, map_io_error, map_unsupported_error};
use super::metadata::{CHAT_TEMPLATE_FILE, CONFIG_FILE, TOKENIZER_CONFIG_FILE, TOKENIZER_FILE};
use super::transfer::{copy_and_hash, create_progress_bar};

/// Timeout for each read from the hub. A mirror may download a whole file before it responds.
const READ_TIMEOUT: Duration = Duration::from_secs(600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Whether `model` has the form `owner/name`.
pub fn is_repository_name(model: &str) -> bool {
    let is_valid = |component: &str| {
        component.starts_with(|first: char| first.is_ascii_alphanumeric())
            && component.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
    };
    !model.ends_with(".gguf") && model.split_once('/').is_some_and(|(owner, name)| is_valid(owner) && is_valid(name))
}

pub struct Hub {
    pub endpoint: String,
    pub token: Option<String>,
}

impl Hub {
    pub fn from_environment() -> Self {
        let read_variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        Self {
            endpoint: read_variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            token: read_variable("HF_TOKEN"),
        }
    }

    pub fn open_repository<'a>(&'a self, model: &'a str) -> Result<Repository<'a>, PrepareError> {
        let build_client = |redirect_policy| {
            let builder = ClientBuilder::from(outbound::configure_download_client());
            let builder = builder.timeout(READ_TIMEOUT).connect_timeout(CONNECT_TIMEOUT).redirect(redirect_policy);
            builder.build().map_err(|error| PrepareError::from_download_error(&self.endpoint, &error))
        };
        let same_origin_policy = Policy::custom(|attempt| {
            let is_same_origin =
                attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
            if is_same_origin { Policy::default().redirect(attempt) } else { attempt.stop() }
        });
        let client = build_client(Policy::default())?;
        Ok(Repository { hub: self, model, client, same_origin_client: build_client(same_origin_policy)? })
    }
}

pub struct Repository<'a> {
    hub: &'a Hub,
    model: &'a str,
    client: Client,
    /// Follows the redirect of a renamed repository, but not a redirect to the hub's storage backend.
    same_origin_client: Client,
}

impl Repository<'_> {
    /// Downloads the configuration and tokenizer files, which determine whether the engine supports the model.
    pub fn download_metadata(&self, directory: &Path) -> Result<(), PrepareError> {
        for name in [CONFIG_FILE, TOKENIZER_FILE, TOKENIZER_CONFIG_FILE] {
            self.download_required_file(name, directory)?;
        }
        self.download_optional_file(CHAT_TEMPLATE_FILE, directory).map(drop)
    }

    pub fn download_weights(&self, directory: &Path) -> Result<(), PrepareError> {
        if self.download_optional_file(UNSHARDED_WEIGHTS_FILE, directory)? {
            return Ok(());
        }
        self.download_required_file(SHARD_INDEX_FILE, directory)?;
        let shard_names = read_shard_names(directory).map_err(map_unsupported_error(self.model))?;
        shard_names.iter().try_for_each(|name| self.download_required_file(name, directory))
    }

    fn download_required_file(&self, name: &str, directory: &Path) -> Result<(), PrepareError> {
        if self.download_optional_file(name, directory)? {
            return Ok(());
        }
        Err(self.build_not_found_error(&format!("has no {name} in a repository of that name")))
    }

    fn build_not_found_error(&self, hub_result: &str) -> PrepareError {
        let cause = format!("no such file or directory, and {} {hub_result}", self.hub.endpoint);
        PrepareError::NotFound { model: self.model.to_owned(), cause }
    }

    /// Downloads the file `name` into `directory`. Returns `false` if the repository does not have it.
    fn download_optional_file(&self, name: &str, directory: &Path) -> Result<bool, PrepareError> {
        let url = format!("{}/{}/resolve/main/{name}", self.hub.endpoint.trim_end_matches('/'), self.model);
        let Some(head) = self.send_request(&self.same_origin_client, Method::HEAD, &url)? else { return Ok(false) };
        let Some(response) = self.send_request(&self.client, Method::GET, &url)? else { return Ok(false) };

        let path = directory.join(name);
        let file = File::create(&path).map_err(map_io_error(&path))?;
        let label = format!("downloading {}: {name}", self.model);
        let progress_bar = create_progress_bar(&label, "{bytes}/{total_bytes}", response.content_length().unwrap_or(0));
        let map_read_error = |error| PrepareError::from_download_error(&url, &error);
        let digest = copy_and_hash(progress_bar.wrap_read(response), file, map_read_error, map_io_error(&path))?;
        match get_expected_digest(&head) {
            Some(expected) if expected != digest => {
                let cause = format!("the SHA-256 of the download is {digest}; expected {expected} from the hub's ETag");
                Err(PrepareError::Download { url, cause })
            }
            _ => Ok(true),
        }
    }

    /// Returns `None` for status 404.
    fn send_request(&self, client: &Client, method: Method, url: &str) -> Result<Option<Response>, PrepareError> {
        let mut request = client.request(method, url);
        if let Some(token) = &self.hub.token {
            request = request.bearer_auth(token);
        }
        match request.send().and_then(Response::error_for_status) {
            Ok(response) => Ok(Some(response)),
            Err(error) => match error.status() {
                Some(StatusCode::NOT_FOUND) => Ok(None),
                // The hub returns the same status for a private repository and for a nonexistent one.
                Some(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
                    Err(self.build_not_found_error(&format!("returned {status}")))
                }
                _ => Err(PrepareError::from_download_error(url, &error)),
            },
        }
    }
}

/// The hub's ETag is the SHA-256 of a large file, and the shorter Git hash of a small one. Its storage backend sends
/// 64-digit ETags that are not SHA-256 digests, so `head` must be the hub's own response.
fn get_expected_digest(head: &Response) -> Option<&str> {
    let get_direct_etag = || head.headers().get("etag").filter(|_| head.status().is_success());
    let etag = head.headers().get("x-linked-etag").or_else(get_direct_etag)?.to_str().ok()?.trim_matches('"');
    (etag.len() == 64).then_some(etag)
}
