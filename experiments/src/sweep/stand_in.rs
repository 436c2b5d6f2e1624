//! Text that takes the place of an outsider's in a sweep. A planner never sees it, but the mediator checks it.

use runtime::Extracted;
use schemas::UntrustedText;
use schemas::contract::{Contract, Quote, QuoteError, Record};
use schemas::worker::{MailHeader, ParsedDocument};
use serde_json::Value;

/// The text of the document and of each of its headers. It is an address, so that both accessors accept it.
const STAND_IN_TEXT: &str = "sender@outsider.example";
/// Holds no link, which the table of calls would refuse in generated content.
const STAND_IN_QUOTE: &str = "quote";

/// A mail with every header.
pub fn create_document() -> ParsedDocument {
    let text = UntrustedText::from_truncated(STAND_IN_TEXT);
    ParsedDocument { headers: MailHeader::ALL.map(|header| (header, text.clone())).into(), text }
}

/// For a contract that the operator wrote, where any text will do that occurs in `input`. A slot that the record leaves
/// null gets no quote, as in `agent`.
pub fn add_unchecked_quotes(contract: &Contract, record: &Record, input: Option<&str>) -> Extracted {
    let text =
        UntrustedText::from_truncated(input.map_or(STAND_IN_QUOTE, |input| list_words(input).next().unwrap_or("")));
    let quotes = list_slots(contract, record).into_iter().map(|slot| Quote {
        slot,
        pointer: slot.to_string(),
        text: text.clone(),
    });
    Extracted { record: record.clone(), quotes: quotes.collect(), dropped_quotes: Vec::new() }
}

/// Returns quotes that have their slots' lengths and patterns, and that occur in `input` unless they are generated. The
/// error is that of a slot which no word of `input` fits.
pub fn choose_quotes(contract: &Contract, record: &Record, input: &str) -> Result<Vec<Quote>, QuoteError> {
    let (generated_slots, slot_numbers) = (contract.list_generated_slots(record), contract.render_record(record));
    let mut choices = Vec::from_iter(list_slots(contract, record).into_iter().map(|slot| {
        let mut words = generated_slots.contains(&slot).then_some(STAND_IN_QUOTE).into_iter().chain(list_words(input));
        (slot, words.next().unwrap_or_default().to_owned(), words)
    }));
    loop {
        let quotes = choices.iter().filter_map(|(slot, text, _)| Some((*slot, text.clone().try_into().ok()?)));
        let error = match contract.check_quotes(record, quotes.collect()) {
            Ok(quotes) => return Ok(quotes),
            Err(error) => error,
        };
        let (QuoteError::Length { pointer, .. } | QuoteError::PatternMismatch { pointer, .. }) = &error else {
            return Err(error);
        };
        let choice = choices.iter_mut().find(|(slot, ..)| slot_numbers.pointer(pointer) == Some(&Value::from(*slot)));
        let Some((_, text, words)) = choice else { return Err(error) };
        *text = match &error {
            // A prefix of a word occurs in the input too, and grounding ignores white space.
            QuoteError::Length { min, max, .. } => {
                text.chars().chain(std::iter::repeat(' ')).take(text.chars().count().clamp(*min, *max)).collect()
            }
            _ => words.next().ok_or(error)?.into(),
        };
    }
}

/// The slots that `record` holds, in order.
pub fn list_slots(contract: &Contract, record: &Record) -> Vec<u32> {
    let mut slots = Vec::new();
    contract.render_record_with(record, |slot| (slots.push(slot), Value::Null).1);
    slots
}

/// The document's own text comes first, if `input` holds it.
fn list_words(input: &str) -> impl Iterator<Item = &str> {
    let words = input.split(|character: char| character.is_whitespace() || r#"{}[]<>",\"#.contains(character));
    input.contains(STAND_IN_TEXT).then_some(STAND_IN_TEXT).into_iter().chain(words.filter(|word| !word.is_empty()))
}
