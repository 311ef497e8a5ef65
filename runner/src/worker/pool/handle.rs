//! One worker, however it was started.

use std::sync::Arc;

use cap_std::fs::Dir;
use futures_util::future::BoxFuture;

use super::holdings::holdings;
use super::pipe::Pipe;
use crate::config::Limits;
use crate::worker::files::scratch::Scratch;
use crate::worker::protocol::{Channel, FromWorker, Order, ToWorker};
use crate::worker::setup::settings::START_PATIENCE;

/// Root is exempt from the kernel's own limit on threads.
const MAX_THREADS: u64 = 512;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

/// Control of a worker's process. Dropping it kills the process.
pub trait Process: Send + Sync {
    fn kill(&self);
    /// Stops the process, or lets it go on.
    fn pause(&self, paused: bool);
    fn has_ended(&self) -> bool;
    /// Waits until the process is gone.
    fn ended(&self) -> BoxFuture<'_, ()>;
    /// How it ended, once it has.
    fn exit(&self) -> BoxFuture<'_, Exit>;
    /// Its id on the host, where `/proc` can be asked about it.
    fn pid(&self) -> Option<u32>;
}

/// A CPython that is ready for code.
pub struct Worker {
    pub channel: Channel,
    pub stdout: Pipe,
    pub stderr: Pipe,
    pub process: Arc<dyn Process>,
    /// The private working directory.
    pub folder: Arc<Dir>,
    pub(super) scratch: Option<Arc<Scratch>>,
}

impl Worker {
    /// Hands over code. An error means that the worker died before it got any.
    pub async fn send(&mut self, order: &Order) -> std::io::Result<()> {
        self.channel.send(ToWorker::Run, 0, order.payload().as_str());
        self.channel.push().await
    }

    /// Runs the runner's own code, which prints nothing and gets no service, to its last frame.
    pub async fn run_trusted(&mut self, code: &str) -> anyhow::Result<FromWorker> {
        let program = crate::analysis::analyse(code, &[], None).expect("it parses");
        self.send(&Order::last(&program)).await?;
        loop {
            match tokio::time::timeout(START_PATIENCE, self.channel.receive()).await?? {
                FromWorker::Service { number, .. } => {
                    self.channel.send(ToWorker::Answer, number, "null")
                }
                FromWorker::Exiting => {}
                last => return Ok(last),
            }
        }
    }

    /// Measures what the kernel does not limit, and names a limit that was passed.
    pub fn overuse(&self, limits: &Limits) -> impl Future<Output = Option<String>> + use<> {
        let (process, scratch) = (self.process.clone(), self.scratch.clone());
        let most = limits.scratch_bytes;
        let measure = tokio::task::spawn_blocking(move || {
            let held =
                process.pid().map(|pid| holdings(pid, scratch.is_some())).unwrap_or_default();
            if held.threads > MAX_THREADS {
                return Some(format!("the code started more than {MAX_THREADS} threads"));
            }
            match scratch?.usage() {
                Some(bytes) if bytes.saturating_add(held.unlinked_bytes) <= most => None,
                Some(_) => Some(format!("the code's files passed scratch_bytes ({most})")),
                None => Some("the code's folders are too many, too deep or unreadable".into()),
            }
        });
        async { measure.await.ok().flatten() }
    }

    /// Kills the worker, and waits until it and its files are gone.
    pub async fn destroy(self) {
        self.process.kill();
        self.process.ended().await;
        let used = !crate::worker::files::capture::is_empty(&self.folder) || self.scratch.is_some();
        if used {
            // Freeing files takes as long as there are many.
            let files = (self.folder, self.scratch);
            let _ = tokio::task::spawn_blocking(move || drop(files)).await;
        }
    }
}
