//! The authorization of `query`: its workers, its schema, its charges and its limits.

use arrowslit_policy::Denial::*;
use arrowslit_policy::{AuthorizedQuery, Decision, Denial, MAX_FAN_OUT, MAX_QUERY_INPUTS, Source};
use serde_json::{Value, json};

use crate::masked_fixture::*;

/// `members` are those of the arguments' JSON object.
fn authorize_query(session: &MaskedSession, members: &str) -> Result<AuthorizedQuery, Denial> {
    let question = if members.contains("\"question\"") { "" } else { r#""question": "Why?", "# };
    match session.decide_call("query", &format!("{{{question}{members}}}")) {
        Decision::RunQuery(query) => Ok(query),
        Decision::Deny(_, denial) => Err(denial),
        _ => panic!("{members} is not a query"),
    }
}

fn authorize_schema(schema: &str) -> Result<AuthorizedQuery, Denial> {
    authorize_query(&MaskedSession::new(""), &format!(r#""handles": "h:k7qx:0", "schema": {schema}"#))
}

#[test]
fn handles_share_one_worker_and_each_of_for_each_has_its_own() {
    let session = MaskedSession::new("");
    let cases: [(&str, bool, &[&str]); 9] = [
        (r#""handles": ["{{ANN_BODY}}", "{{BOB_BODY}}", "{{ANN_BODY}}"]"#, false, &["{{ANN_BODY}}{{BOB_BODY}}"]),
        (r#""handles": "{{ANN_FROM.address}}", "for_each": []"#, false, &["{{ANN_FROM.address}}"]),
        (r#""handles": ["h:k7qx:3", "{ h:k7qx:0 }"], "for_each": null"#, false, &["{{ANN_BODY}}{{ANN_FROM}}"]),
        (
            r#""for_each": ["{{ANN_BODY}}", "{{BOB_BODY}}", "{{ANN_BODY}}"], "handles": []"#,
            true,
            &["{{ANN_BODY}}", "{{BOB_BODY}}", "{{ANN_BODY}}"],
        ),
        (r#""for_each": "{{ANN_BODY}}""#, true, &["{{ANN_BODY}}"]),
        (r#""for_each": []"#, true, &[]),
        // A handle in the question or the schema is an input of every worker.
        (r#""question": "Is {{ANN_BODY}} polite?""#, false, &["{{ANN_BODY}}"]),
        (
            r#""for_each": ["{{ANN_BODY}}", "{{BOB_BODY}}"], "question": "Like {{ANN_BODY}}?""#,
            true,
            &["{{ANN_BODY}}", "{{BOB_BODY}}{{ANN_BODY}}"],
        ),
        (
            r#""handles": ["{{ANN_BODY}}"], "schema": {"enum": ["{{BOB_ID}}", "none"], "description": "{{FAQ_TEXT}}"}"#,
            false,
            &["{{ANN_BODY}}{{BOB_ID}}{{FAQ_TEXT}}"],
        ),
    ];
    for (members, is_for_each, expected_jobs) in cases {
        let query = authorize_query(&session, members).unwrap();
        let jobs = Vec::from_iter(
            query.jobs.iter().map(|job| String::from_iter(job.iter().map(|index| query.inputs[*index].to_string()))),
        );
        assert_eq!(
            (query.is_for_each, jobs),
            (is_for_each, expected_jobs.iter().map(|job| expand_names(job)).collect()),
            "{members}"
        );
    }
}

#[test]
fn each_invalid_query_has_its_own_denial() {
    let session = MaskedSession::new("");
    let create_unknown = |placeholder: &str| UnknownHandle { placeholder: placeholder.into() };
    let private = PrivateNotGranted { name: "key".into(), argument: "query".into() };
    for (members, expected) in [
        (
            r#""handle": "{{ANN_BODY}}""#,
            InvalidQuery { problem: "its only arguments are `handles`, `for_each`, `question` and `schema`" },
        ),
        (r#""question": 1"#, InvalidQuery { problem: "`question` is not a string" }),
        (
            r#""handles": "{{ANN_BODY}}", "for_each": "{{BOB_BODY}}""#,
            InvalidQuery { problem: "it has both `handles` and `for_each`" },
        ),
        (r#""handles": []"#, InvalidQuery { problem: "it names no handle" }),
        (r#""handles": [], "handles": []"#, MalformedArguments),
        (r#""handles": [7]"#, MalformedHandle),
        (r#""handles": ["the first mail"]"#, MalformedHandle),
        (r#""question": "Is {{h:k7qx:03}} polite?""#, MalformedHandle),
        (r#""schema": ["h:k7qx:3"]"#, MalformedHandle),
        (r#""handles": ["{{h:abcd:0}}"]"#, create_unknown("{{h:abcd:0}}")),
        (r#""for_each": [], "question": "{{h:k7qx:99}}""#, create_unknown("{{h:k7qx:99}}")),
        (r#""handles": ["{{quote:0}}"]"#, create_unknown("{{quote:0}}")),
        (r#""handles": ["{{kye}}"]"#, create_unknown("{{kye}}")),
        (r#""handles": ["{{h:k7qx:3.address}}"]"#, AccessorFailed { placeholder: "{{h:k7qx:3.address}}".into() }),
        (r#""for_each": ["{{key}}"]"#, private.clone()),
        (r#""question": "Is it {{key}}?""#, private.clone()),
        (r#""schema": ["{{key}}"]"#, private),
    ] {
        assert_eq!(authorize_query(&session, members).err(), Some(expected), "{members}");
    }
    for schema in [r#""integer""#, r#""text""#, r#"{"type": "object"}"#, r#"{"type": "string", "pattern": "("}"#, "7"] {
        assert!(matches!(authorize_schema(schema), Err(InvalidSchema { .. })), "{schema}");
    }
}

#[test]
fn a_query_counts_against_max_calls() {
    let mut session = MaskedSession::new("max_calls = 1");
    session.assert_outcomes("query", &[(r#"{"question": "{{ANN_BODY}}"}"#, Outcome::Queried)]);
    session.0.request_count = 1;
    assert_eq!(session.get_denial("query", r#"{"question": "{{ANN_BODY}}"}"#), CallLimit { max_calls: 1 });
}

#[test]
fn a_plain_string_is_generated_and_a_quote_may_be_null_in_the_reply() {
    let expand = |schema: &str| {
        let schema = schema
            .replace("STRING", r#"{"type": "string"}"#)
            .replace("GENERATED", r#"{"type": "string", "x-quote": "generated", "maxLength": 2000}"#);
        schema.parse::<Value>().unwrap()
    };
    for (schema, contract, reply_contract) in [
        ("null", "GENERATED", None),
        (r#""string""#, "GENERATED", None),
        (r#""{\"type\": \"boolean\"}""#, r#"{"type": "boolean"}"#, None),
        (r#"["a", 1]"#, r#"{"enum": ["a", 1]}"#, None),
        (r#"{"type": "string", "format": "date"}"#, r#"{"type": "string", "format": "date"}"#, None),
        (r#"{"type": "string", "const": "a"}"#, r#"{"type": "string", "const": "a"}"#, None),
        (r#"{"type": "string", "enum": ["a"]}"#, r#"{"type": "string", "enum": ["a"]}"#, None),
        (
            r#"{"type": ["string", "null"], "maxLength": 9}"#,
            r#"{"type": ["string", "null"], "x-quote": "generated", "maxLength": 9}"#,
            None,
        ),
        (r#"{"type": ["boolean", "null"]}"#, r#"{"type": ["boolean", "null"]}"#, None),
        (r#"{"anyOf": [STRING, {"type": "null"}]}"#, r#"{"anyOf": [GENERATED, {"type": "null"}]}"#, None),
        (
            r#"{"type": "array", "items": STRING, "maxItems": 2}"#,
            r#"{"type": "array", "items": GENERATED, "maxItems": 2}"#,
            None,
        ),
        (
            r#"{"type": "object", "properties": {"a": STRING}}"#,
            r#"{"type": "object", "properties": {"a": GENERATED}}"#,
            None,
        ),
        (
            r##"{"$ref": "#/$defs/a", "$defs": {"a": STRING}}"##,
            r##"{"$ref": "#/$defs/a", "$defs": {"a": GENERATED}}"##,
            None,
        ),
        (
            r#"{"type": "string", "x-quote": true, "format": "email"}"#,
            r#"{"type": "string", "x-quote": true, "maxLength": 300}"#,
            Some(r#"{"type": ["string", "null"], "x-quote": true, "maxLength": 300}"#),
        ),
    ] {
        let query = authorize_schema(&expand(schema).to_string()).unwrap();
        assert_eq!(
            [query.contract.get_source(), query.reply_contract.get_source()],
            [&expand(contract), &expand(reply_contract.unwrap_or(contract))],
            "{schema}"
        );
    }
}

#[test]
fn a_query_costs_log2_of_its_outcomes_with_a_rejection_and_a_dropped_quote() {
    for (schema, outcome_count) in [
        (r#""string""#, 2.0),
        (r#""boolean""#, 3.0),
        (r#"{"type": "string", "x-quote": true}"#, 3.0),
        (r#"{"type": "integer", "minimum": 1, "maximum": 1023}"#, 1024.0),
    ] {
        let bits = authorize_schema(schema).unwrap().bits;
        assert!((bits - f64::log2(outcome_count)).abs() < 1e-12, "{schema}: {bits}");
    }
}

#[test]
fn each_worker_is_charged_once_to_each_account_that_it_reads() {
    let session = MaskedSession::new("");
    let cases: [(&str, &[(Source, f64)]); 6] = [
        (
            r#""handles": ["{{ANN_BODY}}", "{{ANN_FROM}}", "{{ANN_COPY_BODY}}", "{{FAQ_TEXT}}"]"#,
            &[(ANN, 2.0), (FAQ, 2.0)],
        ),
        (
            r#""for_each": ["{{ANN_BODY}}", "{{ANN_BODY}}", "{{ANN_COPY_BODY}}", "{{BOB_BODY}}"]"#,
            &[(ANN, 6.0), (BOB, 2.0)],
        ),
        (
            r#""for_each": ["{{ANN_BODY}}", "{{BOB_BODY}}"], "question": "{{FAQ_TEXT}}""#,
            &[(ANN, 2.0), (BOB, 2.0), (FAQ, 4.0)],
        ),
        // An answer is charged to all its sources, and an output only to its own item.
        (r#""handles": ["{{ANN_BOB_QUOTE}}"]"#, &[(ANN, 2.0), (BOB, 2.0)]),
        (r#""handles": ["{{BOB_ECHO}}"]"#, &[(BOB, 2.0)]),
        (r#""for_each": []"#, &[]),
    ];
    for (members, expected) in cases {
        let charges = authorize_query(&session, &format!(r#"{members}, "schema": [1, 2, 3]"#)).unwrap().charges;
        let charges = Vec::from_iter(charges.into_iter().map(|(account, bits)| (account, (bits * 1e6).round() / 1e6)));
        assert_eq!(charges, Vec::from_iter(expected.iter().map(|(source, bits)| (source.account, *bits))), "{members}");
    }
}

#[test]
fn a_query_is_denied_if_any_item_would_exceed_its_capacity() {
    for (policy, capacity_bits) in [("", 128.0), ("query.capacity_bits = 4", 4.0)] {
        let mut session = MaskedSession::new(policy);
        let mut decide = |spent_bits, handles: &str| {
            session.0.handles.spent_bits = vec![(BOB.account, spent_bits)];
            authorize_query(&session, &format!(r#""for_each": {handles}"#)).err()
        };
        let both = r#"["{{ANN_BODY}}", "{{BOB_BODY}}", "{{FAQ_TEXT}}"]"#;
        assert_eq!(decide(capacity_bits - 1.0, both), None);
        // A rounding error is not an excess.
        assert_eq!(decide(capacity_bits - 1.0 + 1e-12, both), None);
        assert_eq!(
            decide(capacity_bits - 0.5, both),
            Some(CapacityExceeded { needed_bits: capacity_bits + 0.5, capacity_bits })
        );
        assert_eq!(decide(capacity_bits, r#"["{{ANN_BODY}}"]"#), None);
    }
}

#[test]
fn a_query_past_the_limit_on_fan_out_or_on_inputs_is_denied() {
    let session = MaskedSession::new("query.capacity_bits = 1e9");
    let decide = |count, shared_count| {
        let question = String::from_iter((1..=shared_count).map(|index| format!("{{{{h:k7qx:{index}}}}}")));
        let arguments = json!({"for_each": vec!["h:k7qx:0"; count], "question": question});
        match session.0.decide_call("query", arguments) {
            Decision::RunQuery(query) => Ok(query.jobs.len()),
            Decision::Deny(_, denial) => Err(denial),
            _ => panic!(),
        }
    };
    assert_eq!(decide(MAX_FAN_OUT, 4), Ok(MAX_FAN_OUT));
    assert_eq!(decide(MAX_FAN_OUT + 1, 0), Err(TooManyInputs { count: MAX_FAN_OUT + 1, limit: MAX_FAN_OUT }));
    assert_eq!(decide(2_501, 19), Err(TooManyInputs { count: 50_020, limit: MAX_QUERY_INPUTS }));
}
