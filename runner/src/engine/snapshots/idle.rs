//! With `save_sessions`: a session that would have ended goes to the store, and its next call
//! brings it back. It is in one place at a time, so its history never forks or goes back.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{OwnedMutexGuard, Semaphore};
use tokio::time::Instant;

use super::capture::{begin, capture, commit, discard, sweep};
use super::restore::{refused, restore};
use crate::capacity::Place;
use crate::engine::execution::end_session;
use crate::engine::request::{Request, RunError};
use crate::engine::server::Server;
use crate::engine::sessions::{Session, State};
use crate::offload;
use crate::store::{Refusal, Stored, Taking};

/// Between looks at a session that another runner is saving or restoring.
const POLL: Duration = Duration::from_millis(50);

/// Sessions that a runner puts away at once. At a drain, many more would all run out of time
/// together.
const AT_ONCE: usize = 4;

/// Why a session is put away.
pub enum Occasion {
    /// With its turn. It stays if a call comes meanwhile, or if the store fails.
    Idle(OwnedMutexGuard<State>),
    Drain,
}

/// Where sessions wait on their way to the store and back.
pub struct Gates {
    saving: Semaphore,
    /// One for each session that is being restored, which keeps its calls in order.
    waking: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

impl Default for Gates {
    fn default() -> Self {
        Self { saving: Semaphore::new(AT_ONCE), waking: Mutex::default() }
    }
}

impl Gates {
    pub fn is_waking(&self, id: &str) -> bool {
        self.waking
            .lock()
            .expect("not poisoned")
            .get(id)
            .is_some_and(|gate| gate.strong_count() > 0)
    }

    pub async fn pass(&self, id: &str) -> OwnedMutexGuard<()> {
        let gate = {
            let mut all = self.waking.lock().expect("not poisoned");
            all.retain(|_, gate| gate.strong_count() > 0);
            let gate = all.get(id).and_then(Weak::upgrade).unwrap_or_default();
            all.insert(id.into(), Arc::downgrade(&gate));
            gate
        };
        gate.lock_owned().await
    }
}

/// Saves a session for its next call, and ends its worker.
pub async fn put_away(server: &Server, gates: &Gates, session: Arc<Session>, occasion: Occasion) {
    // First, so that a call to another runner knows to wait for it.
    let draft = begin(server, &session, Some(session.id.clone())).await;
    let (mut state, may_stay) = match occasion {
        Occasion::Idle(state) => (state, true),
        Occasion::Drain => (session.state().await, false),
    };
    let saving = async {
        let (draft, _turn) = (draft?, gates.saving.acquire().await);
        if session.closed.is_cancelled() || state.is_lost() {
            return discard(draft, Ok(false)).await;
        }
        let draft = capture(server, &session, &mut state, draft).await?;
        if !server.sessions.retire(&session, may_stay) {
            return discard(draft, Ok(false)).await;
        }
        commit(server, draft).await.map(|_| true)
    };
    let saved = saving.await;
    let is_wanted = matches!(saved, Ok(false) | Err(RunError::Unavailable(_)));
    if may_stay && is_wanted && !session.closed.is_cancelled() && !state.is_lost() {
        state.last_used = Instant::now();
        return;
    }
    if let Err(cause) = saved {
        tracing::warn!(session = session.id, %cause, "a session has ended without being saved");
    }
    server.sessions.close(&session);
    end_session(server, &session, &mut state, None).await;
}

/// Restores a session if the store has it. False if it has not, or the session is open here.
pub async fn wake(
    server: &Server,
    id: &str,
    request: Request,
    mut place: Place,
) -> Result<bool, RunError> {
    let Some(stored) = take(server, id, &request).await? else { return Ok(false) };
    let caller = request.caller.clone();
    let opening = async {
        let profile = server.profiles.get(stored.profile.as_deref())?;
        place.take_turn().await;
        let beginning = restore(server, &stored, &profile, request).await?;
        let id = Some(id.into());
        server.sessions.open_from(id, caller.as_deref(), profile, beginning, &server.budget)
    };
    let opened = opening.await;
    let (snapshots, is_restored) = (server.snapshots.clone(), opened.is_ok());
    let settled = offload::run(move || snapshots.settle(&stored, is_restored)).await;
    opened?;
    if !matches!(settled, Ok(true)) {
        // The store may still have it, and there must not be two.
        let _ = server.sessions.find(id, caller.as_deref()).map(|it| server.sessions.close(&it));
        return Err(refused(settled.map_or_else(Refusal::Store, |_| Refusal::Gone)));
    }
    sweep(server);
    Ok(true)
}

/// Waits while some runner is saving or restoring the session.
async fn take(server: &Server, id: &str, request: &Request) -> Result<Option<Stored>, RunError> {
    let seconds = server.profiles.get(request.profile.as_deref())?.limits.timeout_seconds;
    let deadline = Instant::now() + Duration::from_secs_f64(seconds);
    // Time to get a turn, to get a worker, and to restore.
    let patience = Duration::from_secs_f64(3.0 * seconds + 10.0);
    while server.sessions.find(id, request.caller.as_deref()).is_err() {
        let (snapshots, id, caller) =
            (server.snapshots.clone(), id.to_owned(), request.caller.clone());
        let taking = offload::run(move || snapshots.take(&id, caller.as_deref(), patience)).await;
        match taking.map_err(|failed| refused(failed.into()))? {
            Taking::Absent => break,
            Taking::Taken(stored) => return Ok(Some(stored)),
            Taking::Busy if Instant::now() < deadline => tokio::time::sleep(POLL).await,
            Taking::Busy => {
                let message = "busy: the session is being saved or restored; try again shortly";
                return Err(RunError::Busy(message.into()));
            }
        }
    }
    Ok(None)
}
