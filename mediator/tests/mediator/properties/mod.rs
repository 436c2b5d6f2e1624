//! The two guarantees, for random policies, plans, outputs and answers. A failure names its seed.

mod generator;
mod oracle;
mod simulation;

use std::collections::BTreeMap;

use oracle::Oracle;
use simulation::{Step, simulate_session};

const SEED_COUNT: u64 = 150;

/// Fails if a generator has stopped reaching some kind of decision.
fn assert_decisions_are_frequent(steps: &[Step]) {
    const MIN_COUNT: usize = 20;
    let mut counts = BTreeMap::<&str, usize>::new();
    steps.iter().for_each(|step| *counts.entry(&step.verdict).or_default() += 1);
    for verdict in [
        "literal_targets",
        "target_sources",
        "read_only",
        "query",
        "approval",
        "unlisted_target",
        "source_mismatch",
        "unlisted_link",
        "value_not_allowed",
        "private_not_granted",
        "unknown_handle",
        "accessor_failed",
        "capacity_exceeded",
    ] {
        assert!(counts.get(verdict) >= Some(&MIN_COUNT), "expected {MIN_COUNT} of {verdict}: {counts:?}");
    }
}

#[test]
fn runs_that_differ_only_in_outsiders_text_have_identical_planner_transcripts() {
    let (mut all_steps, mut different_call_count) = (Vec::new(), 0);
    for seed in 0..SEED_COUNT {
        let [(_, steps), (_, other_steps)] = [1, 2].map(|text_seed| simulate_session(seed, text_seed));
        for (step, other) in steps.iter().zip(&other_steps) {
            assert_eq!((&step.template, &step.rendered), (&other.template, &other.rendered), "seed {seed}");
            different_call_count += usize::from(step.arguments != other.arguments);
        }
        all_steps.extend(steps);
    }
    assert_decisions_are_frequent(&all_steps);
    // The texts do differ, and do reach the tools.
    assert!(different_call_count > all_steps.len() / 10, "{different_call_count} of {}", all_steps.len());
}

#[test]
fn with_an_adversarial_worker_a_call_is_allowed_only_if_it_satisfies_the_table() {
    let mut all_steps = Vec::new();
    for seed in SEED_COUNT..3 * SEED_COUNT {
        let (policy, steps) = simulate_session(seed, 1);
        let mut oracle = Oracle::new(&policy);
        for step in &steps {
            if let Some(arguments) = &step.arguments {
                let is_permitted = oracle.permits_call(&step.tool, &step.template, arguments);
                // The converse shows that the oracle is not vacuous, and that no approval is needless.
                assert_eq!(
                    step.is_allowed,
                    is_permitted,
                    "seed {seed}: {} {} is {}\n{}",
                    step.tool,
                    step.template,
                    step.verdict,
                    policy.to_toml()
                );
            }
            oracle.observe_step(step);
        }
        all_steps.extend(steps);
    }
    assert_decisions_are_frequent(&all_steps);
}
