//! The only place that holds the values behind a session's placeholders, with their provenance.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use indexmap::IndexSet;
use policy::{Handle, HandleLookup, Source, ValueKind};
use schemas::audit::{Derivation, HandleRecord, LogEvent};
use schemas::contract::Quote;
use schemas::placeholder::{Placeholder, SessionTag};

use crate::items::ItemTable;
use crate::private_values::PrivateValues;

pub const MAX_HANDLE_COUNT: usize = 4_000_000;
pub const MAX_STORE_BYTES: usize = 1 << 30;
/// Keeps each line of the log short.
const RECORDS_PER_EVENT: usize = 1000;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the session has reached its limit of {MAX_HANDLE_COUNT} handles or {} MiB", MAX_STORE_BYTES >> 20)]
pub struct StoreFull;

/// One session's handles. Values and sources lie in two arenas, so that a handle costs 24 bytes besides its value.
pub struct HandleStore {
    private_values: Arc<PrivateValues>,
    tag: Option<SessionTag>,
    text: String,
    entries: Vec<Entry>,
    sources: Vec<Source>,
    paths: IndexSet<String>,
    /// By comparison key.
    answers: HashMap<String, Vec<SourceList>>,
    /// Indices into `paths`, by comparison key.
    unmasked_paths: HashMap<String, Vec<u32>>,
    /// The size of the three collections above.
    index_byte_count: usize,
    logged_handle_count: usize,
    pub(crate) items: ItemTable,
}

struct Entry {
    /// The value starts at the previous entry's `text_end`.
    text_end: u32,
    /// `None` for a quote's slot that its record does not fill.
    kind: Option<ValueKind>,
    derivation: Derivation,
    is_answer: bool,
    sources: SourceList,
    path: Option<u32>,
}

/// A range of the store's sources.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct SourceList {
    start: u32,
    end: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Provenance {
    pub derivation: Derivation,
    /// The first is the value's own item, unless it is an answer.
    pub sources: SourceList,
    /// From [`HandleStore::intern_path`].
    pub path: Option<u32>,
}

/// The store's size before an output was added.
pub(crate) struct Checkpoint([usize; 3]);

impl HandleStore {
    pub fn new(private_values: Arc<PrivateValues>, tag: Option<SessionTag>) -> Self {
        let (text, entries, sources, paths, answers, unmasked_paths, items) = Default::default();
        Self {
            private_values,
            tag,
            text,
            entries,
            sources,
            paths,
            answers,
            unmasked_paths,
            items,
            index_byte_count: 0,
            logged_handle_count: 0,
        }
    }

    pub fn count_handles(&self) -> u32 {
        self.entries.len() as u32
    }

    /// `charges` are bits, by account.
    pub fn charge_accounts(&mut self, charges: &BTreeMap<u32, f64>) {
        self.items.charge_accounts(charges);
    }

    pub(crate) fn check_room(&self, handle_count: usize, byte_count: usize) -> Result<(), StoreFull> {
        let used_bytes =
            self.text.len() + size_of_val(&self.sources[..]) + self.index_byte_count + self.items.count_id_bytes();
        (self.entries.len() + handle_count <= MAX_HANDLE_COUNT && used_bytes + byte_count <= MAX_STORE_BYTES)
            .ok_or(StoreFull)
    }

    pub(crate) fn add_sources(&mut self, sources: impl IntoIterator<Item = Source>) -> SourceList {
        let start = self.sources.len() as u32;
        self.sources.extend(sources);
        SourceList { start, end: self.sources.len() as u32 }
    }

    pub(crate) fn intern_path(&mut self, path: String) -> u32 {
        let length = path.len();
        let (index, is_new) = self.paths.insert_full(path);
        self.index_byte_count += if is_new { length } else { 0 };
        index as u32
    }

    /// Returns the new handle's index.
    pub(crate) fn add_value(&mut self, text: &str, kind: ValueKind, provenance: Provenance) -> Result<u32, StoreFull> {
        self.check_room(1, text.len())?;
        self.push_entry(text, Some(kind), provenance, false);
        Ok(self.count_handles() - 1)
    }

    /// Stores one record's quotes and returns the index of its slot 0. Indices depend only on `slot_count`, which the
    /// contract fixes, so they carry no information about a document.
    pub(crate) fn add_quotes(
        &mut self,
        slot_count: u32,
        quotes: &[Quote],
        sources: SourceList,
        get_derivation: impl Fn(&Quote) -> Derivation,
    ) -> Result<u32, StoreFull> {
        self.check_room(slot_count as usize, quotes.iter().map(|quote| quote.text.for_quote_slot().len()).sum())?;
        let (first_index, quotes_by_slot) =
            (self.count_handles(), HashMap::<_, _>::from_iter(quotes.iter().map(|quote| (quote.slot, quote))));
        for slot in 0..slot_count {
            let quote = quotes_by_slot.get(&slot);
            let provenance = Provenance {
                derivation: quote.map_or(Derivation::Generated, |quote| get_derivation(quote)),
                sources,
                path: None,
            };
            self.push_entry(
                quote.map_or("", |quote| quote.text.for_quote_slot()),
                quote.map(|_| ValueKind::Text),
                provenance,
                true,
            );
        }
        Ok(first_index)
    }

    fn push_entry(
        &mut self,
        text: &str,
        kind: Option<ValueKind>,
        Provenance { derivation, sources, path }: Provenance,
        is_answer: bool,
    ) {
        self.text.push_str(text);
        self.entries.push(Entry { text_end: self.text.len() as u32, kind, derivation, is_answer, sources, path });
    }

    /// Records that the planner was told the value `key` by a wide field of an answer with `sources`.
    pub(crate) fn record_answer(&mut self, key: String, sources: SourceList) {
        self.index_byte_count += key.len() + size_of::<SourceList>();
        self.answers.entry(key).or_default().push(sources);
    }

    /// Records that the planner was shown the value `key` at `path`.
    pub(crate) fn record_unmasked(&mut self, key: String, path: u32) {
        let length = key.len();
        let paths = self.unmasked_paths.entry(key).or_default();
        if !paths.contains(&path) {
            paths.push(path);
            self.index_byte_count += length + size_of::<(String, Vec<u32>)>();
        }
    }

    pub(crate) fn create_checkpoint(&self) -> Checkpoint {
        Checkpoint([self.text.len(), self.entries.len(), self.sources.len()])
    }

    /// Removes the handles that were added since the checkpoint.
    pub(crate) fn roll_back(&mut self, Checkpoint([text_length, entry_count, source_count]): &Checkpoint) {
        self.text.truncate(*text_length);
        self.entries.truncate(*entry_count);
        self.sources.truncate(*source_count);
    }

    /// Describes the items and handles that no earlier call has described.
    pub fn take_log_events(&mut self) -> impl Iterator<Item = LogEvent> {
        let (mut items, mut indices) =
            (self.items.take_unlogged_items().into_iter(), self.logged_handle_count as u32..self.count_handles());
        self.logged_handle_count = self.entries.len();
        let store = &*self;
        std::iter::from_fn(move || {
            let items = Vec::from_iter(items.by_ref().take(RECORDS_PER_EVENT));
            let handles = Vec::from_iter(
                indices.by_ref().filter_map(|index| store.describe_handle(index)).take(RECORDS_PER_EVENT),
            );
            (!items.is_empty() || !handles.is_empty()).then_some(LogEvent::Handles { items, handles })
        })
    }

    fn describe_handle(&self, index: u32) -> Option<HandleRecord> {
        let Handle { derivation, path, sources, .. } = self.get_handle(index)?;
        let (handle, sources) =
            (Placeholder::from_index(self.tag, index).to_string(), sources.iter().map(|source| source.item).collect());
        Some(HandleRecord { handle, sources, derivation, path: path.map(String::from) })
    }

    fn get_sources(&self, SourceList { start, end }: SourceList) -> &[Source] {
        &self.sources[start as usize..end as usize]
    }
}

impl HandleLookup for HandleStore {
    fn get_tag(&self) -> Option<SessionTag> {
        self.tag
    }

    fn get_private_value(&self, name: &str) -> Option<&str> {
        self.private_values.get_value(name)
    }

    fn get_handle(&self, index: u32) -> Option<Handle<'_>> {
        let entry = self.entries.get(index as usize)?;
        let text_start = index.checked_sub(1).map_or(0, |previous| self.entries[previous as usize].text_end);
        let sources = self.get_sources(entry.sources);
        Some(Handle {
            text: &self.text[text_start as usize..entry.text_end as usize],
            kind: entry.kind?,
            derivation: entry.derivation,
            path: entry.path.map(|path| self.paths[path as usize].as_str()),
            sources,
            charged_sources: if entry.is_answer { sources } else { &sources[..1] },
        })
    }

    fn find_answers(&self, key: &str) -> Vec<&[Source]> {
        self.answers.get(key).into_iter().flatten().map(|list| self.get_sources(*list)).collect()
    }

    fn find_unmasked_paths(&self, key: &str) -> Vec<&str> {
        self.unmasked_paths.get(key).into_iter().flatten().map(|path| self.paths[*path as usize].as_str()).collect()
    }

    fn get_spent_bits(&self, account: u32) -> f64 {
        self.items.get_spent_bits(account)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use schemas::UntrustedText;

    use super::*;

    /// One record's quotes, each with its slot.
    pub fn add_quotes(store: &mut HandleStore, slot_count: u32, quotes: &[(u32, &str)]) -> Result<u32, StoreFull> {
        let quotes = quotes.iter().map(|(slot, text)| Quote {
            slot: *slot,
            pointer: String::new(),
            text: UntrustedText::from_truncated(text),
        });
        store.add_quotes(slot_count, &Vec::from_iter(quotes), SourceList::default(), |_| Derivation::Quoted)
    }

    pub fn create_store() -> HandleStore {
        HandleStore::new(PrivateValues::new([("pin".into(), "4471".into())].into()).into(), None)
    }

    /// Makes the store count as full, without allocating.
    pub fn fill_store(store: &mut HandleStore) {
        store.index_byte_count = MAX_STORE_BYTES;
    }

    #[test]
    fn quote_indices_do_not_depend_on_which_slots_are_null() {
        let mut store = create_store();
        assert_eq!(add_quotes(&mut store, 3, &[(1, "a")]), Ok(0));
        assert_eq!(add_quotes(&mut store, 2, &[(1, "b")]), Ok(3));
        assert_eq!(add_quotes(&mut store, 1, &[]), Ok(5));
        let texts = [0, 1, 2, 3, 4, 5, 6].map(|index| store.get_handle(index).map(|handle| handle.text));
        assert_eq!(texts, [None, Some("a"), None, None, Some("b"), None, None]);
    }

    #[test]
    fn a_record_that_would_exceed_the_handle_limit_adds_nothing() {
        let mut store = create_store();
        assert_eq!(add_quotes(&mut store, 1, &[(0, "a")]), Ok(0));
        assert_eq!(add_quotes(&mut store, MAX_HANDLE_COUNT as u32, &[]), Err(StoreFull));
        assert_eq!((store.count_handles(), store.check_room(MAX_HANDLE_COUNT - 1, MAX_STORE_BYTES - 1)), (1, Ok(())));
        assert_eq!(store.check_room(0, MAX_STORE_BYTES), Err(StoreFull));
        assert_eq!(size_of::<Entry>(), 24);
    }
}
