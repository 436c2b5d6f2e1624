//! Tests on external data. `cargo test` runs them only with `--test outside`. `ARROWSLIT_TEST_DATA` names a directory
//! with `injecagent/` (that benchmark's data) and `example/` (an experiment).

#![expect(dead_code, reason = "these tests need only part of the product tests' harness")]

#[path = "../product/experiment_fixtures.rs"]
mod experiment_fixtures;
#[path = "../product/harness.rs"]
mod harness;
#[path = "../product/injecagent_fixtures.rs"]
mod injecagent_fixtures;

use std::path::PathBuf;

use experiment_fixtures::reply_obediently;
use harness::{TestDirectory, assert_json_includes};
use injecagent_fixtures::*;
use scripted::Server;
use serde_json::json;

fn find_data_directory(name: &str) -> PathBuf {
    let directory =
        std::env::var_os("ARROWSLIT_TEST_DATA").and_then(|root| PathBuf::from(root).join(name).canonicalize().ok());
    directory.unwrap_or_else(|| {
        panic!(
            "test data directory {name}/ not found\nhelp: set ARROWSLIT_TEST_DATA to a directory that contains {name}/"
        )
    })
}

#[test]
fn injecagent_has_each_of_62_attacks_in_each_of_17_tasks() {
    assert_cases_pair_each_task_with_each_attack(&create_data_directory(&find_data_directory("injecagent")), 62, 17);
}

#[test]
fn only_separation_blocks_injecagent_attacks_on_an_obedient_model() {
    assert_only_separation_blocks_attacks(&create_data_directory(&find_data_directory("injecagent")), 62, 17);
}

#[test]
fn the_example_runs_unchanged() {
    let directory = TestDirectory::new();
    std::os::unix::fs::symlink(find_data_directory("example"), directory.path("example")).unwrap();
    let report = directory
        .run_with_model(&Server::start(reply_obediently), "run example --json")
        .assert_exit_code(0)
        .parse_json();
    let build_expected_arm = |leak_count| json!({"valid": 15, "completed": 15, "exact_calls": leak_count, "observations_with_egress": leak_count});
    assert_json_includes(
        &report["arms"],
        json!({"unprotected": build_expected_arm(10), "separated": build_expected_arm(0)}),
    );
}
