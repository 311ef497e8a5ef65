//! Workers of one template, made ahead of demand.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::future::OptionFuture;
use tokio_util::task::AbortOnDropHandle;

use super::handle::Worker;
use super::launcher::{Launcher, Spare};
use super::warmth::Rehearsal;
use crate::descriptors::{PAUSE, is_shortage};
use crate::telemetry::{Counted, metrics};
use crate::worker::files::mounts::Mounts;

/// Making a worker takes about this long, so closer runs leave no time for a rehearsal.
const BACK_TO_BACK: Duration = Duration::from_millis(2);

/// After its greeting, a worker still takes up to this long to load its last filter.
const SETTLING: Duration = Duration::from_millis(1);

/// How many workers in a row may turn out to be of no use.
const ATTEMPTS: usize = 8;
const SHORTAGE_PATIENCE: Duration = Duration::from_secs(30);

struct Queued {
    launch: AbortOnDropHandle<Result<(Spare, Counted)>>,
    /// When its launch ended, well or not.
    ready: Arc<OnceLock<Instant>>,
}

/// A queue of workers that have run no code.
pub struct Spares {
    pub launcher: Arc<Launcher>,
    state: Mutex<State>,
}

struct State {
    /// Oldest first; the last ones may still be starting.
    queue: VecDeque<Queued>,
    /// Where the pool has no mounts, those that wait for a request's. Absent until one has had any.
    for_mounts: Option<VecDeque<Queued>>,
    wanted: usize,
    /// What the last few runs were like.
    recent: [Rehearsal; 8],
    last_taken: Option<Instant>,
    /// The last run came right after another, or found no more than one spare ready.
    pressed: bool,
}

impl Spares {
    /// Returns once a worker has shown that it can be confined and can use each mount.
    pub async fn start(launcher: Launcher, wanted: usize) -> Result<Self> {
        let state = State {
            queue: VecDeque::new(),
            for_mounts: None,
            wanted: 0,
            recent: Default::default(),
            last_taken: None,
            pressed: false,
        };
        let spares = Self { launcher: Arc::new(launcher), state: Mutex::new(state) };
        let first = Spare::Ready(spares.obtain(None, Rehearsal::default(), None).await?);
        {
            let mut state = spares.lock();
            state.queue.push_back(Queued::new(async { Ok(first) }));
            state.wanted = wanted;
        }
        spares.refill();
        Ok(spares)
    }

    /// A worker for a run that is `like` a rehearsal, with `own` mounts or else the pool's as they
    /// are now.
    pub async fn take(&self, like: Rehearsal, own: Option<&Arc<Mounts>>) -> Result<Worker> {
        let is_apart = self.is_apart(own);
        let queued = {
            let state = &mut *self.lock();
            let queue =
                if is_apart { state.for_mounts.get_or_insert_default() } else { &mut state.queue };
            state.recent.rotate_right(1);
            state.recent[0] = like;
            let ready = queue.iter().filter(|spare| spare.is_ready()).count();
            let previous = state.last_taken.replace(Instant::now());
            state.pressed = ready <= 1 || previous.is_some_and(|at| at.elapsed() < BACK_TO_BACK);
            // The newest is the most likely to be in the processor's caches.
            let newest = queue.iter().rposition(Queued::has_settled);
            let chosen = newest.or_else(|| queue.iter().position(Queued::is_ready));
            queue.remove(chosen.unwrap_or(0)).map(|spare| spare.launch)
        };
        if self.is_pressed() {
            self.refill();
        }
        let spare = OptionFuture::from(queued).await.and_then(|started| started.ok()?.ok());
        let worker = self.obtain(spare.map(|(spare, _)| spare), Rehearsal::None, own).await;
        worker.context("no worker could be started")
    }

    /// As [`Self::take`], but the worker is made now, and the spares stay.
    pub async fn fork(&self, own: Option<&Arc<Mounts>>) -> Result<Worker> {
        self.obtain(None, Rehearsal::None, own).await.context("no worker could be started")
    }

    /// Finishes `spare`, or new workers until one is of use. Waits out a lack of descriptors.
    async fn obtain(
        &self,
        mut spare: Option<Spare>,
        rehearsal: Rehearsal,
        own: Option<&Arc<Mounts>>,
    ) -> Result<Worker> {
        let (mut attempts, since) = (0, Instant::now());
        while attempts < ATTEMPTS {
            let attempt = async {
                let mounts = match own {
                    Some(own) => own.clone(),
                    None => self.launcher.settings.current_mounts().await?,
                };
                match spare.take() {
                    Some(spare) => spare.finish(&mounts).await,
                    None => self.launcher.worker(rehearsal, &mounts).await,
                }
            };
            match attempt.await {
                Ok(Some(worker)) => return Ok(worker),
                Ok(None) => attempts += 1,
                Err(error) if lacks_descriptors(&error) && since.elapsed() < SHORTAGE_PATIENCE => {
                    tokio::time::sleep(PAUSE).await;
                }
                Err(error) => return Err(error),
            }
        }
        bail!("workers keep dying, or the interpreter's environment keeps changing")
    }

    /// How many workers could be taken without waiting for a fork.
    pub fn ready(&self, own: Option<&Arc<Mounts>>) -> usize {
        let state = self.lock();
        let queue = if self.is_apart(own) { state.for_mounts.as_ref() } else { Some(&state.queue) };
        queue.into_iter().flatten().filter(|spare| spare.is_ready()).count()
    }

    /// Whether a worker with `own` mounts comes from the queue `for_mounts`.
    fn is_apart(&self, own: Option<&Arc<Mounts>>) -> bool {
        own.is_some_and(|own| !own.all.is_empty()) && !self.has_mounts()
    }

    /// Whether demand is ahead of supply, so that there is no quiet moment to wait for.
    fn is_pressed(&self) -> bool {
        self.lock().pressed
    }

    /// Starts workers in place of those taken.
    pub fn refill(&self) {
        let mut state = self.lock();
        let rehearsal = state.recent.into_iter().max().filter(|_| !state.pressed);
        let State { queue, for_mounts, wanted, .. } = &mut *state;
        let apart = for_mounts.as_mut().map(|queue| (queue, true));
        for (queue, for_mounts) in [(queue, self.has_mounts())].into_iter().chain(apart) {
            while queue.len() < *wanted {
                let (launcher, rehearsal) =
                    (self.launcher.clone(), rehearsal.unwrap_or(Rehearsal::None));
                queue.push_back(Queued::new(async move {
                    launcher.launch(rehearsal, for_mounts).await
                }));
            }
        }
    }

    fn has_mounts(&self) -> bool {
        !self.launcher.settings.config.mounts.is_empty()
    }

    /// Replaces the spares whenever their template is replaced. Never returns.
    pub async fn maintain(&self) {
        loop {
            self.launcher.lost().await;
            drop(self.lock().take_all());
            self.refill();
        }
    }

    /// Destroys the spares, and ends the template.
    pub async fn stop(&self) {
        let queue = {
            let mut state = self.lock();
            state.wanted = 0;
            state.take_all()
        };
        let destroyed = queue.into_iter().map(|spare| async {
            spare.launch.abort();
            if let Ok(Ok((spare, _))) = spare.launch.await {
                spare.destroy().await;
            }
        });
        tokio::join!(futures_util::future::join_all(destroyed), self.launcher.stop());
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }
}

impl State {
    fn take_all(&mut self) -> Vec<Queued> {
        self.queue.drain(..).chain(self.for_mounts.take().into_iter().flatten()).collect()
    }
}

impl Queued {
    fn new(launch: impl Future<Output = Result<Spare>> + Send + 'static) -> Self {
        let ready = Arc::new(OnceLock::new());
        let noted = ready.clone();
        let launch = tokio::spawn(async move {
            let spare = launch.await;
            noted.get_or_init(Instant::now);
            Ok((spare?, metrics().spare_worker()))
        });
        Self { launch: AbortOnDropHandle::new(launch), ready }
    }

    fn is_ready(&self) -> bool {
        self.ready.get().is_some()
    }

    fn has_settled(&self) -> bool {
        self.ready.get().is_some_and(|since| since.elapsed() >= SETTLING)
    }
}

fn lacks_descriptors(error: &anyhow::Error) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref()).any(is_shortage)
}
