//! The confinement that a process reports to its supervisor.

use serde::{Deserialize, Serialize};

/// The confinement layers that are active in one process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layers {
    /// The number of system calls that the default-kill filter allows.
    pub seccomp_allowed_calls: usize,
    /// `None` if the kernel does not support Landlock.
    pub landlock_abi: Option<u32>,
    pub memory_mib: u64,
    pub cpu_seconds: u64,
}

impl Layers {
    pub const MEMORY_MIB: u64 = 1024;
    pub const CPU_SECONDS: u64 = 10;
}

impl std::fmt::Display for Layers {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { seccomp_allowed_calls, landlock_abi, memory_mib, cpu_seconds } = self;
        let landlock = landlock_abi.map_or("no Landlock".into(), |abi| format!("Landlock ABI {abi}"));
        write!(
            formatter,
            "seccomp ({seccomp_allowed_calls} calls), {landlock}, {memory_mib} MiB, {cpu_seconds} s of CPU"
        )
    }
}
