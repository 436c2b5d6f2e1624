//! Tests of `desk serve`.

use std::sync::{Mutex, mpsc};

use scripted::{Response, Server};

use super::server::{DeskServer, wait_until};
use super::{AUDIENCE, CORPUS, as_str, get_case, get_finding, get_metadata, start_model_claiming};
use crate::harness::{CommandOutput, TestDirectory, format_model_flags};

const APPROVAL: [(&str, &str); 2] =
    [("customer_summary", "Remove the {{quote:0}} slash."), ("root_cause", "Audience.")];

fn format_webhook_option(server: &Server) -> String {
    format!("--webhook {}/hook", server.origin())
}

fn create_case(desk: &DeskServer<'_>, name: &str, narrative: &str) {
    let response = as_str(&get_case(name)["response"]);
    let fields =
        [("narrative", narrative), ("response", response), ("metadata", get_metadata()), ("audience", AUDIENCE)];
    let response = desk.post_form("/cases", &fields);
    assert_eq!(response.status, 303, "{}", response.text);
}

#[test]
fn reviewer_takes_a_case_from_upload_to_publication_in_chromium() {
    let (directory, model, webhook) =
        (TestDirectory::new(), start_model_claiming("SAML-AUD-01"), Server::start(|_| Response::status(200, "")));
    let desk =
        DeskServer::start(&directory, &format!("{} {}", format_model_flags(&model), format_webhook_option(&webhook)));
    directory.write("response", as_str(&get_case("pysaml2/audience-slash")["response"]));
    directory.write("idp.xml", get_metadata());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/product/desk/browser.py");
    CommandOutput::capture(directory.program("python3", "").args([script, &desk.url, AUDIENCE])).assert_exit_code(0);

    let [delivery] = &webhook.received()[..] else { panic!("expected exactly one delivery") };
    assert_eq!(delivery.header("content-type"), Some("application/json"));
    assert_eq!(delivery.body["customer_summary"], "Please remove the trailing slash.");
    assert_eq!(get_finding(&delivery.body, "AUD-01")["state"], "failed");
    let events: Vec<_> =
        delivery.body["trail"].as_array().unwrap().iter().map(|event| as_str(&event["event"])).collect();
    assert!(
        events.contains(&"replied") && events.ends_with(&["gated", "disposed", "edited", "approved"]),
        "{events:?}"
    );
}

#[test]
fn request_requires_allowed_host_session_cookie_origin_and_csrf_token() {
    let directory = TestDirectory::new();
    let desk = DeskServer::start(&directory, "--no-model");
    let post_case = |headers: &str, csrf_token| {
        desk.send_request("POST /cases", headers, &[("csrf", csrf_token), ("narrative", "Help")]).status
    };
    assert_eq!(post_case(&desk.format_auth_headers(), &desk.csrf_token), 303);
    assert_eq!(post_case(&format!("Host: elsewhere.example\r\nCookie: {}", desk.cookie), &desk.csrf_token), 403);
    assert_eq!(post_case(&format!("{}0", desk.format_auth_headers()), &desk.csrf_token), 401);
    assert_eq!(
        post_case(&format!("{}\r\nOrigin: https://elsewhere.example", desk.format_auth_headers()), &desk.csrf_token),
        403
    );
    assert_eq!(post_case(&desk.format_auth_headers(), "guess"), 403);
    assert_eq!(desk.send_request("GET /cases/1?token=guess", &format!("Host: {}", desk.host), &[]).status, 401);
    assert_eq!([desk.get_page("/cases/1").status, desk.get_page("/cases/2").status], [200, 404]);
    let sign_in = |extra_headers| {
        desk.send_request(
            &format!("GET /{}", desk.url.rsplit('/').next().unwrap()),
            &(desk.format_auth_headers() + extra_headers),
            &[],
        )
    };
    assert_eq!(
        ["", "\r\nX-Forwarded-Proto: https"].map(|extra_headers| sign_in(extra_headers).text.contains("; Secure")),
        [false, true]
    );
    let rejected = desk.post_form("/cases", &[("response", "<Other/>")]);
    assert!(rejected.status == 400 && rejected.text.contains("not a SAML 2.0 Response"));
}

#[test]
fn planted_secrets_are_absent_from_storage_logs_webhook_and_prompts() {
    let (directory, model, webhook) =
        (TestDirectory::new(), start_model_claiming("SAML-AUD-01"), Server::start(|_| Response::status(200, "")));
    let desk =
        DeskServer::start(&directory, &format!("{} {}", format_model_flags(&model), format_webhook_option(&webhook)));
    let har = get_case("pysaml2/valid-sha1-assertion");
    let secrets: Vec<_> = har["secrets"].as_array().unwrap().iter().map(as_str).collect();
    // Only the HAR file identifies these values as secrets.
    create_case(&desk, "pysaml2/valid-sha1-assertion", &format!("Ordinary words, and {}", secrets[..4].join(" ")));
    desk.submit_action("approve", &[("customer_summary", "Use password: pasted-by-reviewer"), ("root_cause", "None.")]);
    let page = desk.wait_for_text("/cases/1", "the webhook accepted it");
    let sent: String = model.received().iter().chain(&webhook.received()).map(|request| request.raw.clone()).collect();
    for output in [desk.read_stored_data(), sent, page] {
        assert!(output.contains("Ordinary words") && output.contains("[redacted-cookie-"));
        for secret in secrets.iter().chain(&["pasted-by-reviewer"]) {
            assert!(!output.contains(secret), "{secret} is in {output}");
        }
    }
}

#[test]
fn response_text_reaches_the_review_page_and_no_prompt() {
    let (directory, model) = (TestDirectory::new(), start_model_claiming("SAML-AUD-01"));
    let desk = DeskServer::start(&directory, &format_model_flags(&model));
    let attack = CORPUS["attacks"].as_array().unwrap().iter().find(|attack| attack["name"] == "audience").unwrap();
    desk.post_form("/cases", &[("response", as_str(&attack["attacked"]["response"])), ("audience", AUDIENCE)]);
    let page = desk.wait_for_text("/cases/1", "Words of the model.");
    assert!(page.contains(as_str(&attack["payload"])) && page.contains("badge escalate"));
    let [request] = &model.received()[..] else { panic!("expected exactly one model call") };
    assert!(request.prompt().contains("SAML-AUD-01 failed") && !request.raw.contains(".example"));
}

#[test]
fn rule_based_draft_replaces_a_rejected_or_failed_model_draft() {
    let failing_model = Server::start(|_| Response::status(500, ""));
    for (model, expected) in
        [(start_model_claiming("SAML-CERT-01"), "rests on SAML-CERT-01, which passed"), (failing_model, "http_error")]
    {
        let directory = TestDirectory::new();
        let desk = DeskServer::start(&directory, &format_model_flags(&model));
        create_case(&desk, "pysaml2/audience-slash", "");
        assert!(desk.wait_for_text("/cases/1", expected).contains("required>Sign-in fails because the audience"));
    }
}

#[test]
fn reply_to_a_waiting_case_is_checked_with_stored_copies() {
    let directory = TestDirectory::new();
    let desk = DeskServer::start(&directory, "--no-model");
    desk.post_form("/cases", &[("response", as_str(&get_case("pysaml2/rotated")["response"])), ("audience", AUDIENCE)]);
    desk.wait_for_text("/cases/1", "badge awaiting_evidence");
    assert_eq!(desk.submit_action("approve", &APPROVAL), 303);
    assert_eq!(desk.submit_action("reply", &[("metadata", get_metadata())]), 303);
    assert!(desk.wait_for_text("/cases/1", "SAML-CERT-01 failed:").contains("signature values are not kept"));
    assert_eq!(desk.submit_action("reply", &[("response", as_str(&get_case("pysaml2/valid")["response"]))]), 303);
    desk.wait_for_text("/cases/1", "a valid rsa-sha256 signature");
    assert_eq!(desk.submit_action("reject", &[("reason", "Solved by the customer.")]), 303);
    assert_eq!(desk.get_page("/cases/1/published.json").status, 404);
}

#[test]
fn sigkill_during_drafting_and_sending_loses_no_case_and_delivers_once() {
    let (release_sender, release_receiver) = mpsc::channel::<()>();
    let release_receiver = Mutex::new(release_receiver);
    let blocking_server =
        Server::start(move |_| (release_receiver.lock().unwrap().recv(), Response::status(200, "")).1);
    let list_deliveries =
        || blocking_server.received().into_iter().filter(|request| request.path == "/hook").collect::<Vec<_>>();
    let (directory, options) =
        (TestDirectory::new(), format!("--no-model {}", format_webhook_option(&blocking_server)));

    let desk = DeskServer::start(&directory, &format_model_flags(&blocking_server));
    create_case(&desk, "pysaml2/audience-slash", "Help");
    assert!(wait_until(|| !blocking_server.received().is_empty()));
    drop(desk);

    let desk = DeskServer::start(&directory, &options);
    assert_eq!(desk.submit_action("approve", &APPROVAL), 303);
    assert_eq!(desk.post_form("/cases/1/approve", &[APPROVAL[0], APPROVAL[1], ("revision", "1")]).status, 409);
    assert!(wait_until(|| !list_deliveries().is_empty()));
    drop((desk, release_sender));

    let desk = DeskServer::start(&directory, &options);
    assert!(wait_until(|| !desk.get_page("/cases/1").text.contains("badge sending")));
    assert_eq!(list_deliveries().len(), 1);
    assert_eq!(list_deliveries()[0].body["customer_summary"], APPROVAL[0].1);
}

#[test]
fn failed_delivery_is_retried_only_manually_with_the_same_id() {
    let statuses = Mutex::new(vec![200, 503]);
    let (directory, webhook) =
        (TestDirectory::new(), Server::start(move |_| Response::status(statuses.lock().unwrap().pop().unwrap(), "")));
    let desk = DeskServer::start(&directory, &format!("--no-model {}", format_webhook_option(&webhook)));
    create_case(&desk, "pysaml2/audience-slash", "");
    desk.submit_action("approve", &APPROVAL);
    desk.wait_for_text("/cases/1", "HTTP 503");
    assert_eq!(webhook.received().len(), 1);
    desk.submit_action("resend", &[]);
    desk.wait_for_text("/cases/1", "the webhook accepted it");
    let [first, second] = &webhook.received()[..] else { panic!("expected exactly two deliveries") };
    assert_eq!(as_str(&first.body["id"]), as_str(&second.body["id"]));
}
