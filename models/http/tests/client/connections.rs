use std::process::Command;
use std::sync::Barrier;

use arrowslit_models_http::{Client, Server};
use schemas::chat::FailureKind;
use scripted::Response;

use crate::{build_request, create_client, fetch_reply, start_server};

/// Posts to `url` with a client that follows redirects and uses the system proxy.
fn post_with_default_client(url: &str) {
    reqwest::blocking::ClientBuilder::from(outbound::configure_download_client())
        .build()
        .unwrap()
        .post(url)
        .send()
        .unwrap();
}

#[test]
fn sixty_four_threads_run_concurrently_and_reuse_connections() {
    let barrier = Barrier::new(64);
    let server = scripted::Server::start(move |request| {
        barrier.wait();
        Response::text(&request.user_text())
    });
    let client = &create_client(&server);
    std::thread::scope(|scope| {
        for thread_index in 0..64 {
            scope.spawn(move || {
                for round in 0..5 {
                    let text = format!("{thread_index} {round}");
                    assert_eq!(client.complete_chat(&build_request(&text), None).result.unwrap().turn.content, text);
                }
            });
        }
    });
    assert!(server.connections() < server.received().len());
}

#[test]
fn llama_server_connection_is_never_reused() {
    let server = start_server(Response::text("Hi").header("server", "llama.cpp"));
    let client = create_client(&server);
    for _ in 0..10 {
        client.run_preflight().unwrap();
    }
    assert_eq!(server.connections(), 10);
}

#[test]
fn redirect_is_not_followed() {
    let redirect_target = start_server(Response::text("Hi"));
    let redirect = Response::status(307, "").header("location", redirect_target.url());
    assert!(fetch_reply(redirect.clone()).unwrap_err().detail.contains("redirects are not followed"));
    assert_eq!(redirect_target.received().len(), 0);
    post_with_default_client(&start_server(redirect).url());
    assert_eq!(redirect_target.received().len(), 1);
}

/// The environment can be set safely only for a new process, so the test re-executes itself as the client.
#[test]
fn system_proxy_is_not_used() {
    if let Ok(url) = std::env::var("PROXIED_URL") {
        post_with_default_client(&url);
        Client::new(Server::new(&url, "m"), None).unwrap().run_preflight().unwrap();
        return;
    }
    let [server, proxy] = [(); 2].map(|()| start_server(Response::text("Hi")));
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "connections::system_proxy_is_not_used"])
        .env_clear()
        .envs([("PROXIED_URL", server.url()), ("http_proxy", proxy.origin())])
        .output()
        .unwrap();
    assert!(child.status.success(), "{child:?}");
    let list_paths =
        |server: &scripted::Server| server.received().into_iter().map(|request| request.path).collect::<Vec<_>>();
    assert_eq!(
        (list_paths(&proxy), list_paths(&server)),
        (vec!["/v1".to_owned()], vec!["/v1/chat/completions".to_owned()])
    );
}

#[test]
fn unreachable_failure_includes_url() {
    // Bound but not listening: connections are refused, and no other process can bind the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/v1", socket.local_addr().unwrap());
    let failure = Client::new(Server::new(&url, "m"), None).unwrap().run_preflight().unwrap_err();
    assert!(failure.kind == FailureKind::Unreachable && failure.detail.contains(&url), "{failure}");
}

#[test]
fn https_url_never_falls_back_to_plaintext() {
    let server = start_server(Response::text("Hi"));
    let https_entry = Server::new(&server.url().replace("http:", "https:"), "m");
    let failure = Client::new(https_entry, None).and_then(|client| client.run_preflight()).unwrap_err();
    assert_eq!((failure.kind, server.received().len()), (FailureKind::Unreachable, 0));
}
