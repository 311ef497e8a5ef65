//! A worker in use: all that the engine does to one, apart from talking to it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::files::capture::{Snapshot, Watched};
use super::pool::Pool;
use super::pool::Worker;
use super::protocol::{Afterwards, Order, Service};
use crate::analysis::Program;
use crate::config::Limits;
use crate::json::Json;
use crate::outcome::ReturnedFile;

/// A worker that belongs to one run or session. Dropping it destroys the worker in the background.
pub struct Lease {
    worker: Option<Worker>,
    pool: Arc<Pool>,
    limits: Arc<Limits>,
    watched: Watched,
    before: Snapshot,
    is_fresh: bool,
}

/// Why a worker was not given the code.
#[derive(Debug, thiserror::Error)]
pub enum NotBegun {
    /// A spare can die while it waits.
    #[error("the worker died before it got any code")]
    Died,
}

/// The files that a call made or changed, not yet read.
pub struct Changes {
    files: Vec<ReturnedFile>,
    /// A limit on writing that the call passed.
    pub exceeded: Option<String>,
}

impl Lease {
    /// A worker for `program` alone, or else for any code. Safe to cancel.
    pub async fn take(
        pool: &Arc<Pool>,
        program: Option<&Program>,
        limits: &Arc<Limits>,
    ) -> Result<Self> {
        let worker = pool.take(program).await?;
        let watched = Watched::new(worker.folder.clone(), pool.mounts());
        let (pool, limits, before) = (pool.clone(), limits.clone(), Snapshot::default());
        Ok(Self { worker: Some(worker), pool, limits, watched, before, is_fresh: true })
    }

    /// Notes the files as they are, and hands over the code.
    pub async fn begin(&mut self, order: &Order) -> Result<(), NotBegun> {
        let is_fresh = std::mem::take(&mut self.is_fresh);
        self.before = if (is_fresh && !self.watched.has_mounts()) || self.watched.is_bare() {
            Snapshot::default()
        } else {
            let watched = self.watched.clone();
            let snapshot = tokio::task::spawn_blocking(move || watched.snapshot());
            snapshot.await.expect("a snapshot does not panic")
        };
        let sent = self.send(order).await;
        if !is_fresh {
            self.process.pause(false);
        }
        sent.or(Err(NotBegun::Died))
    }

    /// Measures what the kernel does not limit, and names a limit that was passed.
    pub fn overuse(&self) -> impl Future<Output = Option<String>> + use<> {
        Worker::overuse(self, &self.limits)
    }

    /// Answers a request of the worker's own.
    pub fn serve(&self, service: Service) -> impl Future<Output = Json> + use<> {
        self.pool.serve(self, service)
    }

    /// Stops the code from writing, for now or for good, and finds what it has written.
    pub async fn settle(&mut self, afterwards: Afterwards) -> Changes {
        if afterwards == Afterwards::Wait {
            self.process.pause(true);
        }
        if self.watched.is_bare() {
            return Changes { files: Vec::new(), exceeded: None };
        }
        if afterwards == Afterwards::Exit {
            self.process.kill();
            self.process.ended().await;
        }
        let (watched, before) = (self.watched.clone(), std::mem::take(&mut self.before));
        let limits = self.limits.clone();
        let capture = tokio::task::spawn_blocking(move || watched.changes(&before, &limits));
        Changes { files: capture.await.expect("capturing does not panic"), exceeded: None }
    }
}

impl Changes {
    /// The memory that [`Self::collect`] will take, if the files go into the outcome.
    pub fn bytes(&self) -> usize {
        self.files.iter().map(|file| file.path.len() + file.data.as_ref().map_or(0, Vec::len)).sum()
    }

    /// Reads the files, or copies them to `folder`.
    pub async fn collect(self, _folder: Option<PathBuf>) -> Vec<ReturnedFile> {
        self.files
    }
}

impl std::ops::Deref for Lease {
    type Target = Worker;

    fn deref(&self) -> &Worker {
        self.worker.as_ref().expect("present until dropped")
    }
}

impl std::ops::DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Worker {
        self.worker.as_mut().expect("present until dropped")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(worker) = self.worker.take() {
            self.pool.dispose(worker);
        }
    }
}
