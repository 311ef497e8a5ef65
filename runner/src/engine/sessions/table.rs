//! The open sessions, and whose each is.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use super::state::{Beginning, State};
use crate::capacity::{Budget, Claimant, Shares};
use crate::config::Limits;
use crate::engine::given::Inventory;
use crate::engine::profile::Profile;
use crate::engine::request::{Request, RunError};
use crate::worker::Lease;

/// The open sessions.
pub struct Sessions {
    open: Mutex<Open>,
    most: usize,
    idle: Duration,
    /// Whether one that has been idle too long is saved, and so is never seen to have expired.
    are_saved: bool,
}

struct Open {
    by_id: HashMap<String, Arc<Session>>,
    shares: Shares,
}

pub struct Session {
    pub id: String,
    pub owner: Claimant,
    /// As it was at the opening. Its calls get the current version, but for the worker.
    pub profile: Arc<Profile>,
    pub opened_with: Inventory,
    /// Also ends the call under way.
    pub closed: CancellationToken,
    state: Arc<tokio::sync::Mutex<State>>,
}

impl Sessions {
    pub fn new(limits: &Limits, are_saved: bool) -> Self {
        let idle = Duration::from_secs_f64(limits.session_idle_seconds);
        let open = Open { by_id: HashMap::new(), shares: Shares::new(|caps| caps.sessions) };
        Self { open: open.into(), most: limits.sessions, idle, are_saved }
    }

    pub fn open(
        &self,
        request: &Request,
        profile: Arc<Profile>,
        worker: Option<Lease>,
        budget: &Budget,
    ) -> Result<String, RunError> {
        let (inventory, inputs) =
            (Inventory::default().with(request), request.inputs.clone().into());
        let beginning = Beginning { worker, inventory, inputs, ..Beginning::default() };
        self.open_from(None, request.caller.as_deref(), profile, beginning, budget)
    }

    /// Opens a session under an id that it had before, or else a new one.
    pub fn open_from(
        &self,
        id: Option<String>,
        caller: Option<&str>,
        profile: Arc<Profile>,
        beginning: Beginning,
        budget: &Budget,
    ) -> Result<String, RunError> {
        let (owner, opened_with) = (profile.claimant(caller), beginning.inventory.clone());
        let state = State::new(beginning, &owner, budget)
            .ok_or_else(|| RunError::short_of_memory(profile.limits.runner_memory_bytes))?;
        let id = id.map_or_else(crate::random::id, Ok);
        let id = id.map_err(|error| RunError::Unavailable(error.to_string()))?;
        let mut open = self.lock();
        if !open.shares.admits(&owner, 1, self.most) {
            return Err(RunError::Busy(format!(
                "busy: all {} sessions (limits.sessions), or the share of this caller or profile, \
                 are open",
                self.most
            )));
        }
        if open.by_id.contains_key(&id) {
            return Err(RunError::Busy("busy: the session is open already".into()));
        }
        open.shares.add(&owner, 1);
        let (closed, state) = (CancellationToken::new(), Arc::new(state.into()));
        let session = Session { id: id.clone(), owner, profile, opened_with, closed, state };
        open.by_id.insert(id.clone(), session.into());
        Ok(id)
    }

    /// Another caller's session looks like one that does not exist.
    pub fn find(&self, id: &str, caller: Option<&str>) -> Result<Arc<Session>, RunError> {
        let found =
            self.lock().by_id.get(id).filter(|found| found.owner.caller() == caller).cloned();
        found.filter(|it| self.are_saved || !self.has_expired(it)).ok_or_else(|| self.unknown(id))
    }

    /// Waits for the session's earlier calls.
    pub async fn turn(&self, session: &Session) -> Result<OwnedMutexGuard<State>, RunError> {
        let state = session.state().await;
        // A call whose future was dropped has taken the worker with it.
        if state.is_lost() {
            self.close(session);
        }
        match session.closed.is_cancelled() {
            true => Err(self.unknown(&session.id)),
            false => Ok(state),
        }
    }

    /// Takes no more calls, and cancels the one under way. The worker is still to be ended.
    pub fn close(&self, session: &Session) {
        self.lock().remove(session);
    }

    /// As [`Self::close`], for a session that has been saved. False if it was closed already, or
    /// `if_unused` and a request has found it.
    pub fn retire(&self, session: &Arc<Session>, if_unused: bool) -> bool {
        let mut open = self.lock();
        // The table and the caller hold one each.
        let is_wanted = if_unused && Arc::strong_count(session) > 2;
        !is_wanted && open.remove(session)
    }

    pub fn all(&self) -> Vec<Arc<Session>> {
        self.lock().by_id.values().cloned().collect()
    }

    /// Those that have been idle too long.
    pub fn expired(&self) -> Vec<Arc<Session>> {
        self.lock().by_id.values().filter(|session| self.has_expired(session)).cloned().collect()
    }

    /// How often to look for those.
    pub fn sweep_period(&self) -> Duration {
        (self.idle / 4).clamp(Duration::from_millis(50), Duration::from_secs(5))
    }

    fn has_expired(&self, session: &Session) -> bool {
        let idle = Duration::from_secs_f64(session.profile.limits.session_idle_seconds);
        session.state.try_lock().is_ok_and(|state| state.last_used.elapsed() >= idle)
    }

    fn unknown(&self, id: &str) -> RunError {
        let id: String = id.chars().take(64).collect();
        let otherwise = match self.are_saved {
            true => "when its saved form expires, and it is unknown here while another runner has \
                     it open"
                .into(),
            false => format!("after session_idle_seconds ({}) unused", self.idle.as_secs_f64()),
        };
        RunError::UnknownSession(format!(
            "unknown or expired session {id:?}: a session ends when it is closed, when a call \
             loses its state, or {otherwise}; open a new one",
        ))
    }

    fn lock(&self) -> MutexGuard<'_, Open> {
        self.open.lock().expect("not poisoned")
    }
}

impl Open {
    /// A session that was restored has the id of an earlier one, whose closing must spare it.
    fn remove(&mut self, session: &Session) -> bool {
        let is_open = !session.closed.is_cancelled();
        if is_open && self.by_id.remove(&session.id).is_some() {
            self.shares.remove(&session.owner, 1);
        }
        session.closed.cancel();
        is_open
    }
}

impl Session {
    /// Its state, unless a call has that.
    pub fn state_if_idle(&self) -> Option<OwnedMutexGuard<State>> {
        self.state.clone().try_lock_owned().ok()
    }

    /// Waits for the calls before, even if the session is closed.
    pub async fn state(&self) -> OwnedMutexGuard<State> {
        self.state.clone().lock_owned().await
    }

    /// The calls that have its state or wait for it. Each holds a reference to that.
    pub fn calls_waiting(&self) -> usize {
        Arc::strong_count(&self.state) - 1
    }
}
