//! Who decides a call that requires approval.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, stderr, stdin};
use std::os::fd::AsFd;

use nix::sys::termios::{FlushArg, tcflush};
use schemas::escape;
use schemas::mediator::{Approval, ApprovalRequest};

pub trait Approver: Sync {
    fn request_approval(&self, request: &ApprovalRequest) -> Approval;
}

/// For unattended sessions.
pub struct NoApprover;

/// Asks the person at the terminal. It is unavailable unless both stdin and stderr are terminals.
pub struct TerminalApprover;

impl Approver for NoApprover {
    fn request_approval(&self, _: &ApprovalRequest) -> Approval {
        Approval::Unavailable
    }
}

impl Approver for TerminalApprover {
    fn request_approval(&self, ApprovalRequest { request, reason, quotes }: &ApprovalRequest) -> Approval {
        let mut lines =
            vec![format!("The planner wants to call {} with {}", escape(&request.tool), escape(&request.arguments))];
        lines.extend(
            quotes
                .iter()
                .map(|(placeholder, text)| format!("  {placeholder} is this untrusted text: {}", text.escaped())),
        );
        lines.push(format!("It requires approval: {}.", escape(reason)));
        ask_at_terminal("Allow it?", &lines)
    }
}

/// Prints `context`, which must be escaped, and asks a yes-or-no `question`.
pub fn ask_at_terminal(question: &str, context: &[String]) -> Approval {
    if !(stdin().is_terminal() && stderr().is_terminal()) {
        return Approval::Unavailable;
    }
    match prompt_for_answer(question, context).map(|line| line.to_lowercase()).as_deref() {
        Err(_) | Ok("") => Approval::Unavailable,
        Ok(line) if matches!(line.trim(), "y" | "yes") => Approval::Granted,
        Ok(_) => Approval::Declined,
    }
}

/// Returns the line with its terminator, or an empty string at the end of input.
fn prompt_for_answer(question: &str, context: &[String]) -> io::Result<String> {
    // Held until the answer arrives, so that it cannot go to another thread's prompt.
    let terminal = stdin().lock();
    context.iter().for_each(|line| eprintln!("{line}"));
    // Input that was typed before the question was shown is not an answer to it, whether the kernel or `Stdin` buffers it.
    tcflush(&terminal, FlushArg::TCIFLUSH)?;
    let mut unbuffered = BufReader::new(File::from(terminal.as_fd().try_clone_to_owned()?));
    eprint!("{question} [y/N] ");
    let mut line = String::new();
    unbuffered.read_line(&mut line).map(|_| line)
}
