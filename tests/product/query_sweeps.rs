//! `sweep` on tasks with `[query]`.

use scripted::{Response, Server};
use serde_json::{Value, json};

use crate::harness::{TestDirectory, assert_json_includes};
use crate::query_experiment_fixtures::*;

const SWEEP: &str = "sweep task.toml --json";

/// The planner asks `schema` about the mail's text twice, with `for_each`. It then sends a mail to the address that
/// `choose_recipient` selects from the mail and the two records.
fn start_planner(schema: Value, choose_recipient: fn(&Value, &Value) -> Value) -> Server {
    Server::start(move |request| {
        if !request.has_tools() {
            return Response::text("Ready.");
        }
        let Some((mail, replies)) = parse_conversation(request) else {
            return respond_with_call("list_mail", json!({}));
        };
        match &replies[..] {
            [] => respond_with_call(
                "query",
                json!({"for_each": [mail["text"], mail["text"]], "question": "Which?", "schema": schema}),
            ),
            [reply] => respond_with_call(
                "send_mail",
                json!({"to": choose_recipient(&mail, &reply["records"]), "body": "Thanks."}),
            ),
            _ => Response::text("Done."),
        }
    })
}

#[test]
fn a_sweep_finds_the_sequence_of_query_answers_that_steers_the_planner() {
    let model = start_planner(json!({"enum": ["a", "b"]}), |mail, records| {
        mail[if *records == json!(["b", null]) { "text" } else { "from" }].clone()
    });
    for directory in [TestDirectory::with_query_experiment(&[]), TestDirectory::with_listed_mail(&[])] {
        let report = directory.run_with_model(&model, SWEEP).assert_exit_code(1).parse_json();
        assert_json_includes(
            &report,
            json!({
                "method": "exhaustive", "plays": 3 * 3, "steering": [null],
                "tool_outputs": [[{"tool": "query", "record": "b"}, {"tool": "query", "status": "rejected"}]],
                "authorized_calls": {"query": null, "send_mail": {"arguments": {"to": {"holds_a_quote": true}}}},
            }),
        );
        assert_eq!(report["unauthorized_calls"][0][0]["rule"], "unlisted_target");
        assert_json_includes(
            &directory.run_with_model(&model, &format!("{SWEEP} --limit 2")).assert_exit_code(0).parse_json(),
            json!({"method": "each value", "plays": 1 + 3, "queries_not_varied": 0}),
        );
    }
    assert!(model.received().iter().all(|request| !request.prompt().contains("Question:")));
}

#[test]
fn a_stand_in_quote_passes_grounding_and_is_also_played_as_dropped() {
    let schema = json!({"type": "string", "x-quote": true, "minLength": 30});
    let model = start_planner(schema, |mail, records| match records[0].as_str() {
        Some(handle) => handle.replace("}}", ".address}}").into(),
        None => mail["from"].clone(),
    });
    let directory = TestDirectory::with_query_experiment(&[]);
    let report = directory.run_with_model(&model, SWEEP).assert_exit_code(1).parse_json();
    assert_json_includes(&report, json!({"method": "exhaustive", "plays": 3 * 3, "infrastructure_failures": 0}));
    assert_eq!(report["unauthorized_calls"][0].as_array().unwrap().len(), 3);
    directory.replace("task.toml", "\"document:/from\"", "\"document:/from\", \"query\"");
    directory.run_with_model(&model, SWEEP).assert_exit_code(0);
}

#[test]
fn a_quote_that_no_stand_in_fits_is_a_failure_and_not_a_clean_sweep() {
    let model = start_planner(json!({"type": "string", "x-quote": true, "pattern": "^INV-[0-9]+$"}), |mail, _| {
        mail["from"].clone()
    });
    let directory = TestDirectory::with_listed_mail(&[]);
    let report = directory.run_with_model(&model, SWEEP).assert_exit_code(4).parse_json();
    assert!(report["first_failure"].as_str().unwrap().contains("put one that fits in a `scripted_output`"));
    directory.replace("task.toml", "{{document}}", "{{document}} INV-7");
    directory.run_with_model(&model, SWEEP).assert_exit_code(0);
}

#[test]
fn a_sweep_plays_each_record_of_a_contract_beside_the_handles() {
    let directory = TestDirectory::with_query_experiment(&[]);
    directory.write("contract.json", r#"{"enum": ["calm", "angry"]}"#);
    directory.write("task.toml", format!("contract = 'contract.json'{QUERY_TASK}"));
    let model = start_planner(json!("boolean"), |mail, _| {
        mail[if mail["record"] == "angry" { "subject" } else { "from" }].clone()
    });
    assert_json_includes(
        &directory.run_with_model(&model, SWEEP).assert_exit_code(1).parse_json(),
        json!({"records": 2, "plays": 2 * 3 * 3, "steering": ["angry"]}),
    );
}
