//! Starts and confines child processes. It trusts the kernel, and no data from a peer. It is the only crate with
//! `unsafe` code, and `linux` is the only module with Linux-specific system calls.

mod confinement;
mod entry;
mod fork_server;
mod large_message;
mod layers;
mod process;
mod role;

#[cfg(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[path = "linux/mod.rs"]
mod system;
#[cfg(not(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64"))))]
#[path = "unsupported.rs"]
mod system;

pub use confinement::confine_and_report;
pub use entry::{dispatch_role, prepare_fork_server};
pub use fork_server::ForkServer;
pub use large_message::{receive_large_message, send_large_message};
pub use layers::Layers;
pub use process::{ExitReason, Process, raise_descriptor_limit};
pub use role::Role;
pub use system::{check_support, confine_engine, create_memory_file, get_executable_path};
