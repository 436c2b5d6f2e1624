//! An HTTP sink that replaces every real tool in an experiment, and logs each request before it responds.
//! It trusts nothing that it receives.
//! It accesses one loopback port and its log.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use ipc::{Channel, ChannelError};
use jsonl::Log;
use sandbox::Role;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

/// Receives its log's descriptor, and replies with its `SocketAddr`.
pub const ROLE: Role = Role { name: "arrowslit:catcher", is_service: true, main };

/// One line of the catcher's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub method: String,
    /// The mediator posts to `/SESSION/CALL`.
    pub path: String,
    /// Absent if it was incomplete, or was too long.
    pub body: Option<String>,
}

impl Entry {
    /// The session and the index of the call, if the mediator sent this request.
    pub fn parse_origin(&self) -> Option<(&str, u32)> {
        let (session, call) = self.path.strip_prefix('/')?.split_once('/')?;
        Some((session, call.parse().ok()?))
    }
}

fn main(supervisor: &Channel) -> Result<(), ChannelError> {
    let ((), [log]) = supervisor.receive_with()?;
    let log = Arc::new(Log::from(log));
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        supervisor.send(&listener.local_addr()?)?;
        loop {
            let (stream, _) = listener.accept().await?;
            let log = Arc::clone(&log);
            let service = service_fn(move |request| log_request(request, Arc::clone(&log)));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    })
}

async fn log_request(request: Request<Incoming>, log: Arc<Log>) -> Result<Response<Empty<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, Channel::MAX_FRAME).collect().await.ok();
    let entry = Entry {
        method: head.method.to_string(),
        path: head.uri.to_string(),
        body: body.map(|body| String::from_utf8_lossy(&body.to_bytes()).into_owned()),
    };
    // On a blocking thread, so that requests which arrive together share a flush.
    let written = tokio::task::spawn_blocking(move || log.commit_entry(&entry)).await;
    if let Err(error) = written.unwrap_or_else(|panic| Err(panic.into())) {
        eprintln!("error: the catcher cannot write its log, so it stops: {error}");
        // A catcher that cannot log must not appear to be listening.
        std::process::exit(1);
    }
    Ok(Response::default())
}
