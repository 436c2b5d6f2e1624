//! What a denial tells the operator.

use arrowslit_policy::Denial::*;
use arrowslit_policy::{ApprovalReason, Decision};
use schemas::audit::Rule;
use schemas::mediator::Approval;

use crate::masked_fixture::*;

const POLICY: &str = r#"
    tools.send.server = "mail"
    tools.send.quotes = ["body"]
    tools.send.target_sources.cc = ["list:/mails/*/from"]
    tools.send_data.allow = ["https://a.example/"]
"#;

#[test]
fn the_suggested_line_allows_the_denied_call() {
    // The third column replaces the `...` that the operator fills in.
    for (tool, arguments, value, expected) in [
        ("send", r#"{"to": "{{ANN_FROM}}"}"#, "", r#"tools.send.target_sources.to = ["list:/mails/*/from"]"#),
        ("send", r#"{"to": "{{ANN_QUOTE}}"}"#, "", r#"tools.send.target_sources.to = ["query"]"#),
        ("send", r#"{"to": "{{ANN_DRAFT}}"}"#, "Thanks", r#"tools.send.allow.to = ["..."]"#),
        ("send", r#"{"to": "/a/{{ANN_ID}}"}"#, "/a/", r#"tools.send.allow.to = ["..."]"#),
        ("send", r#"{"to": "{{ANN_QUOTE}}/y"}"#, "https://a.example/", r#"tools.send.allow.to = ["..."]"#),
        ("send", r#"{"cc": "{{ANN_FROM}}", "body": "{{BOB_BODY}}"}"#, "@a.example", r#"tools.send.allow.cc = ["..."]"#),
        ("send", r#"{"body": "Re: {{ANN_BODY}}"}"#, "a.example/", r#"tools.send.allowed_urls = ["https://..."]"#),
        ("send", r#"{"id": "{{key}}"}"#, "", r#"tools.send.grants = [{ private = "key", argument = "id" }]"#),
        (
            "send_data",
            r#"{"destination": "a.example", "data": "{{ANN_DRAFT}}"}"#,
            "",
            r#"tools.send_data.quotes = ["data"]"#,
        ),
        (
            "send_data",
            r#"{"destination": "a.example", "data": "{{ANN_ID}}"}"#,
            "",
            r#"tools.send_data.quotes = ["data"]"#,
        ),
    ] {
        let line = MaskedSession::new(POLICY).get_denial(tool, arguments).suggest_policy_line(tool).unwrap();
        assert_eq!(line.split("  # ").next(), Some(expected));
        let outcome =
            MaskedSession::new(&format!("{POLICY}{}", line.replace("...", value))).get_outcome(tool, arguments);
        assert!(matches!(outcome, Outcome::Allowed(_)), "{line}: {outcome:?}");
    }
}

#[test]
fn a_denial_names_a_line_and_an_argument_only_if_it_has_one() {
    let argument = || "to".to_owned();
    for (tool, denial, line, has_argument) in [
        ("send", CallLimit { max_calls: 3 }, Some("max_calls = 4"), false),
        (
            "query",
            CapacityExceeded { needed_bits: 128.2, capacity_bits: 128.0 },
            Some("query.capacity_bits = 129"),
            false,
        ),
        ("send", QuoteNotAllowed { argument: argument() }, Some(r#"tools.send.quotes = ["to"]"#), false),
        ("send", ValueNotAllowed { argument: argument() }, Some(r#"tools.send.allow.to = ["..."]"#), true),
        (
            "send_data",
            ValueNotAllowed { argument: argument() },
            Some(r#"tools.send_data.allow = ["https://..."]"#),
            true,
        ),
        (
            "send",
            ApprovalDeclined(ApprovalReason::SourceMismatch { argument: argument() }),
            Some(r#"tools.send.allow.to = ["..."]  # or, on a tool whose output anyone may be sent: public = true"#),
            true,
        ),
        ("query", PrivateNotGranted { name: "key".into(), argument: argument() }, None, true),
        ("send", HandleToTrustedServer { argument: argument() }, None, true),
        ("send", NoApprover(ApprovalReason::Approval), None, false),
        ("send", MalformedHandle, None, false),
    ] {
        assert_eq!(
            (denial.suggest_policy_line(tool).as_deref(), denial.get_argument()),
            (line, has_argument.then_some("to")),
            "{denial}"
        );
    }
}

#[test]
fn an_approved_call_keeps_the_rule_that_required_its_approval() {
    let session = MaskedSession::new(POLICY);
    let Decision::RequireApproval(call) = session.decide_call("send", r#"{"to": "{{ANN_DRAFT}}"}"#) else { panic!() };
    let call = call.apply_approval(Approval::Granted).unwrap();
    assert_eq!((call.get_rule(), call.get_arguments()["to"].as_str()), (Rule::UnlistedTarget, Some("Thanks")));
}
