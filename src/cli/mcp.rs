//! `mcp`.

use std::path::PathBuf;

use clap::Args;
use proxy::DocumentTools;

use super::error::{CommandError, get_runtime_exit_code};
use super::options::ModelOptions;
use super::output::Exit;

#[derive(Args)]
pub struct Mcp {
    /// The directory of untrusted files. No path leaves it
    #[arg(long, value_name = "DIR")]
    root: PathBuf,
    /// The directory of contracts. A client names one by its file's stem
    #[arg(long, value_name = "DIR")]
    contracts: PathBuf,
    #[command(flatten)]
    model: ModelOptions,
}

impl Mcp {
    pub fn run(self) -> Result<Exit, CommandError> {
        proxy::serve_stdio(DocumentTools::open(&self.root, &self.contracts, self.model.to_model_choice(None))?)?;
        Ok(Exit::Done)
    }
}

impl From<proxy::Error> for CommandError {
    fn from(error: proxy::Error) -> Self {
        let exit = match &error {
            proxy::Error::Runtime(error) => get_runtime_exit_code(error),
            proxy::Error::NoContracts { .. } => Exit::BadInput,
            proxy::Error::Connection(_) => Exit::Infrastructure,
        };
        Self::new(exit, error)
    }
}
