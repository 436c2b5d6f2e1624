//! Irreversibly restricts a process with resource limits, Landlock and seccomp.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;

use landlock::{ABI, Access, AccessFs, AccessNet, LandlockStatus, Ruleset, RulesetAttr, RulesetError, Scope};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::allowlist::{AllowedSyscall, ArgumentRule, CONFINED_SYSCALLS, ENGINE_SYSCALLS};
use crate::Layers;

/// Checks that the kernel can confine a worker, so that a command can fail before it downloads a model.
pub fn check_support() -> io::Result<()> {
    let action = libc::SECCOMP_RET_KILL_PROCESS;
    // SAFETY: the kernel only reads `action`.
    let result = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_GET_ACTION_AVAIL, 0, &raw const action) };
    Errno::result(result).map(drop).map_err(make_seccomp_error)
}

pub fn confine_process() -> io::Result<Layers> {
    let memory_mib = lower_limit(Resource::RLIMIT_AS, Layers::MEMORY_MIB << 20, 0)? >> 20;
    // SIGXCPU at the soft limit distinguishes a timeout from an external kill. SIGKILL follows 1 s later if it is
    // blocked.
    let cpu_seconds = lower_limit(Resource::RLIMIT_CPU, Layers::CPU_SECONDS, 1)?;
    // An in-memory document is a writable file.
    lower_limit(Resource::RLIMIT_FSIZE, 0, 0)?;
    let landlock_abi = deny_files_and_ports()
        .map_err(|cause| io::Error::other(format!("the kernel supports Landlock but rejected the ruleset: {cause}")))?;
    install_filter(CONFINED_SYSCALLS.iter(), SeccompAction::KillProcess).map_err(make_seccomp_error)?;
    Ok(Layers { seccomp_allowed_calls: CONFINED_SYSCALLS.len(), landlock_abi, memory_mib, cpu_seconds })
}

/// Restricts every thread of this process to computation and the connections that it receives. It cannot open a socket
/// or a file, or execute a program.
pub fn confine_engine() -> io::Result<()> {
    // On ENOSYS, glibc falls back from clone3, whose flags a filter cannot see, to clone.
    install_filter(CONFINED_SYSCALLS.iter().chain(ENGINE_SYSCALLS), SeccompAction::Errno(libc::ENOSYS as u32))
        .map_err(make_seccomp_error)
}

fn make_seccomp_error(cause: impl Display) -> io::Error {
    io::Error::other(format!(
        "a seccomp filter cannot be installed ({cause}), and no document is read without one\n\
         help: use Linux 4.14 or later with CONFIG_SECCOMP_FILTER, and a container profile that allows seccomp(2)"
    ))
}

/// Lowers the soft limit of `resource` to at most `limit`, and returns it. The hard limit is `hard_margin` higher.
fn lower_limit(resource: Resource, limit: u64, hard_margin: u64) -> nix::Result<u64> {
    let hard = (limit + hard_margin).min(getrlimit(resource)?.1);
    setrlimit(resource, hard - hard_margin, hard).map(|()| hard - hard_margin)
}

fn deny_files_and_ports() -> Result<Option<u32>, RulesetError> {
    let abi = ABI::V6;
    let ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(abi))?
        .handle_access(AccessNet::from_all(abi))?
        .scope(Scope::from_all(abi))?;
    Ok(match ruleset.create()?.restrict_self()?.landlock {
        LandlockStatus::Available { effective_abi, .. } => Some(effective_abi.min(abi) as u32),
        _ => None,
    })
}

/// The filter also kills the process on a system call of another architecture's ABI.
fn install_filter<'a>(
    allowed: impl Iterator<Item = &'a AllowedSyscall>,
    default_action: SeccompAction,
) -> seccompiler::Result<()> {
    let mut rules = BTreeMap::new();
    for AllowedSyscall(syscall, arguments) in allowed {
        let conditions = arguments.iter().map(build_condition).collect::<Result<Vec<_>, _>>()?;
        // A system call with no rule is allowed with any arguments.
        rules.insert(*syscall, if conditions.is_empty() { Vec::new() } else { vec![SeccompRule::new(conditions)?] });
    }
    let filter = SeccompFilter::new(rules, default_action, SeccompAction::Allow, std::env::consts::ARCH.try_into()?)?;
    seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)
}

fn build_condition(argument: &ArgumentRule) -> Result<SeccompCondition, BackendError> {
    let (index, comparison, value) = match *argument {
        ArgumentRule::Equals(index, value) => (index, Eq, value),
        ArgumentRule::HasBits(index, bits) => (index, MaskedEq(bits as u64), bits),
        ArgumentRule::LacksBits(index, bits) => (index, MaskedEq(bits as u64), 0),
        ArgumentRule::IsOwnPid(index) => (index, Eq, std::process::id() as i32),
    };
    // The kernel uses only the low 32 bits of each of these arguments.
    SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Landlock and a seccomp filter without TSYNC apply only to the calling thread.
    fn run_on_new_thread(test: fn()) {
        std::thread::spawn(test).join().unwrap();
    }

    #[test]
    fn landlock_denies_files_exactly_where_it_is_reported() {
        run_on_new_thread(|| {
            assert!(std::fs::File::open("/dev/null").is_ok());
            // SAFETY: with this flag the call only returns the kernel's Landlock ABI version.
            let kernel_abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, 1) };
            let reported_abi = deny_files_and_ports().unwrap();
            assert_eq!(reported_abi, u32::try_from(kernel_abi.min(6)).ok());
            let error_kind = std::fs::File::open("/dev/null").err().map(|error| error.kind());
            assert_eq!(error_kind, reported_abi.map(|_| io::ErrorKind::PermissionDenied));
        });
    }

    #[test]
    fn a_kernel_without_seccomp_gives_an_error_with_help() {
        run_on_new_thread(|| {
            assert!(check_support().is_ok());
            let (rules, missing) = ([(libc::SYS_seccomp, Vec::new())], SeccompAction::Errno(libc::ENOSYS as u32));
            let architecture = std::env::consts::ARCH.try_into().unwrap();
            let filter = SeccompFilter::new(rules.into(), SeccompAction::Allow, missing, architecture).unwrap();
            seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
            assert!(check_support().unwrap_err().to_string().contains("CONFIG_SECCOMP_FILTER"));
        });
    }

    #[test]
    fn a_limit_is_never_raised_and_keeps_its_hard_margin() {
        let unused_resource = Resource::RLIMIT_MSGQUEUE;
        assert_eq!((lower_limit(unused_resource, 5, 2), getrlimit(unused_resource)), (Ok(5), Ok((5, 7))));
        assert_eq!((lower_limit(unused_resource, 9, 1), getrlimit(unused_resource)), (Ok(6), Ok((6, 7))));
    }
}
