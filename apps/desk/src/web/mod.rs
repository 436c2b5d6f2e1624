//! The desk's HTTP server.

mod form;
mod guard;
mod pages;
mod review;

use std::convert::Infallible;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue, LOCATION, SET_COOKIE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use maud::Markup;
use runtime::format_diagnostic;

use self::form::Form;
pub use self::guard::RequestGuard;
use crate::Desk;
use crate::diagnosis::Explanation;
use crate::error::Error;

type Response = hyper::Response<Full<Bytes>>;

/// Forbids scripts, framing and caching on every page.
const SECURITY_HEADERS: [(&str, &str); 4] = [
    ("content-security-policy", "default-src 'none'; style-src 'self'; form-action 'self'; frame-ancestors 'none'"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

struct Server {
    desk: Desk,
    guard: RequestGuard,
}

/// Serves requests indefinitely. Returns only if the server cannot start.
pub fn serve_http(desk: Desk, listener: TcpListener, guard: RequestGuard) -> std::io::Result<Infallible> {
    let server = Arc::new(Server { desk, guard });
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8).build()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                // File descriptors are exhausted. Retry after other connections may have closed.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let server = Arc::clone(&server);
            let service = service_fn(move |request| handle_request(Arc::clone(&server), request));
            tokio::spawn(
                http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service),
            );
        }
    })
}

async fn handle_request(server: Arc<Server>, request: Request<Incoming>) -> Result<Response, Infallible> {
    let mut response = authenticate_and_route(server, request)
        .await
        .unwrap_or_else(|error| build_error_response(get_error_status(&error), &format_diagnostic(&error)));
    response
        .headers_mut()
        .extend(SECURITY_HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value))));
    Ok(response)
}

fn get_error_status(error: &Error) -> StatusCode {
    use Error::*;
    match error {
        InvalidReference { .. }
        | EmptyCase
        | EmptyField { .. }
        | InvalidDrift { .. }
        | MalformedForm(_)
        | SubmissionTooLarge { .. }
        | InvalidSubmission { .. }
        | SubmissionRejected(_)
        | WebhookNotConfigured => StatusCode::BAD_REQUEST,
        NotInReview { .. } | ReplyNotAccepted { .. } | NoUnconfirmedDelivery { .. } | StaleRevision { .. } => {
            StatusCode::CONFLICT
        }
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// Authenticates the request before reading its body, then routes it.
async fn authenticate_and_route(server: Arc<Server>, request: Request<Incoming>) -> Result<Response, Error> {
    let (guard, (head, body)) = (&server.guard, request.into_parts());
    let get_query_parameter = |name: &str| {
        let mut pairs = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        pairs.find(|pair| pair.0 == name).map(|pair| pair.1.into_owned())
    };
    if !guard.has_allowed_host(&head.headers) {
        return Ok(build_error_response(
            StatusCode::FORBIDDEN,
            "the `Host` header is not an allowed host name\nhelp: add it with `--host`",
        ));
    }
    if head.uri.path() == "/style.css" {
        return Ok(build_response(StatusCode::OK, "text/css", include_str!("style.css").into()));
    }
    if let Some(cookie) =
        get_query_parameter("token").and_then(|token| guard.create_session_cookie(&head.headers, &token))
    {
        let mut response = build_redirect("/");
        response.headers_mut().insert(SET_COOKIE, cookie);
        return Ok(response);
    }
    if !guard.is_signed_in(&head.headers) {
        return Ok(build_html_response(
            StatusCode::UNAUTHORIZED,
            pages::render_sign_in(get_query_parameter("token").is_some()),
        ));
    }
    let form = if head.method == Method::POST { Some(Form::from_request(&head.headers, body).await?) } else { None };
    if form.as_ref().is_some_and(|form| !guard.is_same_origin_form(&head.headers, &form.get_text("csrf"))) {
        return Ok(build_error_response(
            StatusCode::FORBIDDEN,
            "the form's `Origin` header or CSRF token is invalid\nhelp: reload the page and submit the form again",
        ));
    }
    let (path, offset) =
        (head.uri.path().to_owned(), get_query_parameter("skip").and_then(|offset| offset.parse().ok()).unwrap_or(0));
    let route_result = tokio::task::spawn_blocking(move || server.route_request(&path, offset, form)).await;
    route_result.map_err(Error::RequestHandlerFailed)?
}

impl Server {
    fn route_request(&self, path: &str, offset: u32, form: Option<Form>) -> Result<Response, Error> {
        let (desk, csrf_token) = (&self.desk, self.guard.get_csrf_token());
        let respond_not_found = || Ok(build_error_response(StatusCode::NOT_FOUND, &format!("page {path} not found")));
        let respond_with_page = |markup| Ok(build_html_response(StatusCode::OK, markup));
        let segments: Vec<_> = path.split('/').skip(1).collect();
        let (case_number, action) = match (&segments[..], &form) {
            ([""], None) => {
                let entries = desk.store.list_queue(offset, pages::QUEUE_PAGE_SIZE + 1)?;
                return respond_with_page(pages::render_queue(&entries, offset));
            }
            (["new"], None) => return respond_with_page(pages::render_new_case(csrf_token)),
            (["cases"], Some(form)) => {
                let case_number = desk.create_case(&form.get_text("reference"), &form.to_submission()?)?;
                return Ok(build_redirect(&format!("/cases/{case_number}")));
            }
            (["cases", case_number, action @ ..], _) => (case_number.parse().unwrap_or(0), action),
            _ => return respond_not_found(),
        };
        let Some(stored_case) = desk.store.get_case(case_number)? else { return respond_not_found() };
        match (action, form) {
            ([], None) => return respond_with_page(review::render_case(&stored_case, csrf_token)),
            (["published.json"], None) => {
                let respond_with_json =
                    |body| Ok(build_response(StatusCode::OK, "application/json", schemas::to_inert_json(&body)));
                return stored_case
                    .case
                    .build_webhook_payload(case_number)
                    .map_or_else(respond_not_found, respond_with_json);
            }
            // An action must apply to the revision that the reviewer saw.
            (_, Some(form)) if form.get_text("revision") != stored_case.revision.to_string() => {
                return Err(Error::StaleRevision { case_number });
            }
            (["approve"], Some(form)) => {
                let (customer_summary, root_cause) = (form.get_text("customer_summary"), form.get_text("root_cause"));
                desk.approve_draft(stored_case, Explanation { customer_summary, root_cause })?
            }
            (["reject"], Some(form)) => desk.reject_draft(stored_case, &form.get_text("reason"))?,
            (["reply"], Some(form)) => desk.add_reply(stored_case, &form.to_submission()?)?,
            (["resend"], Some(_)) => desk.retry_delivery(stored_case)?,
            _ => return respond_not_found(),
        }
        Ok(build_redirect(&format!("/cases/{case_number}")))
    }
}

fn build_response(status: StatusCode, content_type: &str, body: String) -> Response {
    let response =
        hyper::Response::builder().status(status).header(CONTENT_TYPE, format!("{content_type}; charset=utf-8"));
    response.body(body.into()).expect("the header is ASCII")
}

fn build_html_response(status: StatusCode, markup: Markup) -> Response {
    build_response(status, "text/html", markup.into_string())
}

fn build_error_response(status: StatusCode, message: &str) -> Response {
    build_html_response(status, pages::render_error(message))
}

fn build_redirect(path: &str) -> Response {
    let mut response = build_response(StatusCode::SEE_OTHER, "text/plain", String::new());
    response.headers_mut().insert(LOCATION, path.parse().expect("the desk's paths are ASCII"));
    response
}
