//! Keeps workers ready ahead of demand, and disposes of used ones away from any reply.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::frame::Service;
use super::handle::Worker;
use super::interpreter::Interpreter;
use super::launcher::{Confinement, Launcher, Rehearsal};
use super::mounts::Mounts;
use super::settings::Settings;
use super::{fonts, scratch};
use crate::analysis::Program;
use crate::config::Config;
use crate::json::Json;
use crate::telemetry::{Counted, metrics};

const SPARES: usize = 4;

/// What to prepare for.
#[derive(Clone, Copy, PartialEq)]
pub enum Demand {
    /// One run: nothing is imported or forked that it may not need.
    Once,
    /// Many runs.
    Steady,
}

type Spare = AbortOnDropHandle<Result<(Worker, Counted)>>;

/// Hands out workers that have never run code.
pub struct Pool {
    launcher: Arc<Launcher>,
    /// Oldest first; the last ones may still be starting.
    spares: Mutex<VecDeque<Spare>>,
    wanted: usize,
    recent: Mutex<[Rehearsal; 8]>,
    disposals: TaskTracker,
    runtime: Handle,
    fonts: OnceCell<Json>,
}

impl Pool {
    /// Returns once a worker has shown that it can be confined and can use each mount.
    pub async fn start(config: &Config, demand: Demand) -> Result<Arc<Self>> {
        let disposals = TaskTracker::new();
        disposals.spawn_blocking(scratch::sweep);
        let launcher = Arc::new(Launcher::start(Settings::resolve(config).await?, demand).await?);
        let first = launcher.launch(Rehearsal::default()).await?;
        let first = AbortOnDropHandle::new(tokio::spawn(async { Ok(counted(first)) }));
        let wanted = if demand == Demand::Once { 0 } else { SPARES };
        let spares = Mutex::new([first].into());
        let (runtime, fonts) = (Handle::current(), OnceCell::new());
        let pool = Arc::new(Self {
            launcher,
            spares,
            wanted,
            recent: Mutex::default(),
            disposals,
            runtime,
            fonts,
        });
        pool.refill_with(Rehearsal::default());
        Ok(pool)
    }

    pub fn interpreter(&self) -> &Interpreter {
        &self.launcher.interpreter
    }

    pub fn confinement(&self) -> &Confinement {
        &self.launcher.confinement
    }

    pub fn mounts(&self) -> &Mounts {
        &self.launcher.settings.mounts
    }

    pub fn is_ready(&self) -> bool {
        self.launcher.is_ready()
    }

    /// The oldest spare, or else a new worker.
    pub async fn lease(self: &Arc<Self>) -> Result<Lease> {
        Ok(Lease { worker: Some(self.take().await?), pool: self.clone() })
    }

    async fn take(&self) -> Result<Worker> {
        let spare = self.spares().pop_front();
        if let Some(spare) = spare {
            if !spare.is_finished() {
                // Demand is ahead of supply, so there is no quiet moment to wait for.
                self.refill_with(Rehearsal::None);
            }
            if let Ok(Ok((worker, _))) = spare.await {
                return Ok(worker);
            }
        }
        self.launcher.launch(Rehearsal::None).await.context("no worker could be started")
    }

    /// Starts workers in place of those taken.
    pub fn refill(&self) {
        let recent = *self.recent.lock().expect("not poisoned");
        let fullest = recent.into_iter().max().unwrap_or_default();
        self.refill_with(if self.is_low() { Rehearsal::None } else { fullest });
    }

    /// Notes what kind of code is being run, so that spares prepare for more of it.
    pub fn note(&self, program: &Program) {
        let mut recent = self.recent.lock().expect("not poisoned");
        recent.rotate_right(1);
        recent[0] = Rehearsal::like(program);
    }

    /// Whether the next run would have to wait for a worker.
    pub fn is_low(&self) -> bool {
        self.spares().len() <= self.wanted / 2
    }

    fn dispose(&self, worker: Worker) {
        self.disposals.spawn_on(worker.destroy(), &self.runtime);
    }

    /// Replaces the spares whenever they die with their template. Never returns.
    pub async fn maintain(&self) {
        loop {
            self.launcher.lost().await;
            self.spares().clear();
            self.refill();
        }
    }

    /// Answers a worker's request, as JSON.
    pub fn serve(
        self: &Arc<Self>,
        worker: &Worker,
        service: Service,
    ) -> impl Future<Output = Json> + use<> {
        let error = match service {
            Service::Fonts => None,
            metadata => Some(self.launcher.change_metadata(worker, metadata)),
        };
        let pool = self.clone();
        async move {
            match error {
                Some(error) => Json::of(&error),
                // In a task, so that a run that times out does not waste the work.
                None => tokio::spawn(pool.font_list()).await.unwrap_or_else(|_| Json::of(&())),
            }
        }
    }

    /// Ends every process, and waits until they and their files are gone.
    pub async fn stop(&self) {
        let spares = std::mem::take(&mut *self.spares());
        for spare in spares {
            spare.abort();
            if let Ok(Ok((worker, _))) = spare.await {
                self.dispose(worker);
            }
        }
        self.disposals.close();
        tokio::join!(self.launcher.stop(), self.disposals.wait());
    }

    async fn font_list(self: Arc<Self>) -> Json {
        match self.fonts.get_or_try_init(|| fonts::list(&self.launcher)).await {
            Ok(list) => list.clone(),
            Err(error) => {
                tracing::debug!("matplotlib's font list could not be built: {error:#}");
                Json::of(&())
            }
        }
    }

    fn refill_with(&self, rehearsal: Rehearsal) {
        let mut spares = self.spares();
        while spares.len() < self.wanted && !self.disposals.is_closed() {
            let launcher = self.launcher.clone();
            let launch = tokio::spawn(async move { launcher.launch(rehearsal).await.map(counted) });
            spares.push_back(AbortOnDropHandle::new(launch));
        }
    }

    fn spares(&self) -> MutexGuard<'_, VecDeque<Spare>> {
        self.spares.lock().expect("not poisoned")
    }
}

fn counted(worker: Worker) -> (Worker, Counted) {
    (worker, metrics().spare_worker())
}

/// A worker in use. Dropping it destroys the worker in the background.
pub struct Lease {
    worker: Option<Worker>,
    pool: Arc<Pool>,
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
