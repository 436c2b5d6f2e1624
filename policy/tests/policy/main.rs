//! The deciding code, without processes.

mod allow;
mod authorize;
mod call_table;
mod compile;
mod compile_masked;
mod fixture;
mod handle_table;
mod links;
mod masked_call;
mod masked_fixture;
mod query;
mod substitute;
mod suggestions;
