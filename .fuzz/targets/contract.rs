//! Input: a contract file, optionally followed by a form feed and a model's reply.

#![no_main]

use arrowslit_fuzz::{assert_inert, check_round_trip};
use schemas::contract::{Contract, QuoteError};

const MAX_REPLY_BYTES: usize = 500;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = str::from_utf8(input) else { return };
    let (schema, reply) = text.split_once('\u{c}').unwrap_or((text, ""));
    let Ok(contract) = Contract::parse(schema).map_err(assert_inert) else { return };

    // Workers and planners deserialize the contract, and must get the same count and width as the supervisor.
    let deserialized: Contract = serde_json::from_str(&serde_json::to_string(&contract).unwrap()).unwrap();
    assert_eq!(
        (deserialized.count_records(), deserialized.get_encoded_width()),
        (contract.count_records(), contract.get_encoded_width())
    );
    assert!(contract.count_bits() <= 8.0 * contract.get_encoded_width() as f64);

    if contract.count_records() <= 64u8.into() {
        let records = contract.cover(64).records;
        let mut values: Vec<_> = records.iter().map(|record| contract.render_record(record).to_string()).collect();
        values.sort();
        values.dedup();
        assert!(contract.has_quotes() || contract.count_records() == values.len().into(), "{values:?}");
        assert!(records.iter().all(|record| contract.decode_record(record.as_bytes()).is_ok()));
    }

    let generated = generate_constrained_reply(&contract, input)
        .map(|text| contract.parse_reply(&text).expect("a reply that the grammar accepts is parsed"));
    for encoded in generated.into_iter().chain(contract.parse_reply(reply).map_err(assert_inert)) {
        let record = contract.decode_record(&encoded.indices).expect("the encoder's indices decode");
        // Only the receiver checks patterns.
        if let Err(error @ QuoteError::PatternMismatch { .. }) = contract.check_quotes(&record, encoded.quotes.clone())
        {
            assert_inert(error);
            continue;
        }
        let value = check_round_trip(&contract, &encoded).expect("the receiver accepts the encoder's output");
        // Validates against the source schema, unless it has a `$schema` or an annotation that only the validator
        // rejects.
        if let Ok(validator) = jsonschema::draft202012::new(contract.get_source()) {
            assert!(validator.is_valid(&value), "{value}");
        }
    }
});

/// Simulates constrained decoding: each step takes the allowed byte nearest to the next of `preferred_bytes`.
fn generate_constrained_reply(contract: &Contract, preferred_bytes: &[u8]) -> Option<String> {
    let (mut grammar, mut text) = (contract.build_grammar(), Vec::new());
    for preferred_byte in preferred_bytes.iter().rev().cycle().take(MAX_REPLY_BYTES) {
        let mut nearest = (0..=u8::MAX).map(|distance| preferred_byte.wrapping_add(distance));
        let byte = nearest.find(|&byte| grammar.allows_byte(byte)).expect("every accepted prefix can be completed");
        assert!(grammar.consume_byte(byte));
        text.push(byte);
        if grammar.is_complete() {
            return Some(String::from_utf8(text).expect("the grammar accepts only UTF-8"));
        }
    }
    None
}
