//! The automaton for constrained decoding.

use serde_json::json;

use crate::random::{create_rng, generate_random_text};
use crate::{compile_contract, is_accepted_by_grammar, make_integer_schema, make_object_schema, round_trip_reply};

#[test]
fn everything_up_to_the_next_choice_is_forced() {
    let contract = compile_contract(make_object_schema(
        json!({"state": {"enum": ["open", "opaque", "shut"]}, "n": make_integer_schema(0, 12)}),
    ));
    let mut grammar = contract.build_grammar();
    for (forced, chosen) in [(r#"{"state": ""#, b'o'), ("p", b'e'), (r#"n", "n": "#, b'1'), ("", b'2')] {
        assert_eq!(grammar.get_forced_bytes(), forced.as_bytes());
        assert!(forced.bytes().chain([chosen]).all(|byte| grammar.consume_byte(byte)));
    }
    assert_eq!((grammar.get_forced_bytes(), grammar.is_complete()), (b"}".to_vec(), false));
    assert!(grammar.consume_byte(b'}') && grammar.is_complete() && !grammar.consume_byte(b' '));
}

#[test]
fn a_decimal_may_have_two_fraction_digits() {
    let contract = compile_contract(json!({"type": "number", "minimum": -1, "maximum": 20, "multipleOf": 0.5}));
    for (text, value) in [("12.50", 12.5), ("12.5", 12.5), ("12.00", 12.0), ("12", 12.0), ("-0.50", -0.5)] {
        assert!(is_accepted_by_grammar(&contract, text), "{text}");
        assert_eq!(round_trip_reply(&contract, text), value);
    }
    for text in ["12.", "12.51", "12.500", "012", ".5", "-0", "-0.0", "20.5", "-1.5", "1e1"] {
        assert!(!is_accepted_by_grammar(&contract, text), "{text}");
    }
}

#[test]
fn the_grammar_and_the_encoder_accept_the_same_dates() {
    let contract = compile_contract(json!({"type": "string", "format": "date"}));
    for (year, day_count) in [(0, 0), (1, 365), (1900, 365), (2000, 366), (2024, 366), (9999, 365)] {
        let texts = (0..20).flat_map(|month| (0..40).map(move |day| format!("\"{year:04}-{month:02}-{day:02}\"")));
        let accepted = texts.filter(|text| {
            assert_eq!(is_accepted_by_grammar(&contract, text), contract.parse_reply(text).is_ok(), "{text}");
            is_accepted_by_grammar(&contract, text) && round_trip_reply(&contract, text) == text.trim_matches('"')
        });
        assert_eq!(accepted.count(), day_count, "{year}");
    }
}

#[test]
fn a_quote_is_limited_in_characters_and_is_always_utf8() {
    let contract = compile_contract(json!({"type": "string", "minLength": 1, "maxLength": 3, "x-quote": true}));
    for text in [r#""é😀€""#, r#""\"\n\u001f""#, r#""a""#] {
        assert!(is_accepted_by_grammar(&contract, text) && contract.parse_reply(text).is_ok(), "{text}");
    }
    for text in [&b"\"\""[..], b"\"abcd\"", b"\"\n\"", b"\"\xc3\"", b"\"\xed\xa0\x80\"", br#""\ud800""#, br#""\q""#] {
        assert!(!is_accepted_by_grammar(&contract, text), "{text:?}");
    }
}

#[test]
fn every_prefix_of_wide_ranges_dates_and_quotes_can_be_completed() {
    let contract = compile_contract(make_object_schema(json!({
        "wide": {"type": "integer", "minimum": i64::MIN, "maximum": u64::MAX},
        "sparse": {"type": "integer", "minimum": 95, "maximum": 100_000, "multipleOf": 977},
        "money": {"type": "number", "minimum": -1e13, "maximum": 1e13, "multipleOf": 0.01},
        "fine": {"type": "number", "minimum": 0, "maximum": 1, "multipleOf": 3e-15},
        "day": {"type": "string", "format": "date"},
        "words": {"type": "string", "minLength": 2, "maxLength": 9, "x-quote": true},
    })));
    let mut rng = create_rng(3);
    for _ in 0..100 {
        let text = generate_random_text(contract.build_grammar(), &mut rng);
        let mut expected: serde_json::Value = text.parse().unwrap();
        expected["words"] = json!(0);
        assert!(
            contract.score_record(&expected, &round_trip_reply(&contract, &text)).iter().all(|(_, matches)| *matches),
            "{text}"
        );
    }
}
