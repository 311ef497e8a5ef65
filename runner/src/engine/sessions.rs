//! Sessions: one worker, kept stopped between calls.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::approval::Transcript;
use super::given::{Inputs, Inventory};
use super::profile::Profile;
use super::request::{Request, RunError};
use crate::analysis::{History, Program, working_bytes};
use crate::capacity::{Budget, Claimant, Hold, Shares};
use crate::config::Limits;
use crate::offload;
use crate::policy::{CallHistory, Context};
use crate::worker::Lease;

/// The open sessions.
pub struct Sessions {
    open: Mutex<Open>,
    most: usize,
    idle: Duration,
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

/// What a session's calls have left. Whoever holds it has the session's turn.
pub struct State {
    /// Absent during each call, and before the first unless there were files to put in place.
    pub worker: Option<Lease>,
    /// Whether a worker has held anything of the session's, so that no other can stand in for it.
    pub is_bound: bool,
    /// From the opening, for the first call that runs.
    pub inputs: Arc<Inputs>,
    pub calls: CallHistory,
    pub transcript: Transcript,
    /// The calls that reached the worker.
    pub runs: usize,
    /// What the policies were told of the last of them.
    pub context: Option<Arc<Context>>,
    pub last_used: Instant,
    history: Arc<History>,
    /// The history with the last call added, which is worked out while nobody waits for it.
    next_history: Option<JoinHandle<Arc<History>>>,
    budget: Budget,
    owner: Claimant,
    hold: Hold,
}

impl Sessions {
    pub fn new(limits: &Limits) -> Self {
        let idle = Duration::from_secs_f64(limits.session_idle_seconds);
        let open = Open { by_id: HashMap::new(), shares: Shares::new(|caps| caps.sessions) };
        Self { open: open.into(), most: limits.sessions, idle }
    }

    pub fn open(
        &self,
        request: &Request,
        profile: Arc<Profile>,
        worker: Option<Lease>,
        budget: &Budget,
    ) -> Result<String, RunError> {
        let owner = profile.claimant(request.caller.as_deref());
        let mut hold = budget.hold(&owner);
        if !hold.try_resize(Request::input_bytes(&request.inputs)) {
            return Err(RunError::short_of_memory(profile.limits.runner_memory_bytes));
        }
        let opened_with = Inventory::default().with(request);
        let id = crate::random::id().map_err(|error| RunError::Unavailable(error.to_string()))?;
        let mut open = self.lock();
        if !open.shares.admits(&owner, 1, self.most) {
            return Err(RunError::Busy(format!(
                "busy: all {} sessions (limits.sessions), or the share of this caller or profile, \
                 are open",
                self.most
            )));
        }
        open.shares.add(&owner, 1);
        let state = State {
            is_bound: worker.is_some(),
            worker,
            inputs: request.inputs.clone().into(),
            calls: CallHistory::default(),
            transcript: Transcript::default(),
            runs: 0,
            context: None,
            last_used: Instant::now(),
            history: Arc::default(),
            next_history: None,
            budget: budget.clone(),
            owner: owner.clone(),
            hold,
        };
        let (closed, state) = (CancellationToken::new(), Arc::new(state.into()));
        let session = Session { id: id.clone(), owner, profile, opened_with, closed, state };
        open.by_id.insert(id.clone(), session.into());
        Ok(id)
    }

    /// Another caller's session looks like one that does not exist.
    pub fn find(&self, id: &str, caller: Option<&str>) -> Result<Arc<Session>, RunError> {
        let found =
            self.lock().by_id.get(id).filter(|found| found.owner.caller() == caller).cloned();
        found.filter(|session| !self.has_expired(session)).ok_or_else(|| self.unknown(id))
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
        let mut open = self.lock();
        if open.by_id.remove(&session.id).is_some() {
            open.shares.remove(&session.owner, 1);
        }
        session.closed.cancel();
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
        RunError::UnknownSession(format!(
            "unknown or expired session {id:?}: a session ends when it is closed, when a call \
             loses its state, or after session_idle_seconds ({}) unused; open a new one",
            self.idle.as_secs_f64()
        ))
    }

    fn lock(&self) -> MutexGuard<'_, Open> {
        self.open.lock().expect("not poisoned")
    }
}

impl Session {
    /// Waits for the calls before, even if the session is closed.
    pub async fn state(&self) -> OwnedMutexGuard<State> {
        self.state.clone().lock_owned().await
    }

    /// The calls that have its state or wait for it. Each holds a reference to that.
    pub fn calls_waiting(&self) -> usize {
        Arc::strong_count(&self.state) - 1
    }
}

impl State {
    pub fn is_lost(&self) -> bool {
        self.is_bound && self.worker.is_none()
    }

    /// What the earlier calls mean for the analysis of the next. Safe to cancel.
    pub async fn history(&mut self) -> Arc<History> {
        if let Some(next) = &mut self.next_history {
            let next = next.await;
            self.next_history = None;
            self.history = offload::joined(next).await;
        }
        self.history.clone()
    }

    /// Adds a call that has run.
    pub fn add_to_history(&mut self, program: Arc<Program>, is_finished: bool) {
        let mut history = std::mem::take(&mut self.history);
        let (budget, owner) = (self.budget.clone(), self.owner.clone());
        self.next_history = Some(tokio::spawn(async move {
            let bytes = working_bytes(program.source.len()) + history.working_bytes();
            let working = budget.for_work(&owner, bytes).await;
            let record = move || {
                let (changed, _working) = (Arc::make_mut(&mut history), working);
                changed.record(&program);
                if is_finished {
                    changed.finished();
                }
                history
            };
            offload::run(record).await
        }));
    }

    /// Whether the runner has the memory for what the session keeps between calls. The arguments
    /// of earlier calls are given up first, after which an approver that asks for them denies.
    pub fn fits_in_memory(&mut self) -> bool {
        let code = self.transcript.bytes() + self.history.bytes();
        let mut fits = |calls: &CallHistory| self.hold.try_resize(code + calls.bytes());
        fits(&self.calls) || {
            self.calls.forget_arguments();
            fits(&self.calls)
        }
    }
}
