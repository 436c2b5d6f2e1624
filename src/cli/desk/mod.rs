//! The `desk` commands, which diagnose SAML sign-in failures.

mod check;
mod error;
mod eval;
mod serve;

use clap::Subcommand;

use super::error::CommandError;
use super::output::Exit;

#[derive(Subcommand)]
pub enum Desk {
    /// Check one SAML response, with no model
    Check(check::Check),
    /// Serve the queue and the review pages
    Serve(serve::Serve),
    /// Score the pipeline on cases with known causes, from recorded replies
    Eval(eval::Eval),
}

impl Desk {
    pub fn run(self) -> Result<Exit, CommandError> {
        match self {
            Self::Check(command) => command.run(),
            Self::Serve(command) => command.run(),
            Self::Eval(command) => command.run(),
        }
    }
}
