//! A thread for one server's connection. The MCP library parses and writes messages of any size in
//! tasks of its own, which must not land on the thread that serves runs.

use std::io;

use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Dropping it ends the thread and its tasks.
pub struct Thread {
    runtime: Handle,
    stop: CancellationToken,
    stopped: CancellationToken,
    _on_drop: DropGuard,
}

impl Thread {
    pub fn start() -> io::Result<Self> {
        let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
        let (asked, done) = (stop.clone(), stopped.clone().drop_guard());
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new().name("mcp-client".into()).spawn(move || {
            runtime.block_on(asked.cancelled());
            // This drops every task, but waits for no name lookup.
            runtime.shutdown_background();
            drop(done);
        })?;
        Ok(Self { runtime: handle, _on_drop: stop.clone().drop_guard(), stop, stopped })
    }

    /// The tasks that `work` starts run on this thread too.
    pub fn spawn<F>(&self, work: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.runtime.spawn(work)
    }

    /// Returns once every task is dropped, and with it any process that it held.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.stopped.cancelled().await;
    }
}
