//! Bounds the runs that are under way and the runs that wait.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::{Semaphore, SemaphorePermit, TryAcquireError};

use super::request::RunError;
use crate::config::Limits;

/// See the module.
pub struct Admission {
    /// One for each run, whether it runs or waits.
    places: Semaphore,
    turns: Semaphore,
    concurrent_runs: usize,
    busy: String,
    arrivals: AtomicU64,
}

impl Admission {
    pub fn new(limits: &Limits) -> Self {
        let Limits { concurrent_runs, queued_runs, .. } = *limits;
        Self {
            places: Semaphore::new(concurrent_runs + queued_runs),
            turns: Semaphore::new(concurrent_runs),
            arrivals: AtomicU64::new(0),
            concurrent_runs,
            busy: format!(
                "busy: concurrent_runs ({concurrent_runs}) and queued_runs ({queued_runs}) are \
                 used up; try again shortly"
            ),
        }
    }

    /// A place in the queue, at once or not at all.
    pub fn enter(&self) -> Result<SemaphorePermit<'_>, RunError> {
        self.arrivals.fetch_add(1, Relaxed);
        self.places.try_acquire().map_err(|refusal| match refusal {
            TryAcquireError::NoPermits => RunError::Busy(self.busy.clone()),
            TryAcquireError::Closed => draining(),
        })
    }

    /// Waits, first come first served, until the run may go ahead.
    pub async fn turn(&self) -> SemaphorePermit<'_> {
        self.turns.acquire().await.expect("never closed")
    }

    /// How many have asked for a place so far.
    pub fn arrivals(&self) -> u64 {
        self.arrivals.load(Relaxed)
    }

    /// Whether only one run is under way.
    pub fn is_alone(&self) -> bool {
        self.turns.available_permits() + 1 >= self.concurrent_runs
    }

    /// Lets nobody else in.
    pub fn close(&self) {
        self.places.close();
    }

    pub fn is_open(&self) -> bool {
        !self.places.is_closed()
    }
}

pub fn draining() -> RunError {
    RunError::Unavailable("the runner is shutting down".into())
}
