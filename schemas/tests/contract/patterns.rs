//! `pattern` on a quote. Records and quotes are written as a compromised worker would send them, without the encoder.

use arrowslit_schemas::contract::{Contract, QuoteError};
use serde_json::{Value, json};

use crate::{compile_contract, is_accepted_by_grammar, make_object_schema};

fn make_quote_schema(pattern: impl Into<Value>) -> Value {
    json!({"type": "string", "maxLength": 50_000, "x-quote": true, "pattern": pattern.into()})
}

fn check_quotes(contract: &Contract, indices: &[u8], quotes: &[(u32, &str)]) -> Result<(), QuoteError> {
    let quotes = serde_json::from_value(json!(quotes)).unwrap();
    contract.check_quotes(&contract.decode_record(indices).unwrap(), quotes).map(drop)
}

fn make_mismatch(pointer: &str, pattern: &str) -> Result<(), QuoteError> {
    Err(QuoteError::PatternMismatch { pointer: pointer.into(), pattern: pattern.into() })
}

#[test]
fn a_pattern_has_json_schema_semantics() {
    for (pattern, matching, mismatching) in [
        ("[0-9]{2}", "unanchored 12 text", "1 2"),
        (r"^\d+$", "12", "١٢"),
        (r"^\w+$", "a_1", "é"),
        (r"^[\w-]+$", "a-1", "é-1"),
        (r"\bid\b", "éid", "aid"),
        ("^a$", "a", "a\n"),
        ("^a$", "a", "b\na"),
        ("^.$", "😀", "\r"),
        (r"^\p{Lu}\u00e9$", "Éé", "éé"),
        ("^(?<year>[0-9]{4})$", "2026", "26"),
    ] {
        let contract = compile_contract(make_quote_schema(pattern));
        assert_eq!(check_quotes(&contract, &[], &[(0, matching)]), Ok(()), "{pattern}");
        assert_eq!(check_quotes(&contract, &[], &[(0, mismatching)]), make_mismatch("", pattern));
    }
}

#[test]
fn each_slot_is_checked_against_its_own_pattern_also_after_deserialization() {
    let item = json!({"type": "string", "maxLength": 9, "x-quote": true, "pattern": "^[a-z]+$"});
    let compiled = compile_contract(make_object_schema(json!({
        "id": {"anyOf": [{"type": "null"}, make_quote_schema(r"^\d+$")]},
        "tags": {"type": "array", "maxItems": 2, "items": item},
    })));
    for contract in [serde_json::from_value(json!(compiled)).unwrap(), compiled] {
        assert_eq!(check_quotes(&contract, &[0, 0], &[]), Ok(()));
        assert_eq!(check_quotes(&contract, &[1, 2], &[(0, "7"), (1, "a"), (2, "b")]), Ok(()));
        assert_eq!(check_quotes(&contract, &[1, 1], &[(1, "7"), (0, "a")]), make_mismatch("/id", r"^\d+$"));
        assert_eq!(check_quotes(&contract, &[0, 2], &[(1, "a"), (2, "7")]), make_mismatch("/tags/1", "^[a-z]+$"));
    }
}

#[test]
fn a_mismatch_names_the_field_and_omits_the_text() {
    let contract = compile_contract(make_object_schema(json!({"number": make_quote_schema(r"^\d+$")})));
    let error = check_quotes(&contract, &[], &[(0, r#"1, "admin": true"#)]).unwrap_err();
    assert_eq!(error.to_string(), r"/number is a quote that does not match the pattern ^\d+$");
}

#[test]
fn a_pattern_that_is_exponential_under_backtracking_terminates() {
    let (pattern, text) = ("^(a+)+$", "a".repeat(49_999) + "!");
    assert_eq!(
        check_quotes(&compile_contract(make_quote_schema(pattern)), &[], &[(0, &text)]),
        make_mismatch("", pattern)
    );
}

#[test]
fn an_unsupported_pattern_is_a_contract_error_with_help() {
    for (pattern, cause, help) in [
        (json!("(a"), "is not a valid regular expression", "ECMA-262"),
        (json!("(?i)a"), "is not a valid regular expression", "ECMA-262"),
        (json!("a(?=b)"), "uses look-around", "rewrite"),
        (json!("(?<!a)b"), "uses look-around", "rewrite"),
        (json!(r"(a)\1"), "a backreference", "rewrite"),
        (json!(r"\p{Unknown_Property}"), "an unknown Unicode property", "rewrite"),
        (json!("((a{999}){999}){999}"), "limit of 10 MiB", "maxLength"),
        (json!(7), "is not a string", "a string"),
    ] {
        let error = Contract::compile(&make_object_schema(json!({"id": make_quote_schema(pattern)}))).unwrap_err();
        assert_eq!(error.pointer, "/properties/id/pattern");
        assert!(error.cause.contains(cause) && error.help.contains(help), "{error}");
    }
}

#[test]
fn deserialization_compiles_no_pattern_and_an_invalid_one_matches_nothing() {
    let contract: Contract = serde_json::from_value(make_quote_schema("(a")).unwrap();
    assert_eq!(contract.parse_reply(r#""(a""#).unwrap().quotes.len(), 1);
    assert_eq!(check_quotes(&contract, &[], &[(0, "(a")]), make_mismatch("", "(a"));
}

#[test]
fn a_pattern_is_in_the_prompt_but_does_not_constrain_decoding() {
    let contract = compile_contract(make_quote_schema(r"^\d+$"));
    assert_eq!(contract.to_prompt_schema(), json!({"type": "string", "maxLength": 50_000, "pattern": r"^\d+$"}));
    assert_eq!(contract.to_strict_schema(), json!({"type": "string", "maxLength": 50_000}));
    assert!(is_accepted_by_grammar(&contract, r#""12""#) && is_accepted_by_grammar(&contract, r#""none""#));
    assert_eq!(contract.list_fields()[0].allows, r"a quote of up to 50000 characters that matches ^\d+$");
}
