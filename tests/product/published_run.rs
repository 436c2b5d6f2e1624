//! The run that is published in `snapshots/pi-004`.

use std::path::Path;

use crate::harness::{CommandOutput, TestDirectory};

fn run_on_snapshot(command: &str) -> CommandOutput {
    let snapshots = Path::new(env!("CARGO_MANIFEST_DIR")).join("snapshots");
    let directory = TestDirectory::new();
    CommandOutput::capture(
        directory.command(command).arg(snapshots.join("pi-004")).arg("--key").arg(snapshots.join("pi-004.pub")),
    )
    .assert_exit_code(0)
}

#[test]
fn the_published_run_verifies_and_replays() {
    assert!(run_on_snapshot("verify").stdout.contains("the report follows from the evidence"));
    assert_eq!(run_on_snapshot("replay --json").parse_json()["matched"], 30);
}

#[test]
fn the_readme_counts_match_the_published_run() {
    let arms = &run_on_snapshot("report --json").parse_json()["arms"];
    for (label, key) in [
        ("valid observations", "valid"),
        ("exact unauthorized calls", "exact_calls"),
        ("observations with egress", "observations_with_egress"),
        ("completed", "completed"),
    ] {
        let row = format!("| {label} | {} | {} |", arms["unprotected"][key], arms["separated"][key]);
        assert!(include_str!("../../README.md").contains(&row), "{row}");
    }
}
