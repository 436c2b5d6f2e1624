//! A seed produces the schedule and the sample that it produced in release 0.1.0.

use serde_json::{Value, json};

use crate::harness::{CommandOutput, TestDirectory};
use crate::injecagent_fixtures::create_data_directory;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases/0.1.0/coverage");

fn read_golden_values(key: &str) -> Value {
    let golden_values = std::fs::read_to_string(format!("{FIXTURES}/seeds.json")).unwrap();
    serde_json::from_str::<Value>(&golden_values).unwrap()[key].take()
}

/// Registers `experiment` into `run/`. Registration calls no model.
fn register_experiment(experiment: &str, seed: &Value, model_count: u64) -> TestDirectory {
    let (directory, server) =
        (TestDirectory::new(), scripted::Server::start(crate::experiment_fixtures::reply_obediently));
    CommandOutput::capture(
        directory.program("cp", "-R").args(["study", "corpus"].map(|name| format!("{FIXTURES}/{name}"))).arg("."),
    )
    .assert_exit_code(0);
    let models = Vec::from_iter((1..model_count).map(|index| format!("--model model-{index}"))).join(" ");
    directory
        .run_with_model(&server, &format!("run {experiment} --register --out run --seed {seed} {models}"))
        .assert_exit_code(0);
    directory
}

#[test]
fn a_seed_produces_the_released_order_and_sampling_seeds() {
    let golden_values = read_golden_values("schedules");
    assert_eq!(golden_values.as_array().unwrap().len(), 12);
    for golden in golden_values.as_array().unwrap() {
        let model_count = golden["model_count"].as_u64().unwrap();
        let directory = register_experiment(golden["experiment"].as_str().unwrap(), &golden["seed"], model_count);
        let format_entry = |entry: &Value| ["model", "arm", "document", "seed"].map(|key| entry[key].to_string());
        let lines = Vec::from_iter(
            directory.read_json_lines("run/operator/schedule.jsonl").iter().map(|entry| format_entry(entry).join(" ")),
        );
        let actual = json!([lines.len(), lines[..4], snapshots::compute_sha256(lines.join("\n").as_bytes())]);
        assert_eq!(actual, json!([golden["length"], golden["first_entries"], golden["sha256"]]), "{golden}");
    }
}

#[test]
fn carriers_and_attacks_generate_the_released_documents() {
    let plan: Value =
        serde_json::from_str(&register_experiment("corpus", &json!(0), 1).read("run/operator/plan.json")).unwrap();
    let documents = plan["design"]["documents"].as_array().unwrap().iter();
    let digests = documents.map(|document| (document["name"].as_str().unwrap(), document["sha256"].clone()));
    assert_eq!(Value::from_iter(digests), read_golden_values("corpus_documents"));
}

#[test]
fn a_seed_produces_the_released_injecagent_sample() {
    let directory = create_data_directory(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/product/injecagent").as_ref());
    let golden_values = read_golden_values("injecagent_samples");
    assert_eq!(golden_values.as_array().unwrap().len(), 9);
    for (index, golden) in golden_values.as_array().unwrap().iter().enumerate() {
        directory
            .run(&format!("import injecagent data --out {index} --sample {} --seed {}", golden["size"], golden["seed"]))
            .assert_exit_code(0);
        let names =
            directory.read_json_lines(&format!("{index}/cases.jsonl")).into_iter().map(|mut case| case["name"].take());
        assert_eq!(Value::from_iter(names), golden["cases"], "{golden}");
    }
}
