//! What a worker is given, and the provenance of its answer.

use arrowslit_mediator::{Query, ToolOutput};
use policy::HandleLookup;
use schemas::UntrustedText;
use schemas::audit::Derivation::{Generated, Quoted};
use schemas::contract::Contract;
use schemas::query::{QueryAnswers, WorkerAnswer};
use serde_json::{Value, json};

use crate::session::{Session, encode_answer, get_tag, to_query};

const POLICY: &str = r#"
    tools.list = { output_format = "lines", item_path = "/*" }
    tools.read = {}
    tools.send = { quotes = ["body"], target_sources.to = ["query"] }
"#;

/// A session with the handles of two items.
fn create_session() -> (Session, Value, Value) {
    let mut session = Session::new(POLICY);
    let lines = session.call_tool("list", json!({}), "Pay DE89 3704\nBob <bob@b.example>")["result"].take();
    (session, lines[0].clone(), lines[1].clone())
}

fn create_quote_schema() -> Value {
    json!({"type": "string", "x-quote": true})
}

#[test]
fn a_plan_gives_each_worker_its_own_inputs_after_their_accessors() {
    let (mut session, ann, _) = create_session();
    let long = session.call_tool("read", json!({}), "a".repeat(UntrustedText::MAX_BYTES + 1))["result"].take();
    let file = session.call_tool("read", json!({}), "%PDF-")["result"].take();
    let query = session.expect_query(&json!({"for_each": [ann, long, file], "question": "From {{h:k7qx:1.address}}?"}));
    let plan = json!(to_query(&query).build_plan(&session.store));
    let expected_inputs = json!([
        {"label": ann, "content": {"Text": "Pay DE89 3704"}},
        {"label": long, "content": "TooLong"},
        {"label": file, "content": {"File": "JVBERi0="}},
        {"label": "{{h:k7qx:1.address}}", "content": {"Text": "bob@b.example"}},
    ]);
    assert_eq!([&plan["inputs"], &plan["jobs"]], [&expected_inputs, &json!([[0, 3], [1, 3], [2, 3]])]);
}

#[test]
fn a_quote_that_occurs_within_one_input_is_quoted_and_has_the_sources_of_all() {
    let (mut session, ann, bob) = create_session();
    for text in ["DE893704", "bob@b.example"] {
        let quote = session.run_query(&[&ann, &bob], create_quote_schema(), json!(text));
        let handle = session.get_handle(&quote);
        assert_eq!(
            (handle.text, handle.derivation, handle.path, handle.charged_sources.len()),
            (text, Quoted, None, 2)
        );
        assert_eq!(
            (session.get_items(&quote), session.get_verdict("send", json!({"to": quote}))),
            ([0, 1].into(), "target_sources".into())
        );
    }
}

#[test]
fn a_quote_that_occurs_in_no_single_input_is_dropped_and_reported() {
    let (mut session, ann, bob) = create_session();
    let schema = json!({"type": "object", "properties": {"a": create_quote_schema(), "b": create_quote_schema()}});
    for text in ["eve@e.example", "de89", "3704 Bob"] {
        let record = session.run_query(&[&ann, &bob], schema.clone(), json!({"a": text, "b": "Pay"}));
        assert_eq!(session.reveal_handles(&record.to_string()), r#"{"a":null,"b":"<Pay>"}"#);
        assert_eq!(session.dropped_quotes, ["/a"]);
        let dropped_slot = get_tag().to_placeholder(session.store.count_handles() - 2).to_string();
        assert_eq!(session.get_verdict("send", json!({"body": dropped_slot})), "unknown_handle");
    }
}

#[test]
fn a_dropped_quote_has_no_value_if_the_operators_contract_does_not_allow_null() {
    let (mut session, ..) = create_session();
    let contract = Contract::parse(r#"{"type": "string", "x-quote": true, "maxLength": 9}"#).unwrap();
    let query = Query {
        question: "",
        contract: &contract,
        reply_contract: &contract,
        inputs: &[get_tag().to_placeholder(0)],
        jobs: &[vec![0]],
    };
    for (text, expected) in [("Pay", Some("Pay")), ("Refund", None)] {
        let answers =
            QueryAnswers { answers: vec![Some(encode_answer(&contract, &json!(text)))], parsed_files: Vec::new() };
        let record = query.store_answers(&mut session.store, answers).records.remove(0).unwrap();
        assert_eq!(session.store.get_handle(record.first_quote_index).map(|handle| handle.text), expected);
    }
}

#[test]
fn a_plain_string_is_generated_and_so_is_a_quote_that_only_a_generated_input_holds() {
    let (mut session, ann, _) = create_session();
    let copy = session.run_query(&[&ann], json!("string"), json!("Pay"));
    let draft = session.run_query(&[&ann], json!("string"), json!("Pay eve@e.example"));
    let [invented, original] =
        ["eve@e.example", "Pay"].map(|text| session.run_query(&[&draft, &ann], create_quote_schema(), json!(text)));
    let derivations = [&copy, &draft, &invented, &original].map(|handle| session.get_handle(handle).derivation);
    assert_eq!(derivations, [Generated, Generated, Generated, Quoted]);
    assert_eq!(session.get_verdict("send", json!({"to": invented})), "unlisted_target");
}

#[test]
fn a_quote_of_a_file_must_occur_in_its_parsed_text() {
    let (mut session, ..) = create_session();
    let call = session.expect_call("read", &json!({}));
    let file: Value = session.add_output(&call, &ToolOutput::from_body("%PDF-")).unwrap().parse().unwrap();
    for (text, expected) in [("INV-7", r#"{"record":"<INV-7>"}"#), ("JVBERi0", r#"{"record":null}"#)] {
        let query = session.expect_query(&json!({"question": file["result"], "schema": create_quote_schema()}));
        let answers = vec![Some(encode_answer(&query.contract, &json!(text)))];
        let parsed_files = vec![(0, UntrustedText::from_truncated("Invoice INV-7"))];
        let rendered = session.add_answers(&query, QueryAnswers { answers, parsed_files });
        assert_eq!(session.reveal_handles(&rendered), expected);
    }
}

#[test]
fn each_worker_of_for_each_can_quote_only_its_own_item_and_a_rejection_is_null() {
    let (mut session, ann, bob) = create_session();
    let query = session.expect_query(
        &json!({"for_each": [ann, ann, bob, bob, bob, bob], "question": "", "schema": create_quote_schema()}),
    );
    let answer = Some(encode_answer(&query.contract, &json!("Bob")));
    let undecodable = Some(WorkerAnswer { indices: vec![7; 9], quotes: Vec::new() });
    // The last job has no answer at all.
    let answers = vec![answer.clone(), None, answer, undecodable, None];
    let rendered = session.add_answers(&query, QueryAnswers { answers, parsed_files: Vec::new() });
    assert_eq!(session.reveal_handles(&rendered), r#"{"records":[null,null,"<Bob>",null,null,null]}"#);
    assert_eq!(session.get_items(&rendered.parse::<Value>().unwrap()["records"][2]), [1].into());
}

#[test]
fn an_enum_of_handles_is_answered_with_the_chosen_handle() {
    let (mut session, ann, bob) = create_session();
    assert_eq!(session.run_query(&[], json!([ann, bob]), bob.clone()), bob);
    assert!([&ann, &bob].iter().all(|handle| (session.get_spent_bits(handle) - f64::log2(3.0)).abs() < 1e-9));
}

#[test]
fn only_an_answer_from_a_field_of_over_256_values_taints_an_equal_literal() {
    let create_range = |maximum| json!({"type": "integer", "minimum": 1, "maximum": maximum});
    for (schema, reply, literal, expected) in [
        (create_range(256), json!(7), json!(7), "literal_targets"),
        (create_range(257), json!(7), json!(8), "literal_targets"),
        (create_range(257), json!(7), json!("7.0"), "unlisted_target"),
        (json!({"type": "array", "items": create_range(20), "maxItems": 3}), json!([7]), json!(7), "literal_targets"),
        (
            json!({"type": "array", "items": create_range(257), "maxItems": 3}),
            json!([1, 7]),
            json!(7),
            "unlisted_target",
        ),
        (
            json!({"type": "number", "minimum": 0, "maximum": 100, "multipleOf": 0.01}),
            json!(12.5),
            json!("12.50"),
            "unlisted_target",
        ),
        (json!({"type": "string", "format": "date"}), json!("2027-01-08"), json!("2027-01-08"), "unlisted_target"),
    ] {
        let (mut session, ann, _) = create_session();
        assert_eq!(session.run_query(&[&ann], schema.clone(), reply.clone()), reply);
        assert_eq!(session.get_verdict("send", json!({"amount": literal})), expected, "{schema}");
    }
}
