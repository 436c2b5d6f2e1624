//! The system calls that a confined process may make, each with its reason.

use libc::*;

/// A system call number, and the rules that its arguments must all satisfy.
pub struct AllowedSyscall(pub c_long, pub &'static [ArgumentRule]);

/// The first field of each variant is the argument's index.
pub enum ArgumentRule {
    Equals(u8, c_int),
    /// The argument has all of these bits set.
    HasBits(u8, c_int),
    /// The argument has none of these bits set.
    LacksBits(u8, c_int),
    IsOwnPid(u8),
}

use ArgumentRule::{Equals, HasBits, IsOwnPid, LacksBits};

/// The allowlist of workers and planners, on x86-64 and aarch64. Any other call kills the process.
pub const CONFINED_SYSCALLS: &[AllowedSyscall] = &[
    AllowedSyscall(SYS_read, &[]),                    // the document, from its descriptor
    AllowedSyscall(SYS_recvfrom, &[]),                // frames, on connected sockets
    AllowedSyscall(SYS_sendto, &[]),                  // frames; a stream socket sends only to its peer
    AllowedSyscall(SYS_write, &[]),                   // a parser's diagnostics, which go to /dev/null
    AllowedSyscall(SYS_close, &[]),                   // dropping a descriptor
    AllowedSyscall(SYS_fcntl, &[Equals(1, F_GETFD)]), // a debug build checks a descriptor before dropping it
    AllowedSyscall(SYS_brk, &[]),                     // the allocator
    // The allocator. No executable mappings, and no shared mappings, whose pages outlive munmap and evade RLIMIT_AS.
    AllowedSyscall(SYS_mmap, &[LacksBits(2, PROT_EXEC), LacksBits(3, MAP_SHARED)]),
    AllowedSyscall(SYS_mremap, &[]),                          // the allocator
    AllowedSyscall(SYS_munmap, &[]),                          // the allocator
    AllowedSyscall(SYS_madvise, &[Equals(2, MADV_HUGEPAGE)]), // the allocator, from glibc 2.43
    AllowedSyscall(SYS_getrandom, &[]),                       // hash map seeds
    AllowedSyscall(SYS_clock_gettime, &[]), // parsers that read the time, where the vDSO cannot answer
    // The unwinder's one-time set-up, when a parser panics.
    AllowedSyscall(SYS_futex, &[Equals(1, FUTEX_WAKE + FUTEX_PRIVATE_FLAG)]),
    AllowedSyscall(SYS_getpid, &[]), // abort(), so that out-of-memory is not reported as a forbidden call
    AllowedSyscall(SYS_gettid, &[]), // abort()
    AllowedSyscall(SYS_rt_sigprocmask, &[]), // abort()
    AllowedSyscall(SYS_tgkill, &[IsOwnPid(0), Equals(2, SIGABRT)]), // abort(); only SIGABRT, and only to itself
    AllowedSyscall(SYS_exit_group, &[]), // process exit
];

/// The additional calls of the embedded engine after loading. For a call in both lists, these rules apply. Any other
/// call fails with ENOSYS.
pub const ENGINE_SYSCALLS: &[AllowedSyscall] = &[
    AllowedSyscall(SYS_recvmsg, &[]), // connections from the supervisor
    AllowedSyscall(SYS_ppoll, &[]),   // detecting the supervisor's exit
    #[cfg(target_arch = "x86_64")]
    AllowedSyscall(SYS_poll, &[]), // as ppoll
    AllowedSyscall(SYS_kill, &[Equals(0, 0)]), // killing its own process group
    AllowedSyscall(SYS_clone, &[HasBits(0, CLONE_THREAD)]), // threads, and no processes
    AllowedSyscall(SYS_mprotect, &[LacksBits(2, PROT_EXEC)]), // a thread's stack and heap
    AllowedSyscall(SYS_madvise, &[]), // releasing stacks and heaps
    AllowedSyscall(SYS_futex, &[]),   // locks between threads
    AllowedSyscall(SYS_rseq, &[]),    // thread start-up
    AllowedSyscall(SYS_set_robust_list, &[]), // thread start-up
    AllowedSyscall(SYS_sigaltstack, &[]), // thread start-up
    AllowedSyscall(SYS_rt_sigaction, &[]), // first thread start-up
    AllowedSyscall(SYS_rt_sigreturn, &[]), // returning from a signal handler
    AllowedSyscall(SYS_restart_syscall, &[]), // a wait that a stop signal interrupted
    AllowedSyscall(SYS_sched_getaffinity, &[]), // counting cores
    AllowedSyscall(SYS_sched_yield, &[]), // idle compute threads
    AllowedSyscall(SYS_clock_nanosleep, &[]), // idle compute threads
    AllowedSyscall(SYS_exit, &[]),    // thread exit
];
