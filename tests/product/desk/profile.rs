//! Tests `desk check` against the SAML specifications. Editing a response invalidates its signatures, so these tests
//! assert on other checks.

use serde_json::Value;

use super::{as_str, get_case, get_finding, get_metadata, get_valid_response, run_check};

fn get_report(response: &str, metadata: &str, extra_options: &str) -> Value {
    let settings = &get_case("pysaml2/valid")["settings"];
    let [acs, arrival_time, request_id] = ["acs", "at", "request_id"].map(|name| as_str(&settings[name]));
    run_check(
        response,
        metadata,
        &format!("--json --acs {acs} --at {arrival_time} --request-id {request_id} {extra_options}"),
    )
    .parse_json()
}

fn get_states<const N: usize>(response: &str, options: &str, ids: [&str; N]) -> [Value; N] {
    let report = get_report(response, get_metadata(), options);
    ids.map(|id| get_finding(&report, id)["state"].clone())
}

/// Returns the XML of the first element named `name` in the valid response.
fn get_element_xml(name: &str) -> &'static str {
    let rest = &get_valid_response()[get_valid_response().find(&format!("<ns1:{name} ")).unwrap()..];
    let end = format!("</ns1:{name}>");
    &rest[..rest.find(&end).unwrap() + end.len()]
}

fn edit_response(from: &str, to: &str) -> String {
    assert!(get_valid_response().contains(from), "{from}");
    get_valid_response().replacen(from, to, 1)
}

#[test]
fn violation_of_an_optional_rule_requires_review_and_is_described() {
    let valid_report = get_report(get_valid_response(), get_metadata(), "");
    for (id, from, to, expected) in [
        ("ISS-01", get_element_xml("Issuer"), "", "must name its issuer"),
        ("ISS-01", "nameid-format:entity", "nameid-format:transient", "allows only entity"),
        ("SCM-01", "Data NotOnOrAfter=", "Data Other=", "no NotOnOrAfter"),
        ("SCM-01", " Recipient=", r#" NotBefore="2020-01-01T00:00:00Z" Recipient="#, "has a NotBefore"),
        ("SCM-01", get_element_xml("AuthnStatement"), "", "no AuthnStatement"),
        ("SCM-01", "</ns1:Conditions>", "<ns1:Condition/></ns1:Conditions>", "a condition"),
        ("SCM-01", r#"Version="2.0""#, r#"Version="2.1""#, "Version"),
        ("SCM-01", "</ns2:Signature>", "<ns2:Object/></ns2:Signature>", "an Object"),
        ("COND-02", " SessionIndex=", r#" SessionNotOnOrAfter="2020-01-01T00:00:00Z" SessionIndex="#, "had passed"),
    ] {
        assert_eq!(get_finding(&valid_report, id)["state"], "verified");
        let report = get_report(&edit_response(from, to), get_metadata(), "");
        let finding = get_finding(&report, id);
        assert!(
            finding["state"] == "review_required" && as_str(&finding["note"]).contains(expected),
            "{expected}: {finding}"
        );
    }
}

#[test]
fn one_fully_valid_confirmation_is_required_and_sufficient() {
    let valid = get_element_xml("SubjectConfirmation");
    let [wrong_recipient, wrong_request_id, expired] = [
        valid.replace(r#"Recipient="https"#, r#"Recipient="http"#),
        valid.replace(r#"InResponseTo=""#, r#"InResponseTo="x"#),
        valid.replace(r#"NotOnOrAfter=""#, r#"NotOnOrAfter="2020-01-01T00:00:00Z" Other=""#),
    ];
    let get_check_states = |confirmations: &[&str]| {
        get_states(&edit_response(valid, &confirmations.concat()), "", ["RECIP-01", "INRESP-02", "COND-02"])
    };
    assert_eq!(get_check_states(&[&expired]), ["verified", "verified", "failed"]);
    assert_eq!(get_check_states(&[&wrong_recipient, &wrong_request_id, &expired, valid]), ["verified"; 3]);
    assert_eq!(get_check_states(&[&wrong_recipient, &wrong_request_id]), ["verified", "failed", "verified"]);
}

#[test]
fn encrypted_name_id_and_attributes_are_not_verified_rather_than_missing() {
    let get_check_states = |response: &str| {
        get_states(response, "--attribute team --name-id-format emailAddress", ["ATTR-01", "NAMEID-02"])
    };
    let without_elements = edit_response(get_element_xml("Attribute"), "").replace(get_element_xml("NameID"), "");
    assert_eq!(get_check_states(&without_elements), ["failed", "not_applicable"]);
    let encrypted = edit_response(get_element_xml("Attribute"), "<ns1:EncryptedAttribute/>")
        .replace(get_element_xml("NameID"), "<ns1:EncryptedID/>");
    assert_eq!(get_check_states(&encrypted), ["not_verified"; 2]);
}

#[test]
fn attributes_are_read_from_a_separate_assertion() {
    let statement = r#"<ns1:AttributeStatement><ns1:Attribute Name="desk"><ns1:AttributeValue>7</ns1:AttributeValue>"#;
    let attribute_assertion =
        format!("</ns0:Status><ns1:Assertion>{statement}</ns1:Attribute></ns1:AttributeStatement></ns1:Assertion>");
    let states = get_states(
        &edit_response("</ns0:Status>", &attribute_assertion),
        "--attribute desk --attribute team",
        ["ATTR-01", "AUD-01"],
    );
    assert_eq!(states, ["verified"; 2]);
}

#[test]
fn short_name_id_format_and_maximum_expiry_date_are_accepted() {
    for format in ["emailaddress", "unspecified"] {
        assert_eq!(
            get_states(get_valid_response(), &format!("--name-id-format {format}"), ["NAMEID-02"]),
            ["verified"]
        );
    }
    let non_expiring =
        get_valid_response().replace(r#" NotOnOrAfter=""#, r#" NotOnOrAfter="9999-12-31T23:59:59.999Z" Other=""#);
    assert_eq!(get_states(&non_expiring, "", ["COND-02"]), ["verified"]);
}

#[test]
fn expired_metadata_is_the_root_cause() {
    let build_expiring_metadata =
        |year| get_metadata().replace(" entityID=", &format!(r#" validUntil="{year}-01-01T00:00:00Z" entityID="#));
    assert_eq!(get_report(get_valid_response(), &build_expiring_metadata(2999), "")["root_cause"], Value::Null);
    let stdout = run_check(get_valid_response(), &build_expiring_metadata(2020), "").assert_exit_code(0).stdout;
    assert!(stdout.contains("Likeliest cause: the identity provider's metadata has expired"), "{stdout}");
}

#[test]
fn federation_provider_is_selected_by_near_miss_of_issuer() {
    let [other, near_miss] = ["https://idp.other.example", "HTTPS://idp.customer.example"]
        .map(|name| get_metadata().replace("https://idp.customer.example", name));
    let federation = format!(
        r#"<EntitiesDescriptor xmlns="urn:oasis:names:tc:SAML:2.0:metadata">{other}{near_miss}</EntitiesDescriptor>"#
    );
    assert!(
        as_str(&get_finding(&get_report(get_valid_response(), &federation, ""), "ISS-01")["note"])
            .contains("upper and lower case")
    );
}

#[test]
fn response_is_decoded_in_its_declared_encoding() {
    let declared = edit_response(r#"version="1.0""#, r#"version="1.0" encoding="ISO-8859-2""#).replace("analyst", "~");
    let bytes = Vec::from_iter(declared.bytes().map(|byte| if byte == b'~' { 0xb3 } else { byte }));
    assert_eq!(
        get_finding(&run_check(bytes, get_metadata(), "--json").parse_json(), "NAMEID-01")["observed"],
        "ł@customer.example"
    );
}
