//! The system calls that a worker may make.
//!
//! Loading a filter costs more than the rest of confinement, so one table becomes two filters.
//! The template loads the long one once, with the calls that set a worker up left open. Each
//! worker adds a short one that closes them. The kernel applies both.

mod bpf;
mod table;

use anyhow::{Result, bail};

use crate::worker::files::watch::{Act, CALLS};
use bpf::{Check, Rule, bits};
pub use table::Cover;

/// The template's filter and the worker's, as classic BPF.
pub fn filters(cover: Cover) -> [Vec<u8>; 2] {
    let rows = table::rows(cover);
    let shared = rows
        .iter()
        .flat_map(|row| row.each(if row.needed_for_setup { Rule::Allow } else { row.rule }));
    let closing = rows.iter().filter(|row| row.needed_for_setup).flat_map(|row| row.each(row.rule));
    [bpf::compile(shared, Rule::Refuse(libc::EPERM)), bpf::compile(closing, Rule::Allow)]
}

/// The filter that reports a worker's writes. A refusal by another filter comes before it.
pub fn watching() -> Vec<u8> {
    const WRITES: u32 = (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) as u32;
    static ONLY_READS: [[Check; 1]; 2] = [[bits(1, WRITES, &[0])], [bits(2, WRITES, &[0])]];
    let rules = CALLS.iter().map(|&(call, act)| match act {
        Act::Open(_, flags) => (call, Rule::ReportUnless(&ONLY_READS[flags - 1])),
        _ => (call, Rule::Report),
    });
    bpf::compile(rules, Rule::Allow)
}

/// Without Landlock, only this keeps symbolic links out of a read-write mount.
pub fn without_links() -> Vec<u8> {
    const MAKING_LINKS: &[libc::c_long] = &[
        libc::SYS_symlinkat,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_symlink,
    ];
    bpf::compile(MAKING_LINKS.iter().map(|&call| (call, Rule::Refuse(libc::EACCES))), Rule::Allow)
}

/// Refuses a kernel that cannot filter system calls.
pub fn check_available() -> Result<()> {
    let action = libc::SECCOMP_RET_ERRNO;
    // SAFETY: the kernel reads one `u32` from a pointer that is valid for the call.
    let answer = unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_GET_ACTION_AVAIL, 0, &raw const action)
    };
    if answer != 0 {
        bail!(
            "seccomp filters are not available ({}): use a kernel built with CONFIG_SECCOMP_FILTER; \
             or, on a host that is already a sandbox, set isolation = \"process\"",
            std::io::Error::last_os_error()
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::bpf::OWN_PID;
    use super::*;

    /// Runs a filter as the kernel would, and returns the error number that it gives, or 0.
    fn run(filter: &[u8], architecture: u32, call: u32, arguments: [u32; 12]) -> u32 {
        let data = [&[call, architecture, 0, 0][..], &arguments].concat();
        let (mut at, mut value) = (0, 0);
        loop {
            let word = &filter[at * 8..][..8];
            let constant = u32::from_ne_bytes(word[4..].try_into().unwrap());
            let jump = |taken: bool| usize::from(word[if taken { 2 } else { 3 }]);
            at += 1;
            match u16::from_ne_bytes([word[0], word[1]]) {
                bpf::LOAD => value = data[constant as usize / 4],
                bpf::AND => value &= constant,
                bpf::IF_EQUAL => at += jump(value == constant),
                bpf::IF_ABOVE => at += jump(value > constant),
                _ if constant == libc::SECCOMP_RET_ALLOW => return 0,
                _ => return constant & libc::SECCOMP_RET_DATA,
            }
        }
    }

    fn verdict(cover: Cover, call: i64, arguments: [u32; 12]) -> i32 {
        let both =
            filters(cover).map(|filter| run(&filter, bpf::ARCHITECTURE, call as u32, arguments));
        (if both[1] != 0 { both[1] } else { both[0] }) as i32
    }

    fn covers() -> impl Iterator<Item = Cover> {
        [(true, 6), (true, 0), (false, 6), (false, 2)]
            .into_iter()
            .map(|(private_root, landlock_abi)| Cover { private_root, landlock_abi })
    }

    fn passing(checks: &[Check]) -> [u32; 12] {
        let mut arguments = [0; 12];
        for check in checks.iter().filter(|check| check.wanted) {
            arguments[check.word] |= check.values[0];
        }
        arguments
    }

    #[test]
    fn the_two_filters_together_do_what_each_row_says() {
        for (cover, row) in covers().flat_map(|c| table::rows(c).into_iter().map(move |r| (c, r))) {
            for &call in row.calls {
                let check = |arguments, error| {
                    assert_eq!(
                        verdict(cover, call, arguments),
                        error,
                        "call {call}: {}",
                        row.reason
                    )
                };
                match row.rule {
                    Rule::Allow => check([u32::MAX; 12], 0),
                    Rule::Refuse(error) => check([0; 12], error),
                    Rule::Report | Rule::ReportUnless(_) => panic!("only the watch reports"),
                    Rule::Only(checks, error) => {
                        check(passing(checks), 0);
                        for failing in checks {
                            let mut arguments = passing(checks);
                            let outside =
                                (1..=u32::MAX).map(|n| n.wrapping_mul(0x9e37_79b9) & failing.mask);
                            let mut outside =
                                outside.filter(|value| !failing.values.contains(value));
                            arguments[failing.word] = if failing.wanted {
                                outside.next().unwrap()
                            } else {
                                failing.values[0]
                            };
                            check(arguments, error);
                        }
                    }
                }
            }
        }
    }

    #[test]
    fn no_call_is_listed_twice() {
        for cover in covers() {
            let mut calls: Vec<_> = table::rows(cover).iter().flat_map(|row| row.calls).collect();
            let listed = calls.len();
            calls.sort();
            calls.dedup();
            assert_eq!(calls.len(), listed);
        }
    }

    #[test]
    fn what_is_not_listed_is_refused() {
        let cover = Cover { private_root: true, landlock_abi: 6 };
        for call in [libc::SYS_socket, libc::SYS_execve, libc::SYS_ptrace, libc::SYS_memfd_create] {
            assert_eq!(verdict(cover, call, [OWN_PID; 12]), libc::EPERM);
        }
        let through_x32 = 0x4000_0000 | libc::SYS_read;
        assert_eq!(verdict(cover, through_x32, [0; 12]), libc::ENOSYS);
        assert_ne!(run(&filters(cover)[0], !bpf::ARCHITECTURE, libc::SYS_read as u32, [0; 12]), 0);
    }
}
