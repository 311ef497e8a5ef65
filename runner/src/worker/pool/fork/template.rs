//! A running template, which takes orders over a packet socket that is its standard input.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Signal, pidfd_send_signal};
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::sync::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::rights;
use crate::worker::confine::plan::Layout;
use crate::worker::files::landmark::Landmark;
use crate::worker::files::mounts::Mounts;
use crate::worker::pool::handle::Exit;
use crate::worker::pool::warmth::Rehearsal;
use crate::worker::reactor::Registered;

const PACKET_BYTES: usize = 1 << 16;
/// A template that has done nothing for this long may have been stopped, and is told to go on.
const NUDGE: Duration = Duration::from_millis(50);
/// After this many nudges in vain, it counts as hung.
const NUDGES: usize = 60;
/// How long a run that has already failed waits to learn how its worker ended.
const STATUS_PATIENCE: Duration = Duration::from_secs(1);

/// The runner's end of a template's socket.
pub struct Orders(pub Registered);

/// A running template. Its workers keep it, and it ends when the last of them is gone.
pub struct Template {
    pub layout: Layout,
    /// Cancelled once it should make no more workers, because it is hung or out of date.
    pub retired: CancellationToken,
    /// Cancels its token when the template is no longer needed.
    pub needed: DropGuard,
    orders: Orders,
    /// Held from a question to its answer.
    asking: Mutex<()>,
    pidfd: OwnedFd,
    /// With a private root, a process that sees the host's files as workers will when they mount.
    host_view: Option<u32>,
    libraries: Vec<Landmark>,
    started: Instant,
    /// When the system's files were last looked at, in seconds since `started`.
    looked: AtomicU64,
    /// Counts the signs that it is working.
    progress: AtomicU64,
}

impl Template {
    pub fn new(
        orders: Orders,
        pidfd: OwnedFd,
        host_view: Option<u32>,
        layout: Layout,
        libraries: Vec<Landmark>,
    ) -> Self {
        Self {
            layout,
            retired: CancellationToken::new(),
            needed: CancellationToken::new().drop_guard(),
            orders,
            asking: Mutex::default(),
            pidfd,
            host_view,
            libraries,
            started: Instant::now(),
            looked: AtomicU64::new(0),
            progress: AtomicU64::new(0),
        }
    }

    /// Orders a worker, which gets the channel, standard output and error, and perhaps a ruleset.
    pub async fn fork(
        &self,
        rehearsal: Rehearsal,
        waits: bool,
        scratch: Option<&Path>,
        passed: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let scratch = scratch.map(|path| path.as_os_str().as_bytes()).unwrap_or_default();
        self.orders.send(&[&[b'F', rehearsal as u8, waits.into()], scratch].concat(), passed).await
    }

    /// Waits for something that needs the template. Meanwhile it wakes one that was stopped, and
    /// gives up on one that is hung.
    pub async fn attend<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let hung = async {
            let mut idle = 0;
            while idle < NUDGES {
                let before = self.progress.load(Relaxed);
                tokio::time::sleep(NUDGE).await;
                idle = if self.progress.load(Relaxed) == before { idle + 1 } else { 0 };
                self.wake();
            }
        };
        tokio::select! {
            biased;
            done = work => {
                self.progress.fetch_add(1, Relaxed);
                Some(done)
            }
            () = hung => {
                self.retire("it does not answer");
                None
            }
        }
    }

    /// A library folder that has been replaced since the template started. If there is one, the
    /// template retires, as it does for the system's files, which are looked at once a second.
    pub fn replaced_library(&self) -> Option<&Path> {
        let second = self.started.elapsed().as_secs();
        if self.looked.swap(second, Relaxed) != second && !self.layout.is_current() {
            self.retire("a file of the system was replaced");
        }
        let replaced = self.libraries.iter().find(|library| !library.is_current())?;
        self.retire("the interpreter's environment was replaced");
        Some(&replaced.path)
    }

    /// Whether its workers would find each mount. A file system that the host has mounted since
    /// does not always reach their namespace; then the template retires.
    pub fn can_reach(&self, mounts: &Mounts) -> bool {
        let Some(pid) = self.host_view else { return true };
        let differs = mounts.all.iter().any(|mount| {
            let mut path = std::ffi::OsString::from(format!("/proc/{pid}/root"));
            path.push(&mount.host);
            match std::fs::metadata(path) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => false,
                found => !mount.landmark.is(found),
            }
        });
        if differs && mounts.replaced().is_none() {
            self.retire("the host has mounted a file system");
        }
        !self.retired.is_cancelled()
    }

    pub fn retire(&self, reason: &str) {
        if !self.retired.is_cancelled() {
            tracing::warn!("the template is being replaced: {reason}");
            self.retired.cancel();
        }
    }

    /// Has the template collect its dead workers. If its queue is full, a later order will.
    pub fn reap(&self) {
        let _ = rights::send(&self.orders.0, b"R", &[]);
    }

    /// How a dead worker ended, by the id that the template knows it under.
    pub async fn exit_of(self: Arc<Self>, pid: i32) -> Exit {
        // In a task, since an answer that nobody took would go to the next question.
        let asked = tokio::spawn(async move {
            let question = async {
                let _turn = self.asking.lock().await;
                self.orders.send(format!("S{pid}").as_bytes(), &[]).await?;
                self.orders.receive::<i32>().await
            };
            Some(self.attend(question).await?.ok()?.0)
        });
        match tokio::time::timeout(STATUS_PATIENCE, asked).await {
            Ok(Ok(Some(code @ 0..))) => Exit::Code(code),
            Ok(Ok(Some(signal))) => Exit::Signal(-signal),
            _ => Exit::Signal(libc::SIGKILL),
        }
    }

    /// Tells the template to end.
    pub fn dismiss(&self) {
        let _ = rustix::net::shutdown(&self.orders.0, rustix::net::Shutdown::Both);
        self.wake();
    }

    fn wake(&self) {
        let _ = pidfd_send_signal(&self.pidfd, Signal::CONT);
    }
}

impl Orders {
    /// Sends JSON, in packets, and then a newline.
    pub async fn send_message(&self, message: &impl serde::Serialize) -> io::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        for packet in line.as_bytes().chunks(PACKET_BYTES) {
            self.send(packet, &[]).await?;
        }
        Ok(())
    }

    /// One packet of JSON, and any descriptors that came with it.
    pub async fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut packet = vec![0; PACKET_BYTES];
        let received = self.0.async_io(Interest::READABLE, |at| rights::receive(at, &mut packet));
        let (size, passed) = received.await?;
        Ok((serde_json::from_slice(&packet[..size])?, passed))
    }

    async fn send(&self, packet: &[u8], passed: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.0.async_io(Interest::WRITABLE, |at| rights::send(at, packet, passed)).await.map(drop)
    }
}
