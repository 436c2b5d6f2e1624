//! Properties that more than one fuzzer asserts.

pub mod masked_session;

use schemas::contract::{Contract, EncodedRecord};
use serde_json::Value;

/// Asserts that `error`, which may quote its input and is printed, contains no unescaped control character.
#[track_caller]
pub fn assert_inert(error: impl ToString) {
    for line in error.to_string().split('\n') {
        assert_eq!(schemas::escape(line), line);
    }
}

/// Returns the value of `untrusted_record` if the receiver accepts it, and asserts that it is the canonical encoding.
pub fn check_round_trip(contract: &Contract, untrusted_record: &EncodedRecord) -> Option<Value> {
    let record = contract.decode_record(&untrusted_record.indices).ok()?;
    let quotes = contract.check_quotes(&record, untrusted_record.quotes.clone()).ok()?;
    let value = contract.render_record_with(&record, |slot| {
        quotes.iter().find(|quote| quote.slot == slot).expect("each slot has its quote").text.for_quote_slot().into()
    });
    let reencoded = contract.encode_record(&value).expect("a decoded record encodes");
    assert_eq!(reencoded.indices, untrusted_record.indices, "{value}");
    assert_eq!(reencoded.quotes.len(), untrusted_record.quotes.len(), "{value}");
    Some(value)
}
