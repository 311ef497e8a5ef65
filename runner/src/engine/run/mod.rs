//! One request, from the queue to its outcome.

mod asking;
mod leaving;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::calls::Authority;
use super::case::Ruled;
use super::ending::{cancellation, excess};
use super::execution;
use super::helpers;
use super::pause::Pausable;
use super::profile::Profile;
use super::record::Record;
use super::request::{Host, Request, RunError};
use super::roster::Stage;
use super::screening::Found;
use super::server::Server;
use super::sessions::{Session, State};
use super::supervisor::Job;
use super::trial::{Accepted, Judged, Past, Trial, Tried};
use super::witness::Witness;
use crate::audit::RunLog;
use crate::capacity::{Claimant, Held, Hold, Place};
use crate::offload;
use crate::outcome::{CodeError, Outcome, Status, Verdict};
use crate::policy::{CallHistory, Decision};
use crate::worker::{Afterwards, FirstCode, Lease};

/// A request that was admitted.
pub struct Run<'a> {
    server: &'a Server,
    request: Arc<Request>,
    who: Claimant,
    /// As it was at admission, and then when the run got its turn.
    profile: Arc<Profile>,
    host: &'a dyn Host,
    pause: Option<&'a Pausable>,
    /// The request's own, or the session's, which the request's also cancels.
    cancel: CancellationToken,
    place: Place,
    hold: Hold,
    session: Option<Arc<Session>>,
    state: Option<OwnedMutexGuard<State>>,
    /// The session's worker can take no more code, since the host has replaced what it sees.
    is_outdated: bool,
    log: RunLog,
    witness: Witness,
}

enum Approval {
    Given,
    /// The run has paused and been woken, so the policies now in force must judge it.
    Resumed,
}

impl<'a> Run<'a> {
    pub fn admit(
        server: &'a Server,
        mut request: Request,
        host: &'a dyn Host,
        pause: Option<&'a Pausable>,
    ) -> Result<Self, RunError> {
        if let Some(seconds) = request.timeout_seconds.filter(|it| it.is_nan() || *it <= 0.0) {
            let message = format!("timeout_seconds must be above 0, not {seconds}");
            return Err(RunError::Invalid(message));
        }
        let (session, profile) = server.find(&request)?;
        request.mounts.extend(session.iter().flat_map(|it| it.opened_with.mounts.clone()));
        let who = profile.claimant(request.caller.as_deref());
        let (place, hold) = server.admit(&request, &who)?;
        // Its calls run one at a time, so more of them would only keep other runs out.
        if session.as_ref().is_some_and(|it| it.calls_waiting() > server.scheduler.free_places()) {
            let message = "busy: this session's calls fill half of the queue; wait for them";
            return Err(RunError::Busy(message.into()));
        }
        // An operator cancels this one run, though the caller's token may stand for several.
        request.cancel = request.cancel.child_token();
        let cancel = session.as_ref().map_or(request.cancel.clone(), |it| it.closed.child_token());
        let (request, log) = (request.into(), RunLog::default());
        Ok(Self {
            server,
            request,
            who,
            profile,
            host,
            pause,
            cancel,
            place,
            hold,
            session,
            state: None,
            is_outdated: false,
            log,
            witness: Witness::default(),
        })
    }

    pub async fn check(mut self) -> Result<Verdict, RunError> {
        self.queue(false).await?;
        let profile = self.profile.clone();
        let (verdict, _) = self.judge(&profile).await?;
        self.tidy(profile, None);
        Ok(verdict)
    }

    pub async fn execute(mut self) -> Result<Held<Outcome>, RunError> {
        let Self { server, ref request, .. } = self;
        let id = self.pause.map_or_else(crate::random::id, |pause| Ok(pause.claim.run.clone()));
        let id = id.map_err(|error| RunError::Unavailable(error.to_string()))?;
        self.log = server.audit.receive(&id);
        let profile = self.profile.clone();
        self.witness = Witness::new(&id, request, profile.name(), &server.roster, &server.tracer);
        let mut record = Record::new(self.log.clone(), &profile.rulebook, request, &server.work);
        let (asked_to_cancel, cancel) = (request.cancel.clone(), self.cancel.clone());
        let follow_request = async {
            asked_to_cancel.cancelled().await;
            cancel.cancel();
            std::future::pending().await
        };
        let ended = tokio::select! {
            biased;
            never = follow_request, if self.session.is_some() => never,
            ended = self.go() => ended,
        };
        self.place.give_turn_back();
        let mut outcome = match ended {
            Ok(outcome) => Outcome { id, ..outcome },
            Err(refusal) => {
                self.witness.refused(&refusal);
                self.state.iter_mut().for_each(|state| state.last_used = Instant::now());
                record.refuse(&refusal).await;
                return Err(refusal);
            }
        };
        self.pause.inspect(|pause| pause.amend(&mut outcome, &self.log));
        self.leave_session(&mut outcome).await;

        let (write, text_chars) = (record.writer(), profile.limits.text_chars);
        let bytes = if self.log.is_kept() { usize::MAX } else { outcome.bytes() };
        let finish = move || {
            outcome.text = outcome.worded(text_chars);
            write(&outcome);
            outcome
        };
        let value = offload::if_large(bytes, finish).await;
        self.witness.finished(&value);
        Ok(Held { value, hold: self.hold })
    }

    async fn go(&mut self) -> Result<Outcome, RunError> {
        let cancelled = |findings| Outcome {
            status: Status::Cancelled,
            error: Some(cancellation()),
            findings,
            ..Outcome::default()
        };
        // A session that is closed while this waits for it is unknown; only later does that cancel.
        let asked_to_cancel = self.request.cancel.clone();
        if asked_to_cancel.run_until_cancelled(self.queue(true)).await.transpose()?.is_none() {
            return Ok(cancelled(Vec::new()));
        }
        if let Some(pause) = self.pause
            && let Err(error) = pause.begin(self.request.clone(), &self.profile).await
        {
            return Ok(Outcome { status: Status::Error, error: Some(error), ..Outcome::default() });
        }
        let cancel = self.cancel.clone();
        let (profile, mut outcome, accepted) = loop {
            let profile = self.profile.clone();
            let Some(judged) = cancel.run_until_cancelled(self.judge(&profile)).await else {
                return Ok(cancelled(Vec::new()));
            };
            let (Verdict { status, findings, error }, accepted) = judged?;
            let mut outcome = Outcome { status, findings, error, ..Outcome::default() };
            let Some(Accepted { ruled, .. }) = &accepted else { break (profile, outcome, None) };
            self.checkpoint(ruled).await;
            match self.get_approval(&profile, ruled).await {
                Ok(Approval::Given) => break (profile, outcome, accepted),
                Ok(Approval::Resumed) => self.refresh().await?,
                Err((status, _)) if cancel.is_cancelled() && status != Status::Paused => {
                    return Ok(cancelled(outcome.findings));
                }
                Err((status, error)) => {
                    (outcome.status, outcome.error) = (status, Some(error));
                    break (profile, outcome, None);
                }
            }
        };
        let mut spent = None;
        if let Some(accepted) = accepted.filter(|_| outcome.status == Status::Ok) {
            match self.begin(&profile, &accepted).await? {
                Some(Ok(worker)) => {
                    spent = self.run(&profile, &accepted.ruled, worker, &mut outcome).await
                }
                Some(Err(error)) => (outcome.status, outcome.error) = (Status::Error, Some(error)),
                None => outcome = cancelled(outcome.findings),
            }
        }
        self.tidy(profile, spent);
        Ok(outcome)
    }

    /// Waits for the session's earlier calls, and then for a turn. Code that is to run takes the
    /// place of a call that has paused.
    async fn queue(&mut self, will_run: bool) -> Result<(), RunError> {
        if let Some(session) = &self.session {
            let turn = self.server.sessions.turn(session);
            self.state = Some(self.server.pauses.past(&session.id, will_run, turn).await?);
        }
        self.host.caught_up().await;
        self.place.take_turn().await;
        self.profile = self.server.profiles.get(self.profile.name())?;
        Ok(())
    }

    /// Analyses the code with its helper modules, and asks the policies.
    async fn judge(&mut self, profile: &Arc<Profile>) -> Result<Judged, RunError> {
        let (checked, mut depth) = (self.witness.checking(), 0);
        loop {
            let trial = Trial {
                past: OptionFuture::from(self.state.as_deref_mut().map(Past::of))
                    .await
                    .unwrap_or_default(),
                profile: profile.clone(),
                request: self.request.clone(),
                log: self.log.clone(),
                afterwards: self.afterwards(),
                may_link: depth < helpers::MAX_DEPTH,
                repeat: self.pause.map(|pause| (pause.repeat(), pause.is_stored())),
            };
            // A hold of its own, since the work goes on if the run is cancelled.
            let working = self.server.budget.for_work(&self.who, trial.working_bytes()).await;
            match trial.hold(working, self.place.is_alone()).await? {
                Tried::Linked(code) => Arc::make_mut(&mut self.request).code = code,
                Tried::Judged(judged) => {
                    checked(&judged.0);
                    return Ok(judged);
                }
            }
            depth += 1;
        }
    }

    /// The worker, once it has the code, or why the session's cannot take it. `None` if the run
    /// was cancelled first.
    async fn begin(
        &mut self,
        profile: &Arc<Profile>,
        accepted: &Accepted,
    ) -> Result<Option<Result<Lease, CodeError>>, RunError> {
        let Accepted { ruled, order, .. } = accepted;
        if self.cancel.is_cancelled() {
            return Ok(None);
        }
        let mut profile = profile.clone();
        if let Some(pause) = self.pause {
            if !pause.is_stored() && !ruled.may_ask_about_calls() {
                pause.cannot_be_repeated("its question could not be foreseen");
            }
            // A session that came back from a checkpoint may have another runner's hash seed.
            let own = self.session.as_ref().map(|it| &it.profile);
            let own = own.filter(|it| it.workers.hash_seed != profile.workers.hash_seed);
            let own = own.unwrap_or(&profile);
            let seeded = own.with_hash_seed(pause.hash_seed(own.workers.hash_seed)).await;
            profile = seeded.map_err(RunError::unavailable)?;
            if let Err((_, error)) = pause.go_on(&profile).await {
                return Ok(Some(Err(error)));
            }
        }
        if let Some(state) = &mut self.state
            && let Some(mut worker) = state.worker.take()
        {
            worker.suit(&ruled.judge.program).await;
            let given = worker.give(&self.request.files).await.map_err(RunError::Invalid);
            let refusal = match given {
                Ok(()) => match execution::begin_kept(&mut worker, order).await {
                    Ok(()) => return Ok(Some(Ok(worker))),
                    Err(outdated) => Ok(Some(Err(outdated))),
                },
                Err(error) => Err(error),
            };
            // It is left as it was, so that its ending can still write its open files.
            state.worker = Some(worker);
            self.is_outdated = refusal.is_ok();
            return refusal;
        }
        let first = FirstCode {
            program: &ruled.judge.program,
            is_alone: self.session.is_none(),
            gives_way: self.place.is_crowding(),
        };
        let fresh = execution::begin_fresh(
            &profile,
            &self.request,
            Some(first),
            Some(accepted),
            self.time_limit(&profile),
        );
        Ok(self.cancel.run_until_cancelled(self.place.paced(fresh)).await.transpose()?.map(Ok))
    }

    /// Sees the code to its end, and returns the worker if it is spent.
    async fn run(
        &mut self,
        profile: &Profile,
        ruled: &Arc<Ruled>,
        mut worker: Lease,
        outcome: &mut Outcome,
    ) -> Option<Lease> {
        self.log.started();
        self.pause.inspect(|pause| pause.started());
        if self.place.is_crowding() {
            worker.give_way();
        }
        self.witness.enter(Stage::Running);
        let (timeout, afterwards) = (self.time_limit(profile), self.afterwards());
        let (program, ruling) = (&ruled.judge.program, &ruled.ruling);
        // Policies that look back may come into force while the run is under way.
        let may_be_read = ruling.reviews_calls() || !ruled.toolbox.specs.is_empty();
        let mut own_calls = may_be_read.then(CallHistory::default);
        let mut waiting = Arc::default();
        let mut history = match &mut self.state {
            Some(state) => {
                waiting = std::mem::take(&mut state.inputs);
                let approved = (ruling.decision == Decision::Ask).then_some(ruling);
                state.transcript.add(&program.source, approved);
                (state.runs, state.is_bound) = (state.runs + 1, true);
                state.context = Some(ruled.judge.context.clone());
                Some(&mut state.calls)
            }
            None => own_calls.as_mut(),
        };
        if let Some(history) = history.as_mut().filter(|_| ruled.judge.policies.needs_origins()) {
            let inputs = waiting.values().chain(self.request.inputs.values());
            inputs.for_each(|value| history.provenance().add_input(value));
        }
        let (log, host, profiles) = (&self.log, self.host, &self.server.profiles);
        let job = Job {
            authority: Authority {
                ruled,
                log,
                budgets: &self.server.budgets,
                host,
                desk: &self.server.desk,
                witness: &self.witness,
                profile,
                profiles,
                is_in_session: self.session.is_some(),
                found: &Found::default(),
                pause: self.pause,
            },
            cancel: &self.cancel,
            timeout,
            streaming: match self.pause {
                // A later request may want the output, if there can be one.
                Some(pause) => pause.relay.is_streaming() || ruled.may_ask_about_calls(),
                None => self.request.stream,
            },
            history,
            place: Some(&mut self.place),
            hold: &mut self.hold,
            held_bytes: self.request.bytes(),
        };
        let folder = self.request.output_folder.clone();
        if !execution::complete(job, &mut worker, afterwards, folder, outcome).await {
            return Some(worker);
        }
        let state = self.state.as_mut()?;
        if !state.fits_in_memory() {
            let limit = "the runner has no memory left for this session (runner_memory_bytes)";
            (outcome.status, outcome.error) = (Status::LimitExceeded, Some(excess(limit.into())));
            return Some(worker);
        }
        state.add_to_history(program.clone(), outcome.status == Status::Ok);
        state.worker = Some(worker);
        None
    }

    fn afterwards(&self) -> Afterwards {
        let goes_on = self.session.is_some() && !self.request.end_session;
        if goes_on { Afterwards::Wait } else { Afterwards::Exit }
    }

    fn time_limit(&self, profile: &Profile) -> Duration {
        let configured = profile.limits.timeout_seconds;
        Duration::from_secs_f64(self.request.timeout_seconds.unwrap_or(configured).min(configured))
    }

    /// Destroys the spent worker and prepares for the next run, after the reply has gone.
    fn tidy(&self, profile: Arc<Profile>, spent: Option<Lease>) {
        if self.server.expects_more {
            let scheduler = self.server.scheduler.clone();
            self.server.work.spawn(async move {
                // Beside other runs, each trial makes its own instances, off the serving thread.
                if scheduler.running() == 0 {
                    // The reply may have woken the caller on this very core.
                    std::thread::yield_now();
                    profile.rulebook.policies.replenish();
                }
                profile.workers.pool.refill();
                drop(spent);
            });
        }
    }
}
