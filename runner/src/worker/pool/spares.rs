//! Workers of one template, made ahead of demand.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio_util::task::AbortOnDropHandle;

use super::handle::Worker;
use super::launcher::Launcher;
use super::warmth::Rehearsal;
use crate::telemetry::{Counted, metrics};

/// Making a worker takes about this long, so closer runs leave no time for a rehearsal.
const BACK_TO_BACK: Duration = Duration::from_millis(2);

type Spare = AbortOnDropHandle<Result<(Worker, Counted)>>;

/// A queue of workers that have run no code.
pub struct Spares {
    pub launcher: Arc<Launcher>,
    state: Mutex<State>,
}

struct State {
    /// Oldest first; the last ones may still be starting.
    queue: VecDeque<Spare>,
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
        let first = launcher.launch(Rehearsal::default()).await?;
        let queue = [AbortOnDropHandle::new(tokio::spawn(async { Ok(counted(first)) }))].into();
        let state =
            State { queue, wanted, recent: Default::default(), last_taken: None, pressed: false };
        let spares = Self { launcher: Arc::new(launcher), state: Mutex::new(state) };
        spares.refill();
        Ok(spares)
    }

    /// The ready worker that is newest, and so most likely to be in the processor's caches; or
    /// else the next to be ready.
    pub async fn take(&self, like: Rehearsal) -> Result<Worker> {
        let spare = {
            let mut state = self.lock();
            state.recent.rotate_right(1);
            state.recent[0] = like;
            let ready = state.queue.iter().filter(|spare| spare.is_finished()).count();
            let previous = state.last_taken.replace(Instant::now());
            state.pressed = ready <= 1 || previous.is_some_and(|at| at.elapsed() < BACK_TO_BACK);
            let newest = state.queue.iter().rposition(|spare| spare.is_finished());
            state.queue.remove(newest.unwrap_or(0))
        };
        if self.is_pressed() {
            self.refill();
        }
        if let Some(spare) = spare
            && let Ok(Ok((worker, _))) = spare.await
        {
            return Ok(worker);
        }
        self.launcher.launch(Rehearsal::None).await.context("no worker could be started")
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
            let launch = tokio::spawn(async move { launcher.launch(rehearsal).await.map(counted) });
            state.queue.push_back(AbortOnDropHandle::new(launch));
        }
    }

    /// Replaces the spares whenever they die with their template. Never returns.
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
            if let Ok(Ok((worker, _))) = spare.await {
                worker.destroy().await;
            }
        });
        tokio::join!(futures_util::future::join_all(destroyed), self.launcher.stop());
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }
}

fn counted(worker: Worker) -> (Worker, Counted) {
    (worker, metrics().spare_worker())
}
