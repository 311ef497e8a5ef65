//! Follows a worker's system calls with `ptrace`, and keeps those that confinement made fail.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use libc::{c_long, pid_t};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::refusal::Refusal;

const MAX_REFUSALS: usize = 100;
const PRELOAD: &str = "add the module to `preload`, which imports it before confinement begins";

/// A worker that is being followed.
pub struct Trace(JoinHandle<Vec<Refusal>>);

impl Trace {
    pub async fn start(pid: Option<u32>) -> Result<Self> {
        let pid = pid.context("the worker has no process id")? as pid_t;
        let (tell, attached) = oneshot::channel();
        // Only the thread that attached may follow it.
        let following = tokio::task::spawn_blocking(move || {
            let options = libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACECLONE;
            let seized = request(libc::PTRACE_SEIZE as _, pid, options)
                .and_then(|()| request(libc::PTRACE_INTERRUPT as _, pid, 0));
            let is_seized = seized.is_ok();
            let _ = tell.send(seized);
            if is_seized { follow() } else { Vec::new() }
        });
        attached.await?.context("this host does not allow ptrace")?;
        Ok(Self(following))
    }

    /// What was refused, once the worker is dead.
    pub async fn finish(self) -> Result<Vec<Refusal>> {
        Ok(self.0.await?)
    }
}

fn request(what: c_long, thread: pid_t, number: i32) -> io::Result<()> {
    // SAFETY: the requests made here take a number, and no memory.
    let answer = unsafe { libc::syscall(libc::SYS_ptrace, what, thread, 0usize, number as usize) };
    if answer < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn follow() -> Vec<Refusal> {
    const AT_A_CALL: i32 = libc::SIGTRAP | 0x80;
    let (mut begun, mut refused) = (HashMap::new(), Vec::new());
    loop {
        let mut status = 0;
        // SAFETY: the kernel writes one number. Other threads' children are left to them.
        let thread =
            unsafe { libc::waitpid(-1, &raw mut status, libc::__WALL | libc::__WNOTHREAD) };
        if thread < 0 && io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return refused;
        } else if thread < 0 || !libc::WIFSTOPPED(status) {
            continue;
        }
        let signal = libc::WSTOPSIG(status);
        match (signal == AT_A_CALL).then(|| stop(thread)).flatten() {
            Some(Stop::Before(call, arguments)) => drop(begun.insert(thread, (call, arguments))),
            Some(Stop::Failed(error)) if refused.len() < MAX_REFUSALS => {
                let judged = |(call, arguments)| judge(thread, call, arguments, error);
                let refusal = begun.remove(&thread).and_then(judged);
                refused.extend(refusal.filter(|new| !refused.contains(new)));
            }
            _ => {}
        }
        let is_for_the_worker = signal != AT_A_CALL && status >> 16 == 0;
        let _ =
            request(libc::PTRACE_SYSCALL as _, thread, if is_for_the_worker { signal } else { 0 });
    }
}

enum Stop {
    Before(u64, [u64; 6]),
    Failed(i32),
}

fn stop(thread: pid_t) -> Option<Stop> {
    // The `libc` crate has these and `ptrace_syscall_info` only for glibc.
    const GET_SYSCALL_INFO: c_long = 0x420e;
    const ENTRY: u8 = 1;
    const EXIT: u8 = 2;
    let mut info = [0u64; 10];
    // SAFETY: the kernel writes no more than the size that it is given.
    unsafe {
        libc::syscall(libc::SYS_ptrace, GET_SYSCALL_INFO, thread, size_of_val(&info), &raw mut info)
    };
    let [kind, _instruction, _stack, call_or_result, arguments @ ..] = info;
    match kind.to_ne_bytes()[0] {
        ENTRY => Some(Stop::Before(call_or_result, arguments)),
        EXIT if (call_or_result as i64) < 0 => Some(Stop::Failed(-(call_or_result as i32))),
        _ => None,
    }
}

/// `None` if the call would have failed without confinement too.
fn judge(thread: pid_t, call: u64, arguments: [u64; 6], error: i32) -> Option<Refusal> {
    let call = syscalls::Sysno::new(call as usize)?.name();
    let (at, writes) = match call {
        "open" => (Some(0), arguments[1] as i32 & libc::O_ACCMODE != 0),
        "openat" => (Some(1), arguments[2] as i32 & libc::O_ACCMODE != 0),
        "stat" | "lstat" | "access" | "readlink" | "statfs" | "chdir" => (Some(0), false),
        "newfstatat" | "fstatat" | "statx" | "faccessat" | "faccessat2" | "readlinkat" => {
            (Some(1), false)
        }
        "mkdir" | "rmdir" | "unlink" | "rename" => (Some(0), true),
        "mkdirat" | "unlinkat" | "renameat" | "renameat2" => (Some(1), true),
        _ => (None, false),
    };
    let path = at.and_then(|at| read_text(thread, arguments[at]));
    let named = path.as_deref().map(Path::new).filter(|path| path.is_absolute());
    // What is missing only from a private root was refused as well.
    let is_hidden = |path: &Path| {
        let needed = path.parent().filter(|_| writes).unwrap_or(path);
        needed.exists() && !path.starts_with("/output")
    };
    let remedy = match (error, named) {
        (libc::ENOENT, Some(path)) if is_hidden(path) => remedy_for(path, writes),
        (libc::EACCES | libc::EROFS | libc::EPERM, Some(path)) => remedy_for(path, writes),
        (libc::EPERM, _) => {
            format!("code may not make this call; if only the import does, {PRELOAD}")
        }
        _ => return None,
    };
    let error = io::Error::from_raw_os_error(error).to_string();
    Some(Refusal { call: call.into(), path, error, remedy })
}

fn remedy_for(path: &Path, writes: bool) -> String {
    if writes {
        return "point the library at the temporary folder, by its own setting or variable".into();
    }
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    if real.parent().is_none() || ["/proc", "/sys", "/dev"].iter().any(|top| real.starts_with(top))
    {
        return format!("this cannot be mounted; if only the import reads it, {PRELOAD}");
    }
    // The link that led there may be readable already.
    format!("mount it where it is: --mount {0}:{0}", real.display())
}

fn read_text(thread: pid_t, address: u64) -> Option<String> {
    let mut text = [0; libc::PATH_MAX as usize];
    let read = File::open(format!("/proc/{thread}/mem")).ok()?.read_at(&mut text, address).ok()?;
    Some(String::from_utf8_lossy(&text[..memchr::memchr(0, &text[..read])?]).into_owned())
}
