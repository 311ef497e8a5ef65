//! Sessions: one worker, kept stopped between calls.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde::{Deserialize, Serialize};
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

/// A session that has run more code than this cannot be saved.
pub const MAX_CODE_BYTES: usize = 8 << 20;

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
    /// What the snapshot that it came from did not keep, until a call has been told.
    pub left_out: Vec<String>,
    /// The calls that make up `history`, and their size. Given up past [`MAX_CODE_BYTES`].
    code: Option<(Vec<Ran>, usize)>,
    history: Arc<History>,
    /// The history with the last call added, which is worked out while nobody waits for it.
    next_history: Option<JoinHandle<Arc<History>>>,
    budget: Budget,
    owner: Claimant,
    hold: Hold,
}

/// What a session starts with. Most of it is empty, unless it comes from a snapshot.
#[derive(Default)]
pub struct Beginning {
    pub worker: Option<Lease>,
    pub inventory: Inventory,
    pub inputs: Arc<Inputs>,
    pub calls: CallHistory,
    pub transcript: Transcript,
    pub runs: usize,
    pub context: Option<Arc<Context>>,
    pub left_out: Vec<String>,
    pub code: Vec<Ran>,
    pub history: History,
}

/// A call, with all that it takes to analyse it again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ran {
    pub source: Arc<str>,
    /// Those that it names.
    pub tools: Vec<String>,
    pub is_finished: bool,
}

impl Ran {
    pub fn bytes(&self) -> usize {
        let tools = self.tools.iter().map(|name| size_of::<String>() + name.len());
        size_of::<Self>() + self.source.len() + tools.sum::<usize>()
    }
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

impl State {
    /// `None` if the runner has no memory for it.
    fn new(from: Beginning, owner: &Claimant, budget: &Budget) -> Option<Self> {
        let Beginning { worker, inputs, calls, transcript, runs, context, left_out, .. } = from;
        let code_bytes = from.code.iter().map(Ran::bytes).sum();
        let mut state = Self {
            is_bound: worker.is_some(),
            worker,
            inputs,
            calls,
            transcript,
            runs,
            context,
            last_used: Instant::now(),
            left_out,
            code: Some((from.code, code_bytes)),
            history: from.history.into(),
            next_history: None,
            budget: budget.clone(),
            owner: owner.clone(),
            hold: budget.hold(owner),
        };
        let bytes = state.code_bytes() + state.calls.bytes() + Request::input_bytes(&state.inputs);
        state.hold.try_resize(bytes).then_some(state)
    }

    /// The calls that have run, unless there has been too much code to keep.
    pub fn code(&self) -> Option<&[Ran]> {
        self.code.as_ref().map(|(code, _)| &code[..])
    }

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
        if let Some((code, bytes)) = &mut self.code {
            let (source, tools) = (program.source.as_str().into(), program.tools_named.clone());
            let ran = Ran { source, tools, is_finished };
            *bytes += ran.bytes();
            code.push(ran);
        }
        self.code.take_if(|(_, bytes)| *bytes > MAX_CODE_BYTES);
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
        let code = self.code_bytes();
        let mut fits = |calls: &CallHistory| self.hold.try_resize(code + calls.bytes());
        fits(&self.calls) || {
            self.calls.forget_arguments();
            fits(&self.calls)
        }
    }

    fn code_bytes(&self) -> usize {
        let kept = self.code.as_ref().map_or(0, |(_, bytes)| *bytes);
        kept + self.transcript.bytes() + self.history.bytes()
    }
}
