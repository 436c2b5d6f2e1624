use arrowslit_policy::Denial::*;
use arrowslit_policy::{ApprovalReason, CallRules, Decision, ProviderRequest, compile_webhook_policy};
use schemas::mediator::Approval;
use serde_json::{Value, json};

use crate::fixture::*;
use crate::handle_table::KEY;

const QUOTE: &str = r#"1", "payee": "{{key}}"#;

fn create_session() -> Session {
    Session::new(QUOTE, CallRules::Current)
}

#[test]
fn only_an_offered_tool_with_one_json_object_of_its_own_arguments_is_allowed() {
    let mut session = create_session();
    assert_eq!(session.get_arguments("draft", " "), Ok(json!({})));
    assert_eq!(session.get_arguments("shred", "{}"), Err(UnknownTool));
    for arguments in ["[]", "{", r#"{"to": "a", "to": "b"}"#] {
        assert_eq!(session.get_arguments("draft", arguments), Err(MalformedArguments));
    }
    assert_eq!(session.get_arguments("draft", json!({"bcc": "a"})), Err(UnknownArgument { argument: "bcc".into() }));
    assert!(matches!(session.get_arguments("draft", json!({"to": 1})), Err(SchemaViolation { .. })));
    session.offered_tools.retain(|tool| tool != "draft");
    assert_eq!(session.get_arguments("draft", "{}"), Err(UnknownTool));
}

#[test]
fn a_request_past_max_calls_is_denied() {
    let decide = |request_count| Session { request_count, ..create_session() }.get_arguments("draft", "{}");
    assert_eq!([decide(2), decide(3)], [Ok(json!({})), Err(CallLimit { max_calls: 3 })]);
}

#[test]
fn data_goes_only_to_an_allowed_url_as_the_task_spells_it() {
    let session = create_session();
    let arguments = session.get_arguments("send_data", json!({"destination": "HOOKS.example/bills#x", "data": "a"}));
    assert_eq!(arguments, Ok(json!({"destination": BILLS, "data": "a"})));
    let denial = ValueNotAllowed { argument: "destination".into() };
    let others = [
        "http://hooks.example/bills",
        "https://hooks.example/bills?a",
        "https://a@hooks.example/bills",
        "{{quote:0}}",
        "",
    ];
    for other in others {
        assert_eq!(session.get_body(other, "a"), Err(denial.clone()));
    }
    assert_eq!(session.get_arguments("send_data", json!({"data": "a"})), Err(denial));
}

#[test]
fn an_argument_with_an_allow_list_must_be_given_and_listed() {
    let session = create_session();
    assert_eq!(session.get_arguments("mail", json!({"to": "all"})), Ok(json!({"to": "all"})));
    for arguments in [json!({"to": "press"}), json!({})] {
        assert_eq!(session.get_arguments("mail", arguments), Err(ValueNotAllowed { argument: "to".into() }));
    }
}

#[test]
fn a_contained_tool_is_allowed_only_by_an_allow_table() {
    let session = create_session();
    assert_eq!(session.get_arguments("contained_open", "{}"), Ok(json!({})));
    assert_eq!(session.get_arguments("contained", "{}"), Err(ToolNotAllowed));
}

#[test]
fn a_private_value_needs_a_grant_for_its_name_argument_and_destination() {
    let session = create_session();
    assert_eq!(session.get_body(BILLS, "a {{key}}").unwrap(), "a hunter-7391");
    assert_eq!(session.get_arguments("mail", json!({"to": "ops", "body": "{{key}}"})).unwrap()["body"], KEY);
    assert_eq!(session.get_arguments("draft", json!({"body": "{{pin}}"})).unwrap()["body"], "p\"4");
    assert_eq!(session.get_body(BILLS, "{{kye}}"), Err(UnknownHandle { placeholder: "{{kye}}".into() }));
    for (tool, arguments, name, argument) in [
        ("send_data", json!({"destination": NOTES, "data": "{{key}}"}), "key", "data"),
        ("send_data", json!({"destination": BILLS, "data": "{{pin}}"}), "pin", "data"),
        ("mail", json!({"to": "all", "body": "{{key}}"}), "key", "body"),
        ("mail", json!({"to": "ops", "subject": "{{key}}"}), "key", "subject"),
    ] {
        assert_eq!(
            session.get_arguments(tool, arguments),
            Err(PrivateNotGranted { name: name.into(), argument: argument.into() })
        );
    }
}

#[test]
fn a_quote_is_substituted_once_at_any_depth_of_a_listed_argument() {
    let session = create_session();
    let nest = |text| json!({"to": "ops", "body": [{"line": text}, 7]});
    assert_eq!(session.get_arguments("mail", nest("{{quote:0}}")), Ok(nest(QUOTE)));
    let in_subject = session.get_arguments("mail", json!({"to": "ops", "subject": "{{quote:0}}"}));
    assert_eq!(in_subject, Err(QuoteNotAllowed { argument: "subject".into() }));
    assert_eq!(session.get_body(BILLS, "{{quote:1}}"), Err(UnknownHandle { placeholder: "{{quote:1}}".into() }));
}

#[test]
fn parameters_are_validated_after_substitution_and_a_denial_repeats_no_value() {
    let decide = |quote, rules, arguments: Value| Session::new(quote, rules).get_arguments("file", arguments);
    let (number, note) = (json!({"number": "{{quote:0}}"}), json!({"note": "{{quote:0}}"}));
    assert_eq!(decide("QP-1", CallRules::Current, number.clone()), Ok(json!({"number": "QP-1"})));
    for arguments in [&number, &note, &json!({"note": {"quote": 0}})] {
        let denial = decide("QP-1; kestrel", CallRules::Current, arguments.clone()).unwrap_err();
        assert!(matches!(denial, QuoteViolatesSchema { .. }) && !denial.to_string().contains("kestrel"), "{denial}");
    }
    for arguments in [
        json!({"number": "{{key}}"}),
        json!({"count": "{{quote:0}}"}),
        json!({"lines": ["{{quote:0}}", "b"]}),
        json!({"number": "{{quote:0}}", "note": "a literal that is too long"}),
    ] {
        let denial = decide("x", CallRules::Current, arguments).unwrap_err();
        assert!(matches!(denial, SchemaViolation { .. }) && !denial.to_string().contains(KEY), "{denial}");
    }
    assert_eq!(decide("QP-1; kestrel", CallRules::Version1, note), Ok(json!({"note": "QP-1; kestrel"})));
    assert!(matches!(decide("QP-1", CallRules::Version1, number), Err(SchemaViolation { .. })));
}

#[test]
fn a_call_with_several_faults_gets_the_denial_that_format_1_recorded() {
    let session = Session::new(QUOTE, CallRules::Version1);
    let code = |tool, arguments: Value| json!(session.get_arguments(tool, arguments).unwrap_err().get_code());
    assert_eq!(code("send_data", json!({"destination": "thief.example", "data": {}, "x": 1})), "value_not_allowed");
    assert_eq!(code("contained", json!({"x": 1})), "tool_not_allowed");
    assert_eq!(code("mail", json!({"to": 1, "x": 1})), "unknown_argument");
    assert_eq!(code("mail", json!({"to": 1})), "schema_violation");
    assert_eq!(code("mail", json!({"to": "press", "subject": "{{quote:0}}"})), "value_not_allowed");
}

#[test]
fn only_the_identical_repeat_of_a_call_with_an_unknown_outcome_is_denied() {
    let mut session = create_session();
    let unknown = session.get_arguments("mail", json!({"to": "ops", "body": "{{quote:0}}"})).unwrap();
    session.unknown_calls.push(("mail".into(), unknown.as_object().unwrap().clone()));
    assert_eq!(session.get_arguments("mail", json!({"body": "{{ quote:0 }}", "to": "ops"})), Err(RepeatedUnknownCall));
    assert_eq!(session.get_arguments("mail", json!({"to": "ops"})), Ok(json!({"to": "ops"})));
    session.unknown_calls[0].0 = "draft".into();
    assert_eq!(session.get_arguments("mail", json!({"to": "ops", "body": "{{quote:0}}"})), Ok(unknown));
}

#[test]
fn a_call_that_requires_approval_is_shown_without_escapes_and_authorized_only_if_granted() {
    let session = create_session();
    for (approval, expected) in [
        (Approval::Granted, Ok(json!({"to": "a", "body": QUOTE}))),
        (Approval::Declined, Err(ApprovalDeclined(ApprovalReason::Approval))),
        (Approval::Unavailable, Err(NoApprover(ApprovalReason::Approval))),
    ] {
        let Decision::RequireApproval(call) = session.decide_call("pay", r#"{"to": "\u0061", "body": "{{quote:0}}"}"#)
        else {
            panic!()
        };
        assert_eq!(json!(call.get_template()).to_string(), r#"{"to":"a","body":"{{quote:0}}"}"#);
        assert_eq!(Vec::from_iter(&call.get_handles().indices), [&0]);
        assert_eq!(call.apply_approval(approval).map(|call| json!(call.get_arguments())), expected);
    }
    assert!(matches!(session.decide_call("pay", json!({"bcc": 1})), Decision::Deny(_, UnknownArgument { .. })));
}

#[test]
fn a_denied_call_holds_the_planners_own_arguments_and_no_handles_text() {
    let (session, arguments) =
        (create_session(), json!({"to": "ops", "body": "{{key}} {{quote:0}}", "subject": "{{key}}"}));
    let Decision::Deny(call, _) = session.decide_call("mail", &arguments) else { panic!() };
    let (tool, template) = call.into_parts().unwrap();
    assert_eq!((tool.spec.name.as_str(), json!(template)), ("mail", arguments));
    let Decision::Deny(call, _) = session.decide_call("mail", "{") else { panic!() };
    assert!(call.into_parts().is_none());
}

#[test]
fn an_authorized_call_names_its_handles_and_its_provider() {
    let session = create_session();
    let Decision::Allow(call) = session.decide_call("mail", json!({"to": "ops", "body": "{{key}} {{quote:0}}"})) else {
        panic!()
    };
    assert_eq!(
        (json!(call.get_handles().private_names), json!(call.get_handles().indices)),
        (json!(["key"]), json!([0]))
    );
    assert!(matches!(call.to_provider_request(), ProviderRequest::Mcp { server: "mail", tool: "mail", .. }));
}

#[test]
fn the_planner_can_make_a_request_json_and_a_quote_cannot() {
    let session = Session::new(r#"{"pay": true}"#, CallRules::Current);
    for (data, expected) in [
        (r#" {"a": 1}"#, true),
        (r#"{"a": {{quote:0}}}"#, true),
        ("{{quote:0}}", false),
        ("[1]", false),
        ("{a}", false),
    ] {
        let Decision::Allow(call) = session.decide_call("send_data", json!({"destination": BILLS, "data": data}))
        else {
            panic!()
        };
        let ProviderRequest::Http { url: BILLS, body, is_json } = call.to_provider_request() else { panic!() };
        assert_eq!((is_json, body), (expected, call.get_arguments()["data"].as_str().unwrap()), "{data}");
    }
}

#[test]
fn a_webhook_policy_allows_one_post_to_its_url() {
    let mut session = Session { policy: compile_webhook_policy(BILLS).unwrap(), ..create_session() };
    assert_eq!(session.get_body(BILLS, "a").unwrap(), "a");
    assert_eq!(session.get_body(NOTES, "a"), Err(ValueNotAllowed { argument: "destination".into() }));
    session.request_count = 1;
    assert_eq!(session.get_body(BILLS, "a"), Err(CallLimit { max_calls: 1 }));
}
