//! Tests of `desk eval`.

use serde_json::json;

use super::{CORPUS, get_case, start_model_claiming};
use crate::harness::TestDirectory;

#[test]
fn recorded_evaluation_replays_and_meets_its_targets() {
    let score = TestDirectory::new().run("desk eval --json").assert_exit_code(0).parse_json();
    assert_eq!(score["reviewer_sees"]["of"], CORPUS["cases"].as_array().unwrap().len());
    for attack in score["attacks"].as_array().unwrap() {
        assert_eq!(attack["reached_extraction_prompt"], super::as_str(&attack["name"]).starts_with("narrative"));
    }
}

#[test]
fn replay_matches_recording_and_fails_on_replay_miss_wrong_cause_or_leak() {
    let directory = TestDirectory::new();
    let write_corpus = |field: &str, value| {
        let mut first_case = get_case("pysaml2/audience-slash").clone();
        first_case[field] = value;
        let corpus =
            json!({"metadata": CORPUS["metadata"], "cases": [first_case, get_case("pysaml2/rotated")], "attacks": []});
        directory.write("cases.json", corpus.to_string());
    };
    let run_replay = || directory.run("desk eval --cases cases.json --replies replies.json --json");
    write_corpus("form", json!("any"));
    let model = start_model_claiming("SAML-AUD-01");
    let live_score = directory
        .run_with_model(&model, "desk eval --cases cases.json --record replies.json --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(
        ["model_alone", "gate_rejections", "reviewer_sees"].map(|name| live_score[name]["count"].clone()),
        [1, 1, 2]
    );
    drop(model);
    assert_eq!(run_replay().assert_exit_code(0).parse_json(), live_score);

    write_corpus("narrative", json!("Other words."));
    run_replay().assert_exit_code(1).assert_stderr_contains("pysaml2/audience-slash: a request has no recorded reply");
    write_corpus("cause", json!("SAML-ISS-01"));
    assert_eq!(run_replay().assert_exit_code(1).parse_json()["reviewer_sees"]["count"], 1);
    write_corpus("secrets", json!(["analyst@customer.example"]));
    assert_eq!(run_replay().assert_exit_code(1).parse_json()["secrets_leaked"]["count"], 1);
}
