//! Exhaustive and pairwise covers.

use std::collections::HashSet;

use arrowslit_schemas::contract::Contract;
use serde_json::{Value, json};

use crate::random::generate_cases;
use crate::{compile_contract, make_integer_schema, make_object_schema};

fn render_cover(contract: &Contract, limit: usize) -> Vec<Value> {
    let records = contract.cover(limit).records;
    records.iter().map(|record| contract.render_record(&contract.decode_record(record.as_bytes()).unwrap())).collect()
}

#[test]
fn a_pairwise_cover_has_every_pair_that_any_record_has() {
    let contract = compile_contract(json!({"required": ["a", "b", "list"], "properties": {
        "a": {"enum": ["w", "x", "y", "z"]},
        "b": {"anyOf": [{"type": "null"},
            make_object_schema(json!({"c": {"type": "boolean"}, "d": {"enum": [1, 2, 3]}}))]},
        "e": {"type": "boolean"},
        "list": {"type": "array", "maxItems": 2, "items": {"enum": ["p", "q"]}},
    }}));
    let collect_pairs = |records: &[Value]| {
        let mut pairs = HashSet::new();
        for record in records {
            let values = ["/a", "/b/c", "/b/d", "/e", "/list/0", "/list/1"]
                .map(|pointer| (pointer, record.pointer(pointer).cloned()));
            pairs.extend(values.iter().flat_map(|a| values.iter().map(|b| (a.clone(), b.clone()))));
        }
        pairs
    };
    let (all, small) = (render_cover(&contract, 588), render_cover(&contract, 587));
    assert_eq!(all.len(), 588);
    assert!(small.len() < 40, "{}", small.len());
    assert_eq!(collect_pairs(&small), collect_pairs(&all));
    let cover = contract.cover(587);
    assert!(!cover.exhaustive && cover.pairwise);
}

#[test]
fn a_cover_includes_the_boundary_values_of_numbers_dates_and_lengths() {
    let list = json!({"type": "array", "maxItems": 50, "items": {"type": "boolean"}});
    let contract = compile_contract(make_object_schema(
        json!({"n": make_integer_schema(-70, 999), "day": {"type": "string", "format": "date"}, "list": list}),
    ));
    let records = render_cover(&contract, 100);
    for number in [-70, -69, -1, 0, 1, 998, 999] {
        for day in ["0001-01-01", "2000-02-29", "9999-12-31"] {
            assert!(records.iter().any(|record| record["n"] == number && record["day"] == day), "{number} {day}");
        }
    }
    for length in [0, 1, 50] {
        assert!(records.iter().any(|record| record["list"].as_array().unwrap().len() == length));
    }
}

#[test]
fn above_the_pairing_limit_each_value_occurs_once_and_pairwise_is_false() {
    let large_enum = json!({"enum": (0..600).collect::<Vec<_>>()});
    let contract = compile_contract(make_object_schema(json!({"a": large_enum, "b": large_enum})));
    assert!(!contract.cover(10).pairwise);
    let records = render_cover(&contract, 10);
    assert_eq!(records.len(), 600);
    for field in ["a", "b"] {
        assert_eq!(records.iter().map(|record| &record[field]).collect::<HashSet<_>>().len(), 600);
    }
}

#[test]
fn every_cover_is_deterministic_and_has_distinct_records() {
    for case in generate_cases(500) {
        let records = case.contract.cover(0).records;
        assert!(
            !records.is_empty() && records.iter().all(|record| case.contract.decode_record(record.as_bytes()).is_ok())
        );
        assert_eq!(records.iter().collect::<HashSet<_>>().len(), records.len(), "{}", case.schema);
        assert_eq!(compile_contract(case.schema).cover(0).records, records);
    }
}

#[test]
fn four_times_the_fields_need_less_than_twice_the_records() {
    let [small, large] = [50, 200].map(|count| {
        let fields: Value = (0..count).map(|number| (number.to_string(), json!({"type": "boolean"}))).collect();
        compile_contract(json!({"properties": fields})).cover(0).records.len()
    });
    assert!(large < 2 * small, "{small} then {large}");
}
