//! Results go to stdout; progress, logs and errors to stderr. Control characters are escaped in all output.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use comfy_table::presets::NOTHING;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use runtime::Error;
use schemas::{escape, escape_lines};
use serde::Serialize;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Done = 0,
    CheckFailed = 1,
    BadInput = 2,
    Infrastructure = 3,
    Degraded = 4,
}

impl Exit {
    pub fn from_check(passed: bool) -> Self {
        if passed { Self::Done } else { Self::CheckFailed }
    }

    /// Returns the more severe of `self` and `other`.
    pub fn max_severity(self, other: Self) -> Self {
        let order = [Self::Infrastructure, Self::BadInput, Self::CheckFailed, Self::Degraded];
        order.into_iter().find(|exit| [self, other].contains(exit)).unwrap_or(Self::Done)
    }

    /// Returns the exit code for `failure_count` infrastructure failures in `total_count` trials.
    pub fn from_failure_count(failure_count: usize, total_count: usize) -> Self {
        match failure_count {
            0 => Self::Done,
            _ if failure_count == total_count => Self::Infrastructure,
            _ => Self::Degraded,
        }
    }
}

/// Logs to stderr at `level`. Dependencies' logs are excluded, because they may contain HTTP headers or document text.
pub fn init_logging(level: tracing::Level) {
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).without_time().with_target(false);
    tracing_subscriber::registry().with(format).with(Targets::new().with_target("arrowslit", level)).init();
}

/// Prints `message` to stderr, with control characters escaped.
pub fn print_to_stderr(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", escape_lines(&message.to_string()));
}

/// Prints `text` to stdout, with control characters escaped.
pub fn print_line(text: impl Display) -> Result<(), Error> {
    writeln!(std::io::stdout(), "{}", escape_lines(&text.to_string())).map_err(|error| match error.kind() {
        // 128 + SIGPIPE, the status that a shell reports for a closed pipe.
        ErrorKind::BrokenPipe => std::process::exit(141),
        _ => Error::Storage { path: "stdout".into(), cause: error },
    })
}

/// Prints `value` as one line of JSON.
pub fn print_json(value: &impl Serialize) -> Result<(), Error> {
    print_line(schemas::to_inert_json(value))
}

/// Prints `value` as JSON if `as_json` is set, and otherwise the result of `format_text`.
pub fn print_json_or_text<T: Serialize>(
    as_json: bool,
    value: &T,
    format_text: impl FnOnce(&T) -> String,
) -> Result<(), Error> {
    if as_json { print_json(value) } else { print_line(format_text(value)) }
}

pub fn format_table<Row: IntoIterator<Item: AsRef<str>>>(rows: impl IntoIterator<Item = Row>) -> String {
    let mut table = comfy_table::Table::new();
    table
        .load_style(NOTHING)
        .add_rows(rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(|cell| escape(cell.as_ref())))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt()
}

/// Creates a progress bar, which is hidden unless stderr is a terminal.
pub fn create_progress_bar(label: &'static str, total_count: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}, {elapsed}").expect("the template is valid");
    let progress_bar = ProgressBar::new(total_count as u64)
        .with_style(style)
        .with_message(label)
        .with_finish(ProgressFinish::AndClear);
    if !progress_bar.is_hidden() {
        progress_bar.enable_steady_tick(std::time::Duration::from_secs(1));
    }
    progress_bar
}
