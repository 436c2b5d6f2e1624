//! A temporary working directory in which to run the binary, and assertions on its output.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use scripted::Server;
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_arrowslit");

/// A temporary working directory with its own configuration directory, and therefore its own signing key.
pub struct TestDirectory(tempfile::TempDir);

/// The exit code and output of a command. `code` is `None` if a signal terminated it.
#[derive(Debug)]
pub struct CommandOutput {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl TestDirectory {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Builds a command for the binary. `arguments` is split at whitespace.
    pub fn command(&self, arguments: &str) -> Command {
        self.program(BINARY, arguments)
    }

    /// Builds a command for `program`, with the same working directory and environment as [`Self::command`].
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("XDG_CONFIG_HOME", self.path(".config")).env("XDG_STATE_HOME", self.path(".state"));
        command.env_remove("ARROWSLIT_SIGNING_KEY").env_remove("ARROWSLIT_API_KEY");
        command
    }

    pub fn run(&self, arguments: &str) -> CommandOutput {
        CommandOutput::capture(&mut self.command(arguments))
    }

    /// Simulates a full disk: a write fails if it would extend a file beyond `bytes`.
    pub fn run_with_file_size_limit(&self, bytes: u64, arguments: &str) -> CommandOutput {
        let script = format!("trap '' XFSZ; ulimit -f {}; exec \"$0\" {arguments}", bytes / 512);
        CommandOutput::capture(self.program("sh", "-c").args([&script, BINARY]))
    }

    /// Runs the binary with `server` as the model.
    pub fn run_with_model(&self, server: &Server, arguments: &str) -> CommandOutput {
        self.run(&format!("{arguments} {}", format_model_flags(server)))
    }

    /// Replaces every occurrence of `old` in the file `name`. Panics if there is none.
    #[track_caller]
    pub fn replace(&self, name: &str, old: &str, new: &str) {
        let text = self.read(name);
        assert!(text.contains(old), "{old:?} is not in {name}");
        self.write(name, text.replace(old, new));
    }

    /// Parses the file `name` as JSON Lines. Skips invalid lines, such as one that a crash truncated.
    pub fn read_json_lines(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Lists the regular files under `subdirectory`, recursively.
    pub fn list_files(&self, subdirectory: &str) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.path(subdirectory)).into_iter().map(Result::unwrap);
        entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
    }

    /// Returns whether any file under `subdirectory` contains `substring`.
    pub fn any_file_contains(&self, subdirectory: &str, substring: &str) -> bool {
        self.list_files(subdirectory)
            .iter()
            .any(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).contains(substring))
    }
}

/// Asserts that `actual` contains each field of `expected`, at any depth.
#[track_caller]
pub fn assert_json_includes(actual: &Value, expected: Value) {
    fn project_fields(actual: &Value, expected: &Value) -> Value {
        let Some(fields) = expected.as_object() else { return actual.clone() };
        fields.iter().map(|(name, field)| (name.clone(), project_fields(&actual[name], field))).collect()
    }
    assert_eq!(project_fields(actual, &expected), expected, "in {actual}");
}

pub fn format_model_flags(server: &Server) -> String {
    format!("--base-url {} --model scripted", server.url())
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        let decode_utf8 = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: decode_utf8(output.stdout), stderr: decode_utf8(output.stderr) }
    }
}

impl CommandOutput {
    pub fn capture(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\nstdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn assert_stderr_contains(self, expected: &str) -> Self {
        assert!(self.stderr.contains(expected), "{expected:?} is not in: {}", self.stderr);
        self
    }

    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    #[track_caller]
    pub fn parse_json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
