//! `--key-file`: keys for a job whose script and environment a scheduler writes to disk.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use experiments::KeyFile;
use runtime::files::FileSource;
use runtime::{KEY_VARIABLE, format_path};

use super::error::CommandError;
use super::output::Exit;

/// No variant contains a line of the file.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
enum KeyFileError {
    #[error("{}: {cause}", format_path(path))]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}: has mode {mode:04o}, so others may read or change its keys", format_path(path))]
    #[diagnostic(help("give it mode 0600, with `chmod 600`"))]
    NotPrivate { path: PathBuf, mode: u32 },
    #[error("{}: contains no key", format_path(path))]
    #[diagnostic(help("write NAME=value on each line, or only the value of {KEY_VARIABLE}"))]
    Empty { path: PathBuf },
    #[error("{}: line {line_number} sets no variable", format_path(path))]
    #[diagnostic(help("write NAME=value on each line, or only the value of {KEY_VARIABLE}"))]
    MalformedLine { path: PathBuf, line_number: usize },
    #[error("the program could not be restarted with the variables of --key-file: {0}")]
    RestartFailed(io::Error),
}

impl From<KeyFileError> for CommandError {
    fn from(error: KeyFileError) -> Self {
        Self::new(if let KeyFileError::RestartFailed(_) = error { Exit::Infrastructure } else { Exit::BadInput }, error)
    }
}

/// Returns once this process has the file's variables. Setting one in a running program is unsound, so the program
/// re-executes itself with them, under the same process id.
pub fn load_key_file(path: &Path) -> Result<KeyFile, CommandError> {
    let variables = parse_variables(path, &FileSource::Disk.read_text(path)?)?;
    if variables.iter().all(|(name, value)| std::env::var_os(name).as_deref() == Some(OsStr::new(value))) {
        return Ok(KeyFile { path: path.into(), variable_names: variables.into_keys().collect() });
    }
    let mut arguments = std::env::args_os();
    let program =
        sandbox::get_executable_path().map_err(|cause| KeyFileError::RestartFailed(io::Error::other(cause)))?;
    let cause = Command::new(program).arg0(arguments.next().unwrap_or_default()).args(arguments).envs(variables).exec();
    Err(KeyFileError::RestartFailed(cause).into())
}

/// `text` is the content of the file at `path`, which must be private.
fn parse_variables(path: &Path, text: &str) -> Result<BTreeMap<String, String>, KeyFileError> {
    let mode =
        std::fs::metadata(path).map_err(|cause| KeyFileError::Unreadable { path: path.into(), cause })?.mode() & 0o777;
    if mode & 0o077 != 0 {
        return Err(KeyFileError::NotPrivate { path: path.into(), mode });
    }
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let lines = Vec::from_iter(lines);
    if lines.is_empty() {
        return Err(KeyFileError::Empty { path: path.into() });
    }
    let parse_line = |&(line_number, line): &(usize, &str)| {
        let bare_key = (lines.len() == 1 && !line.contains(char::is_whitespace)).then_some((KEY_VARIABLE, line));
        let variable = parse_assignment(line).or(bare_key).filter(|_| !line.contains('\0'));
        let (name, value) = variable.ok_or_else(|| KeyFileError::MalformedLine { path: path.into(), line_number })?;
        Ok((name.into(), value.into()))
    };
    lines.iter().map(parse_line).collect()
}

fn parse_assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    let (name, value) = (name.trim(), value.trim().trim_matches(['"', '\'']));
    let is_name =
        !name.is_empty() && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    // A bare key may end in Base64 padding.
    (is_name && !value.trim_matches('=').is_empty()).then_some((name, value))
}
