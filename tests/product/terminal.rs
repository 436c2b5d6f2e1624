//! A command whose stdin and stderr are a pseudoterminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use crate::harness::CommandOutput;

pub struct TerminalProcess {
    terminal: File,
    child: Child,
}

impl TerminalProcess {
    /// `type_ahead` is in the terminal's input queue before the command starts.
    pub fn start(mut command: Command, type_ahead: &str) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        let mut terminal = File::from(pty.master);
        terminal.write_all(type_ahead.as_bytes()).unwrap();
        command.stdin(pty.slave.try_clone().unwrap()).stderr(pty.slave).stdout(Stdio::piped());
        Self { terminal, child: command.spawn().unwrap() }
    }

    /// Returns the terminal's output up to the end of the next yes-or-no question.
    pub fn read_prompt(&mut self) -> String {
        let (mut output, mut byte) = (Vec::new(), [0]);
        while !output.ends_with(b"[y/N] ") {
            let result = self.terminal.read_exact(&mut byte);
            result.unwrap_or_else(|error| panic!("no prompt ({error}) in: {}", String::from_utf8_lossy(&output)));
            output.extend(byte);
        }
        String::from_utf8_lossy_owned(output)
    }

    pub fn write_input(&mut self, text: &str) {
        self.terminal.write_all(text.as_bytes()).unwrap();
    }

    /// The result's `stderr` is empty, since that stream is the terminal.
    pub fn wait_for_exit(self) -> CommandOutput {
        self.child.wait_with_output().unwrap().into()
    }
}
