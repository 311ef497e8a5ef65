//! Runs that wait in this process between two requests: those of a session, which lives here anyway,
//! and all if no store is configured. Since revision 2026-07-28 a server asks by answering
//! `input_required`, and the client repeats its call with the answer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rmcp::model::{InputRequest, InputRequests, InputRequiredResult, InputResponses};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::approval::{Question, answer_in};
use super::identity::Identity;
use super::run::{Call, Run};
use crate::Answer;
use crate::capacity::Shares;
use crate::config::Limits;

/// After an approval has timed out, a late client can still learn what the run did.
const GRACE: Duration = Duration::from_secs(60);

/// A run asks one question at a time.
const KEY: &str = "approval";

/// A run stays here after it has ended and left the queue, so these places are divided too.
#[derive(Clone)]
pub struct ParkedRuns {
    state: Arc<Mutex<State>>,
    capacity: usize,
}

#[derive(Default)]
struct State {
    waiting: HashMap<String, Parked>,
    places: Shares,
}

struct Parked {
    run: Run,
    answer: oneshot::Sender<Answer>,
    _expiry: AbortOnDropHandle<()>,
}

impl State {
    fn remove(&mut self, key: &str) -> Option<Parked> {
        let parked = self.waiting.remove(key)?;
        self.places.remove(&parked.run.identity.claimant(), 1);
        Some(parked)
    }
}

impl ParkedRuns {
    pub fn new(limits: &Limits) -> Self {
        Self { state: Arc::default(), capacity: limits.concurrent_runs + limits.queued_runs }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_room_for(&self, identity: &Identity) -> bool {
        self.lock().places.admits(&identity.claimant(), 1, self.capacity)
    }

    /// Keeps the run for as long as its question may take, and a little more. Returns what puts the
    /// question to the client.
    pub fn park(&self, run: Run, question: Question, limits: &Limits) -> InputRequiredResult {
        let patience = Duration::from_secs_f64(limits.approval_timeout_seconds);
        let (key, Question { request, answer }) = (crate::random::sure_id(), question);
        let requests = InputRequests::from([(KEY.into(), InputRequest::Elicitation(request))]);
        let mut state = self.lock();
        let (runs, expiring, identity) = (self.clone(), key.clone(), run.identity.clone());
        let _expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            let _ = tokio::time::timeout(patience + GRACE, identity.revoked()).await;
            runs.lock().remove(&expiring);
        }));
        state.places.add(&run.identity.claimant(), 1);
        state.waiting.insert(key.clone(), Parked { run, answer, _expiry });
        InputRequiredResult::new(Some(requests), Some(key))
    }

    /// Hands over the answer, if the same caller repeats the same call. A missing one is no.
    pub fn resume(
        &self,
        key: &str,
        call: &Call,
        identity: &Identity,
        responses: &InputResponses,
    ) -> Option<Run> {
        let mut state = self.lock();
        let is_same =
            |Parked { run, .. }: &_| run.call == *call && identity.continues(&run.identity);
        state.waiting.get(key).filter(|parked| is_same(parked))?;
        let Parked { run, answer, .. } = state.remove(key)?;
        let _ =
            answer.send(responses.get(KEY).map(|it| answer_in(it, identity)).unwrap_or_default());
        Some(run)
    }

    /// Cancels every waiting run.
    pub fn clear(&self) {
        *self.lock() = State::default();
    }
}
