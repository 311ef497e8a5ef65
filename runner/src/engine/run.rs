//! One request, from the queue to its outcome.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::checker::Case;
use super::execution::{Ending, Execution, Job};
use super::request::{ApprovalRequest, Host, Request, RunError};
use super::runner::Shared;
use super::sessions::State;
use crate::analysis::Program;
use crate::audit::{RunLog, Start};
use crate::outcome::{CodeError, Outcome, Status, Verdict};
use crate::policy::{CallHistory, Decision, PolicySet, Ruling};
use crate::worker::{Afterwards, Demand, Lease, Order};

/// Spares can die while they wait. One that never got the code is simply passed over.
const WORKER_ATTEMPTS: usize = 8;

pub async fn check(shared: &Arc<Shared>, request: &Request) -> Result<Verdict, RunError> {
    let _place = shared.admission.enter()?;
    let history = match &request.session {
        Some(id) => {
            let session = shared.sessions.find(id, request.caller.as_deref())?;
            Some(shared.sessions.turn(&session).await?.history.clone())
        }
        None => None,
    };
    let _turn = shared.admission.turn().await;
    let case = shared.checker.prepare(request, history.as_ref()).await?;
    let verdict = case.judge().await.verdict;
    tidy(shared, None, case.policies);
    Ok(verdict)
}

pub async fn execute(
    shared: &Arc<Shared>,
    request: &Request,
    host: &dyn Host,
) -> Result<Outcome, RunError> {
    let timeout = time_limit(request, shared.checker.config.limits.timeout_seconds)?;
    let _place = shared.admission.enter()?;
    let Some(id) = &request.session else {
        return Run { shared, request, host, timeout, cancel: &request.cancel }.go(None).await;
    };

    let session = shared.sessions.find(id, request.caller.as_deref())?;
    let Some(state) = request.cancel.run_until_cancelled(shared.sessions.turn(&session)).await
    else {
        return Ok(cancelled());
    };
    let mut state = state?;
    // Closing the session cancels its run, but not the other way round.
    let cancel = session.closed.child_token();
    let follow_request = async {
        request.cancel.cancelled().await;
        cancel.cancel();
        std::future::pending().await
    };
    let run = Run { shared, request, host, timeout, cancel: &cancel };
    let ended = tokio::select! {
        biased;
        never = follow_request => never,
        ended = run.go(Some(&mut state)) => ended,
    };
    state.last_used = Instant::now();
    if ended.as_ref().is_ok_and(|outcome| outcome.session_lost) {
        shared.sessions.close(&session);
    }
    ended
}

struct Run<'a> {
    shared: &'a Arc<Shared>,
    request: &'a Request,
    host: &'a dyn Host,
    timeout: Duration,
    cancel: &'a CancellationToken,
}

impl Run<'_> {
    async fn go(&self, session: Option<&mut State>) -> Result<Outcome, RunError> {
        let Some(turn) = self.turn().await else { return Ok(cancelled()) };
        let history = session.as_ref().map(|state| &state.history);
        let case = self.shared.checker.prepare(self.request, history).await?;
        let log = self.shared.audit.begin(Start {
            code: &self.request.code,
            program: case.program.as_ref().ok(),
            context: &case.context,
            policies: &case.policies,
            session: self.request.session.as_deref().zip(session.as_ref().map(|state| state.runs)),
        });
        let log = log.map_err(RunError::unavailable)?;

        let judgement = case.judge().await;
        let Verdict { status, findings, error } = judgement.verdict;
        let mut outcome = Outcome { status, findings, error, ..Outcome::default() };
        let (mut turn, mut used) = (Some(turn), None);
        if let (Ok(program), Some(ruling)) = (&case.program, &judgement.ruling) {
            let mut approved = None;
            if ruling.decision == Decision::Ask {
                // A person may take minutes, in which other runs can go ahead.
                drop(turn);
                let question = question(ruling, program);
                approved = Some(ask(self.shared, self.host, question, self.cancel).await);
                turn = if approved == Some(true) { self.turn().await } else { None };
            }
            log.ruled(ruling, approved);
            if self.cancel.is_cancelled() {
                outcome = Outcome { findings: outcome.findings, ..cancelled() };
            } else if approved == Some(false) {
                let message = format!("the run was not approved: {}", ruling.reason);
                outcome.status = Status::NotApproved;
                outcome.error = Some(CodeError::new("NotApproved", message));
            } else if outcome.status == Status::Ok {
                used = self.run(&case, program, ruling, &log, session, &mut outcome).await?;
            }
        }
        drop(turn);
        // Tools may have run, so the caller gets the outcome; the log refuses the next run.
        let _ = log.finish(&outcome);
        tidy(self.shared, used, case.policies);
        Ok(outcome)
    }

    async fn turn(&self) -> Option<tokio::sync::SemaphorePermit<'_>> {
        let turn = async {
            let turn = self.shared.admission.turn().await;
            self.host.caught_up().await;
            turn
        };
        self.cancel.run_until_cancelled(turn).await
    }

    /// Runs accepted code, and returns the worker if it is spent.
    async fn run(
        &self,
        case: &Case,
        program: &Arc<Program>,
        ruling: &Ruling,
        log: &RunLog,
        mut session: Option<&mut State>,
        outcome: &mut Outcome,
    ) -> Result<Option<Lease>, RunError> {
        let kept = session.as_mut().and_then(|state| state.worker.take());
        let mut worker = self.begin(case, program, kept).await?;
        log.started();
        let mut own_calls = ruling.reviews_calls().then(CallHistory::default);
        let calls = match &mut session {
            Some(state) => {
                Arc::make_mut(&mut state.history).record(program);
                state.runs += 1;
                Some(&mut state.calls)
            }
            None => own_calls.as_mut(),
        };
        let Self { shared, host, timeout, cancel, .. } = *self;
        let job = Job { shared, host, cancel, timeout, case, program, ruling, log };
        let ending =
            Execution::new(&job, &mut worker, calls, self.request.stream).finish(outcome).await;

        let keep = session.as_mut().filter(|_| ending == Ending::Returned);
        let afterwards = if keep.is_some() { Afterwards::Wait } else { Afterwards::Exit };
        let changes = worker.settle(afterwards).await;
        outcome.files = changes.collect(self.request.output_folder.clone()).await;
        if let Some(state) = keep {
            if outcome.status == Status::Ok {
                Arc::make_mut(&mut state.history).finished();
            }
            state.worker = Some(worker);
            return Ok(None);
        }
        outcome.session_lost = session.is_some();
        if let Some(error) = outcome.error.as_mut().filter(|_| session.is_some()) {
            error.message += "; the session has ended, and its variables and files are lost";
        }
        Ok(Some(worker))
    }

    /// Notes the files as they are, and hands the code to the session's worker or to a fresh one.
    async fn begin(
        &self,
        case: &Case,
        program: &Program,
        mut kept: Option<Lease>,
    ) -> Result<Lease, RunError> {
        let (pool, in_session) = (&self.shared.pool, self.request.session.is_some());
        let alone = (!in_session).then_some(program);
        let afterwards = if in_session { Afterwards::Wait } else { Afterwards::Exit };
        let order = Order::new(program, &case.toolbox.parameters, afterwards);
        let limits = Arc::new(self.shared.checker.config.limits.clone());
        for _ in 0..WORKER_ATTEMPTS {
            let fresh = kept.is_none();
            let mut worker = match kept.take() {
                Some(worker) => worker,
                None => Lease::take(pool, alone, &limits).await.map_err(RunError::unavailable)?,
            };
            if worker.begin(&order).await.is_ok() || !fresh {
                return Ok(worker);
            }
        }
        Err(RunError::Unavailable("workers keep dying before they get any code".into()))
    }
}

/// The question about a whole run.
pub fn question(ruling: &Ruling, program: &Program) -> ApprovalRequest {
    let (reason, code) = (ruling.reason.clone(), program.source.clone());
    ApprovalRequest { reason, code, tool: None, arguments: None }
}

/// Only a yes in time is a yes.
pub async fn ask(
    shared: &Shared,
    host: &dyn Host,
    question: ApprovalRequest,
    cancel: &CancellationToken,
) -> bool {
    let patience = Duration::from_secs_f64(shared.checker.config.limits.approval_timeout_seconds);
    let answer = tokio::time::timeout(patience, host.approve(question));
    cancel.run_until_cancelled(answer).await == Some(Ok(true))
}

fn time_limit(request: &Request, configured: f64) -> Result<Duration, RunError> {
    match request.timeout_seconds.unwrap_or(configured) {
        seconds if seconds > 0.0 => Ok(Duration::from_secs_f64(seconds.min(configured))),
        seconds => {
            Err(RunError::Invalid(format!("timeout_seconds must be above 0, not {seconds}")))
        }
    }
}

fn cancelled() -> Outcome {
    let error = Some(super::execution::cancellation());
    Outcome { status: Status::Cancelled, error, ..Outcome::default() }
}

/// Destroys the spent worker and prepares for the next run, after the reply has gone.
fn tidy(shared: &Arc<Shared>, spent: Option<Lease>, policies: Arc<PolicySet>) {
    if shared.demand == Demand::Once {
        return;
    }
    let pool = shared.pool.clone();
    shared.work.spawn(async move {
        policies.replenish();
        pool.refill();
        drop(spent);
    });
}
