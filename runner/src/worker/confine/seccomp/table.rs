//! The allow-list. Whatever is not here fails with "operation not permitted": sockets, new
//! programs, tracing, System V IPC, inotify, io_uring, `memfd_create`, POSIX timers (which could
//! wake a stopped worker), keyrings, and changes of owner.

use libc::*;

use super::bpf::Rule::{self, Allow, Only, Refuse};
use super::bpf::{Check, OWN_PID, bits, one_of};

/// What the other layers already take care of.
#[derive(Clone, Copy)]
pub struct Cover {
    /// Every file that code was not given to write is on a read-only mount.
    pub private_root: bool,
    /// 0 without Landlock, which takes a private root.
    pub landlock_abi: u32,
}

/// Calls that are treated alike, and why.
pub struct Row {
    pub calls: &'static [c_long],
    pub rule: Rule,
    /// The template, or a worker that is confining itself, needs more than `rule` allows.
    pub needed_for_setup: bool,
    #[cfg_attr(not(test), expect(dead_code, reason = "it is there for readers and failing tests"))]
    pub reason: &'static str,
}

impl Row {
    pub fn each(&self, rule: Rule) -> impl Iterator<Item = (c_long, Rule)> + use<> {
        self.calls.iter().map(move |&call| (call, rule))
    }
}

const fn row(rule: Rule, reason: &'static str, calls: &'static [c_long]) -> Row {
    Row { calls, rule, needed_for_setup: false, reason }
}

const fn setup(rule: Rule, reason: &'static str, calls: &'static [c_long]) -> Row {
    Row { needed_for_setup: true, ..row(rule, reason, calls) }
}

/// A set-user-id file in a read-write mount would be a gift to whoever runs it on the host.
const fn plain_mode(argument: usize) -> Check {
    bits(argument, S_ISUID | S_ISGID, &[0])
}

/// Landlock does not see truncation by a read-only open before ABI 3, nor ever an open for
/// neither reading nor writing.
const fn honest_open(argument: usize) -> Check {
    const NEITHER: u32 = O_ACCMODE as u32;
    bits(
        argument,
        (O_ACCMODE | O_TRUNC) as u32,
        &[O_TRUNC as u32, NEITHER, NEITHER | O_TRUNC as u32],
    )
    .negated()
}

const THREAD: u32 = (CLONE_THREAD | CLONE_VM | CLONE_SIGHAND | CLONE_FILES | CLONE_FS) as u32;
const THREAD_OPTIONS: u32 =
    (CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID | CLONE_DETACHED)
        as u32;
const SHARED_MEMORY: u32 = (MAP_SHARED | MAP_ANONYMOUS) as u32;
/// The commands of `membarrier` that are not private to a process.
const OTHER_PROCESSES: u32 = 0b111;
const NO_ADDRESS: Check = one_of(4, &[0]);

#[cfg(target_arch = "aarch64")]
#[allow(non_upper_case_globals)]
const SYS_sendfile: c_long = 71;
#[cfg(target_arch = "aarch64")]
#[allow(non_upper_case_globals)]
const SYS_fadvise64: c_long = 223;

#[rustfmt::skip]
const EVERYWHERE: &[Row] = &[
    row(Allow, "descriptors that the worker already has", &[
        SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv,
        SYS_pwritev, SYS_preadv2, SYS_pwritev2, SYS_lseek, SYS_close, SYS_close_range, SYS_dup,
        SYS_dup3, SYS_fstat, SYS_fstatfs, SYS_getdents64, SYS_ftruncate, SYS_fsync, SYS_fdatasync,
        SYS_flock, SYS_fadvise64, SYS_sendfile, SYS_copy_file_range, SYS_fchdir,
    ]),
    row(Only(&[bits(3, SHARED_MEMORY, &[SHARED_MEMORY]).negated()], EPERM),
        "shared anonymous memory outlives its mapping, and so the memory limit", &[SYS_mmap]),
    row(Allow, "the worker's own memory", &[
        SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_brk, SYS_msync,
    ]),
    row(Allow, "threads and their locks", &[
        SYS_futex, SYS_set_robust_list, SYS_rseq, SYS_gettid, SYS_sched_yield, SYS_exit,
        SYS_exit_group, SYS_getcpu, SYS_set_tid_address,
    ]),
    row(Only(&[bits(0, OTHER_PROCESSES, &[0])], EINVAL), "musl loads libraries with it", &[SYS_membarrier]),
    row(Allow, "waiting, and asyncio's wake-ups", &[
        SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_ppoll,
        SYS_pselect6, SYS_eventfd2, SYS_pipe2, SYS_recvfrom, SYS_recvmsg, SYS_shutdown,
        SYS_getsockname, SYS_getpeername, SYS_nanosleep, SYS_restart_syscall, SYS_wait4,
    ]),
    row(Only(&[NO_ADDRESS, NO_ADDRESS.upper_half()], EPERM),
        "sending on a pair, to no other address", &[SYS_sendto]),
    row(Only(&[one_of(0, &[AF_UNIX as u32]), bits(1, 0xf, &[SOCK_STREAM as u32])], EPERM),
        "asyncio needs a pair; a datagram one could reach the host's sockets", &[SYS_socketpair]),
    row(Only(&[one_of(2, &[SO_TYPE as u32, SO_ERROR as u32, SO_DOMAIN as u32, SO_PROTOCOL as u32])], EPERM),
        "other options name the runner, or hand out a pidfd of it", &[SYS_getsockopt]),
    row(Only(&[honest_open(2), plain_mode(3)], EPERM), "Landlock or the private root judges the path", &[SYS_openat]),
    row(Allow, "Landlock or the private root judges the path", &[
        SYS_mkdirat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_linkat, SYS_symlinkat,
    ]),
    row(Allow, "looking paths up, which Landlock cannot refuse and Python cannot do without", &[
        SYS_newfstatat, SYS_statx, SYS_statfs, SYS_faccessat, SYS_faccessat2, SYS_readlinkat,
        SYS_getcwd, SYS_chdir, SYS_umask,
    ]),
    row(Only(&[one_of(1, &[
        F_DUPFD as u32, F_DUPFD_CLOEXEC as u32, F_GETFD as u32, F_SETFD as u32, F_GETFL as u32,
        F_SETFL as u32, F_GETLK as u32, F_SETLK as u32, F_SETLKW as u32, F_OFD_GETLK as u32,
        F_OFD_SETLK as u32, F_OFD_SETLKW as u32,
    ])], EPERM), "flags, and sqlite's locks; owners, leases and notices send signals", &[SYS_fcntl]),
    row(Only(&[one_of(1, &[FIONBIO as u32, FIONREAD as u32, FIOCLEX as u32, FIONCLEX as u32])], ENOTTY),
        "flags only; nothing here is a terminal", &[SYS_ioctl]),
    row(Allow, "the worker's own signals", &[
        SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending,
        SYS_rt_sigsuspend, SYS_rt_sigtimedwait, SYS_sigaltstack, SYS_setitimer, SYS_getitimer,
    ]),
    row(Only(&[bits(0, 1 << 31, &[0])], EINVAL), "a negative clock measures another process", &[
        SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep,
    ]),
    row(Allow, "facts about the worker and the machine", &[
        SYS_getpid, SYS_getppid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getresuid,
        SYS_getresgid, SYS_getgroups, SYS_getrusage, SYS_times, SYS_gettimeofday, SYS_uname,
        SYS_sysinfo, SYS_getrandom, SYS_sched_get_priority_max, SYS_sched_get_priority_min,
    ]),
    row(Only(&[one_of(0, &[0])], EPERM), "the worker's own limits, which it cannot raise", &[SYS_prlimit64]),
    row(Allow, "counting cores; a filter cannot tell the worker's threads from others", &[SYS_sched_getaffinity]),
    row(Refuse(ENOSYS), "their arguments are out of a filter's sight; the C library falls back", &[
        SYS_clone3, SYS_openat2,
    ]),
    row(Refuse(EOPNOTSUPP), "Landlock does not cover extended attributes; shutil accepts this error", &[
        SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr,
        SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr,
        SYS_fremovexattr,
    ]),
    row(Refuse(EOPNOTSUPP), "it could take a disk at one stroke; the C library falls back", &[SYS_fallocate]),
    setup(Only(&[bits(0, !THREAD_OPTIONS, &[THREAD])], EPERM), "threads, but no processes", &[SYS_clone]),
    setup(Only(&[one_of(0, &[OWN_PID])], EPERM), "signals to the worker itself", &[SYS_kill, SYS_tgkill, SYS_tkill]),
    setup(Only(&[one_of(0, &[PR_SET_NAME as u32, PR_GET_NAME as u32])], EPERM),
        "threads' names; the parent-death signal stays", &[SYS_prctl]),
    setup(Refuse(EPERM), "only for confining a worker and handing it over", &[
        SYS_unshare, SYS_mount, SYS_mknodat, SYS_capset, SYS_landlock_add_rule,
        SYS_landlock_restrict_self, SYS_seccomp, SYS_pidfd_open, SYS_sendmsg, SYS_setns,
        SYS_open_tree, SYS_move_mount, SYS_mount_setattr,
    ]),
];

/// The older spellings of calls above, which only x86-64 has.
#[rustfmt::skip]
const OLDER: &[Row] = &[
    #[cfg(target_arch = "x86_64")]
    row(Allow, "as their newer forms", &[
        SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_mkdir, SYS_rmdir, SYS_unlink, SYS_rename,
        SYS_link, SYS_symlink, SYS_dup2, SYS_pipe, SYS_poll, SYS_select, SYS_epoll_wait,
        SYS_epoll_create, SYS_getdents, SYS_pause, SYS_alarm, SYS_time, SYS_getrlimit,
    ]),
    #[cfg(target_arch = "x86_64")]
    row(Only(&[honest_open(1), plain_mode(2)], EPERM), "as openat", &[SYS_open]),
    #[cfg(target_arch = "x86_64")]
    setup(Refuse(EPERM), "the template forks with it under musl", &[SYS_fork]),
];

/// Landlock does not cover these. Without a private root, the runner makes such changes.
#[rustfmt::skip]
const IN_A_PRIVATE_ROOT: &[Row] = &[
    row(Allow, "read-only mounts refuse it", &[SYS_utimensat]),
    row(Only(&[plain_mode(1)], EPERM), "read-only mounts refuse it", &[SYS_fchmod]),
    row(Only(&[plain_mode(2)], EPERM), "read-only mounts refuse it", &[SYS_fchmodat]),
    #[cfg(target_arch = "x86_64")]
    row(Only(&[plain_mode(1)], EPERM), "read-only mounts refuse it", &[SYS_chmod]),
];

const TRUNCATE: Row = row(Allow, "Landlock judges the path since ABI 3", &[SYS_truncate]);

/// The rows in force.
pub fn rows(cover: Cover) -> Vec<&'static Row> {
    let metadata = IN_A_PRIVATE_ROOT.iter().filter(|_| cover.private_root);
    let truncate = (cover.private_root || cover.landlock_abi >= 3).then_some(&TRUNCATE);
    EVERYWHERE.iter().chain(OLDER).chain(metadata).chain(truncate).collect()
}
