//! Sees that every run that was admitted gets its line in the audit log, however it ends.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

use super::case::Case;
use super::request::{Request, RunError};
use super::rulebook::Rulebook;
use crate::audit::{RunLog, Start};
use crate::outcome::{CodeError, Outcome, Status};

/// Dropped unfinished, as when the caller drops the run's future, it records a cancellation.
pub struct Record {
    pub log: RunLog,
    /// Absent without an audit log, and once the line is on its way.
    unwritten: Option<(Rulebook, Arc<Request>)>,
    work: TaskTracker,
    runtime: Handle,
}

impl Record {
    pub fn new(log: RunLog, rules: &Rulebook, request: &Arc<Request>, work: &TaskTracker) -> Self {
        let unwritten = log.is_kept().then(|| (rules.clone(), request.clone()));
        Self { log, unwritten, work: work.clone(), runtime: Handle::current() }
    }

    /// Sets room aside for the line of a run that is about to be judged. Blocks.
    pub fn begin(
        log: &RunLog,
        rulebook: &Rulebook,
        request: &Request,
        case: &Case,
        earlier_runs: usize,
    ) -> Result<(), RunError> {
        let begun = log.begin(Start {
            config: &rulebook.config,
            code: &request.code,
            program: case.judge.as_ref().ok().map(|judge| &judge.program),
            context: &case.context,
            policies: &rulebook.policies,
            session: request.session.as_deref().map(|id| (id, earlier_runs)),
        });
        begun.map_err(RunError::unavailable)
    }

    /// What writes the line. It blocks, and does nothing without an audit log.
    pub fn writer(&mut self) -> impl FnOnce(&Outcome) + Send + use<> {
        let (log, unwritten, working) =
            (self.log.clone(), self.unwritten.take(), self.work.token());
        move |outcome| {
            let (Some((rulebook, request)), _working) = (unwritten, working) else { return };
            // It never left the queue. Its code is analysed all the same, to be masked.
            if !log.has_begun()
                && let Ok(case) = Case::prepare(&rulebook, &request, None)
            {
                let _ = Self::begin(&log, &rulebook, &request, &case, 0);
            }
            // Tools may have run, so the caller gets the outcome; the log refuses the next run.
            let _ = log.finish(outcome);
        }
    }

    /// Records a run that has no outcome.
    pub async fn refuse(mut self, refusal: &RunError) {
        if self.unwritten.is_some() {
            let error = Some(CodeError::new(refusal.kind(), ""));
            let write = self.writer();
            crate::offload::run(move || write(&Outcome { error, ..Outcome::default() })).await;
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if self.unwritten.is_some() {
            let write = self.writer();
            let cancelled = Outcome { status: Status::Cancelled, ..Outcome::default() };
            self.runtime.spawn_blocking(move || write(&cancelled));
        }
    }
}
