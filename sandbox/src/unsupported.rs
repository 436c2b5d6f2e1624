//! Stubs for platforms that cannot confine a worker. Every function fails; verifying evidence calls none of them.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use nix::unistd::Pid;

use crate::Layers;

fn fail_unsupported<T>() -> io::Result<T> {
    Err(io::Error::new(
        io::ErrorKind::Unsupported,
        "a worker can be confined only on Linux with glibc, on x86-64 or aarch64\n\
         help: run this command in a Linux virtual machine or container; verify, unblind, report and contract work here",
    ))
}

pub fn check_support() -> io::Result<()> {
    fail_unsupported()
}

pub fn get_executable_path() -> io::Result<PathBuf> {
    fail_unsupported()
}

pub fn create_memory_file(_content: impl Read) -> io::Result<File> {
    fail_unsupported()
}

pub fn confine_engine() -> io::Result<()> {
    fail_unsupported()
}

pub fn confine_process() -> io::Result<Layers> {
    fail_unsupported()
}

pub fn isolate_process() -> io::Result<()> {
    fail_unsupported()
}

pub fn set_parent_death_signal() -> io::Result<()> {
    fail_unsupported()
}

pub fn fork_sibling(_name: &str, _connection: OwnedFd) -> io::Result<Option<Pid>> {
    fail_unsupported()
}
