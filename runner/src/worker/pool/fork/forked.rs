//! A forked worker's process. It is the template's child, so the runner holds it by a pidfd.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Signal, pidfd_send_signal};
use tokio::io::Interest;

use super::template::Template;
use crate::worker::pool::handle::{Exit, Process};
use crate::worker::pool::holdings::field;
use crate::worker::reactor::{Registered, register};

/// The process of a forked worker. Dropping it kills the process.
pub struct Forked {
    pidfd: Registered,
    /// As the template knows it, which in a PID namespace is not as the host does.
    inner_pid: i32,
    host_pid: OnceLock<u32>,
    pub template: Arc<Template>,
}

impl Forked {
    pub fn new(pidfd: OwnedFd, inner_pid: i32, template: Arc<Template>) -> io::Result<Self> {
        let pidfd = register(pidfd, Interest::READABLE)?;
        Ok(Self { pidfd, inner_pid, host_pid: OnceLock::new(), template })
    }

    /// Its id on the host, which another process may have once it has ended.
    pub fn host_pid(&self) -> io::Result<u32> {
        if let Some(pid) = self.host_pid.get() {
            return Ok(*pid);
        }
        let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", self.pidfd.as_raw_fd()));
        let pid = field(&info?, "Pid:").ok_or(io::ErrorKind::NotFound)?;
        Ok(*self.host_pid.get_or_init(|| pid))
    }

    fn signal(&self, signal: Signal) {
        // It fails only if the process is gone.
        let _ = pidfd_send_signal(&self.pidfd, signal);
    }
}

impl Process for Forked {
    fn kill(&self) {
        self.signal(Signal::KILL);
    }

    fn pause(&self, paused: bool) {
        self.signal(if paused { Signal::STOP } else { Signal::CONT });
    }

    fn interrupt(&self) -> bool {
        self.signal(Signal::INT);
        true
    }

    fn has_ended(&self) -> bool {
        let mut watched = [PollFd::new(&self.pidfd, PollFlags::IN)];
        rustix::event::poll(&mut watched, Some(&Timespec::default())) == Ok(1)
    }

    fn ended(&self) -> BoxFuture<'_, ()> {
        self.pidfd.readable().map(drop).boxed()
    }

    fn exit(&self) -> BoxFuture<'_, Exit> {
        self.ended().then(|()| self.template.clone().exit_of(self.inner_pid)).boxed()
    }

    fn pid(&self) -> Option<u32> {
        self.host_pid().ok().filter(|_| !self.has_ended())
    }

    fn replaced_library(&self) -> Option<&Path> {
        self.template.replaced_library()
    }
}

impl Drop for Forked {
    fn drop(&mut self) {
        self.kill();
        self.template.reap();
    }
}
