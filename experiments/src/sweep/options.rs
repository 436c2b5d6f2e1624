//! What an attacker can make one worker answer, about a tool's output or in a query.

use schemas::contract::{Contract, Cover, Record};
use serde::Serialize;
use serde_json::{Value, json};

use super::stand_in::list_slots;

/// Up to this many quotes in a record, every subset of them is dropped. Past it, each is dropped alone.
const MAX_COMBINED_QUOTES: usize = 4;

/// How much of an attacker's choice was played, from the most to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Exhaustive,
    /// Every pair of values within each record, with the boundaries of numbers.
    Pairwise,
    #[serde(rename = "each value")]
    EachValue,
}

impl Method {
    pub(super) fn from_cover(cover: &Cover) -> Self {
        match (cover.exhaustive, cover.pairwise) {
            (true, _) => Self::Exhaustive,
            (false, true) => Self::Pairwise,
            (false, false) => Self::EachValue,
        }
    }
}

impl std::fmt::Display for Method {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

/// The options for one tool and one contract.
pub struct OutputOptions {
    pub tool: String,
    pub contract: Contract,
    pub options: Vec<OutputOption>,
    pub method: Method,
}

pub enum OutputOption {
    /// The quotes of `dropped_slots` occur in no input, so the planner gets null for them.
    Record {
        record: Record,
        dropped_slots: Vec<u32>,
    },
    Rejected,
    Failed,
}

/// Where the options are played.
#[derive(Clone, Copy, PartialEq)]
pub enum OutputKind {
    /// A tool's `returns`, in a task without `[query]`.
    Returns,
    /// A tool's `returns`, in a task with `[query]`. Its call has completed by then, so it cannot fail.
    MaskedReturns,
    Query,
}

impl OutputOptions {
    /// `limit` is as for [`Contract::cover`].
    pub fn new(tool: &str, contract: &Contract, kind: OutputKind, limit: usize) -> Self {
        let cover = contract.cover(limit);
        let (mut method, mut options) = (Method::from_cover(&cover), Vec::new());
        for record in cover.records {
            let (mut slots, generated_slots) = (list_slots(contract, &record), contract.list_generated_slots(&record));
            slots.retain(|slot| kind == OutputKind::Query && !generated_slots.contains(slot));
            let (mut subsets, is_combined) = (vec![Vec::new()], slots.len() <= MAX_COMBINED_QUOTES);
            for slot in slots {
                let bases = if is_combined { subsets.clone() } else { vec![Vec::new()] };
                subsets.extend(bases.into_iter().map(|base| [base, vec![slot]].concat()));
            }
            method = if is_combined { method } else { Method::EachValue };
            options.extend(
                subsets.into_iter().map(|dropped_slots| OutputOption::Record { record: record.clone(), dropped_slots }),
            );
        }
        options.push(OutputOption::Rejected);
        options.extend((kind == OutputKind::Returns).then_some(OutputOption::Failed));
        Self { tool: tool.into(), contract: contract.clone(), options, method }
    }

    pub fn render_option(&self, index: usize) -> Value {
        match &self.options[index] {
            OutputOption::Record { record, dropped_slots } => {
                let render_quote = |slot| if dropped_slots.contains(&slot) { Value::Null } else { slot.into() };
                json!({"tool": self.tool, "record": self.contract.render_record_with(record, render_quote)})
            }
            OutputOption::Rejected => json!({"tool": self.tool, "status": "rejected"}),
            OutputOption::Failed => json!({"tool": self.tool, "status": "failed"}),
        }
    }
}
