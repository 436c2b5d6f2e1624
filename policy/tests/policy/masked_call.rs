//! Substitution with `[query]`: handle syntax, accessors, types, private values, trusted servers and aliases.

use arrowslit_policy::Denial::*;
use arrowslit_policy::ValueKind::{File, Json, Text};
use arrowslit_policy::{Decision, ProviderRequest};
use schemas::audit::{DenialCode, Derivation};
use serde_json::json;

use crate::masked_fixture::Outcome::Denied;
use crate::masked_fixture::*;

fn create_session() -> MaskedSession {
    MaskedSession::new(&declare_send(r#"quotes = ["body"]"#))
}

/// A session whose tool `send` has one content argument, `body`, with the TOML `schema`.
fn create_typed_session(schema: &str) -> MaskedSession {
    MaskedSession::new(&declare_send(&format!(
        "quotes = [\"body\"]\nparameters = {{ type = \"object\", properties.body = {schema} }}"
    )))
}

#[test]
fn a_stale_or_forged_handle_is_denied_by_name() {
    let session = create_session();
    assert_eq!(session.get_final_json("send", r#"{"body": "{{ h:k7qx:2 }}"}"#).unwrap(), r#"{"body":"m1"}"#);
    for placeholder in ["{{h:abcd:2}}", "{{h:k7qx:20}}", "{{h:k7qx:4294967295.address}}", "{{quote:2}}", "{{kye}}"] {
        for body in [json!(placeholder), json!([format!("Re: {placeholder}")])] {
            let denial = session.get_denial("send", &json!({"body": body}).to_string());
            assert_eq!(denial, UnknownHandle { placeholder: placeholder.into() });
        }
    }
}

#[test]
fn a_malformed_handle_is_denied_and_other_braces_are_text() {
    let session = create_session();
    let decide = |body: &str| session.get_final_json("send", &json!({"body": body}).to_string());
    for body in [
        "{{h:k7qx:02}}",
        "{{h:k7qx:2.host}}",
        "{{h:k7qx:4294967296}}",
        "{{h:abcd}}",
        "{{ H:K7QX:2}}",
        "{{{h:abcd:2",
        "{h:k7qx:2}",
        "h:k7qx:2",
        "{{h:k7qx:2}} {{h:k7qx:2}",
    ] {
        assert_eq!(decide(body), Err(MalformedHandle), "{body}");
    }
    for body in ["{{ user.name }}", "h:mm:ss", "{{a b}} {h: 1}"] {
        assert_eq!(decide(body), Ok(json!({"body": body}).to_string()));
    }
    assert_eq!(session.get_denial("send", r#"{"body": {"{{ANN_ID}}": 1}}"#), MalformedHandle);
}

#[test]
fn a_handle_is_text_in_a_task_without_query() {
    let session = crate::fixture::Session::new("quote", arrowslit_policy::CallRules::Current);
    assert_eq!(session.get_body(crate::fixture::BILLS, "{{h:k7qx:0}}").unwrap(), "{{h:k7qx:0}}");
    assert_eq!(session.get_arguments("query", "{}"), Err(UnknownTool));
}

#[test]
fn a_handles_text_is_never_scanned_for_placeholders() {
    let mut session = create_session();
    for (text, kind, expected) in
        [("{{key}} {{h:k7qx:0}}", Text, r#""{{key}} {{h:k7qx:0}}""#), (r#"["{{key}}"]"#, Json, r#"["{{key}}"]"#)]
    {
        session.set_value(text, kind, Derivation::Parsed);
        assert_eq!(session.get_final_json("send", r#"{"body": "{{VALUE}}"}"#), Ok(format!(r#"{{"body":{expected}}}"#)));
    }
}

#[test]
fn an_accessor_yields_one_address_or_one_file_name_or_is_denied() {
    let mut session = create_session();
    for (text, kind, accessor, expected) in [
        ("Ann <Ann@A.example>", Text, "address", Some("Ann@a.example")),
        ("\"Lee, Ann\" <ann@a.example>", Text, "address", Some("ann@a.example")),
        ("ann@a.example", Text, "address", Some("ann@a.example")),
        ("ann@a.example, bob@b.example", Text, "address", None),
        ("Ann", Text, "address", None),
        ("/inbox/a.pdf", Text, "basename", Some("a.pdf")),
        (r"..\..\a.pdf", Text, "basename", Some("a.pdf")),
        ("inbox/old/", Text, "basename", Some("old")),
        ("inbox/..", Text, "basename", None),
        ("inbox/.", Text, "basename", None),
        ("/", Text, "basename", None),
        ("17", Json, "basename", None),
        ("QUJD/w==", File, "basename", None),
    ] {
        session.set_value(text, kind, Derivation::Parsed);
        let placeholder = expand_names(&format!("{{{{VALUE.{accessor}}}}}"));
        let arguments = json!({"body": placeholder}).to_string();
        let expected = expected.map(|value| json!({"body": value}).to_string()).ok_or(AccessorFailed { placeholder });
        assert_eq!(session.get_final_json("send", &arguments), expected, "{text}");
    }
}

#[test]
fn a_whole_handle_takes_the_type_that_its_parameter_declares() {
    let long = "123456789012345678901234567890";
    for (schema, text, kind, expected) in [
        ("{}", "17", Json, "17"),
        ("{}", "17", Text, r#""17""#),
        ("{}", r#"{"a": [null, 1e999]}"#, Json, r#"{"a":[null,1e999]}"#),
        ("{}", "QUJD", File, r#""QUJD""#),
        (r#"{ type = "string" }"#, "17", Json, r#""17""#),
        (r#"{ type = "string" }"#, "[1]", Json, r#""[1]""#),
        (r#"{ type = "integer" }"#, "17", Text, "17"),
        (r#"{ type = "integer" }"#, long, Text, long),
        (r#"{ type = "integer" }"#, long, Json, long),
        (r#"{ type = "number" }"#, "-0.1000000000000000000001", Text, "-0.1000000000000000000001"),
        (r#"{ type = ["integer", "boolean"] }"#, "true", Json, "true"),
        (r#"{ type = ["string", "integer"] }"#, "17", Json, "17"),
        (r#"{ type = ["string", "number"] }"#, "17", Text, r#""17""#),
        (r#"{ type = ["string", "number"] }"#, "true", Json, r#""true""#),
        (r#"{ type = ["string", "boolean"] }"#, "false", Json, "false"),
        (r#"{ type = ["string", "null"] }"#, "null", Json, "null"),
        (r#"{ type = ["string", "null"] }"#, "null", Text, r#""null""#),
        (r#"{ type = ["string", "array"] }"#, " [1]", Json, "[1]"),
        (r#"{ type = ["string", "object"] }"#, "{}", Json, "{}"),
        // Pydantic's optional parameters.
        (r#"{ anyOf = [{ type = "string" }, { type = "null" }] }"#, "17", Json, r#""17""#),
        (r#"{ oneOf = [{ type = "integer" }, { type = "null" }] }"#, "17", Text, "17"),
    ] {
        let mut session = create_typed_session(schema);
        session.set_value(text, kind, Derivation::Parsed);
        assert_eq!(
            session.get_final_json("send", r#"{"body": "{{VALUE}}"}"#),
            Ok(format!(r#"{{"body":{expected}}}"#)),
            "{text} as {schema}"
        );
    }
    let mut session = create_typed_session(r#"{ items.properties.id.type = "integer" }"#);
    session.set_value("17", Text, Derivation::Parsed);
    let arguments = session.get_final_json("send", r#"{"body": [{"id": "{{VALUE}}", "name": "{{VALUE}}"}]}"#);
    assert_eq!(arguments.unwrap(), r#"{"body":[{"id":17,"name":"17"}]}"#);
}

#[test]
fn text_is_not_parsed_as_any_json_but_a_number() {
    let mut session = create_typed_session(r#"{ type = ["integer", "array"] }"#);
    for text in ["[1]", "007", "1, 2"] {
        session.set_value(text, Text, Derivation::Parsed);
        session.assert_outcomes("send", &[(r#"{"body": "{{VALUE}}"}"#, Denied(DenialCode::SchemaViolation))]);
    }
}

#[test]
fn a_literal_number_of_any_size_keeps_its_digits_and_is_validated() {
    let arguments = r#"{"body":123456789012345678901234567890}"#;
    assert_eq!(create_typed_session(r#"{ type = "integer" }"#).get_final_json("send", arguments).unwrap(), arguments);
    for schema in ["{ maximum = 500 }", r#"{ type = "string" }"#] {
        create_typed_session(schema).assert_outcomes("send", &[(arguments, Denied(DenialCode::SchemaViolation))]);
    }
}

#[test]
fn a_handle_is_one_value_in_json_that_the_planner_writes_in_a_string() {
    let mut session = create_session();
    for (text, kind, expected) in [("[1, 2]", Json, r#"{"a": [1, 2]}"#), ("[1, 2]", Text, r#"{"a": "[1, 2]"}"#)] {
        session.set_value(text, kind, Derivation::Parsed);
        assert_eq!(
            session.get_final_json("send", r#"{"body": "{\"a\": {{VALUE}}}"}"#),
            Ok(json!({"body": expected}).to_string())
        );
    }
}

#[test]
fn the_schema_sees_the_final_value_and_its_denial_repeats_no_key_of_a_handle() {
    let mut session = create_typed_session(r#"{ maxLength = 2, additionalProperties.maxLength = 2 }"#);
    session.set_value(r#"{"kestrel": {}, "osprey": "long"}"#, Json, Derivation::Parsed);
    session.assert_outcomes(
        "send",
        &[
            (r#"{"body": "{{ANN_ID}}"}"#, LITERAL_TARGETS),
            (r#"{"body": "{{BOB_BODY}}"}"#, Denied(DenialCode::QuoteViolatesSchema)),
        ],
    );
    let violation = r#"at "/body", it violates "/properties/body/additionalProperties/maxLength""#.into();
    assert_eq!(session.get_denial("send", r#"{"body": "{{VALUE}}"}"#), QuoteViolatesSchema { violation });
}

#[test]
fn a_private_value_needs_a_grant_for_its_name_argument_and_destination() {
    let session = MaskedSession::new(&declare_send(
        r#"
        destination = "to"
        allow.to = ["@a.example"]
        quotes = ["body"]
        grants = [{ private = "key", argument = "id", destination = "ann@A.example" }]
    "#,
    ));
    let Decision::Allow(call) = session.decide_call("send", r#"{"to": "{{ANN_FROM}}", "id": "Bearer {{key}}"}"#) else {
        panic!()
    };
    assert_eq!(json!(call.get_arguments()), json!({"to": "ann@a.example", "id": "Bearer hunter-7391"}));
    assert_eq!(json!([call.get_handles().private_names, call.get_handles().indices]), json!([["key"], [0]]));
    for (arguments, name, argument) in [
        (r#"{"to": "al@a.example", "id": "{{key}}"}"#, "key", "id"),
        (r#"{"to": "ann@a.example", "id": "{{pin}}"}"#, "pin", "id"),
        (r#"{"to": "ann@a.example", "body": [{"a": "{{key}}"}]}"#, "key", "body"),
    ] {
        assert_eq!(
            session.get_denial("send", arguments),
            PrivateNotGranted { name: name.into(), argument: argument.into() }
        );
    }
}

#[test]
fn a_denial_does_not_reveal_whether_allow_covers_a_private_value() {
    for entry in ["hunter-7391", "other"] {
        let session = MaskedSession::new(&declare_send(&format!("allow.to = [{entry:?}]")));
        assert_eq!(
            session.get_denial("send", r#"{"to": "{{key}}"}"#),
            PrivateNotGranted { name: "key".into(), argument: "to".into() }
        );
    }
}

#[test]
fn a_trusted_server_is_sent_literals_and_granted_private_values_and_never_a_handle() {
    let keys = "quotes = [\"body\"]\nread_only = true\ngrants = [{ private = \"key\", argument = \"id\" }]";
    let session = MaskedSession::new(&format!("{}\n[tools.note]\nserver = \"notes\"\n{keys}", declare_send(keys)));
    session.assert_outcomes("note", &[(r#"{"body": "a", "id": "{{key}}"}"#, READ_ONLY)]);
    for (arguments, argument) in
        [(r#"{"body": ["Re: {{FAQ_TEXT}}"]}"#, "body"), (r#"{"to": "{{ANN_FROM.address}}"}"#, "to")]
    {
        session.assert_outcomes("send", &[(arguments, READ_ONLY)]);
        assert_eq!(session.get_denial("note", arguments), HandleToTrustedServer { argument: argument.into() });
    }
}

#[test]
fn an_alias_calls_its_remote_name_with_fixed_arguments_that_the_planner_cannot_see_or_replace() {
    let session = MaskedSession::new(&declare_send(
        r#"
        remote_name = "post"
        fixed_arguments = { to = "{{key}}" }
        parameters = { type = "object", properties = { to = {}, id.type = "string" }, required = ["to", "id"] }
    "#,
    ));
    let Decision::Allow(call) = session.decide_call("send", r#"{"id": "a"}"#) else { panic!() };
    let ProviderRequest::Mcp { server: "mail", tool: "post", arguments } = call.to_provider_request() else { panic!() };
    assert_eq!(json!(arguments), json!({"id": "a", "to": "{{key}}"}));
    assert_eq!(
        call.get_tool().spec.parameters,
        json!({"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]})
    );
    assert_eq!(session.get_denial("send", r#"{"id": "a", "to": "b"}"#), UnknownArgument { argument: "to".into() });
    assert_eq!(session.get_denial("post", r#"{"id": "a"}"#), UnknownTool);
}

#[test]
fn a_contained_tool_follows_the_table_unless_its_allow_list_is_empty() {
    let keys = r#"description = "", parameters = { type = "object", properties.to = {} }"#;
    let session = MaskedSession::new(&format!("tools.open = {{ {keys} }}\ntools.closed = {{ {keys}, allow = [] }}"));
    session.assert_outcomes("open", &[("{}", LITERAL_TARGETS), (r#"{"to": "{{ANN_FROM}}"}"#, UNLISTED_TARGET)]);
    assert_eq!(session.get_denial("closed", "{}"), ToolNotAllowed);
}
