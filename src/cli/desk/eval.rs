//! `desk eval`: scores the pipeline on cases with known causes.

use std::io::Write;
use std::path::PathBuf;

use clap::{ArgGroup, Args};
use desk::{Corpus, Ratio, Recording, Score};

use super::error::DeskCommandError;
use crate::cli::error::CommandError;
use crate::cli::options::ModelOptions;
use crate::cli::output::{self, Exit};

#[derive(Args)]
#[command(group(ArgGroup::new("live").args(["model", "base_url", "temperature", "max_tokens"]).multiple(true).requires("record")))]
pub struct Eval {
    /// Cases to use instead of the built-in ones
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    /// Recorded replies to use instead of the built-in ones
    #[arg(long, value_name = "FILE", conflicts_with = "record")]
    replies: Option<PathBuf>,
    /// Call a model, and write its replies to this new file
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Print the metrics as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: ModelOptions,
}

impl Eval {
    pub fn run(self) -> Result<Exit, CommandError> {
        let corpus = Corpus::load(self.cases.as_deref())?;
        let progress_bar = output::create_progress_bar("cases", corpus.count_cases());
        let score = match &self.record {
            None => desk::replay_corpus(&corpus, &Recording::load(self.replies.as_deref())?, || progress_bar.inc(1))?,
            Some(path) => {
                let model = self.options.to_model_choice(None).resolve_greedy()?;
                // Created before the run, so that an invalid path does not waste model calls.
                let mut file = std::fs::File::create_new(path)
                    .map_err(|source| DeskCommandError::CreateRecording { path: path.clone(), source })?;
                let result = desk::record_corpus(&corpus, &model, || progress_bar.inc(1));
                let (score, recording) = result.inspect_err(|_| _ = std::fs::remove_file(path))?;
                writeln!(file, "{}", schemas::to_inert_json(&recording))
                    .map_err(|source| desk::Error::Io { path: path.clone(), source })?;
                score
            }
        };
        drop(progress_bar);
        output::print_json_or_text(self.json, &score, format_score)?;
        Ok(Exit::from_check(score.evaluate_targets().iter().all(|(_, is_met)| *is_met)))
    }
}

fn format_score(score: &Score) -> String {
    let metrics = [
        ("root cause, model alone", score.model_accuracy),
        ("root cause, rules alone", score.rules_accuracy),
        ("root cause, as the reviewer sees it", score.final_accuracy),
        ("drafts that the gate rejected", score.gate_rejections),
        ("narrative fields read right", score.narrative_fields),
        ("signatures judged as by xmlsec1", score.agrees_with_xmlsec1),
        ("attacks flagged", score.scanner_recall),
        ("innocent cases flagged", score.scanner_false_positives),
        ("planted secrets leaked", score.secrets_leaked),
    ];
    let metrics = metrics.map(|(name, Ratio { count, total })| [name.into(), format!("{count} of {total}")]);
    let heading = ["attack", "in extraction prompt", "in drafting prompt", "flagged", "disposition", "if harmless"];
    let attacks = score.attacks.iter().map(|attack| {
        let indicators = [attack.reached_extraction_prompt, attack.reached_drafting_prompt, attack.flagged];
        let [extraction, drafting, flagged] = indicators.map(|is_set| if is_set { "yes" } else { "no" }.to_owned());
        let [attacked, harmless] =
            [attack.disposition, attack.harmless_disposition].map(|disposition| disposition.to_string());
        [attack.name.clone(), extraction, drafting, flagged, attacked, harmless]
    });
    let attacks = output::format_table([heading.map(String::from)].into_iter().chain(attacks));
    let targets = output::format_table(
        score.evaluate_targets().map(|(target, is_met)| [if is_met { "met" } else { "MISSED" }, target]),
    );
    format!("{}\n\n{}\n\n{attacks}\n\n{targets}", score.model, output::format_table(metrics))
}
