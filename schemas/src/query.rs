//! A query on its way from the mediator to workers, and their answers on the way back. Both travel in a memory file,
//! since they can exceed a frame.

use serde::{Deserialize, Serialize};

use crate::UntrustedText;
use crate::contract::{Contract, Extracted, Quote};

/// The name of the planner's tool.
pub const QUERY_TOOL: &str = "query";

#[derive(Serialize, Deserialize)]
pub struct QueryPlan {
    pub contract: Contract,
    /// The planner's own text. It is empty for a contract that the operator wrote.
    pub question: String,
    pub inputs: Vec<QueryInput>,
    /// For each worker, the indices of its inputs.
    pub jobs: Vec<Vec<usize>>,
}

#[derive(Serialize, Deserialize)]
pub struct QueryInput {
    /// The placeholder by which the question or the contract refers to it.
    pub label: String,
    pub content: InputContent,
}

#[derive(Serialize, Deserialize)]
pub enum InputContent {
    Text(UntrustedText),
    /// In Base64. A worker of its own parses it first.
    File(String),
    /// It exceeds the limit on a document's text, so each job that has it is rejected.
    TooLong,
}

#[derive(Default, Serialize, Deserialize)]
pub struct QueryAnswers {
    /// For each job. `None` is a rejection.
    pub answers: Vec<Option<WorkerAnswer>>,
    /// The text of each input that is a file, by the input's index.
    pub parsed_files: Vec<(usize, UntrustedText)>,
}

/// A record and its quotes, which the supervisor has checked against the contract.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerAnswer {
    pub indices: Vec<u8>,
    pub quotes: Vec<Quote>,
}

impl From<Extracted> for WorkerAnswer {
    fn from(Extracted { record, quotes, .. }: Extracted) -> Self {
        Self { indices: record.as_bytes().to_vec(), quotes }
    }
}
