//! A worker in use: all that the engine does to one, apart from talking to it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use tokio_util::task::AbortOnDropHandle;

use super::files::changes::Changes;
use super::files::given::{self, GivenFile};
use super::files::mounts::{Mounts, View};
use super::files::tracker::Tracker;
use super::handover::copy_files;
use super::meter::Meter;
use super::pool::{FirstCode, Packages, Pool, Worker};
use super::protocol::{Afterwards, Order, Service};
use crate::analysis::Program;
use crate::config::{Isolation, Limits};
use crate::descriptors::Slot;
use crate::json::Json;
use crate::offload;

/// A worker that belongs to one run or session. Dropping it destroys the worker in the background.
pub struct Lease {
    /// Present until the lease is dropped.
    held: Option<(Worker, Slot)>,
    pool: Arc<Pool>,
    meter: Meter,
    /// The task that answers the kernel's reports of writes.
    _watching: Option<AbortOnDropHandle<Option<()>>>,
    /// Held while a request of the worker's is served, so that it takes one thread, and the memory
    /// of one answer, at most.
    serving: Arc<tokio::sync::Mutex<()>>,
    is_fresh: bool,
    /// What its first code opens with, until that has ended.
    opening: Packages,
}

/// Why a worker was not given the code.
#[derive(Debug, thiserror::Error)]
pub enum NotBegun {
    /// A spare can die while it waits.
    #[error("the worker died before it got any code")]
    Died,
    /// A confined worker can be given nothing new, so a session would go on seeing the old files.
    #[error("the host has replaced or removed the {0} since this session began")]
    MountReplaced(String),
    #[error("the host has replaced the interpreter's libraries ({0:?}) since this session began")]
    LibraryReplaced(PathBuf),
    #[error("the host has removed this session's folder, as a cleaner of temporary files does")]
    FolderRemoved,
}

impl Lease {
    /// A worker for the `first` code, or else for any, with the mounts of `view` or else the
    /// pool's. Safe to cancel.
    pub async fn take(
        pool: &Arc<Pool>,
        first: Option<FirstCode<'_>>,
        limits: &Arc<Limits>,
        view: Option<View>,
    ) -> Result<Self> {
        let own = pool.own_mounts(view, limits.scratch_bytes).await?;
        Self::with_mounts(pool, first, limits, own).await
    }

    /// As [`Self::take`], with mounts that have just been checked and hold no uncopied overlay.
    pub async fn with_mounts(
        pool: &Arc<Pool>,
        first: Option<FirstCode<'_>>,
        limits: &Arc<Limits>,
        own: Option<Arc<Mounts>>,
    ) -> Result<Self> {
        let (mut worker, slot) = pool.take(first, own.as_ref()).await?;
        let (meter, _watching) = meter(&mut worker, limits);
        let (held, serving) = (Some((worker, slot)), Arc::default());
        let opening = first.map(|first| Packages::opening(first.program)).unwrap_or_default();
        Ok(Self { held, pool: pool.clone(), meter, _watching, serving, is_fresh: true, opening })
    }

    /// If the worker has had only files so far, moves them to one that has imported what `program`
    /// opens with. Where that cannot be done, it stays as it is.
    pub async fn suit(&mut self, program: &Program) {
        if self.has_had_code {
            return;
        }
        self.opening = Packages::opening(program);
        let mounts = self.mounts.clone().unwrap_or_default();
        if mounts.replaced().is_some() || !self.has_its_folders() {
            return;
        }
        let taken = self.pool.take_warm(self.opening, Some(&mounts)).await;
        let Some((mut warm, template)) = taken else { return };
        let (from, to) = (self.folder.clone(), warm.folder.clone());
        if offload::run(move || copy_files(&from, &to)).await.is_err() {
            return self.pool.dispose(warm, None, template);
        }
        let (cold, mut slot) = self.held.take().expect("present until dropped");
        self.pool.dispose(cold, None, self.meter.clone());
        (self.meter, self._watching) = meter(&mut warm, &self.meter.limits);
        slot.keeps = Some(template);
        self.held = Some((warm, slot));
    }

    /// Puts files in the working directory, as if they had been there before the next call.
    pub async fn give(&mut self, files: &[GivenFile]) -> Result<(), String> {
        if files.is_empty() {
            return Ok(());
        }
        self.is_fresh = false;
        let files = files.to_vec();
        let (folder, scratch) = (self.folder.clone(), self.scratch.clone());
        offload::run(move || (given::place(&files, &folder), scratch).0).await
    }

    /// Notes the files as they are, and hands over the code. After any error but `Died`, a
    /// session's worker is as it was, and can still be [ended](Self::begin_ending).
    pub async fn begin(&mut self, order: &Order) -> Result<(), NotBegun> {
        if !self.is_fresh {
            self.catch_up().await?;
        }
        self.begin_ending(order).await
    }

    /// As [`Self::begin`], whatever the host has replaced: for the order that ends a session.
    pub async fn begin_ending(&mut self, order: &Order) -> Result<(), NotBegun> {
        if self.meter.tracker.needs_marking(std::mem::take(&mut self.is_fresh)) {
            let meter = self.meter.clone();
            offload::run(move || meter.mark()).await;
        }
        let sent = self.send(order).await;
        // A spare too may have been stopped, along with its template.
        self.process.pause(false);
        sent.or(Err(NotBegun::Died))
    }

    /// From now on, the worker gets a core only when other runs leave one.
    pub fn give_way(&self) {
        #[cfg(unix)]
        if let Some(pid) =
            self.process.pid().and_then(|pid| rustix::process::Pid::from_raw(pid as i32))
        {
            let _ = rustix::process::setpriority_process(Some(pid), 19);
            // Only in this class does it lose its core the moment that another process wakes.
            #[cfg(target_os = "linux")]
            // SAFETY: the parameters are numbers, for which zero is valid, and are only read.
            unsafe {
                libc::sched_setscheduler(pid.as_raw_pid(), libc::SCHED_IDLE, &std::mem::zeroed());
            }
        }
    }

    /// Whether this call may have changed files that outlast the worker.
    pub fn has_changed_the_host(&self) -> impl Future<Output = bool> + use<> {
        let tracker = self.meter.tracker.clone();
        offload::run(move || tracker.has_changed_the_host())
    }

    /// Measures what the kernel does not limit, and names a limit that was passed.
    pub fn overuse(&self) -> impl Future<Output = Option<String>> + use<> {
        let meter = self.meter.clone();
        offload::run(move || meter.overuse())
    }

    /// Answers a request of the worker's own.
    pub fn serve(&self, service: Service) -> impl Future<Output = Json> + use<> {
        let (pool, serving) = (self.pool.clone(), self.serving.clone());
        let (meter, mounts) = (self.meter.clone(), self.mounts.clone());
        async move {
            let turn = serving.lock_owned().await;
            match service {
                Service::Fonts => return pool.fonts().await,
                Service::Bytecode { name, path } => return pool.bytecode.get(name, path).await,
                _ => {}
            }
            let change = move || {
                let _turn = turn;
                change_metadata(&pool, &meter, &mounts.unwrap_or_default(), service)
            };
            Json::of(&offload::run(change).await)
        }
    }

    /// Stops the code from writing, for now or for good, and finds what it has written. Code that
    /// passed a mount's write limit is ended, and its writes there are undone.
    pub async fn settle(&mut self, afterwards: Afterwards) -> Changes {
        self.pool.wish_for(std::mem::take(&mut self.opening));
        let is_last = afterwards == Afterwards::Exit;
        if !is_last {
            self.process.pause(true);
        }
        // A session can also hold files that have no name.
        let is_tidy = is_last || self.scratch.is_none();
        if self.meter.tracker.is_bare(is_last) && is_tidy {
            return Changes::default();
        }
        if is_last {
            self.end().await;
        }
        let (meter, tracker) = (self.meter.clone(), self.meter.tracker.clone());
        let overrun = match tracker.has_write_limit() {
            true => offload::run(move || tracker.overrun()).await,
            false => None,
        };
        let Some(overrun) = overrun else { return offload::run(|| meter.changes()).await };
        self.end().await;
        let undone = move || {
            let mut changes = meter.clone().changes();
            changes.exceeded = Some(format!("{overrun}; {}", meter.tracker.undo()));
            changes
        };
        offload::run(undone).await
    }

    async fn end(&mut self) {
        self.process.kill();
        self.process.ended().await;
    }

    /// Makes sure that a session's next call sees what is on the host now.
    async fn catch_up(&mut self) -> Result<(), NotBegun> {
        if !self.has_its_folders() {
            return Err(NotBegun::FolderRemoved);
        }
        // Unconfined code finds files by their paths alone, unless it stands in an old folder.
        let is_confined = self.pool.confinement().tier != Isolation::Process;
        if let Some(library) = self.process.replaced_library().filter(|_| is_confined) {
            return Err(NotBegun::LibraryReplaced(library.into()));
        }
        let Some(mounts) = self.mounts.clone() else { return Ok(()) };
        let Some(replaced) = mounts.replaced().map(ToString::to_string) else { return Ok(()) };
        if !is_confined
            && mounts.working_directory(false).is_none()
            && !mounts.has_overlays()
            && let Ok(current) = offload::run(move || mounts.check_again()).await
        {
            self.mounts = Some(current.into());
            let limits = self.meter.limits.clone();
            (self.meter, self._watching) = meter(self, &limits);
            return Ok(());
        }
        Err(NotBegun::MountReplaced(replaced))
    }
}

/// Starts to follow a worker's files.
fn meter(
    worker: &mut Worker,
    limits: &Arc<Limits>,
) -> (Meter, Option<AbortOnDropHandle<Option<()>>>) {
    #[cfg_attr(not(target_os = "linux"), allow(unused_mut))]
    let mut tracker = Tracker::new(worker.folder.clone(), worker.mounts.as_deref());
    #[cfg(target_os = "linux")]
    let watching =
        worker.watch.take().map(|watch| watch.start(tracker.keep_journal(limits.scratch_bytes)));
    #[cfg(not(target_os = "linux"))]
    let watching = None;
    let (process, scratch) = (worker.process.clone(), worker.scratch.clone());
    (Meter { process, scratch, tracker: Arc::new(tracker), limits: limits.clone() }, watching)
}

/// Changes a mode or time for a worker that may not. Returns an error number, or 0.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn change_metadata(pool: &Pool, meter: &Meter, mounts: &Mounts, request: Service) -> i32 {
    #[cfg(target_os = "linux")]
    if pool.confinement().tier == Isolation::Landlock {
        let (pid, scratch) = (meter.process.pid(), meter.scratch.as_deref());
        return super::files::metadata::change_metadata(pid, scratch, mounts, request);
    }
    const EPERM: i32 = 1;
    EPERM
}

impl std::ops::Deref for Lease {
    type Target = Worker;

    fn deref(&self) -> &Worker {
        &self.held.as_ref().expect("present until dropped").0
    }
}

impl std::ops::DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Worker {
        &mut self.held.as_mut().expect("present until dropped").0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((worker, slot)) = self.held.take() {
            self.pool.dispose(worker, Some(slot), self.meter.clone());
        }
    }
}
