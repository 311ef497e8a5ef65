//! A forked worker's process. It is the template's child, so the runner holds it by a pidfd.

use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use cap_std::fs::Dir;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::process::{Signal, pidfd_send_signal};
use tokio::io::Interest;

use super::template::Template;
use crate::worker::pool::handle::{Exit, Process};
use crate::worker::pool::holdings::field;
use crate::worker::protocol::Socket;
use crate::worker::reactor::{Registered, register};

/// The process of a forked worker. Dropping it kills the process.
pub struct Forked {
    pidfd: Registered,
    /// As the template knows it, which in a PID namespace is not as the host does.
    inner_pid: i32,
    template: Arc<Template>,
}

impl Forked {
    /// Takes a new worker's first message, which no code can have forged yet: its id, with its
    /// working directory and a pidfd.
    pub async fn greet(socket: &Socket, template: Arc<Template>) -> Option<(Self, Dir)> {
        let mut pid = [0; 4];
        let greeting = socket.async_io(Interest::READABLE, || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
            let mut rights = RecvAncillaryBuffer::new(&mut space);
            let flags = RecvFlags::CMSG_CLOEXEC;
            rustix::net::recvmsg(
                socket.as_fd(),
                &mut [IoSliceMut::new(&mut pid)],
                &mut rights,
                flags,
            )?;
            Ok(match rights.drain().next() {
                Some(RecvAncillaryMessage::ScmRights(mut passed)) => {
                    passed.next().zip(passed.next())
                }
                _ => None,
            })
        });
        let (folder, pidfd) = greeting.await.ok()??;
        let pidfd = register(pidfd, Interest::READABLE).ok()?;
        Some((Self { pidfd, inner_pid: i32::from_ne_bytes(pid), template }, folder.into()))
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
        let info = format!("/proc/self/fdinfo/{}", self.pidfd.as_raw_fd());
        field(&std::fs::read_to_string(info).ok()?, "Pid:")
    }
}

impl Drop for Forked {
    fn drop(&mut self) {
        self.kill();
        self.template.reap();
    }
}
