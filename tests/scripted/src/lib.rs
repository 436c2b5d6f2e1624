//! A scripted OpenAI-compatible server for tests and benchmarks; also a plain endpoint at any path.
//! It trusts its script and its clients.
//! It listens on one loopback port and accesses no other resource.

mod received;
mod response;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;

pub use received::Received;
pub use response::{Response, delta};

/// An HTTP server that responds to each request with its script's result, until it is dropped.
pub struct Server {
    address: SocketAddr,
    state: Arc<ServerState>,
    shutdown: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

struct ServerState {
    script: Box<dyn Fn(&Received) -> Response + Send + Sync>,
    received: Mutex<Vec<Received>>,
    connection_count: AtomicUsize,
}

impl Server {
    /// Listens on a free loopback port. `script` may block without delaying other requests.
    pub fn start(script: impl Fn(&Received) -> Response + Send + Sync + 'static) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("failed to build the Tokio runtime");
        let listener = {
            let _runtime_guard = runtime.enter();
            bind_listener().expect("failed to listen on a loopback port")
        };
        let address = listener.local_addr().expect("failed to get the listener's address");
        let state =
            Arc::new(ServerState { script: Box::new(script), received: Mutex::default(), connection_count: 0.into() });
        runtime.spawn(state.clone().accept_connections(listener));
        let (shutdown_sender, shutdown_receiver) = oneshot::channel();
        let thread = std::thread::spawn(move || {
            let _ = runtime.block_on(shutdown_receiver);
            runtime.shutdown_background();
        });
        Self { address, state, shutdown: Some((shutdown_sender, thread)) }
    }

    /// `http://127.0.0.1:PORT`
    pub fn origin(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The base URL of the API, which ends in `/v1`.
    pub fn url(&self) -> String {
        format!("{}/v1", self.origin())
    }

    /// Returns all received requests, in order of arrival.
    pub fn received(&self) -> Vec<Received> {
        self.state.received.lock().expect("the request log's mutex is poisoned").clone()
    }

    /// Returns the number of accepted connections.
    pub fn connections(&self) -> usize {
        self.state.connection_count.load(Ordering::Relaxed)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((shutdown_sender, thread)) = self.shutdown.take() {
            drop(shutdown_sender);
            let _ = thread.join();
        }
    }
}

fn bind_listener() -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    socket.listen(1024)
}

impl ServerState {
    async fn accept_connections(self: Arc<Self>, listener: TcpListener) -> io::Result<()> {
        loop {
            let (socket, _) = listener.accept().await?;
            socket.set_nodelay(true)?;
            self.connection_count.fetch_add(1, Ordering::Relaxed);
            let state = self.clone();
            let service = service_fn(move |request| state.clone().handle_request(request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    }

    async fn handle_request(
        self: Arc<Self>,
        request: hyper::Request<Incoming>,
    ) -> io::Result<hyper::Response<response::Body>> {
        let received = Received::from_request(request).await.map_err(io::Error::other)?;
        self.received.lock().expect("the request log's mutex is poisoned").push(received.clone());
        let (response, received) = tokio::task::spawn_blocking(move || ((self.script)(&received), received)).await?;
        response.into_http_response(&received).await
    }
}
