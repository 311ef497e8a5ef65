//! Workers of one template, made ahead of demand.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::future::OptionFuture;
use tokio_util::task::AbortOnDropHandle;

use super::handle::Worker;
use super::launcher::{Launcher, Spare};
use super::warmth::Rehearsal;
use crate::telemetry::{Counted, metrics};
use crate::worker::descriptors::{PAUSE, is_shortage};

/// Making a worker takes about this long, so closer runs leave no time for a rehearsal.
const BACK_TO_BACK: Duration = Duration::from_millis(2);

/// How many workers in a row may turn out to be of no use.
const ATTEMPTS: usize = 8;
const SHORTAGE_PATIENCE: Duration = Duration::from_secs(30);

type Queued = AbortOnDropHandle<Result<(Spare, Counted)>>;

/// A queue of workers that have run no code.
pub struct Spares {
    pub launcher: Arc<Launcher>,
    state: Mutex<State>,
}

struct State {
    /// Oldest first; the last ones may still be starting.
    queue: VecDeque<Queued>,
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
            wanted: 0,
            recent: Default::default(),
            last_taken: None,
            pressed: false,
        };
        let spares = Self { launcher: Arc::new(launcher), state: Mutex::new(state) };
        let first = Spare::Ready(spares.obtain(None, Rehearsal::default()).await?);
        {
            let mut state = spares.lock();
            state
                .queue
                .push_back(AbortOnDropHandle::new(tokio::spawn(async { Ok(counted(first)) })));
            state.wanted = wanted;
        }
        spares.refill();
        Ok(spares)
    }

    /// A worker with the mounts as they are now, for a run that is `like` a rehearsal.
    pub async fn take(&self, like: Rehearsal) -> Result<Worker> {
        let queued = {
            let mut state = self.lock();
            state.recent.rotate_right(1);
            state.recent[0] = like;
            let ready = state.queue.iter().filter(|spare| spare.is_finished()).count();
            let previous = state.last_taken.replace(Instant::now());
            state.pressed = ready <= 1 || previous.is_some_and(|at| at.elapsed() < BACK_TO_BACK);
            // The newest is the most likely to be in the processor's caches.
            let newest = state.queue.iter().rposition(|spare| spare.is_finished());
            state.queue.remove(newest.unwrap_or(0))
        };
        if self.is_pressed() {
            self.refill();
        }
        let spare = OptionFuture::from(queued).await.and_then(|started| started.ok()?.ok());
        let worker = self.obtain(spare.map(|(spare, _)| spare), Rehearsal::None).await;
        worker.context("no worker could be started")
    }

    /// Finishes `spare`, or new workers until one is of use. Waits out a lack of descriptors.
    async fn obtain(&self, mut spare: Option<Spare>, rehearsal: Rehearsal) -> Result<Worker> {
        let (mut attempts, since) = (0, Instant::now());
        while attempts < ATTEMPTS {
            let attempt = async {
                let mounts = self.launcher.settings.current_mounts().await?;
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

    /// Whether demand is ahead of supply, so that there is no quiet moment to wait for.
    fn is_pressed(&self) -> bool {
        self.lock().pressed
    }

    /// Starts workers in place of those taken.
    pub fn refill(&self) {
        let mut state = self.lock();
        let rehearsal = state.recent.into_iter().max().filter(|_| !state.pressed);
        while state.queue.len() < state.wanted {
            let (launcher, rehearsal) =
                (self.launcher.clone(), rehearsal.unwrap_or(Rehearsal::None));
            let for_mounts = !launcher.settings.mounts().all.is_empty();
            let launch =
                tokio::spawn(
                    async move { launcher.launch(rehearsal, for_mounts).await.map(counted) },
                );
            state.queue.push_back(AbortOnDropHandle::new(launch));
        }
    }

    /// Replaces the spares whenever their template is replaced. Never returns.
    pub async fn maintain(&self) {
        loop {
            self.launcher.lost().await;
            self.lock().queue.clear();
            self.refill();
        }
    }

    /// Destroys the spares, and ends the template.
    pub async fn stop(&self) {
        let queue = {
            let mut state = self.lock();
            state.wanted = 0;
            std::mem::take(&mut state.queue)
        };
        let destroyed = queue.into_iter().map(|spare| async {
            spare.abort();
            if let Ok(Ok((spare, _))) = spare.await {
                spare.destroy().await;
            }
        });
        tokio::join!(futures_util::future::join_all(destroyed), self.launcher.stop());
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }
}

fn counted(spare: Spare) -> (Spare, Counted) {
    (spare, metrics().spare_worker())
}

fn lacks_descriptors(error: &anyhow::Error) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref()).any(is_shortage)
}
