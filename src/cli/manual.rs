//! `completions` and `manpages`.

use std::path::Path;

use clap::Command;
use clap_complete::Shell;
use runtime::Error;

use super::output::{self, Exit};

pub fn print_completions(mut command: Command, shell: Shell) -> Result<Exit, Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "arrowslit", &mut script);
    output::print_line(String::from_utf8_lossy(&script)).map(|()| Exit::Done)
}

/// Writes one man page for the program, and one for each command, into `directory`.
pub fn write_man_pages(command: Command, directory: &Path) -> Result<Exit, Error> {
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(command, directory))
        .map_err(Error::from_storage(directory))?;
    Ok(Exit::Done)
}
