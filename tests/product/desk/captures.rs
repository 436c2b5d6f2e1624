//! Tests of the capture formats: pasted text, the identity provider's HTML page, and HAR files.

use serde_json::{Value, json};

use super::server::DeskServer;
use super::{AUDIENCE, as_str, get_case, get_finding, get_metadata, get_valid_response, run_check};
use crate::harness::{CommandOutput, TestDirectory};

const ACS: &str = "https://app.vendor.example/saml/acs";
const OTHER_ACS: &str = "https://old.vendor.example/acs";

fn evaluate_python(expression: &str, xml: &str) -> String {
    let script = format!("import base64, sys, zlib; data = sys.argv[1].encode(); print({expression}.decode())");
    CommandOutput::capture(TestDirectory::new().program("python3", "-c").args([&script, xml]))
        .assert_exit_code(0)
        .stdout
        .trim()
        .into()
}

fn encode_base64(xml: &str) -> String {
    evaluate_python("base64.b64encode(data)", xml)
}

fn percent_encode(value: &str) -> String {
    value.replace('+', "%2B").replace('/', "%2F").replace('=', "%3D")
}

fn build_html_page(action: &str) -> String {
    let value = encode_base64(get_valid_response()).replace('+', "&#x2b;").replace('=', "&#61;");
    format!(
        r#"<!DOCTYPE html><!-- saved from <url> --><HTML><script>let old = '<input name="SAMLResponse" value="x">'</script>
        <form action=/search></form><form method=post action='{action}'><input name=RelayState value=/home>
        <INPUT value="{value}" type=hidden NAME=SAMLResponse></form>"#
    )
}

/// Returns a time `minutes` after the valid response's arrival, by giving the same local time a negative UTC offset.
fn get_time_after_arrival(minutes: u32) -> String {
    as_str(&get_case("pysaml2/valid")["settings"]["at"]).replace("+00:00", &format!("-00:{minutes:02}"))
}

fn build_post_entry(name: &str, xml: &str, timestamp: &str) -> Value {
    let body = format!("{name}={}", percent_encode(&encode_base64(xml)));
    json!({"startedDateTime": timestamp, "time": 40.5, "request": {"url": ACS, "postData": {"text": body}}})
}

fn build_har(entries: &[&Value]) -> String {
    json!({"log": {"entries": entries}}).to_string()
}

fn get_report(response: &str) -> Value {
    run_check(response, get_metadata(), &format!("--json --acs {ACS}")).parse_json()
}

#[test]
fn pasted_response_is_decoded_in_every_format() {
    let (encoded, expected_report) = (encode_base64(get_valid_response()), get_report(get_valid_response()));
    let value = percent_encode(&encoded);
    for pasted in [
        format!("SAMLResponse: {value}"),
        format!("\"{value}\""),
        format!("RelayState: /home\r\nSAMLResponse: {encoded}\r\n"),
        format!("SAMLResponse\n{encoded}\nRelayState\n/home"),
        format!("curl '{ACS}' -H 'Accept: */*' --data-raw 'SAMLResponse={value}&RelayState=x'"),
        format!("curl ^\"{ACS}^\" ^\n --data-raw ^\"SAMLResponse={}^&RelayState=x^\"", value.replace('%', "^%^")),
        format!("POST /saml/acs HTTP/1.1\r\nHost: app.vendor.example\r\n\r\nSAMLResponse={value}\r\n\r\nHTTP/1.1 403"),
        format!("```xml\n{}\n```\n", get_valid_response()),
    ] {
        assert_eq!(get_report(&pasted), expected_report, "{pasted}");
    }
}

#[test]
fn deflated_response_is_decoded_and_requires_review() {
    let deflated = evaluate_python("base64.b64encode(zlib.compress(data)[2:-4])", get_valid_response());
    let report = get_report(&format!("{ACS}?SAMLResponse={}", percent_encode(&deflated)));
    assert_eq!([&get_finding(&report, "SIG-01")["state"], &report["root_cause"]], ["verified", "SAML-SCM-01"]);
}

#[test]
fn html_page_is_decoded_with_its_form_action() {
    let expected_report = get_report(get_valid_response());
    assert_eq!(get_finding(&expected_report, "SIG-01")["state"], "verified");
    let textarea = format!(
        "<form><textarea name='SAMLResponse'>\n{}\n</textarea>Continue</form>",
        encode_base64(get_valid_response())
    );
    for page in [build_html_page(ACS), build_html_page("/acs"), textarea] {
        assert_eq!(get_report(&page), expected_report, "{page}");
    }
    assert!(as_str(&get_finding(&get_report(&build_html_page(OTHER_ACS)), "DEST-01")["note"]).ends_with(OTHER_ACS));
    run_check("<!DOCTYPE html><html><p>Signed out", get_metadata(), "")
        .assert_exit_code(2)
        .assert_stderr_contains("no readable SAMLResponse field");
}

#[test]
fn form_embedded_in_a_response_is_ignored() {
    let form = format!(r#"<form><input name="SAMLResponse" value="{}"/></form>"#, encode_base64(get_valid_response()));
    assert_eq!(get_finding(&get_report(&form), "STATUS-01")["state"], "verified");
    let outer = format!(r#"<!-- <html> --><Response xmlns="urn:oasis:names:tc:SAML:2.0:protocol">{form}</Response>"#);
    assert_eq!(get_finding(&get_report(&outer), "STATUS-01")["state"], "failed");
}

#[test]
fn latest_har_sign_in_is_checked_and_earlier_ones_are_counted() {
    let first = build_post_entry(
        "SAMLResponse",
        &get_valid_response().replace("analyst@", "first@"),
        &get_time_after_arrival(0),
    );
    let report = get_report(&build_har(&[
        &build_post_entry("SAMLResponse", get_valid_response(), &get_time_after_arrival(1)),
        &first,
    ]));
    assert_eq!(get_finding(&report, "NAMEID-01")["observed"], "analyst@customer.example");
    assert!(as_str(&get_finding(&report, "STATUS-01")["note"]).contains("has 2 responses"));
}

#[test]
fn answered_request_is_not_matched_to_a_later_response() {
    let (id, timestamp) = (as_str(&get_case("pysaml2/valid")["settings"]["request_id"]), get_time_after_arrival(0));
    let request = format!(r#"<AuthnRequest xmlns="urn:oasis:names:tc:SAML:2.0:protocol" ID="{id}"/>"#);
    let (request, response) = (
        build_post_entry("SAMLRequest", &request, &timestamp),
        build_post_entry("SAMLResponse", get_valid_response(), &timestamp),
    );
    let unsolicited =
        build_post_entry("SAMLResponse", &get_valid_response().replace(" InResponseTo=", " Other="), &timestamp);
    let get_state = |entries: &[_]| get_finding(&get_report(&build_har(entries)), "INRESP-01")["state"].clone();
    assert_eq!(get_state(&[&request, &unsolicited]), "failed");
    assert_eq!(get_state(&[&request, &response, &unsolicited]), "not_applicable");
}

#[test]
fn date_header_overrides_a_skewed_browser_clock() {
    let mut entry = build_post_entry("SAMLResponse", get_valid_response(), &get_time_after_arrival(30));
    assert_eq!(get_report(&build_har(&[&entry]))["root_cause"], "SAML-COND-02");
    let build_dated_response = |timestamp: &str| {
        let date = timestamp.parse::<jiff::Timestamp>().unwrap().strftime("%a, %d %b %Y %T GMT").to_string();
        json!({"headers": [{"name": "date", "value": date}]})
    };
    entry["response"] = build_dated_response(&get_time_after_arrival(0));
    let corrected = get_report(&build_har(&[&entry]));
    assert_eq!(corrected["root_cause"], Value::Null);
    assert!(as_str(&get_finding(&corrected, "SKEW-01")["note"]).contains("1800200 ms ahead"), "{corrected}");
    entry["response"] = build_dated_response(&get_time_after_arrival(30));
    assert_eq!(get_finding(&get_report(&build_har(&[&entry])), "SKEW-01")["note"], Value::Null);
}

#[test]
fn har_without_a_post_is_decoded_from_the_html_page() {
    let (timestamp, page) = (get_time_after_arrival(0), build_html_page(ACS));
    for content in [json!({"text": page}), json!({"text": encode_base64(&page), "encoding": "base64"})] {
        let entry =
            json!({"startedDateTime": timestamp, "request": {"url": OTHER_ACS}, "response": {"content": content}});
        let page_only_report = get_report(&build_har(&[&entry]));
        assert_eq!(
            ["SIG-01", "DEST-01", "COND-02"].map(|id| &get_finding(&page_only_report, id)["state"]),
            ["verified"; 3]
        );
        assert!(
            as_str(&get_finding(&page_only_report, "DEST-01")["note"]).contains("does not show the browser posting")
        );
        let posted_report =
            get_report(&build_har(&[&entry, &build_post_entry("SAMLResponse", get_valid_response(), &timestamp)]));
        assert_eq!(["STATUS-01", "DEST-01"].map(|id| &get_finding(&posted_report, id)["note"]), [&Value::Null; 2]);
    }
}

#[test]
fn har_with_irregular_field_values_is_decoded() {
    let entry = build_post_entry("SAMLResponse", get_valid_response(), &get_time_after_arrival(0));
    let irregular_entry = json!({
        "request": {"headers": [{"name": null}], "postData": {"text": "BINARY"}},
        "response": {"status": "200", "content": {"text": "BINARY"}},
    });
    let float_status_entry = json!({"request": {}, "response": {"status": 200.0}});
    assert_eq!(
        get_report(&build_har(&[&irregular_entry, &float_status_entry, &entry]).replace("BINARY", r"\udc80")),
        get_report(&build_har(&[&entry]))
    );
}

#[test]
fn har_without_a_decodable_response_reports_the_cause() {
    let earlier = build_post_entry("SAMLResponse", get_valid_response(), &get_time_after_arrival(0));
    for (body, expected) in [("SAMLResponse=REDACTED", "sanitiser"), ("SAMLart=AAQAAA", "artifact binding")] {
        let entry = json!({"request": {"postData": {"text": body}}});
        let entries = if expected == "sanitiser" { vec![&earlier, &entry] } else { vec![&entry] };
        run_check(build_har(&entries), get_metadata(), "").assert_exit_code(2).assert_stderr_contains(expected);
    }
}

#[test]
fn post_to_another_url_requires_review_even_after_a_reply() {
    let mut entry = build_post_entry("SAMLResponse", get_valid_response(), &get_time_after_arrival(0));
    let get_stdout = |entry: &Value| run_check(build_har(&[entry]), get_metadata(), "").stdout;
    assert!(get_stdout(&entry).contains("could not be made") && !get_stdout(&entry).contains("elsewhere"));
    entry["request"]["url"] = format!("{OTHER_ACS}?token=abc").into();
    assert!(get_stdout(&entry).contains(&format!("elsewhere: to {OTHER_ACS}\n")));

    let directory = TestDirectory::new();
    let desk = DeskServer::start(&directory, "--no-model");
    desk.post_form("/cases", &[("response", &build_har(&[&entry])), ("audience", AUDIENCE)]);
    assert_eq!(desk.submit_action("reply", &[("narrative", "Any news?")]), 303);
    assert!(
        desk.wait_for_text("/cases/1", "/cases/1/approve")
            .contains("SAML-DEST-01 review_required: the response does not")
    );
}
