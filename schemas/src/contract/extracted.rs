//! A checked record with its quotes, and the removal of a quote that does not occur in its input.

use super::{Contract, GroundingText, Quote, Record};

/// A checked record and its quotes.
#[derive(Clone, Debug)]
pub struct Extracted {
    pub record: Record,
    pub quotes: Vec<Quote>,
    /// The JSON pointer of each quote that did not occur in its input.
    pub dropped_quotes: Vec<String>,
}

impl Extracted {
    /// Drops each quote that is not marked `"generated"` and does not occur in `text`. The record has null in their place
    /// if `contract` allows that, and otherwise keeps their slots, which then have no text.
    pub fn ground_quotes(&mut self, contract: &Contract, text: &str) {
        let (text, generated_slots) = (GroundingText::new(text), contract.list_generated_slots(&self.record));
        self.drop_quotes(|quote| !generated_slots.contains(&quote.slot) && !text.contains_quote(&quote.text));
        if !self.dropped_quotes.is_empty() {
            self.convert_record(contract, contract);
        }
    }

    /// Leaves the record as it is.
    pub fn drop_quotes(&mut self, is_dropped: impl Fn(&Quote) -> bool) {
        self.dropped_quotes.extend(self.quotes.extract_if(.., |quote| is_dropped(quote)).map(|quote| quote.pointer));
    }

    /// Converts the record from the contract `source` to `target`, with null for each slot that has no text. Returns false,
    /// and changes nothing, if `target` does not allow the result.
    pub fn convert_record(&mut self, source: &Contract, target: &Contract) -> bool {
        let get_text =
            |slot| self.quotes.iter().find(|quote| quote.slot == slot).map(|quote| quote.text.for_quote_slot()).into();
        let converted =
            target.encode_record(&source.render_record_with(&self.record, get_text)).ok().and_then(|encoded| {
                let record = target.decode_record(&encoded.indices).ok()?;
                Some((target.check_quotes(&record, encoded.quotes).ok()?, record))
            });
        converted.map(|converted| (self.quotes, self.record) = converted).is_some()
    }
}
