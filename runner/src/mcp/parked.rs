//! Runs that wait between two requests. Since revision 2026-07-28 a server asks by answering
//! `input_required`, and the client repeats its call with the answer. The run is kept, never
//! started again, so no tool runs twice and an answer counts once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rmcp::model::{InputRequest, InputRequests, InputRequiredResult, InputResponses};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::approval::{Question, is_yes};
use super::run::{Call, Run};
use crate::config::Limits;

/// After an approval has timed out, a late client can still learn what the run did.
const GRACE: Duration = Duration::from_secs(60);

/// A run asks one question at a time.
const KEY: &str = "approval";

#[derive(Clone)]
pub struct ParkedRuns {
    waiting: Arc<Mutex<HashMap<String, Parked>>>,
    lifetime: Duration,
    capacity: usize,
}

struct Parked {
    run: Run,
    answer: oneshot::Sender<bool>,
    _expiry: AbortOnDropHandle<()>,
}

impl ParkedRuns {
    pub fn new(limits: &Limits) -> Self {
        Self {
            waiting: Arc::default(),
            lifetime: Duration::from_secs_f64(limits.approval_timeout_seconds) + GRACE,
            capacity: limits.concurrent_runs + limits.queued_runs,
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Parked>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_room(&self) -> bool {
        self.lock().len() < self.capacity
    }

    /// Keeps the run, and returns what puts its question to the client.
    pub fn park(&self, run: Run, Question { request, answer }: Question) -> InputRequiredResult {
        let state = crate::random::sure_id();
        let requests = InputRequests::from([(KEY.into(), InputRequest::Elicitation(request))]);
        let (runs, expiring) = (self.clone(), state.clone());
        let _expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(runs.lifetime).await;
            runs.lock().remove(&expiring);
        }));
        self.lock().insert(state.clone(), Parked { run, answer, _expiry });
        InputRequiredResult::new(Some(requests), Some(state))
    }

    /// Hands over the answer, if the same caller repeats the same call. A missing one is no.
    pub fn resume(&self, state: &str, call: &Call, responses: &InputResponses) -> Option<Run> {
        let mut waiting = self.lock();
        waiting.get(state).filter(|parked| parked.run.call == *call)?;
        let Parked { run, answer, .. } = waiting.remove(state)?;
        let _ = answer.send(responses.get(KEY).is_some_and(is_yes));
        Some(run)
    }

    /// Cancels every waiting run.
    pub fn clear(&self) {
        self.lock().clear();
    }
}
