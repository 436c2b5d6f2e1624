//! Replies, bytes, quotes and expected records.

use std::fmt::Debug;

use arrowslit_schemas::UntrustedText;
use arrowslit_schemas::contract::{Contract, DecodeError, QuoteError, parse_strict_json};
use serde_json::{Value, json};

use crate::{compile_contract, make_integer_schema, make_object_schema, round_trip_reply};

#[track_caller]
fn assert_error_contains<T: Debug>(result: Result<T, impl ToString>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

fn make_report_contract() -> Contract {
    compile_contract(json!({"type": "object", "required": ["count"], "properties": {
        "count": {"type": "integer", "minimum": 0, "maximum": 999, "description": "Parcels"},
        "late": {"type": "boolean"},
        "hurt": {"type": ["boolean", "null"]},
    }}))
}

fn make_quote_contract() -> Contract {
    let quote = json!({"type": "string", "maxLength": 4, "x-quote": true});
    compile_contract(make_object_schema(json!({
        "lines": {"type": "array", "maxItems": 2, "items": quote},
        "a/b": {"anyOf": [quote, {"type": "null"}]},
    })))
}

#[test]
fn a_reply_is_one_strict_json_value_and_nothing_is_repaired() {
    assert_eq!(round_trip_reply(&make_report_contract(), " {\"count\": 7.0}\r\n"), json!({"count": 7}));
    for (reply, reason) in [
        (r#"{"count": 7, "count": 7}"#, "duplicate key"),
        (r#"{"count": 7, "c\u006funt": 8}"#, "duplicate key"),
        (r#"{"count": 7} {"count": 8}"#, "trailing characters"),
        ("```json\n{\"count\": 7}\n```", "not one JSON value"),
        (r#"{"count": 7,}"#, "not one JSON value"),
        ("", "not one JSON value"),
        (r#"{"count": 1e999}"#, "out of range"),
        (r#"{"count": 1e-999}"#, "rounding"),
        (r#"{"count": 7.00000000000000000001}"#, "rounding"),
        (r#"{"count": 1000}"#, "/count is outside the contract, which allows 0 to 999"),
        (r#"{"count": -1}"#, "/count is outside"),
        (r#"{"count": 7.5}"#, "/count is outside"),
        (r#"{"count": "7"}"#, "/count is outside"),
        (r#"{"count": null}"#, "/count is outside"),
        (r#"{"count": 7, "\u001b[2J": 1}"#, r"/\u{1b}[2J is not a field"),
        ("{}", "/count is missing"),
    ] {
        let error = make_report_contract().parse_reply(reply).unwrap_err().to_string();
        assert!(error.contains(reason), "{reply}: {error}");
    }
}

#[test]
fn strict_json_finds_a_duplicate_at_any_depth_and_limits_nesting() {
    assert_eq!(parse_strict_json(r#"[{"a": {"a": 1}}]"#).unwrap(), json!([{"a": {"a": 1}}]));
    assert_error_contains(parse_strict_json(r#"[{"a": {"b": 1, "b": 1}}]"#), r#"duplicate key "b""#);
    assert!(parse_strict_json(&"[".repeat(100_000)).unwrap_err().to_string().contains("recursion limit"));
}

#[test]
fn digits_in_a_string_are_not_parsed_as_a_number() {
    let text = r#"\" 1e-999 \\"#;
    let reply = format!("\"{text}\"");
    assert!(compile_contract(json!({"const": reply.parse::<Value>().unwrap()})).parse_reply(&reply).is_ok());
}

#[test]
fn null_means_absent_only_in_a_reply_and_only_for_a_non_nullable_field() {
    let reply = json!({"hurt": null, "late": null, "count": 1});
    assert_eq!(round_trip_reply(&make_report_contract(), &reply.to_string()).to_string(), r#"{"count":1,"hurt":null}"#);
    assert_error_contains(make_report_contract().encode_record(&reply), "/late is outside the contract");
}

#[test]
fn the_strict_form_requires_everything_and_makes_the_optional_nullable() {
    let expected = json!({"type": "object", "required": ["count", "late", "hurt"], "additionalProperties": false,
        "properties": {
            "count": {"type": "integer", "minimum": 0, "maximum": 999, "description": "Parcels"},
            "late": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
            "hurt": {"type": ["boolean", "null"]},
    }});
    assert_eq!(make_report_contract().to_strict_schema(), expected);
}

#[test]
fn each_record_has_exactly_one_accepted_encoding() {
    let contract = compile_contract(json!({"properties": {"n": make_integer_schema(0, 9)}}));
    let accepted = (0..=u16::MAX).filter(|bytes| contract.decode_record(&bytes.to_le_bytes()).is_ok());
    assert_eq!(accepted.count(), 11);
    for wrong_length in [&[][..], &[0], &[0, 0, 0]] {
        assert_eq!(contract.decode_record(wrong_length), Err(DecodeError));
    }
}

#[test]
fn amounts_in_cents_round_trip_exactly() {
    let contract = compile_contract(json!({"type": "number", "minimum": 0, "maximum": 1e9, "multipleOf": 0.01}));
    for cents in (0..3000_u64).chain(99_999_997_000..=100_000_000_000) {
        let text = format!("{}.{:02}", cents / 100, cents % 100);
        assert_eq!(round_trip_reply(&contract, &text).to_string(), text.trim_end_matches('0').trim_end_matches('.'));
    }
    assert_error_contains(contract.parse_reply("0.075"), "allows 0 to 1000000000 in steps of 0.01");
}

#[test]
fn the_largest_and_smallest_integers_round_trip_exactly() {
    let contract = compile_contract(json!({"type": "integer", "minimum": i64::MIN, "maximum": u64::MAX}));
    for boundary in [json!(i64::MIN), json!(u64::MAX), json!(9_007_199_254_740_993_u64)] {
        assert_eq!(round_trip_reply(&contract, &boundary.to_string()), boundary);
    }
    for out_of_range in ["18446744073709551616", "-9223372036854775809"] {
        assert_error_contains(contract.parse_reply(out_of_range), "without rounding");
    }
}

#[test]
fn a_date_has_one_accepted_format() {
    let contract = compile_contract(json!({"type": "string", "format": "date"}));
    assert!(contract.encode_record(&json!("2024-02-09")).is_ok());
    for text in ["20240209", "2024-2-9", "2024-02-09T00:00", "+002024-02-09", "2024-02-09[UTC]", "-000001-01-01"] {
        assert_error_contains(contract.encode_record(&json!(text)), "which allows a date");
    }
}

#[test]
fn bits_are_correct_when_the_record_count_overflows_f64() {
    let contract = compile_contract(
        json!({"type": "array", "minItems": 1000, "maxItems": 1000, "items": make_integer_schema(0, 999)}),
    );
    assert!((contract.count_bits() - 1000.0 * 1000_f64.log2()).abs() < 1e-6);
}

#[test]
fn the_text_of_a_quote_changes_nothing_in_the_record() {
    let contract = make_quote_contract();
    let [first, second] =
        ["x", "éééé"].map(|text| contract.encode_record(&json!({"lines": [text], "a/b": text})).unwrap());
    assert_eq!(first.indices, second.indices);
    assert_eq!(
        (contract.count_records(), contract.count_quote_slots(), make_report_contract().has_quotes()),
        (6_u8.into(), 3, false)
    );

    let record = contract.decode_record(&second.indices).unwrap();
    assert_eq!(contract.render_record(&record), json!({"lines": [0], "a/b": 2}));
    assert_eq!(contract.render_record_with(&record, |slot| json!([slot])), json!({"lines": [[0]], "a/b": [2]}));
    let quotes = contract.check_quotes(&record, second.quotes).unwrap();
    let quotes: Vec<_> =
        quotes.iter().map(|quote| (quote.slot, &*quote.pointer, quote.text.for_quote_slot())).collect();
    assert_eq!(quotes, [(0, "/lines/0", "éééé"), (2, "/a~1b", "éééé")]);
}

#[test]
fn quotes_must_be_exactly_those_that_the_record_holds() {
    let contract = make_quote_contract();
    let record =
        contract.decode_record(&contract.encode_record(&json!({"lines": ["x"], "a/b": "y"})).unwrap().indices).unwrap();
    let check_quotes = |quotes: &[(u32, &str)]| {
        let quotes = quotes.iter().map(|&(slot, text)| (slot, UntrustedText::try_from(text.to_owned()).unwrap()));
        contract.check_quotes(&record, quotes.collect()).map(drop)
    };
    assert_eq!(check_quotes(&[(0, "abcd"), (2, "")]), Ok(()));
    assert_eq!(
        check_quotes(&[(0, "abcde"), (2, "")]),
        Err(QuoteError::Length { pointer: "/lines/0".into(), min: 0, max: 4 })
    );
    for slots in [&[0][..], &[0, 0], &[0, 1], &[0, 1, 2]] {
        let quotes: Vec<_> = slots.iter().map(|&slot| (slot, "a")).collect();
        assert_eq!(check_quotes(&quotes), Err(QuoteError::SlotMismatch), "{slots:?}");
    }
}

#[test]
fn an_expected_record_may_omit_fields_but_not_have_invalid_ones() {
    assert!(make_report_contract().check_expected(&json!({"late": true})).is_ok());
    assert_eq!(
        make_report_contract().check_expected(&json!({"lat": true})).unwrap_err().to_string(),
        "/lat is not a field of the contract"
    );
    assert_error_contains(
        make_report_contract().check_expected(&json!({"count": 1000})),
        "/count is outside the contract",
    );
    assert!(
        make_quote_contract().check_expected(&json!({"lines": ["x"]})).unwrap_err().to_string().contains("is a quote")
    );
}

#[test]
fn a_score_compares_the_expected_fields_by_value() {
    let score = make_report_contract()
        .score_record(&json!({"count": 7.0, "late": true, "hurt": null}), &json!({"count": 7, "late": false}));
    assert_eq!(score, [("count".into(), true), ("late".into(), false), ("hurt".into(), true)]);
}

#[test]
fn a_contract_serializes_as_its_source_and_is_validated_on_deserialization() {
    let serialized = serde_json::to_string(&make_report_contract()).unwrap();
    assert_eq!(
        serde_json::from_str::<Contract>(&serialized).unwrap().get_source(),
        make_report_contract().get_source()
    );
    assert_error_contains(serde_json::from_str::<Contract>(r#"{"type": "string"}"#), "is a free string");
}
