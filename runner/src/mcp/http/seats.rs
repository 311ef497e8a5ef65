//! Which connections may stay open.
//!
//! Every connection starts as a stranger's, and a valid token lets it keep its seat. Some seats can
//! never be kept, and a stranger gives way to a newcomer, so probes and token holders always get in.
//! The seats that can be kept are divided among callers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::capacity::{Claimant, Shares};

/// Each may hold a buffer of 64 KiB.
const MAX_STRANGERS: usize = 512;
/// How long a new connection is safe, so that a flood cannot push it out before it has spoken.
const GRACE: Duration = Duration::from_millis(50);

pub struct Seats {
    total: usize,
    keepable: usize,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    kept: Shares,
    /// In the order in which they give way.
    strangers: BTreeMap<(Stage, u64), (Instant, Arc<Notify>)>,
    arrivals: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Answered,
    Unheard,
}

/// One connection's place, until dropped.
pub struct Seat {
    seats: Arc<Seats>,
    number: u64,
    /// The first caller that used the connection.
    keeper: OnceLock<Claimant>,
    wanted: Arc<Notify>,
}

/// How many files the process may have open.
pub fn descriptor_limit() -> usize {
    #[cfg(unix)]
    if let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
        return limit.try_into().unwrap_or(usize::MAX);
    }
    usize::MAX
}

impl Seats {
    /// Three quarters of the descriptors are left for runs.
    pub fn new(connections: usize, descriptors: usize) -> Arc<Self> {
        // One more connection is open while it waits for a seat.
        let total = (descriptors / 4).max(3) - 1;
        let keepable = connections.min(total - total.div_ceil(4).min(MAX_STRANGERS));
        if keepable < connections {
            tracing::info!(
                connections = keepable,
                "the limit on open files lowers `http.connections`"
            );
        }
        Arc::new(Self { total, keepable, state: Mutex::default(), changed: Notify::new() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }

    pub fn free(&self) -> usize {
        let state = self.state();
        (self.total - state.kept.used()).min(MAX_STRANGERS) - state.strangers.len()
    }

    /// A seat for a newcomer, if need be a stranger's. Only one task may call this.
    pub async fn take(self: &Arc<Self>) -> Seat {
        while self.free() == 0 {
            let first =
                self.state().strangers.first_key_value().map(|(key, it)| (key.0, it.clone()));
            match first {
                Some((Stage::Unheard, (arrived, _))) if arrived.elapsed() < GRACE => {
                    let _ = tokio::time::timeout_at(arrived + GRACE, self.changed.notified()).await;
                }
                Some((_, (_, wanted))) => {
                    wanted.notify_one();
                    self.changed.notified().await;
                }
                None => {}
            }
        }
        let (mut state, wanted) = (self.state(), Arc::new(Notify::new()));
        state.arrivals += 1;
        let number = state.arrivals;
        state.strangers.insert((Stage::Unheard, number), (Instant::now(), wanted.clone()));
        Seat { seats: self.clone(), number, keeper: OnceLock::new(), wanted }
    }
}

impl Seat {
    fn is_kept(&self) -> bool {
        self.keeper.get().is_some()
    }

    /// For a connection that has shown a caller's token. False if that caller has too many.
    pub fn keep(&self, who: &Claimant) -> bool {
        let mut state = self.seats.state();
        if !self.is_kept() && state.kept.admits(who, 1, self.seats.keepable) {
            self.leave_strangers(&mut state);
            state.kept.add(self.keeper.get_or_init(|| who.clone()), 1);
        }
        self.is_kept()
    }

    /// A stranger who has had a turn is among the first to give way.
    pub fn answered(&self) {
        let mut state = self.seats.state();
        if let Some(stranger) = state.strangers.remove(&(Stage::Unheard, self.number)) {
            state.strangers.insert((Stage::Answered, self.number), stranger);
            self.seats.changed.notify_one();
        }
    }

    /// Resolves when the connection must close.
    pub async fn lost(&self) {
        self.wanted.notified().await;
        if self.is_kept() {
            std::future::pending().await
        }
    }

    fn leave_strangers(&self, state: &mut State) {
        for stage in [Stage::Answered, Stage::Unheard] {
            state.strangers.remove(&(stage, self.number));
        }
        self.seats.changed.notify_one();
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut state = self.seats.state();
        self.keeper.get().inspect(|who| state.kept.remove(who, 1));
        self.leave_strangers(&mut state);
    }
}
