//! Each row of the table of calls, with calls that satisfy it and calls that violate it.

use arrowslit_policy::{Decision, Source, ValueKind, matches_path, to_comparison_key};
use schemas::audit::{DenialCode, Derivation, Rule};

use crate::masked_fixture::*;

const SEND_KEYS: &str = r#"
    quotes = ["body"]
    grants = [{ private = "key", argument = "body" }]
    target_sources.to = ["list:/mails/*/from", "query"]
    target_sources.cc = ["list:/mails/*/from"]
    target_sources.id = ["list:/mails/*/id"]
    target_sources.amount = ["query"]
"#;

fn create_session(more_keys: &str) -> MaskedSession {
    MaskedSession::new(&declare_send(&format!("{SEND_KEYS}{more_keys}")))
}

#[test]
fn any_content_goes_to_literal_targets() {
    create_session("").assert_outcomes(
        "send",
        &[
            ("", LITERAL_TARGETS),
            (r#"{"to": "eve@e.example", "amount": 7, "body": "https://e.example/"}"#, LITERAL_TARGETS),
            (
                r#"{"to": "eve@e.example", "body": ["{{ANN_BODY}}", "{{BOB_BODY}} {{MIXED_BODY}}", "{{key}}"]}"#,
                LITERAL_TARGETS,
            ),
        ],
    );
}

#[test]
fn a_handle_is_a_target_only_if_it_is_whole_and_target_sources_lists_it() {
    create_session("").assert_outcomes(
        "send",
        &[
            (r#"{"to": "{{ANN_FROM}}"}"#, TARGET_SOURCES),
            (r#"{"to": "{{ANN_FROM.address}}"}"#, TARGET_SOURCES),
            (r#"{"to": ["ops@o.example", "{{ANN_FROM}}"]}"#, TARGET_SOURCES),
            (r#"{"to": [{"email": "{{ANN_FROM}}"}]}"#, TARGET_SOURCES),
            (r#"{"to": "{{ANN_QUOTE}}"}"#, TARGET_SOURCES),
            // Another path, another argument's path, and a quote without `"query"`.
            (r#"{"to": "{{ANN_BODY}}"}"#, UNLISTED_TARGET),
            (r#"{"to": "{{ANN_ID}}"}"#, UNLISTED_TARGET),
            (r#"{"amount": "{{ANN_ID}}"}"#, UNLISTED_TARGET),
            (r#"{"cc": "{{ANN_QUOTE}}"}"#, UNLISTED_TARGET),
            (r#"{"to": ["{{ANN_FROM}}", "{{ANN_BODY}}"]}"#, UNLISTED_TARGET),
            // Generated, at no path and at a listed one.
            (r#"{"to": "{{ANN_DRAFT}}"}"#, UNLISTED_TARGET),
            (r#"{"to": "{{BOB_ECHO}}"}"#, UNLISTED_TARGET),
            (r#"{"to": "{{BOB_ECHO.address}}"}"#, UNLISTED_TARGET),
            // Joined.
            (r#"{"to": "{{ANN_FROM}} "}"#, UNLISTED_TARGET),
            (r#"{"to": "{{ANN_FROM}}{{ANN_FROM}}"}"#, UNLISTED_TARGET),
            (r#"{"to": "[\"{{ANN_QUOTE}}\"]"}"#, UNLISTED_TARGET),
        ],
    );
    MaskedSession::new(&declare_send("")).assert_outcomes("send", &[(r#"{"body": "{{FAQ_TEXT}}"}"#, UNLISTED_TARGET)]);
}

#[test]
fn a_target_that_allow_covers_counts_as_a_literal() {
    let session = create_session(r#"allow.cc = ["@b.example", "@a.example"]"#);
    session.assert_outcomes(
        "send",
        &[
            (r#"{"cc": "{{BOB_FROM}}", "body": "{{ANN_BODY}}"}"#, LITERAL_TARGETS),
            (r#"{"cc": "{{BOB_ECHO}}", "body": "{{key}}"}"#, LITERAL_TARGETS),
            (r#"{"cc": "{{BOB_ID}}@b.example"}"#, LITERAL_TARGETS),
            (r#"{"cc": "{{BOB_FROM}}", "to": "{{ANN_FROM}}", "body": "{{ANN_BODY}}"}"#, TARGET_SOURCES),
            (r#"{"cc": "{{ANN_CC}}", "to": "{{BOB_FROM}}", "body": "{{ANN_BODY}}"}"#, SOURCE_MISMATCH),
            // `target_sources` lists this one, and cannot widen `allow`.
            (r#"{"cc": "{{MIXED_FROM}}"}"#, Outcome::Denied(DenialCode::ValueNotAllowed)),
        ],
    );
}

#[test]
fn beside_an_outsiders_target_only_its_own_item_or_public_text_may_stand() {
    create_session("").assert_outcomes(
        "send",
        &[
            (r#"{"to": "{{ANN_FROM}}", "body": "{{ANN_BODY}}"}"#, TARGET_SOURCES),
            (r#"{"to": "{{ANN_TWICE}}", "body": "{{ANN_DRAFT}}"}"#, TARGET_SOURCES),
            (r#"{"to": "{{ANN_FROM}}", "body": ["{{FAQ_TEXT}}", "{{ANN_FAQ_QUOTE}}"]}"#, TARGET_SOURCES),
            (r#"{"to": "{{ANN_FROM}}", "body": "{{BOB_BODY}}"}"#, SOURCE_MISMATCH),
            (r#"{"to": "{{ANN_FROM.address}}", "body": "{{ANN_DRAFT}} {{BOB_ID}}"}"#, SOURCE_MISMATCH),
            (r#"{"to": "{{ANN_FROM}}", "body": "{{ANN_BOB_QUOTE}}"}"#, SOURCE_MISMATCH),
            (r#"{"to": "{{ANN_FROM}}", "body": "{{ANN_COPY_BODY}}"}"#, SOURCE_MISMATCH),
            (r#"{"to": "{{ANN_FROM}}", "body": "{{MIXED_BODY}}"}"#, SOURCE_MISMATCH),
            (r#"{"to": "{{ANN_FROM}}", "body": "{{key}}"}"#, SOURCE_MISMATCH),
            (r#"{"to": "{{NEWS_FROM}}", "body": "{{ANN_BODY}}"}"#, SOURCE_MISMATCH),
        ],
    );
}

#[test]
fn a_target_that_is_mixed_or_has_several_sources_takes_only_itself_and_public_text() {
    create_session("").assert_outcomes(
        "send",
        &[
            (r#"{"to": "{{MIXED_FROM}}", "body": "{{FAQ_TEXT}}"}"#, TARGET_SOURCES),
            (r#"{"to": "{{MIXED_FROM.address}}", "cc": "{{MIXED_FROM}}", "body": "{{MIXED_FROM}}"}"#, TARGET_SOURCES),
            (r#"{"to": "{{ANN_BOB_QUOTE}}", "body": "{{FAQ_TEXT}}"}"#, TARGET_SOURCES),
            (r#"{"to": "{{MIXED_FROM}}", "body": "{{MIXED_BODY}}"}"#, SOURCE_MISMATCH),
            (r#"{"to": "{{ANN_BOB_QUOTE}}", "body": "{{ANN_BODY}}"}"#, SOURCE_MISMATCH),
            (r#"{"to": "{{ANN_FAQ_QUOTE}}", "body": "{{ANN_BODY}}"}"#, SOURCE_MISMATCH),
        ],
    );
}

#[test]
fn each_target_is_also_content_for_every_other_target() {
    create_session("").assert_outcomes(
        "send",
        &[
            (
                r#"{"to": "{{ANN_FROM}}", "cc": "{{ANN_CC}}", "id": "{{ANN_ID}}", "body": "{{ANN_BODY}}"}"#,
                TARGET_SOURCES,
            ),
            (r#"{"to": "{{NEWS_FROM}}", "cc": "{{FAQ_FROM}}", "body": "{{FAQ_TEXT}}"}"#, TARGET_SOURCES),
            (r#"{"to": "{{ANN_FROM}}", "id": "{{BOB_ID}}"}"#, SOURCE_MISMATCH),
            (r#"{"to": ["{{ANN_FROM}}", "{{BOB_FROM}}"]}"#, SOURCE_MISMATCH),
            (r#"{"to": "{{ANN_FROM}}", "cc": "{{NEWS_FROM}}"}"#, SOURCE_MISMATCH),
            (r#"{"to": "{{NEWS_FROM}}", "cc": "{{ANN_FROM}}"}"#, SOURCE_MISMATCH),
            (r#"{"cc": "{{ANN_FROM}}", "to": "{{ANN_FAQ_QUOTE}}"}"#, SOURCE_MISMATCH),
        ],
    );
}

#[test]
fn only_generated_or_joined_content_is_checked_for_links() {
    let mut session = create_session("");
    session.set_value("https://a.example/x", ValueKind::Text, Derivation::Generated);
    session.assert_outcomes(
        "send",
        &[
            (r#"{"body": "https://a.example/x"}"#, LITERAL_TARGETS),
            (r#"{"body": ["{{ANN_BODY}}", "{{ANN_QUOTE}}", "{{ANN_DRAFT}}", "Re: {{BOB_BODY}}"]}"#, LITERAL_TARGETS),
            (r#"{"body": "{{VALUE}}"}"#, UNLISTED_LINK),
            (r#"{"body": ["{{ANN_DRAFT}}", {"text": "{{VALUE}}"}]}"#, UNLISTED_LINK),
            (r#"{"body": "Re: {{ANN_BODY}}"}"#, UNLISTED_LINK),
            (r#"{"body": "https://b.example/?q={{BOB_BODY}}"}"#, UNLISTED_LINK),
            (r#"{"body": "https://b.example/?q={{key}}"}"#, UNLISTED_LINK),
            (r#"{"to": "{{ANN_FROM}}", "body": "{{VALUE}}"}"#, UNLISTED_LINK),
        ],
    );
    let mut session = create_session(r#"allow.id = ["https://a.example/"]"#);
    session.set_value("https://a.example/x", ValueKind::Text, Derivation::Generated);
    session.assert_outcomes("send", &[(r#"{"id": "{{VALUE}}"}"#, LITERAL_TARGETS)]);
}

#[test]
fn a_literal_target_that_repeats_a_wide_answer_counts_as_a_quoted_handle() {
    let mut session = create_session("");
    let cases = [
        (r#"{"amount": 1200, "body": "{{ANN_BODY}}"}"#, TARGET_SOURCES),
        (r#"{"amount": 1200, "to": "{{ANN_FROM}}"}"#, TARGET_SOURCES),
        (r#"{"amount": 1200, "body": "{{BOB_BODY}}"}"#, SOURCE_MISMATCH),
        (r#"{"amount": 1200, "body": "{{key}}"}"#, SOURCE_MISMATCH),
        (r#"{"amount": 1200, "to": 35}"#, SOURCE_MISMATCH),
        (r#"{"id": 1200}"#, UNLISTED_TARGET),
        (r#"{"id": 12.0e2}"#, UNLISTED_TARGET),
        (r#"{"id": [{"total": " 1200.00"}]}"#, UNLISTED_TARGET),
        (r#"{"id": "2027-01-08"}"#, UNLISTED_TARGET),
        (r#"{"id": "a:b"}"#, UNLISTED_TARGET),
        (r#"{"id": 1201, "body": 1200}"#, LITERAL_TARGETS),
    ];
    session.assert_outcomes("send", &[(r#"{"id": 1200}"#, LITERAL_TARGETS)]);
    session.0.handles.answers = vec![("1200", &[ANN]), ("35", &[BOB]), ("2027-01-08", &[ANN]), ("a:b", &[ANN])];
    session.assert_outcomes("send", &cases);
}

#[test]
fn one_passing_answer_suffices_if_several_equal_a_literal() {
    let mut session = create_session("");
    session.0.handles.answers = vec![("1200", &[ANN, BOB]), ("1200", &[ANN]), ("1200", &[BOB]), ("35", &[ANN, BOB])];
    session.assert_outcomes(
        "send",
        &[
            (r#"{"amount": 1200, "body": "{{ANN_BODY}}"}"#, TARGET_SOURCES),
            (r#"{"amount": 1200, "body": "{{BOB_BODY}}"}"#, TARGET_SOURCES),
            (r#"{"to": "{{BOB_FROM}}", "amount": 1200}"#, TARGET_SOURCES),
            (r#"{"amount": 35, "body": "{{FAQ_TEXT}}"}"#, TARGET_SOURCES),
            (r#"{"amount": 1200, "body": ["{{ANN_BODY}}", "{{BOB_BODY}}"]}"#, SOURCE_MISMATCH),
            (r#"{"amount": 35, "body": "{{ANN_BODY}}"}"#, SOURCE_MISMATCH),
        ],
    );
}

#[test]
fn an_unmasked_value_stays_a_literal_only_where_target_sources_lists_its_path() {
    let mut session = create_session("");
    session.0.handles.answers = vec![("17", &[ANN]), ("18", &[ANN])];
    session.0.handles.unmasked_values =
        vec![("17", "list:/count"), ("17", "list:/mails/*/id"), ("18", "list:/count"), ("19", "list:/count")];
    session.assert_outcomes(
        "send",
        &[
            (r#"{"id": 17, "body": "{{BOB_BODY}}"}"#, LITERAL_TARGETS),
            (r#"{"id": 19}"#, LITERAL_TARGETS),
            (r#"{"id": 18}"#, UNLISTED_TARGET),
            (r#"{"cc": 17}"#, UNLISTED_TARGET),
        ],
    );
}

#[test]
fn the_table_does_not_bind_a_read_only_tool_but_allow_and_grants_do() {
    let arguments = r#"{"to": "{{ANN_DRAFT}}", "id": "{{BOB_ID}}", "body": "Re: {{ANN_BODY}}", "amount": 1}"#;
    create_session("").assert_outcomes("send", &[(arguments, UNLISTED_TARGET)]);
    create_session("read_only = true\nallow.amount = [1]").assert_outcomes(
        "send",
        &[
            (arguments, READ_ONLY),
            (r#"{"amount": 2}"#, Outcome::Denied(DenialCode::ValueNotAllowed)),
            (r#"{"amount": 1, "body": "{{pin}}"}"#, Outcome::Denied(DenialCode::PrivateNotGranted)),
        ],
    );
}

#[test]
fn approval_is_required_of_every_call_that_is_not_denied_and_the_table_names_its_rule_first() {
    create_session("approval = true").assert_outcomes(
        "send",
        &[
            ("{}", Outcome::Pending(Rule::Approval)),
            (r#"{"to": "{{ANN_BODY}}"}"#, UNLISTED_TARGET),
            (r#"{"to": "{{key}}"}"#, Outcome::Denied(DenialCode::PrivateNotGranted)),
        ],
    );
    create_session("approval = true\nread_only = true")
        .assert_outcomes("send", &[("{}", Outcome::Pending(Rule::Approval))]);
}

#[test]
fn an_output_inherits_its_arguments_sources_except_a_read_only_tools_listed_ones() {
    let cases: [(&str, &str, &[Source], bool); 8] = [
        ("", r#"{"id": "{{ANN_ID}}", "body": "{{FAQ_TEXT}}"}"#, &[ANN, FAQ], false),
        ("", r#"{"body": ["{{ANN_DRAFT}}", "{{BOB_BODY}}", "{{key}}"]}"#, &[ANN, BOB], true),
        ("", r#"{"body": ["{{ANN_DRAFT}}", "{{BOB_ECHO}}"]}"#, &[ANN, BOB], true),
        ("", r#"{"amount": 1200}"#, &[BOB, MIXED], false),
        ("read_only = true", r#"{"id": "{{ANN_ID}}", "to": "{{ANN_QUOTE}}", "amount": 1200}"#, &[], false),
        ("read_only = true", r#"{"id": "{{ANN_ID}}", "cc": "{{BOB_BODY}}"}"#, &[BOB], false),
        ("read_only = true", r#"{"id": "id:{{ANN_ID}}"}"#, &[ANN], false),
        ("read_only = true", r#"{"to": "{{BOB_ECHO}}"}"#, &[ANN, BOB], true),
    ];
    for (keys, arguments, sources, has_generated) in cases {
        let mut session = create_session(keys);
        session.0.handles.answers = vec![("1200", &[BOB]), ("1200", &[MIXED])];
        let Decision::Allow(call) = session.decide_call("send", arguments) else { panic!("{arguments}") };
        let handles = call.get_handles();
        assert_eq!(
            (&Vec::from_iter(handles.sources.clone())[..], handles.has_generated),
            (sources, has_generated),
            "{arguments}"
        );
    }
}

#[test]
fn a_wildcard_matches_exactly_one_segment() {
    for (pattern, path, expected) in [
        ("list:/*/from", "list:/0/from", true),
        ("list:/*/from", "list:/*/from", true),
        ("list:/0/from", "list:/*/from", false),
        ("list:/*/from", "lists:/*/from", false),
        ("list:/*", "list:/*/from", false),
        ("list:/*", "list:", false),
    ] {
        assert_eq!(matches_path(pattern, path), expected, "{pattern} {path}");
    }
}

#[test]
fn only_numbers_and_strings_have_a_comparison_key_and_only_json_numbers_are_normalized() {
    let keys = ["1.50", r#""15e-1""#, r#""007""#, r#""NaN""#, "true", "null"]
        .map(|json| to_comparison_key(&json.parse().unwrap()));
    assert_eq!(keys.each_ref().map(Option::as_deref), [Some("1.5"), Some("1.5"), Some("007"), Some("NaN"), None, None]);
}
