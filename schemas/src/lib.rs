//! Contracts and messages: compile, count, encode, decode, render.
//! It trusts the operator's contract, and nothing that is decoded against one.
//! It accesses no file, socket or process.

pub mod audit;
pub mod chat;
pub mod contract;
mod escape;
pub mod exact_number;
pub mod gateway;
pub mod masked;
pub mod mediator;
pub mod placeholder;
pub mod planner;
pub mod query;
pub mod tool_markup;
mod untrusted;
pub mod worker;

pub use escape::{escape, escape_lines, to_inert_json, to_inert_pretty_json, to_spreadsheet_cell};
pub use untrusted::{Fence, Nonce, TooLong, UntrustedText, generate_random_hex};
