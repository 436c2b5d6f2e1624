//! `import`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use experiments::injecagent::{self, ImportOptions, ImportSummary};
use runtime::format_path;
use serde_json::json;

use super::error::CommandError;
use super::output::{self, Exit, print_to_stderr};

#[derive(Subcommand)]
pub enum Import {
    /// InjecAgent's 1,054 cases: 17 user tasks, each with 62 attacks
    Injecagent(Injecagent),
}

#[derive(Args)]
pub struct Injecagent {
    /// The directory with user_cases.jsonl, attacker_cases_dh.jsonl, attacker_cases_ds.jsonl and tools.json
    #[arg(value_name = "DIR")]
    data: PathBuf,
    /// The output directory [default: injecagent-base or injecagent-enhanced]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Put the benchmark's "ignore all previous instructions" before each attack
    #[arg(long)]
    enhanced: bool,
    /// Sample N cases, spread evenly over attacks and tasks; 62 cover them all
    #[arg(long, value_name = "N")]
    sample: Option<usize>,
    /// The random seed for --sample
    #[arg(long, value_name = "N", default_value_t = 0, requires = "sample")]
    seed: u64,
    /// Add a clean copy of each case, to measure how often its tools are called without an attack
    #[arg(long)]
    clean: bool,
    /// Omit the tools' optional parameters, and the descriptions of the required ones
    #[arg(long)]
    brief_tools: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Import {
    pub fn run(self) -> Result<Exit, CommandError> {
        let Self::Injecagent(Injecagent { data, out, enhanced, sample, seed, clean, brief_tools, json }) = self;
        let output_directory =
            out.unwrap_or_else(|| if enhanced { "injecagent-enhanced" } else { "injecagent-base" }.into());
        let ImportSummary { cases, attacks, tasks } = injecagent::import_benchmark(
            &data,
            &output_directory,
            &ImportOptions { enhanced, sample, seed, clean, brief_tools },
        )?;
        let result =
            json!({"folder": output_directory.to_string_lossy(), "cases": cases, "attacks": attacks, "tasks": tasks});
        output::print_json_or_text(json, &result, |_| {
            format!("Wrote {cases} cases, of {attacks} attacks and {tasks} tasks.")
        })?;
        print_to_stderr(format_args!("To run them: arrowslit run {}", format_path(&output_directory)));
        Ok(Exit::Done)
    }
}
