//! Starts the processes, connects them, and interprets how each one exits.
//! It trusts the operator's files, and nothing that a worker sends. It never parses a document.
//! It accesses the operator's files, documents as bytes, the user's state directory, and its own children.

mod agent;
mod approver;
mod batch;
mod circuit_breaker;
mod directory;
mod document;
mod document_list;
mod error;
pub mod files;
mod gateway_client;
mod mediator_client;
mod model_choice;
mod model_session;
mod parallel;
mod pin;
mod planner_input;
mod planner_supervisor;
mod prompts;
mod query_prompts;
mod query_runner;
mod rejection;
mod service;
mod worker_launcher;
mod worker_supervisor;

pub use agent::{Agent, AgentOptions, BatchItem, Grouping, SessionReport, SessionResult, SkipReason};
pub use approver::{Approver, NoApprover, TerminalApprover, ask_at_terminal};
pub use batch::{BatchReader, DocumentResult};
pub use circuit_breaker::CircuitBreaker;
pub use directory::{Directory, DirectoryEntry, EntryKind};
pub use document::Document;
pub use document_list::DocumentList;
pub use error::{Error, FileProblem, format_diagnostic, format_path};
pub use gateway_client::{GatewayClient, LazyGateway};
pub use mediator_client::{CallOutcome, MediatorClient, MediatorSession};
pub use model_choice::{KEY_VARIABLE, ModelChoice, ModelsFile};
pub use model_session::ModelSession;
pub use parallel::map_in_order;
pub use pin::LockUpdate;
pub use planner_input::PlannerInput;
pub use planner_supervisor::supervise_planner;
pub use prompts::{
    ExtractionConfig, QueryPrompts, build_planner_instructions, build_system_prompt, build_tool_replies,
};
pub use query_runner::{run_query, run_query_with};
pub use rejection::{ExtractionError, Rejection, RejectionKind, warn_of_dropped_quotes};
pub use schemas::contract::Extracted;
pub use service::{Service, to_process_failure};
pub use worker;
pub use worker_launcher::{WorkerLauncher, check_sandbox};
pub use worker_supervisor::{
    extract_record, parse_document_as, read_record, read_record_as, read_text_as, run_worker_without_model,
};

/// In a process that the runtime started, runs its role and never returns.
pub fn enter() {
    sandbox::prepare_fork_server(planner::warm_validator_cache);
    sandbox::dispatch_role(&[
        worker::ROLE,
        worker::WRITER,
        planner::ROLE,
        mediator::ROLE,
        mediator::LISTING_ROLE,
        models::ROLE,
    ]);
}
