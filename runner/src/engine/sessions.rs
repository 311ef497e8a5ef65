//! Sessions: one worker, kept stopped between calls.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::request::RunError;
use crate::analysis::History;
use crate::config::Limits;
use crate::policy::CallHistory;
use crate::worker::Lease;

/// The open sessions.
pub struct Sessions {
    open: Mutex<HashMap<String, Arc<Session>>>,
    most: usize,
    idle: Duration,
}

/// One session.
pub struct Session {
    pub id: String,
    /// Also ends the call under way.
    pub closed: CancellationToken,
    caller: Option<String>,
    state: Arc<tokio::sync::Mutex<State>>,
}

/// What a session's calls have left. Whoever holds it has the session's turn.
pub struct State {
    /// Absent before the first call, and during each.
    pub worker: Option<Lease>,
    pub history: Arc<History>,
    pub calls: CallHistory,
    /// The calls that reached the worker.
    pub runs: usize,
    pub last_used: Instant,
}

impl Sessions {
    pub fn new(limits: &Limits) -> Self {
        let idle = Duration::from_secs_f64(limits.session_idle_seconds);
        Self { open: Mutex::default(), most: limits.sessions, idle }
    }

    pub fn open(&self, caller: Option<&str>) -> Result<String, RunError> {
        let id = crate::random::id().map_err(|error| RunError::Unavailable(error.to_string()))?;
        self.expire();
        let mut open = self.lock();
        if open.len() >= self.most {
            let message = format!("busy: all {} sessions (limits.sessions) are open", self.most);
            return Err(RunError::Busy(message));
        }
        let state = State {
            worker: None,
            history: Arc::default(),
            calls: CallHistory::default(),
            runs: 0,
            last_used: Instant::now(),
        };
        let session = Session {
            id: id.clone(),
            closed: CancellationToken::new(),
            caller: caller.map(Into::into),
            state: Arc::new(state.into()),
        };
        open.insert(id.clone(), Arc::new(session));
        Ok(id)
    }

    /// Another caller's session looks like one that does not exist.
    pub fn find(&self, id: &str, caller: Option<&str>) -> Result<Arc<Session>, RunError> {
        let found = self.lock().get(id).filter(|found| found.caller.as_deref() == caller).cloned();
        found.filter(|session| !self.has_expired(session)).ok_or_else(|| self.unknown(id))
    }

    /// Waits for the session's earlier calls.
    pub async fn turn(&self, session: &Session) -> Result<OwnedMutexGuard<State>, RunError> {
        let state = session.state.clone().lock_owned().await;
        // A call whose future was dropped has taken the worker with it.
        if state.runs > 0 && state.worker.is_none() {
            self.close(session);
        }
        match session.closed.is_cancelled() {
            true => Err(self.unknown(&session.id)),
            false => Ok(state),
        }
    }

    pub fn close(&self, session: &Session) {
        self.lock().remove(&session.id);
        session.closed.cancel();
    }

    pub fn close_all(&self) {
        self.lock().drain().for_each(|(_, session)| session.closed.cancel());
    }

    /// How often to [`expire`](Self::expire).
    pub fn sweep_period(&self) -> Duration {
        (self.idle / 4).max(Duration::from_millis(50))
    }

    /// Closes the sessions that have been idle too long.
    pub fn expire(&self) {
        self.lock().retain(|_, session| !self.has_expired(session));
    }

    fn has_expired(&self, session: &Session) -> bool {
        session.state.try_lock().is_ok_and(|state| state.last_used.elapsed() >= self.idle)
    }

    fn unknown(&self, id: &str) -> RunError {
        let id: String = id.chars().take(64).collect();
        RunError::UnknownSession(format!(
            "unknown or expired session {id:?}: a session ends when it is closed, when a call \
             loses its state, or after {} seconds unused; open a new one",
            self.idle.as_secs_f64()
        ))
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Arc<Session>>> {
        self.open.lock().expect("not poisoned")
    }
}
