//! Handles SIGINT during a run: starts no new observation, and lets the running ones finish.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::output::print_to_stderr;

pub const EXIT_CODE: u8 = 130;

/// Timeout for running observations after the first signal, when stderr is not a terminal.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

static STOP_REQUESTED: AtomicBool = AtomicBool::new(false);

/// Returns the flag that the first signal sets, once the handler is installed.
pub fn get_stop_flag() -> &'static AtomicBool {
    &STOP_REQUESTED
}

/// Installs the signal handler, which prints `help` before it exits. Child processes terminate with this process.
pub fn install_handler(help: String) {
    let handler = move || {
        let is_repeated = STOP_REQUESTED.swap(true, Ordering::Relaxed);
        if !is_repeated && std::io::stderr().is_terminal() {
            return print_to_stderr(
                "\nFinishing the observations under way. Ctrl-C again counts them as failures and stops now.",
            );
        }
        std::thread::sleep(if is_repeated { Duration::ZERO } else { GRACE_PERIOD });
        print_to_stderr(format_args!("error: interrupted\nhelp: {help}"));
        std::process::exit(EXIT_CODE.into());
    };
    ctrlc::set_handler(handler).expect("no other handler is set");
}

pub fn was_interrupted() -> bool {
    STOP_REQUESTED.load(Ordering::Relaxed)
}
