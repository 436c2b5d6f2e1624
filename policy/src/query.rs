//! Decides a call of `query`: which workers read which handles, and whether each item has the capacity for it.

use std::collections::{BTreeMap, BTreeSet};

use schemas::contract::Contract;
use schemas::placeholder::{Placeholder, SessionTag, parse_placeholder, replace_placeholders};
use schemas::query::QUERY_TOOL;
use serde_json::Value;

use crate::denial::Denial;
use crate::provenance::HandleLookup;
use crate::query_schema::compile_query_schema;
use crate::resolve::{check_handle_syntax, resolve_handle};

/// The limit on the inputs of all of one query's workers together.
pub const MAX_QUERY_INPUTS: usize = 50_000;
/// The limit on the length of `handles` and of `for_each`.
pub const MAX_FAN_OUT: usize = 10_000;

/// Sums of logarithms are inexact, and a query that fits exactly must not be denied.
const BITS_TOLERANCE: f64 = 1e-9;

/// A query whose every item has the capacity for it. The mediator charges `charges` before any worker starts.
#[non_exhaustive]
pub struct AuthorizedQuery {
    pub question: String,
    pub contract: Contract,
    /// `contract`, with null allowed for each quote that may be dropped.
    pub reply_contract: Contract,
    /// Distinct, and all resolvable.
    pub inputs: Vec<Placeholder<'static>>,
    /// For each worker, indices into `inputs`.
    pub jobs: Vec<Vec<usize>>,
    pub is_for_each: bool,
    /// log2 of one worker's outcomes, a rejection included.
    pub bits: f64,
    /// Bits, by account.
    pub charges: BTreeMap<u32, f64>,
}

/// log2 of the number of records of `contract`, plus one for a rejection.
pub fn count_outcome_bits(contract: &Contract) -> f64 {
    let record_bits = contract.count_bits();
    record_bits + (1.0 + (-record_bits).exp2()).log2()
}

pub(crate) fn authorize_query(
    arguments: &serde_json::Map<String, Value>,
    handles: &dyn HandleLookup,
    tag: SessionTag,
    capacity_bits: f64,
) -> Result<AuthorizedQuery, Denial> {
    let invalid = |problem| Denial::InvalidQuery { problem };
    if arguments.keys().any(|key| !["handles", "for_each", "question", "schema"].contains(&key.as_str())) {
        return Err(invalid("its only arguments are `handles`, `for_each`, `question` and `schema`"));
    }
    let question = arguments.get("question").and_then(Value::as_str).ok_or(invalid("`question` is not a string"))?;
    let (contract, reply_contract) = compile_query_schema(arguments.get("schema"))
        .map_err(|error| Denial::InvalidSchema { cause: error.to_string().replace("\nhelp:", ";") })?;

    let mut inputs = InputList { handles, placeholders: Vec::new(), indices: BTreeMap::new() };
    let together = inputs.add_list(arguments.get("handles"))?;
    let each = inputs.add_list(arguments.get("for_each"))?;
    let mut shared = Vec::new();
    for text in [question, &contract.get_source().to_string()] {
        check_handle_syntax(text, tag)?;
        replace_placeholders(text, |placeholder| {
            inputs.add_input(placeholder).map(|index| (shared.push(index), None).1)
        })?;
    }
    // Models fill an unused list argument with an empty list.
    let is_for_each =
        !each.is_empty() || (together.is_empty() && arguments.get("for_each").is_some_and(Value::is_array));
    if is_for_each && !together.is_empty() {
        return Err(invalid("it has both `handles` and `for_each`"));
    }
    let (own_inputs, shared) =
        (if is_for_each { each.chunks(1).collect() } else { vec![&together[..]] }, BTreeSet::from_iter(shared));
    let input_count = own_inputs.iter().map(|own| own.len() + shared.len()).sum();
    if input_count > MAX_QUERY_INPUTS {
        return Err(Denial::TooManyInputs { count: input_count, limit: MAX_QUERY_INPUTS });
    }
    let jobs = Vec::from_iter(own_inputs.into_iter().map(|own| {
        let mut seen = BTreeSet::new();
        Vec::from_iter(own.iter().chain(&shared).copied().filter(|index| seen.insert(*index)))
    }));
    if jobs.iter().any(Vec::is_empty) {
        return Err(invalid("it names no handle"));
    }

    let bits = count_outcome_bits(&reply_contract);
    let mut charges = BTreeMap::new();
    for job in &jobs {
        let mut accounts = BTreeSet::new();
        for index in job {
            accounts.extend(
                resolve_handle(handles, inputs.placeholders[*index])?
                    .handle
                    .charged_sources
                    .iter()
                    .map(|source| source.account),
            );
        }
        accounts.into_iter().for_each(|account| *charges.entry(account).or_insert(0.0) += bits);
    }
    let needed_bits = charges.iter().map(|(account, bits)| handles.get_spent_bits(*account) + bits).fold(0.0, f64::max);
    if needed_bits - capacity_bits >= BITS_TOLERANCE {
        return Err(Denial::CapacityExceeded { needed_bits, capacity_bits });
    }
    Ok(AuthorizedQuery {
        question: question.into(),
        contract,
        reply_contract,
        inputs: inputs.placeholders,
        jobs,
        is_for_each,
        bits,
        charges,
    })
}

struct InputList<'a> {
    handles: &'a dyn HandleLookup,
    placeholders: Vec<Placeholder<'static>>,
    /// By the placeholder's text.
    indices: BTreeMap<String, usize>,
}

impl InputList<'_> {
    /// `list` is absent, one handle, or an array of them. Nothing else can stand here, so the braces are optional.
    fn add_list(&mut self, list: Option<&Value>) -> Result<Vec<usize>, Denial> {
        let entries = match list {
            None | Some(Value::Null) => &[],
            Some(Value::Array(entries)) => &entries[..],
            Some(entry) => std::slice::from_ref(entry),
        };
        if entries.len() > MAX_FAN_OUT {
            return Err(Denial::TooManyInputs { count: entries.len(), limit: MAX_FAN_OUT });
        }
        let parse = |entry| Value::as_str(entry).and_then(|text| parse_placeholder(text.trim_matches(['{', '}', ' '])));
        entries.iter().map(|entry| self.add_input(parse(entry).ok_or(Denial::MalformedHandle)?)).collect()
    }

    fn add_input(&mut self, placeholder: Placeholder<'_>) -> Result<usize, Denial> {
        match placeholder {
            Placeholder::Private(name) if self.handles.get_private_value(name).is_some() => {
                Err(Denial::PrivateNotGranted { name: name.into(), argument: QUERY_TOOL.into() })
            }
            Placeholder::Handle { tag, index, accessor } => {
                resolve_handle(self.handles, placeholder)?;
                Ok(*self.indices.entry(placeholder.to_string()).or_insert_with(|| {
                    self.placeholders.push(Placeholder::Handle { tag, index, accessor });
                    self.placeholders.len() - 1
                }))
            }
            _ => Err(Denial::UnknownHandle { placeholder: placeholder.to_string() }),
        }
    }
}
