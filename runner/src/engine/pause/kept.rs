//! The paused runs that still have their worker on this runner.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::relay::Listener;
use crate::capacity::{Budget, Claimant, Shares};
use crate::engine::request::{Request, Resumption, RunError};
use crate::offload;
use crate::store::{Answers, Claim, PausedRuns, Store};
use crate::tools::ToolSpec;

/// How often a call that waits for its session looks whether the one before it has paused.
const LOOK_PERIOD: Duration = Duration::from_millis(20);
const PAUSED_IN_SESSION: &str =
    "busy: a call of this session is paused; resume it, or run other code, which cancels it";
const SWEEP_PERIOD: Duration = Duration::from_secs(10);

pub struct Pauses {
    store: PausedRuns,
    pub budget: Budget,
    /// Cancelled when the runner drains.
    pub closing: CancellationToken,
    state: Mutex<State>,
    /// A runner that has never paused or resumed a run leaves the store alone.
    is_used: AtomicBool,
    most: usize,
}

struct State {
    by_run: HashMap<String, Kept>,
    shares: Shares,
}

pub struct Kept {
    pub claim: Claim,
    pub who: Claimant,
    pub request: Arc<Request>,
    pub is_repeatable: bool,
    pub cancel: CancellationToken,
    /// Dropping it lets the worker go.
    pub wake: oneshot::Sender<Wake>,
}

/// What a `resume` brings to a run that was kept.
pub struct Wake {
    pub listener: Listener,
    pub answers: Answers,
}

impl Pauses {
    /// Keeps `most` workers at once.
    pub fn new(store: Arc<Store>, budget: Budget, most: usize) -> Self {
        let state = State { by_run: HashMap::new(), shares: Shares::new(|caps| caps.sessions) };
        let (closing, is_used) = Default::default();
        Self { store: PausedRuns::new(store), budget, closing, state: state.into(), is_used, most }
    }

    /// Has the store do `work`, on the blocking pool.
    pub async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&PausedRuns) -> T + Send + 'static,
    ) -> T {
        self.is_used.store(true, Relaxed);
        let store = self.store.clone();
        offload::run(move || work(&store)).await
    }

    /// False if there is no room for its worker.
    pub fn keep(&self, kept: Kept) -> bool {
        let (mut state, workers) = (self.lock(), kept.workers());
        let has_room = !self.closing.is_cancelled()
            && (workers == 0 || state.shares.admits(&kept.who, workers, self.most));
        if has_room {
            state.shares.add(&kept.who, workers);
            let stale = state.by_run.insert(kept.claim.run.clone(), kept);
            stale.inspect(|stale| state.shares.remove(&stale.who, stale.workers()));
        }
        has_room
    }

    /// The claim and the request of a run that is kept here.
    pub fn find(&self, run: &str) -> Option<(Claim, Arc<Request>)> {
        self.lock().by_run.get(run).map(|kept| (kept.claim.clone(), kept.request.clone()))
    }

    /// Takes out what is kept under this claim.
    pub fn take(&self, claim: &Claim) -> Option<Kept> {
        let mut state = self.lock();
        state.by_run.get(&claim.run).filter(|kept| kept.claim == *claim)?;
        let kept = state.by_run.remove(&claim.run)?;
        state.shares.remove(&kept.who, kept.workers());
        Some(kept)
    }

    /// Waits for a session's `turn`. A paused run that has it is cancelled if it is `replaced`, and
    /// is otherwise an error, since it could be waited for all day.
    pub async fn past<T>(
        &self,
        session: &str,
        is_replaced: bool,
        turn: impl Future<Output = Result<T, RunError>>,
    ) -> Result<T, RunError> {
        let mut turn = std::pin::pin!(turn);
        loop {
            tokio::select! {
                biased;
                turn = &mut turn => return turn,
                paused = self.found_in(session) => match is_replaced {
                    true => paused.cancel(),
                    false => return Err(RunError::Busy(PAUSED_IN_SESSION.into())),
                },
            }
        }
    }

    /// Waits until a run in this session is paused, and returns what cancels it.
    async fn found_in(&self, session: &str) -> CancellationToken {
        loop {
            let is_it = |kept: &&Kept| kept.request.session.as_deref() == Some(session);
            let found = self.lock().by_run.values().find(is_it).map(|kept| kept.cancel.clone());
            match found.filter(|cancel| !cancel.is_cancelled()) {
                Some(cancel) => return cancel,
                None => tokio::time::sleep(LOOK_PERIOD).await,
            }
        }
    }

    /// Cancels the paused run of a session that no runner has open. False if there is none.
    pub async fn cancel_stored(
        &self,
        session: &str,
        caller: Option<&str>,
    ) -> Result<bool, RunError> {
        let (store, session, caller) =
            (self.store.clone(), session.to_owned(), caller.map(Into::into));
        let ended = offload::run(move || store.end_in(&session, &caller)).await;
        ended.map_err(|failure| RunError::unavailable(failure.into()))
    }

    /// Deletes expired runs from the store, for ever.
    pub async fn sweep(self: Arc<Self>) {
        loop {
            let is_used = self.is_used.load(Relaxed);
            if !(is_used && self.with_store(PausedRuns::sweep).await.unwrap_or(false)) {
                tokio::time::sleep(SWEEP_PERIOD).await;
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }
}

impl Kept {
    /// Its worker holds calls to the tools that it began with, so stricter ones take a new execution.
    pub fn serves(&self, wish: &Resumption) -> bool {
        let own: HashMap<_, _> = self.request.own_tools().iter().map(|it| (&it.name, it)).collect();
        let is_same = |new: &ToolSpec| {
            own.get(&new.name).is_none_or(|old| {
                (old.requires_approval, &old.input_schema)
                    == (new.requires_approval, &new.input_schema)
            })
        };
        !self.is_repeatable || wish.tools.iter().flat_map(|tools| tools.iter()).all(is_same)
    }

    /// A session's worker is counted among the sessions, and not here.
    fn workers(&self) -> usize {
        self.request.session.is_none().into()
    }
}
