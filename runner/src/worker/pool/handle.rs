//! One worker, however it was started.

use std::path::Path;
use std::sync::Arc;

use cap_std::fs::Dir;
use futures_util::future::BoxFuture;

use super::pipe::Pipe;
use crate::worker::files::mounts::Mounts;
use crate::worker::files::scratch::Scratch;
use crate::worker::files::walk::is_empty;
use crate::worker::protocol::{Channel, FromWorker, Order, ToWorker};
use crate::worker::setup::settings::START_PATIENCE;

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
    /// Sends what Ctrl-C would. False where the system has no way to.
    fn interrupt(&self) -> bool;
    fn has_ended(&self) -> bool;
    /// Waits until the process is gone.
    fn ended(&self) -> BoxFuture<'_, ()>;
    /// How it ended, once it has.
    fn exit(&self) -> BoxFuture<'_, Exit>;
    /// Its id on the host, where `/proc` can be asked about it.
    fn pid(&self) -> Option<u32>;
    /// A folder of the interpreter's libraries that the host has replaced since it was loaded.
    fn replaced_library(&self) -> Option<&Path>;
}

/// A CPython that is ready for code.
pub struct Worker {
    pub channel: Channel,
    pub stdout: Pipe,
    pub stderr: Pipe,
    pub process: Arc<dyn Process>,
    /// The private working directory.
    pub folder: Arc<Dir>,
    pub(in crate::worker) scratch: Option<Arc<Scratch>>,
    /// The mounts that it was given, if any.
    pub mounts: Option<Arc<Mounts>>,
    /// It has been sent an order, and so may have variables.
    pub(in crate::worker) has_had_code: bool,
    /// Reports of its writes, until a lease takes them.
    #[cfg(target_os = "linux")]
    pub(in crate::worker) watch: Option<crate::worker::files::watch::Watch>,
}

impl Worker {
    pub(super) fn new(
        channel: Channel,
        [stdout, stderr]: [Pipe; 2],
        process: Arc<dyn Process>,
        folder: Dir,
        scratch: Option<Scratch>,
    ) -> Self {
        Self {
            channel,
            stdout,
            stderr,
            process,
            folder: Arc::new(folder),
            scratch: scratch.map(Arc::new),
            mounts: None,
            has_had_code: false,
            #[cfg(target_os = "linux")]
            watch: None,
        }
    }

    /// Whether its private folders are still there.
    pub(in crate::worker) fn has_its_folders(&self) -> bool {
        self.scratch.as_deref().is_none_or(Scratch::is_intact)
    }

    /// Hands over code. An error means that the worker died before it got any.
    pub async fn send(&mut self, order: &Order) -> std::io::Result<()> {
        self.has_had_code = true;
        self.channel.send_json(ToWorker::Run, 0, order.payload().clone());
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

    /// Kills the worker, and waits until it and its files are gone.
    pub async fn destroy(self) {
        self.destroy_with(()).await;
    }

    /// As [`Self::destroy`], and drops `holder`, which may be the last to hold its files.
    pub(super) async fn destroy_with(self, holder: impl Send + 'static) {
        self.process.kill();
        self.process.ended().await;
        let may_write_mounts = self.mounts.iter().flat_map(|it| &it.all).any(|it| it.writable);
        if may_write_mounts || self.scratch.is_some() || !is_empty(&self.folder) {
            // Freeing files takes as long as there are many.
            let files = (self.folder, self.stdout, self.stderr, self.scratch, self.mounts, holder);
            crate::offload::run(move || drop(files)).await;
        }
    }
}
