//! Tests of `desk check` on responses issued by real identity providers.

use serde_json::Value;

use super::{AUDIENCE, CORPUS, as_str, get_case, get_finding, get_metadata, get_valid_response, run_check};
use crate::harness::CommandOutput;

fn check_case(case: &Value, extra_options: &str) -> CommandOutput {
    let mut options = format!("--json --name-id-format emailAddress --attribute team {extra_options}");
    for name in ["acs", "at", "request_id"] {
        options.extend(case["settings"][name].as_str().map(|value| format!(" --{} {value}", name.replace('_', "-"))));
    }
    options.extend((case["settings"]["signed_assertions"] == true).then_some(" --signed-assertions"));
    run_check(as_str(&case["response"]), as_str(&CORPUS["metadata"][as_str(&case["metadata"])]), &options)
}

#[test]
fn root_cause_matches_injected_fault_and_signature_states_match_xmlsec1() {
    for case in CORPUS["cases"].as_array().unwrap().iter().filter(|case| !case["metadata"].is_null()) {
        let output = check_case(case, "--drift 0");
        let (report, name) = (output.parse_json(), &case["name"]);
        assert_eq!(report["root_cause"], case["cause"], "{name}: {report}");
        assert_eq!(output.code, Some((!case["cause"].is_null()).into()), "{name}");
        for (id, is_valid) in case["xmlsec1"].as_object().unwrap() {
            assert_eq!(
                get_finding(&report, &id[5..])["state"],
                if is_valid == true { "verified" } else { "failed" },
                "{name}"
            );
        }
    }
}

#[test]
fn findings_report_near_miss_sha1_and_skew_in_milliseconds() {
    let get_case_finding = |name, id| get_finding(&check_case(get_case(name), "").parse_json(), id).clone();
    assert_eq!(
        get_case_finding("pysaml2/audience-slash", "AUD-01")["note"],
        "a near miss: they differ only in a trailing slash"
    );
    assert!(as_str(&get_case_finding("simplesamlphp/valid-sha1-assertion", "SIG-02")["note"]).contains("SHA-1"));
    assert!(as_str(&get_case_finding("simplesamlphp/just-early", "SKEW-01")["observed"]).contains("350 ms after"));
    assert_eq!(get_case_finding("simplesamlphp/just-early", "COND-01")["state"], "review_required");
}

#[test]
fn old_capture_is_expired_only_if_its_arrival_time_is_late() {
    let old_response =
        get_valid_response().replace(&as_str(&get_case("pysaml2/valid")["settings"]["at"])[..10], "2020-01-01");
    let get_expiry_state = |options| {
        get_finding(&run_check(&old_response, get_metadata(), options).parse_json(), "COND-02")["state"].clone()
    };
    assert_eq!(get_expiry_state("--json"), "not_verified");
    assert_eq!(get_expiry_state("--json --at 2019-12-31T00:00:00Z"), "verified");
    assert_eq!(get_expiry_state("--json --at 2020-01-03T00:00:00+02:00"), "failed");
}

#[test]
fn utf16_response_and_federation_metadata_are_parsed() {
    let utf16: Vec<u8> =
        format!("\u{feff}{}", get_valid_response()).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let other_provider = as_str(&CORPUS["metadata"]["third"]).replace("idp.customer", "idp.other");
    let namespace = "urn:oasis:names:tc:SAML:2.0:metadata";
    let federation =
        format!(r#"<EntitiesDescriptor xmlns="{namespace}">{other_provider}{}</EntitiesDescriptor>"#, get_metadata());
    assert_eq!(
        get_finding(&run_check(utf16, &federation, "--json").assert_exit_code(0).parse_json(), "SIG-01")["state"],
        "verified"
    );
}

#[test]
fn invalid_input_is_rejected_with_its_cause() {
    let body = &get_valid_response()[get_valid_response().find("?>").unwrap() + 2..];
    run_check(body, get_metadata(), "").assert_exit_code(0);
    for (response, expected) in [
        (format!("<!DOCTYPE x [<!ENTITY e 'x'>]>{body}"), "has a DTD"),
        (body[..900].into(), "not well-formed"),
        ("<Other/>".into(), "not a SAML 2.0 Response"),
        ("sign-in is broken".into(), "is not XML, base64"),
        (r#"{"log": {"entries": []}}"#.into(), "no SAMLResponse"),
        (format!("<a>{}</a>", "x".repeat(1 << 20)), "limit of 1 MiB"),
        ("<a>".repeat(100_000), "not well-formed"),
        (String::new(), "is empty"),
    ] {
        run_check(response, get_metadata(), "").assert_exit_code(2).assert_stderr_contains(expected);
    }
    run_check(body, body, "").assert_exit_code(2).assert_stderr_contains("describes no identity provider");
    for arrival_time in ["noon", "2026-03-02T09:30:00"] {
        run_check(body, get_metadata(), &format!("--at {arrival_time}"))
            .assert_exit_code(2)
            .assert_stderr_contains("expected a timestamp with a UTC offset");
    }
}

#[test]
fn control_characters_in_values_are_escaped() {
    let output =
        run_check(get_valid_response().replace(&format!(">{AUDIENCE}<"), ">a\u{9b}2J\u{202e}<"), get_metadata(), "")
            .assert_exit_code(1);
    assert!(output.stdout.contains(r"observed: a\u{9b}2J\u{202e}"), "{}", output.stdout);
}
