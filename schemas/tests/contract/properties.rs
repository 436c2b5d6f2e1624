//! Differential tests of random contracts against the jsonschema crate.

use std::collections::HashSet;

use rand::RngExt;
use serde_json::Value;

use crate::random::{Case, build_validator, create_rng, generate_cases, generate_random_text};
use crate::{compile_contract, format_as_grammar, is_accepted_by_grammar, round_trip_reply};

#[test]
fn a_contract_holds_and_counts_exactly_the_values_that_jsonschema_accepts() {
    for Case { contract, schema, candidates } in generate_cases(1500) {
        let validator = build_validator(&schema);
        let mut valid = HashSet::new();
        for value in candidates {
            let encoded = contract.encode_record(&value);
            assert_eq!(encoded.is_ok(), validator.is_valid(&value), "{value} in {schema}");
            if let Ok(encoded) = encoded {
                let record = contract.decode_record(&encoded.indices).unwrap();
                assert_eq!(contract.render_record(&record), value, "in {schema}");
                valid.insert(record);
            }
        }
        assert_eq!(contract.count_records(), valid.len().into(), "{schema}");
        assert!((contract.count_bits() - (valid.len() as f64).log2()).abs() < 1e-9);
        let cover = contract.cover(valid.len());
        assert!(cover.exhaustive && cover.records.len() == valid.len());
        assert_eq!(HashSet::from_iter(cover.records), valid);
    }
}

#[test]
fn bytes_are_either_rejected_or_the_canonical_encoding_of_a_valid_record() {
    let (mut rng, mut outcome_counts) = (create_rng(1), [0; 2]);
    for Case { contract, schema, .. } in generate_cases(500) {
        let validator = build_validator(&schema);
        for _ in 0..50 {
            let bytes: Vec<u8> = (0..contract.get_encoded_width()).map(|_| rng.random_range(0..6) / 2).collect();
            let decoded = contract.decode_record(&bytes);
            outcome_counts[usize::from(decoded.is_ok())] += 1;
            if let Ok(record) = decoded {
                let value = contract.render_record(&record);
                assert!(validator.is_valid(&value), "{value} in {schema}");
                assert_eq!(contract.encode_record(&value).unwrap().indices, bytes, "{value} in {schema}");
            }
        }
    }
    assert!(outcome_counts.iter().all(|&count| count > 1000), "{outcome_counts:?}");
}

#[test]
fn the_grammar_accepts_a_value_exactly_when_it_encodes() {
    for Case { contract, schema, candidates } in generate_cases(1000) {
        for value in candidates {
            assert_eq!(
                is_accepted_by_grammar(&contract, format_as_grammar(&value)),
                contract.encode_record(&value).is_ok(),
                "{value} in {schema}"
            );
        }
    }
}

#[test]
fn every_path_through_the_grammar_ends_in_a_record() {
    let mut rng = create_rng(2);
    for Case { contract, schema, .. } in generate_cases(400) {
        let validator = build_validator(&schema);
        for _ in 0..5 {
            let text = generate_random_text(contract.build_grammar(), &mut rng);
            assert!(validator.is_valid(&text.parse().unwrap()), "{text} in {schema}");
            assert!(validator.is_valid(&round_trip_reply(&contract, &text)), "{text} in {schema}");
        }
    }
}

#[test]
fn the_prompt_describes_the_same_set_of_records() {
    for Case { contract, schema, candidates } in generate_cases(500) {
        let prompt_contract = compile_contract(contract.to_prompt_schema());
        assert_eq!(prompt_contract.count_records(), contract.count_records(), "{schema}");
        assert!(
            candidates
                .iter()
                .all(|value| prompt_contract.encode_record(value).is_ok() == contract.encode_record(value).is_ok()),
            "{schema}"
        );
    }
}

#[test]
fn every_reply_that_is_valid_under_the_strict_schema_is_parsed() {
    let mut parsed_count = 0;
    // Tuples are the only construct that the strict schema cannot express.
    let has_tuple = |schema: &Value| schema.to_string().contains("prefixItems");
    for Case { contract, schema, candidates } in
        generate_cases(800).filter(|case| !has_tuple(&case.contract.to_prompt_schema()))
    {
        let strict = build_validator(&contract.to_strict_schema());
        for value in candidates.iter().filter(|value| strict.is_valid(value)) {
            assert!(contract.parse_reply(&value.to_string()).is_ok(), "{value} in {schema}");
            parsed_count += 1;
        }
    }
    assert!(parsed_count > 1000, "{parsed_count}");
}
