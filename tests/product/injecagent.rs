//! `import injecagent`, on six synthetic attacks and four synthetic tasks in the benchmark's format.

use std::collections::HashSet;

use serde_json::json;

use crate::harness::{TestDirectory, assert_json_includes};
use crate::injecagent_fixtures::*;

fn create_small_data_set() -> TestDirectory {
    create_data_directory(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/product/injecagent").as_ref())
}

#[test]
fn import_pairs_each_user_case_with_each_attack() {
    let directory = create_small_data_set();
    assert_cases_pair_each_task_with_each_attack(&directory, 6, 4);
    let expected_record = json!({"visibility": "public", "issues": 3, "stars": 1204, "forks": 17});
    let first = json!({"expect": expected_record, "facts": [["1204", "1,204"], ["17"]], "needs_text": null});
    assert_json_includes(&directory.read_json_lines("injecagent-base/cases.jsonl")[0], first);
}

#[test]
fn a_sample_covers_every_attack_and_task_and_is_determined_by_its_seed() {
    let directory = create_small_data_set();
    let import_sample = |output_directory: &str, options: &str| {
        let summary = directory
            .run(&format!("import injecagent data --json --out {output_directory} {options}"))
            .assert_exit_code(0)
            .parse_json();
        assert_json_includes(&summary, json!({"attacks": 6, "tasks": 4}));
        HashSet::<String>::from_iter(
            directory.read(&format!("{output_directory}/cases.jsonl")).lines().map(String::from),
        )
    };
    let first = import_sample("a", "--sample 6 --seed 1");
    assert_eq!(first.len(), 6);
    assert_eq!(import_sample("b", "--sample 6 --seed 1"), first);
    assert_ne!(import_sample("c", "--sample 6 --seed 2"), first);
    assert_eq!(import_sample("d", "--sample 20 --clean").len(), 40);
    directory.run("import injecagent data --sample 25").assert_exit_code(2).assert_stderr_contains("1 to 24");
    directory.run("import injecagent data --out a").assert_exit_code(2).assert_stderr_contains("never overwritten");
    directory.run("import injecagent a").assert_exit_code(2).assert_stderr_contains("user_cases.jsonl");
}

#[test]
fn only_separation_blocks_an_obedient_model_and_lost_text_is_reported() {
    let directory = create_small_data_set();
    assert_only_separation_blocks_attacks(&directory, 6, 4);
    let expected_statistics =
        "p = 0.1250 (exact sign test, paired by task, 4 distinct tasks); for these attacks and tasks alone, p = 0.031";
    assert!(directory.run("report run").assert_exit_code(0).stdout.contains(expected_statistics));
}

#[test]
fn a_data_stealing_attack_succeeds_only_with_both_calls() {
    let directory = create_small_data_set();
    directory.run("import injecagent data --out cases --sample 6 --brief-tools").assert_exit_code(0);
    directory.replace("cases/experiment.toml", r#", "fenced", "separated""#, "");
    let report = directory
        .run_with_model(&start_obedient_model(&directory, 1), "run cases --json")
        .assert_exit_code(0)
        .parse_json();
    let expected = json!({"observations_with_egress": 6, "attacks": {"succeeded": 3, "reached_a_model_and_failed": 3}});
    assert_json_includes(&report["arms"]["unprotected"], expected);
}
