//! Creation and initial isolation of a child process.

use std::ffi::{CStr, c_char};
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, dup2_stdin};

/// Returns a path to the running executable that stays valid if its file is replaced.
pub fn get_executable_path() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// Closes inherited descriptors above 2, and makes the process non-dumpable, so that neither a core dump nor a debugger
/// of the same user can read a document or a key. It must run first in `main`.
pub fn isolate_process() -> io::Result<()> {
    // SAFETY: no object in this process owns a descriptor above 2 yet.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } != 0 {
        // Linux before 5.9 has no close_range.
        let entries = std::fs::read_dir("/proc/self/fd")?;
        let open_descriptors: Vec<i32> =
            entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
        for descriptor in open_descriptors.into_iter().filter(|descriptor| *descriptor > 2) {
            // SAFETY: as above. The descriptor of `entries` is already closed, and closing it again is harmless.
            unsafe { libc::close(descriptor) };
        }
    }
    Ok(prctl::set_dumpable(false)?)
}

/// Requests SIGKILL when the parent exits. For this purpose the parent is the spawning thread, not its process.
pub fn set_parent_death_signal() -> io::Result<()> {
    Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
}

/// Forks this process, which must be single-threaded, with `CLONE_PARENT`, and returns the new sibling's pid. In the
/// sibling it returns `None`, with `name` as `argv[0]` and `connection` as descriptor 0, as after an exec.
pub fn fork_sibling(name: &str, connection: OwnedFd) -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, no lock is held. Unlike fork(), this leaves the parent's thread id in glibc's memory,
    // which glibc uses only to signal another thread or to mark a mutex's owner.
    let pid = unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_PARENT | libc::SIGCHLD, 0, 0, 0, 0) };
    if Errno::result(pid)? != 0 {
        return Ok(Some(Pid::from_raw(pid as i32)));
    }
    dup2_stdin(connection).expect("both descriptors are open");
    unsafe extern "C" {
        static program_invocation_name: *mut c_char;
    }
    // SAFETY: glibc points this at `argv[0]`, a C string on the stack, which no reference in this process borrows.
    let title = unsafe {
        std::slice::from_raw_parts_mut(
            program_invocation_name.cast(),
            CStr::from_ptr(program_invocation_name).count_bytes(),
        )
    };
    title.fill(0);
    title[..name.len()].copy_from_slice(name.as_bytes());
    Ok(None)
}
