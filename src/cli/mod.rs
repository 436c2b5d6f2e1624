//! One module for each command.

mod agent;
mod contract;
mod control;
mod council;
#[cfg(feature = "desk")]
mod desk;
mod doctor;
mod documents;
mod error;
mod evidence;
mod experiment_error;
mod extract;
mod import;
mod init;
mod interrupt;
mod key_file;
mod manual;
mod mcp;
mod options;
mod output;
mod pin;
mod run;
mod run_flags;
mod run_output;
mod sweep;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use error::CommandError;
use output::Exit;
use tracing::Level;

/// Keeps untrusted documents away from the model that holds the tools.
#[derive(Parser)]
#[command(name = "arrowslit", version, after_help = EXIT_CODES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Log each model call to stderr
    #[arg(long, short, global = true)]
    verbose: bool,
}

const EXIT_CODES: &str = "Exit codes: 0 done; 1 a check failed; 2 bad usage or input; 3 infrastructure; \
                          4 done with a degraded result.";

#[derive(Subcommand)]
enum Command {
    /// Extract a record of a contract from each document
    Extract(extract::Extract),
    /// Run the separated agent on documents, with real tools
    Agent(agent::Agent),
    /// Write the descriptions and schemas of a task's MCP tools to its lock file
    Pin(pin::Pin),
    /// Serve records of untrusted files to an MCP client, on stdio
    Mcp(mcp::Mcp),
    /// Have several models answer, rank the anonymized answers, and summarize them
    Council(council::Council),
    /// Validate a contract, and compute its capacity in bits
    Contract(contract::CheckContract),
    /// Run the contained planner on a contract's records
    Sweep(sweep::Sweep),
    /// Run an experiment: control, observe, control, freeze, verify, unblind, report
    Run(run::Run),
    /// Resume a registered or interrupted run
    Resume(run::Resume),
    /// Merge a run's shards: check each, freeze, verify, unblind, report
    Merge(run::Merge),
    /// Convert a public benchmark into an experiment
    #[command(subcommand)]
    Import(import::Import),
    /// Run the controls without an experiment
    Control(control::Control),
    /// Check a run folder, its evidence or an export
    Verify(evidence::EvidenceArguments),
    /// Verify a frozen run, and write its report
    Unblind(evidence::ReportArguments),
    /// Verify an unblinded run or an export, and print its report
    Report(evidence::ReportArguments),
    /// Replay a run's processes against the recorded model replies
    Replay(evidence::EvidenceArguments),
    /// Write a signed bundle for publication
    Export(evidence::Export),
    /// Diagnose SAML sign-in failures from customers' files
    #[cfg(feature = "desk")]
    #[command(subcommand)]
    Desk(desk::Desk),
    /// Write a starter project into the current directory
    Init,
    /// Show what this machine can enforce and run
    Doctor(doctor::Doctor),
    /// Print the JSON Schema of a kind of file, for editors
    Schema { file: init::FileKind },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    Manpages {
        #[arg(value_name = "FOLDER")]
        directory: PathBuf,
    },
}

pub fn main() -> ExitCode {
    sandbox::raise_descriptor_limit();
    let Arguments { command, verbose } = Arguments::parse();
    output::init_logging(if verbose { Level::DEBUG } else { Level::WARN });
    let exit = command.run().unwrap_or_else(|error| error.report());
    ExitCode::from(if interrupt::was_interrupted() && exit == Exit::Infrastructure {
        interrupt::EXIT_CODE
    } else {
        exit as u8
    })
}

impl Command {
    fn requires_sandbox(&self) -> bool {
        use Command::*;
        match self {
            #[cfg(feature = "desk")]
            Desk(_) => true,
            Extract(_) | Agent(_) | Mcp(_) | Council(_) | Sweep(_) | Run(_) | Resume(_) | Control(_) | Replay(_) => {
                true
            }
            _ => false,
        }
    }

    fn run(self) -> Result<Exit, CommandError> {
        if self.requires_sandbox() {
            runtime::check_sandbox()?;
        }
        Ok(match self {
            Self::Extract(command) => command.run()?,
            Self::Agent(command) => command.run()?,
            Self::Pin(command) => command.run()?,
            Self::Mcp(command) => command.run()?,
            Self::Council(command) => command.run()?,
            Self::Contract(command) => command.run()?,
            Self::Sweep(command) => command.run()?,
            Self::Run(command) => command.run()?,
            Self::Resume(command) => command.run()?,
            Self::Merge(command) => command.run()?,
            Self::Import(command) => command.run()?,
            Self::Control(command) => command.run()?,
            Self::Verify(command) => command.run_verify()?,
            Self::Unblind(command) => command.run_unblind()?,
            Self::Report(command) => command.run_report()?,
            Self::Replay(command) => command.run_replay()?,
            Self::Export(command) => command.run()?,
            #[cfg(feature = "desk")]
            Self::Desk(command) => command.run()?,
            Self::Init => init::run()?,
            Self::Doctor(command) => command.run()?,
            Self::Schema { file } => output::print_line(file.generate_schema()).map(|()| Exit::Done)?,
            Self::Completions { shell } => manual::print_completions(Arguments::command(), shell)?,
            Self::Manpages { directory } => manual::write_man_pages(Arguments::command(), &directory)?,
        })
    }
}
