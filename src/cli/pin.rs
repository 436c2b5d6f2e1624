//! `pin`.

use std::path::PathBuf;

use clap::Args;
use policy::Pin as ToolPin;
use runtime::{LockUpdate, ask_at_terminal, format_path};
use schemas::mediator::Approval;
use schemas::to_inert_json;
use serde_json::json;

use super::error::CommandError;
use super::output::{Exit, print_line, print_to_stderr};

#[derive(Args)]
pub struct Pin {
    /// The task or policy file. Its lock file has the same name, with the extension .lock
    policy: PathBuf,
    /// Accept changes to an existing lock file without asking
    #[arg(long)]
    yes: bool,
}

impl Pin {
    pub fn run(self) -> Result<Exit, CommandError> {
        let update = LockUpdate::prepare(&self.policy)?;
        let path = format_path(&update.path);
        if update.previous.as_ref() == Some(&update.current) {
            return Ok(print_line(format_args!("{path} is up to date.")).map(|()| Exit::Done)?);
        }
        for (name, previous, current) in update.list_changes() {
            print_line(format_change(name, previous, current))?;
        }
        let is_accepted = self.yes
            || match ask_at_terminal(&format!("Write {path}?"), &[]) {
                Approval::Unavailable => update.previous.is_none(),
                approval => approval == Approval::Granted,
            };
        if !is_accepted {
            print_to_stderr(format_args!(
                "error: {path} was not changed\nhelp: read the changes above; to accept them, run this again with --yes"
            ));
            return Ok(Exit::CheckFailed);
        }
        update.write_lock()?;
        print_line(format_args!("Wrote {path}. Read it: the planner is shown each description and input schema."))?;
        Ok(Exit::Done)
    }
}

/// Each value is one line of JSON, so that a server cannot forge a line of the report.
fn format_change(name: &str, previous: Option<&ToolPin>, current: Option<&ToolPin>) -> String {
    let kind = if previous.is_none() {
        "new"
    } else if current.is_none() {
        "removed"
    } else {
        "changed"
    };
    let (previous, current, mut text) = (json!(previous), json!(current), format!("{name}: {kind}"));
    for (key, value) in current.as_object().into_iter().flatten().filter(|(key, value)| previous[key] != **value) {
        for (sign, value) in [('-', &previous[key]), ('+', value)].into_iter().filter(|(_, value)| !value.is_null()) {
            text += &format!("\n  {sign} {key}: {}", to_inert_json(value));
        }
    }
    text
}
