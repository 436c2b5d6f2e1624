//! The `council` command.

use std::fs::File;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use council::{Outcome, Question};
use runtime::format_path;

use super::error::{CommandError, get_runtime_exit_code};
use super::options::ModelSettings;
use super::output::{self, Exit};

#[derive(Args)]
pub struct Council {
    /// The question. If omitted or `-`, it is read from stdin
    question: Option<String>,
    /// Read the question from a text file
    #[arg(long, value_name = "FILE", conflicts_with = "question")]
    file: Option<PathBuf>,
    /// An entry of models.toml; a hub name, directory or GGUF file; or with --base-url, the server's model name. Repeat
    /// 2 to 12 times [default: the embedded model, three times]
    #[arg(long = "member", alias = "model", value_name = "MODEL")]
    members: Vec<String>,
    /// The model that writes the synthesis [default: the first member that answered]
    #[arg(long, value_name = "MODEL")]
    chair: Option<String>,
    /// An OpenAI-compatible server for all models, ending in /v1. Its key is read from ARROWSLIT_API_KEY
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    #[command(flatten)]
    settings: ModelSettings,
    /// Start no further stage after prompts and replies have used this many tokens
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u64).range(1..))]
    budget: Option<u64>,
    /// The timeout of each call. A server's timeout_seconds also applies
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Print JSON instead of Markdown
    #[arg(long)]
    json: bool,
}

impl Council {
    pub fn run(self) -> Result<Exit, CommandError> {
        let question = self.read_question()?;
        let Self { members, chair, base_url, settings, budget, timeout, json, .. } = self;
        let choice = settings.to_model_choice(None, base_url);
        // Created at the first stage, so that it does not overwrite a download's progress bar.
        let progress_bar = std::cell::OnceCell::new();
        let council = council::Council { members, chair, choice, timeout, budget };
        let result = council.run(&question, |stage| {
            let progress_bar = progress_bar.get_or_init(|| output::create_progress_bar(stage, 3));
            progress_bar.set_message(stage);
            progress_bar.inc(1);
        })?;
        drop(progress_bar);
        output::print_json_or_text(json, &result, council::format_markdown)?;
        Ok(match result.outcome {
            Outcome::Complete => Exit::Done,
            Outcome::Degraded => Exit::Degraded,
            Outcome::TooFewAnswers => Exit::Infrastructure,
        })
    }

    fn read_question(&self) -> Result<Question, CommandError> {
        let question = match (self.question.as_deref(), &self.file) {
            (_, Some(path)) => {
                let file = File::open(path).map_err(|source| QuestionError::OpenFile { path: path.clone(), source })?;
                Question::read(file, path)
            }
            (None, _) if std::io::stdin().is_terminal() => return Err(QuestionError::Missing.into()),
            (None | Some("-"), _) => Question::read(std::io::stdin(), Path::new("the question on stdin")),
            (Some(text), _) => Question::read(text.as_bytes(), Path::new("the question")),
        };
        Ok(question?)
    }
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
enum QuestionError {
    #[error("no question was given")]
    #[diagnostic(help("pass it as an argument, with `--file`, or on stdin"))]
    Missing,

    #[error("{}: {source}", format_path(path))]
    #[diagnostic(help("pass `--file` a readable text file"))]
    OpenFile { path: PathBuf, source: std::io::Error },
}

impl From<QuestionError> for CommandError {
    fn from(error: QuestionError) -> Self {
        Self::new(Exit::BadInput, error)
    }
}

impl From<council::Error> for CommandError {
    fn from(error: council::Error) -> Self {
        let exit = match &error {
            council::Error::InvalidMemberCount { .. }
            | council::Error::QuestionTooLong { .. }
            | council::Error::EmptyQuestion { .. } => Exit::BadInput,
            council::Error::Runtime(error) => get_runtime_exit_code(error),
        };
        Self::new(exit, error)
    }
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds from 0.001 to 86400")
}
