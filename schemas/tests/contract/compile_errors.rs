//! Schemas that are not valid contracts, and the size limits.

use arrowslit_schemas::contract::Contract;
use serde_json::{Value, json};

use crate::{compile_contract, make_integer_schema, make_object_schema};

fn get_compile_error(schema: &Value) -> String {
    Contract::compile(schema).unwrap_err().to_string()
}

#[test]
fn an_unbounded_or_unknown_construct_is_rejected_with_its_pointer_and_help() {
    let boolean = json!({"type": "boolean"});
    for (field, cause, expected_help) in [
        (json!({"type": "string"}), " is a free string", "enum"),
        (json!({"type": "string", "maxLength": 3, "pattern": "^a+$"}), " is a free string", "x-quote"),
        (json!({"type": ["string", "null"], "format": "email"}), " is a free string", "enum"),
        (json!({"anyOf": [boolean, {"type": "string"}]}), "/anyOf/1 is a free string", "enum"),
        (json!({"type": "string", "format": "date-time"}), " is a time", "date"),
        (json!({"type": "string", "format": "date", "pattern": "^20"}), " is a date", "remove"),
        (json!({"type": "string", "x-quote": true}), " is a quote of any length", "maxLength"),
        (
            json!({"type": "string", "x-quote": true, "maxLength": 9, "format": "email"}),
            " is a quote, which",
            "pattern",
        ),
        (json!({"type": "number", "minimum": 0, "maximum": 1}), " is a float", "multipleOf"),
        (json!({"type": "integer", "minimum": 0}), " is an unbounded integer", "maximum"),
        (json!({"type": "integer", "minimum": 0, "maximum": 1e300}), " has values that exceed", "narrow"),
        (
            json!({"type": "number", "minimum": 0, "maximum": 1e14, "multipleOf": 0.01}),
            " has values that exceed",
            "narrow",
        ),
        (
            json!({"type": "number", "minimum": 0, "maximum": 1, "multipleOf": 1e-300}),
            " has values that exceed",
            "larger",
        ),
        (json!({"type": "integer", "multipleOf": 0}), "/multipleOf is not a number above 0", "make it"),
        (json!({"type": "integer", "minimum": 0, "maximun": 9}), r#" has the keyword "maximun""#, "spelling"),
        (json!({"type": "int"}), "/type is not one of", "integer"),
        (json!({"type": "array", "items": boolean}), " is an array of any length", "maxItems"),
        (json!({"type": "array", "maxItems": 2}), " allows items of any kind", "items"),
        (json!({"type": "array", "maxItems": 2, "items": boolean, "uniqueItems": true}), " has the keyword", "boolean"),
        (json!({"type": "object"}), " is an open map", "properties"),
        (json!({"properties": {}, "additionalProperties": true}), " is an open map", "false"),
        (json!({"properties": {}, "patternProperties": {".": boolean}}), " is an open map", "properties"),
        (json!({"properties": {}, "required": ["x"]}), r#"/required names "x""#, "spelling"),
        (json!({}), " allows any value", "type"),
        (json!(true), " allows any value", "type"),
        (json!({"type": "boolean", "not": {"const": true}}), r#" has the keyword "not""#, "anyOf"),
        (json!({"allOf": [boolean, boolean]}), "/allOf does not hold one schema", "merge"),
        (json!({"$ref": "#"}), " is recursive", "maxItems"),
        (json!({"$ref": "other.json#/a"}), " refers to", "$defs"),
        (json!({"$ref": "#/$defs/Gone"}), " refers to", "$defs"),
        (json!({"enum": []}), " allows no value", "list a value"),
        (make_integer_schema(2, 1), " allows no value", "widen"),
        (
            json!({"anyOf": [make_integer_schema(0, 5), make_integer_schema(5, 9)]}),
            "/anyOf has alternatives that overlap",
            "disjoint",
        ),
        (
            json!({"type": ["string", "integer"], "minimum": 0, "maximum": 1, "maxLength": 1, "x-quote": true}),
            " has alt",
            "quote",
        ),
    ] {
        let message = get_compile_error(&make_object_schema(json!({"a/b": field})));
        let (first, help) = message.split_once("\nhelp: ").unwrap();
        assert!(first.starts_with(&format!("/properties/a~1b{cause}")) && help.contains(expected_help), "{message}");
    }
}

#[test]
fn ranges_with_steps_of_different_sizes_are_compared_in_one_unit() {
    let make_decimal_schema =
        |minimum, maximum| json!({"type": "number", "minimum": minimum, "maximum": maximum, "multipleOf": 0.1});
    let compile_union_with_5_to_9 =
        |other: Value| Contract::compile(&json!({"anyOf": [make_integer_schema(5, 9), other]}));
    for disjoint in [make_decimal_schema(0.5, 4.9), make_decimal_schema(5.1, 5.9), make_decimal_schema(9.1, 90.0)] {
        assert!(compile_union_with_5_to_9(disjoint.clone()).is_ok(), "{disjoint}");
    }
    for overlapping in [make_decimal_schema(4.9, 5.0), make_decimal_schema(9.0, 9.1)] {
        assert!(compile_union_with_5_to_9(overlapping).unwrap_err().cause.contains("overlap"));
    }
}

#[test]
fn sibling_keywords_of_a_reference_union_or_enum_apply() {
    for (schema, count) in [
        (json!({"$ref": "#/$defs/a%20b", "maximum": 3, "$defs": {"a b": make_integer_schema(0, 9)}}), 4_u32),
        (json!({"allOf": [make_integer_schema(0, 9)], "minimum": 8, "title": "x", "x-note": 1}), 2),
        (json!({"anyOf": [{"type": "integer"}, {"type": "null"}], "minimum": 1, "maximum": 2}), 3),
        (json!({"type": "integer", "enum": [1, 1.0, 2, 9, "a", null], "maximum": 5}), 2),
        (json!({"anyOf": [{"const": 3}, make_integer_schema(0, 5), {"enum": [5, 6]}]}), 7),
        (json!({"type": "array", "items": [{"type": "boolean"}], "additionalItems": false}), 3),
    ] {
        assert_eq!(compile_contract(schema.clone()).count_records(), count.into(), "{schema}");
    }
}

#[test]
fn each_limit_accepts_its_maximum_and_rejects_a_larger_value() {
    let make_nested_schema =
        |depth| (1..depth).fold(json!({"type": "null"}), |inner, _| make_object_schema(json!({"a": inner})));
    let make_array_schema = |length: u64| json!({"type": "array", "maxItems": length, "items": {"type": "boolean"}});
    let make_quote_schema = |length| json!({"type": "string", "maxLength": length, "x-quote": true});
    let make_described_schema = |bytes| json!({"type": "null", "description": "x".repeat(bytes)});
    let make_union_schema =
        |count| json!({"anyOf": (0..count).map(|index| make_integer_schema(index, index)).collect::<Vec<_>>()});
    for (at_limit, over_limit, limit) in [
        (make_nested_schema(32), make_nested_schema(33), "32 schemas"),
        (make_array_schema(19_999), make_array_schema(20_000), "20000 values"),
        (make_array_schema(0), make_array_schema(u64::MAX), "20000 values"),
        (make_quote_schema(100_000), make_quote_schema(100_001), "100000 quoted"),
        (make_described_schema(1 << 20), make_described_schema((1 << 20) + 1), "1 MiB"),
        (make_union_schema(512), make_union_schema(513), "512 alternatives"),
    ] {
        compile_contract(at_limit);
        assert!(get_compile_error(&over_limit).contains(&format!("limit of {limit}")), "{limit}");
    }
}

#[test]
fn exponentially_expanding_references_are_rejected() {
    let make_exponential_schema = |levels: u32| {
        let mut schema = json!({"$ref": format!("#/$defs/{levels}"), "$defs": {"0": {"type": "boolean"}}});
        for level in 1..=levels {
            let fields = (0..10).map(|index| (index.to_string(), json!({"$ref": format!("#/$defs/{}", level - 1)})));
            schema["$defs"][level.to_string()] = make_object_schema(fields.collect());
        }
        schema
    };
    assert_eq!(compile_contract(make_exponential_schema(2)).count_bits(), 100.0);
    assert!(get_compile_error(&make_exponential_schema(14)).contains("limit of 20000 values"));
}

#[test]
fn quote_lengths_whose_sum_overflows_are_rejected() {
    let quote = json!({"type": "string", "maxLength": u64::MAX, "x-quote": true});
    let union = json!({"type": ["string", "array"], "maxLength": u64::MAX, "x-quote": true, "maxItems": 1,
        "items": {"type": "string", "maxLength": 5, "x-quote": true}});
    for schema in [make_object_schema(json!({"a": quote, "b": quote})), union] {
        assert!(get_compile_error(&schema).contains("quoted characters"));
    }
}

#[test]
fn a_file_may_have_a_bom_and_crlf_but_no_repeated_key() {
    assert_eq!(Contract::parse("\u{feff}{\r\n\"type\": \"boolean\"\r\n}\r\n").unwrap().count_bits(), 1.0);
    let message = Contract::parse(r#"{"type": "boolean", "type": "string"}"#).unwrap_err().to_string();
    assert!(message.starts_with(r#"the contract is not valid JSON: duplicate key "type" at line 1"#), "{message}");
    assert!(Contract::parse(&" ".repeat(2 << 20)).unwrap_err().to_string().contains("limit of 1 MiB"));
}
