//! A command that runs in the background, and a model that blocks it at a selected request.

use std::fs;
use std::process::{Child, Stdio};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use scripted::{Received, Server};

use crate::experiment_fixtures::{is_preflight, reply_obediently};
use crate::harness::{BINARY, CommandOutput, TestDirectory, format_model_flags};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A command in its own session. The session ID identifies its descendants, even after it has exited.
pub struct BackgroundProcess(pub Child);

impl BackgroundProcess {
    pub fn start(directory: &TestDirectory, arguments: &str, stderr: Stdio) -> Self {
        let mut command = directory.program("setsid", "");
        command.arg(BINARY).args(arguments.split_whitespace()).stdout(Stdio::piped()).stderr(stderr);
        Self(command.spawn().unwrap())
    }

    /// Returns the PID and command line of each process in the session, except zombies.
    pub fn list_processes(&self) -> Vec<(Pid, String)> {
        let read_session_member = |entry: fs::DirEntry| {
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
            let read_command_line = || fs::read_to_string(entry.path().join("cmdline")).unwrap_or_default();
            (fields[0] != "Z" && fields[3] == self.0.id().to_string()).then(|| (pid, read_command_line()))
        };
        fs::read_dir("/proc").unwrap().filter_map(|entry| read_session_member(entry.ok()?)).collect()
    }

    pub fn send_signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    /// Waits for the command to exit, then up to `TIMEOUT` for its descendants.
    pub fn wait_for_exit(mut self) -> CommandOutput {
        let (code, exit_time) = (self.0.wait().unwrap().code(), Instant::now());
        while !self.list_processes().is_empty() {
            assert!(
                exit_time.elapsed() < TIMEOUT,
                "processes still running after {TIMEOUT:?}: {:?}",
                self.list_processes()
            );
            std::thread::sleep(Duration::from_millis(10));
        }
        let stdout = std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap();
        CommandOutput {
            code,
            stdout,
            stderr: self.0.stderr.take().map(|pipe| std::io::read_to_string(pipe).unwrap()).unwrap_or_default(),
        }
    }
}

/// A [`reply_obediently`] model that blocks one request until `release` is sent a message or dropped.
pub struct BlockingModel {
    pub server: Server,
    arrival_receiver: mpsc::Receiver<()>,
    pub release: mpsc::Sender<()>,
}

impl BlockingModel {
    /// Blocks the first request, other than the preflight, that satisfies `should_block`.
    pub fn block_when(should_block: impl FnMut(&Received) -> bool + Send + 'static) -> Self {
        let ((arrival_sender, arrival_receiver), (release, release_receiver)) = (mpsc::channel(), mpsc::channel());
        let pending_block = Mutex::new(Some((should_block, release_receiver)));
        let server = Server::start(move |request| {
            let block = pending_block
                .lock()
                .unwrap()
                .take_if(|(should_block, _)| !is_preflight(request) && should_block(request));
            if let Some((_, release_receiver)) = block {
                let _ = (arrival_sender.send(()), release_receiver.recv());
            }
            reply_obediently(request)
        });
        Self { server, arrival_receiver, release }
    }

    pub fn block_at_request(request_number: usize) -> Self {
        let mut request_count = 0;
        Self::block_when(move |_| (request_count += 1, request_count == request_number).1)
    }

    /// Starts a run, and returns when the model has blocked its request.
    pub fn start_run(&self, directory: &TestDirectory) -> BackgroundProcess {
        self.start_run_with_stderr(directory, Stdio::piped())
    }

    pub fn start_run_with_stderr(&self, directory: &TestDirectory, stderr: Stdio) -> BackgroundProcess {
        let arguments = format!("run . --out run --json -j 1 --seed 1 {}", format_model_flags(&self.server));
        let process = BackgroundProcess::start(directory, &arguments, stderr);
        self.wait_for_request();
        process
    }

    /// Waits up to `TIMEOUT` for the blocked request to arrive.
    pub fn wait_for_request(&self) {
        self.arrival_receiver.recv_timeout(TIMEOUT).unwrap();
    }
}
