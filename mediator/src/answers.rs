//! Builds the plan of a query, and stores its workers' answers with their provenance.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};

use policy::{MAX_HARMLESS_VALUE_COUNT, ResolvedHandle, ValueKind, resolve_handle, to_comparison_key};
use schemas::UntrustedText;
use schemas::audit::Derivation;
use schemas::contract::{Contract, Extracted, GroundingText};
use schemas::placeholder::Placeholder;
use schemas::planner::EncodedRecord;
use schemas::query::{InputContent, QueryAnswers, QueryInput, QueryPlan, WorkerAnswer};

use crate::handle_store::HandleStore;

/// A query that the policy has authorized, or that the operator wrote.
pub struct Query<'a> {
    pub question: &'a str,
    pub contract: &'a Contract,
    /// The contract of the planner's records.
    pub reply_contract: &'a Contract,
    /// All resolvable.
    pub inputs: &'a [Placeholder<'static>],
    /// For each worker, indices into `inputs`.
    pub jobs: &'a [Vec<usize>],
}

#[derive(Default)]
pub struct StoredAnswers {
    /// For each job. `None` is a rejection.
    pub records: Vec<Option<EncodedRecord>>,
    /// The JSON pointer of each quote that occurs in none of its worker's inputs.
    pub dropped_quotes: Vec<String>,
}

impl Query<'_> {
    pub fn build_plan(&self, store: &HandleStore) -> QueryPlan {
        let inputs = self.inputs.iter().enumerate().map(|(index, placeholder)| {
            let content = match self.resolve_input(store, index) {
                ResolvedHandle { kind: ValueKind::File, text, .. } => InputContent::File(text.into()),
                ResolvedHandle { text, .. } => {
                    text.into_owned().try_into().map_or(InputContent::TooLong, InputContent::Text)
                }
            };
            QueryInput { label: placeholder.to_string(), content }
        });
        QueryPlan {
            contract: self.contract.clone(),
            question: self.question.into(),
            inputs: inputs.collect(),
            jobs: self.jobs.into(),
        }
    }

    pub fn store_answers(
        &self,
        store: &mut HandleStore,
        QueryAnswers { answers, parsed_files }: QueryAnswers,
    ) -> StoredAnswers {
        let inputs = InputTexts {
            parsed_files: parsed_files.into_iter().collect(),
            texts: self.inputs.iter().map(|_| OnceCell::new()).collect(),
        };
        let (mut stored, mut answers) = (StoredAnswers::default(), answers.into_iter());
        for job in self.jobs {
            let record = answers
                .next()
                .flatten()
                .and_then(|answer| self.store_answer(store, &inputs, job, answer, &mut stored.dropped_quotes));
            stored.records.push(record);
        }
        stored
    }

    fn store_answer(
        &self,
        store: &mut HandleStore,
        inputs: &InputTexts,
        job: &[usize],
        WorkerAnswer { indices, quotes }: WorkerAnswer,
        dropped_quotes: &mut Vec<String>,
    ) -> Option<EncodedRecord> {
        let record = self.contract.decode_record(&indices).ok()?;
        let (generated_slots, mut derivations) = (self.contract.list_generated_slots(&record), HashMap::new());
        for quote in &quotes {
            let mut origins = job
                .iter()
                .map(|index| (*index, self.resolve_input(store, *index)))
                .filter(|(index, input)| inputs.contains_quote(*index, input, &quote.text))
                .peekable();
            let derivation = if generated_slots.contains(&quote.slot) {
                Derivation::Generated
            } else if origins.peek().is_none() {
                continue;
            } else if origins.any(|(_, input)| input.handle.derivation != Derivation::Generated) {
                Derivation::Quoted
            } else {
                Derivation::Generated
            };
            derivations.insert(quote.pointer.clone(), derivation);
        }
        let wide_values = self.contract.list_wide_values(&record, MAX_HARMLESS_VALUE_COUNT);
        let mut reply = Extracted { record, quotes, dropped_quotes: Vec::new() };
        reply.drop_quotes(|quote| !derivations.contains_key(&quote.pointer));
        dropped_quotes.extend_from_slice(&reply.dropped_quotes);
        // A contract of the operator's need not allow null. The dropped quote's handle then has no value.
        let is_converted = reply.convert_record(self.contract, self.reply_contract);
        if !is_converted && self.contract.get_source() != self.reply_contract.get_source() {
            return None;
        }

        let sources =
            BTreeSet::from_iter(job.iter().flat_map(|index| self.resolve_input(store, *index).handle.sources).copied());
        store.check_room(0, sources.len() * size_of::<policy::Source>()).ok()?;
        let sources = store.add_sources(sources);
        let slot_count = self.reply_contract.count_quote_slots();
        let first_quote_index =
            store.add_quotes(slot_count, &reply.quotes, sources, |quote| derivations[&quote.pointer]).ok()?;
        wide_values.iter().filter_map(to_comparison_key).for_each(|key| store.record_answer(key, sources));
        Some(EncodedRecord { bytes: reply.record.as_bytes().to_vec(), first_quote_index })
    }

    fn resolve_input<'s>(&self, store: &'s HandleStore, index: usize) -> ResolvedHandle<'s> {
        resolve_handle(store, self.inputs[index]).expect("the query's inputs have been resolved before")
    }
}

/// Each input's text, prepared when a quote is first looked for in it.
struct InputTexts {
    parsed_files: HashMap<usize, UntrustedText>,
    texts: Vec<OnceCell<GroundingText>>,
}

impl InputTexts {
    fn contains_quote(&self, index: usize, input: &ResolvedHandle<'_>, quote: &UntrustedText) -> bool {
        let prepare_text = || match input.kind {
            ValueKind::File => {
                GroundingText::new(self.parsed_files.get(&index).map_or("", UntrustedText::for_quote_slot))
            }
            _ => GroundingText::new(&input.text),
        };
        self.texts[index].get_or_init(prepare_text).contains_quote(quote)
    }
}
