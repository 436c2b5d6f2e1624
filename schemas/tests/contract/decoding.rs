//! Decoding of a worker's bytes. The bytes are literals, so that a bug shared with the encoder is detected.

use arrowslit_schemas::UntrustedText;
use arrowslit_schemas::contract::{Contract, DecodeError, QuoteError};
use serde_json::{Value, json};

use crate::{compile_contract, make_integer_schema, make_object_schema};

fn decode_to_json(contract: &Contract, bytes: &[u8]) -> Result<Value, DecodeError> {
    contract.decode_record(bytes).map(|record| contract.render_record(&record))
}

#[test]
fn an_index_is_little_endian_in_the_fewest_bytes_and_below_its_count() {
    assert_eq!(
        [0, 1, 255, 256, 65_535, 65_536].map(|last| compile_contract(make_integer_schema(0, last)).get_encoded_width()),
        [0, 1, 1, 2, 2, 3]
    );
    let contract = compile_contract(json!({"type": "integer", "minimum": -30, "maximum": 1500, "multipleOf": 3}));
    assert_eq!(decode_to_json(&contract, &[0, 0]), Ok(json!(-30)));
    assert_eq!(decode_to_json(&contract, &[254, 1]), Ok(json!(1500)));
    assert_eq!(decode_to_json(&contract, &[255, 1]), Err(DecodeError));
    assert_eq!(contract.decode_record(&[254, 1]).unwrap().as_bytes(), [254, 1]);
}

#[test]
fn a_date_is_a_day_from_year_1_to_year_9999() {
    let contract = compile_contract(json!({"type": "string", "format": "date"}));
    let decode_day = |number: u32| decode_to_json(&contract, &number.to_le_bytes()[..3]);
    assert_eq!(
        [0, 719_162, 3_652_058].map(|number| decode_day(number).unwrap()),
        ["0001-01-01", "1970-01-01", "9999-12-31"]
    );
    assert_eq!(decode_day(3_652_059), Err(DecodeError));
}

#[test]
fn choices_follow_the_contracts_order_and_zeros_pad_them() {
    let contract = compile_contract(json!({"required": ["list", "either"], "properties": {
        "maybe": {"enum": ["a", "b"]},
        "list": {"type": "array", "minItems": 1, "maxItems": 2, "prefixItems": [{"type": "boolean"}],
            "items": make_integer_schema(5, 9)},
        "either": {"anyOf": [make_integer_schema(0, 999), make_object_schema(json!({"k": {"const": 1}}))]},
    }}));
    assert_eq!(
        decode_to_json(&contract, &[1, 1, 1, 1, 4, 0, 1, 2]),
        Ok(json!({"maybe": "b", "list": [true, 9], "either": 513}))
    );
    assert_eq!(decode_to_json(&contract, &[0, 0, 0, 1, 0, 0, 0, 0]), Ok(json!({"list": [false], "either": {"k": 1}})));
    for (offset, byte) in [(0, 2), (1, 2), (2, 2), (3, 2), (4, 1), (7, 1)] {
        let mut bytes = [0, 0, 0, 1, 0, 0, 0, 0];
        bytes[offset] = byte;
        assert_eq!(contract.decode_record(&bytes), Err(DecodeError), "{bytes:?}");
    }
}

#[test]
fn the_validator_rejects_no_number_that_the_contract_holds() {
    for schema in [
        json!({"type": "integer", "minimum": i64::MIN, "maximum": u64::MAX, "multipleOf": 7}),
        json!({"type": "number", "minimum": -1e13, "maximum": 1e13, "multipleOf": 0.07}),
        json!({"type": "number", "minimum": -1, "maximum": 1, "multipleOf": 3e-15}),
        json!({"type": "number", "minimum": 0, "maximum": 1e14, "multipleOf": 2.5}),
    ] {
        let contract = compile_contract(schema);
        let last = u128::try_from(contract.count_records()).unwrap() - 1;
        for index in (0..=200).map(|part| last * part / 200) {
            let bytes = &index.to_le_bytes()[..contract.get_encoded_width()];
            let value = decode_to_json(&contract, bytes).unwrap_or_else(|_| panic!("{index} in {contract:?}"));
            assert_eq!(contract.encode_record(&value).unwrap().indices, bytes);
        }
    }
}

#[test]
fn the_schema_of_a_record_is_closed_and_has_slots_for_quotes() {
    let contract = compile_contract(json!({"required": ["n"], "properties": {
        "n": {"type": "integer", "minimum": 0, "maximum": 9, "multipleOf": 3},
        "q": {"type": "array", "minItems": 1, "maxItems": 2, "items": {"type": "string", "maxLength": 4, "x-quote": true}},
    }}));
    let expected = json!({"type": "object", "required": ["n"], "additionalProperties": false, "properties": {
        "n": {"type": "integer", "minimum": 0, "maximum": 9, "multipleOf": 3},
        "q": {"type": "array", "minItems": 1, "maxItems": 2, "items": {"type": "integer", "minimum": 0}},
    }});
    assert_eq!(contract.to_record_schema(), expected);
}

#[test]
fn quotes_are_accepted_in_any_order_and_rejected_below_min_length() {
    let quote = json!({"type": "string", "minLength": 2, "maxLength": 3, "x-quote": true});
    let contract =
        compile_contract(make_object_schema(json!({"a": quote, "b": make_object_schema(json!({"~": quote}))})));
    let record = contract.decode_record(&[]).unwrap();
    let check_quotes = |quotes: [(u32, &str); 2]| {
        let quotes = quotes.map(|(slot, text)| (slot, UntrustedText::try_from(text.to_owned()).unwrap()));
        let checked = contract.check_quotes(&record, quotes.into())?;
        Ok(Vec::from_iter(checked.iter().map(|quote| format!("{} {}", quote.pointer, quote.text.for_quote_slot()))))
    };
    assert!(contract.has_quotes());
    assert_eq!(check_quotes([(1, "two"), (0, "on")]).unwrap(), ["/a on", "/b/~0 two"]);
    assert_eq!(check_quotes([(1, "two"), (0, "é")]), Err(QuoteError::Length { pointer: "/a".into(), min: 2, max: 3 }));
}
