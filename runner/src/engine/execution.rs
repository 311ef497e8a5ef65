//! Code that was accepted, from getting a worker to collecting its files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::calls::Authority;
use super::case::Ruled;
use super::ending::excess;
use super::given;
use super::profile::Profile;
use super::request::{NoHost, Request, RunError};
use super::screened_files::ScreenedFiles;
use super::screening::Found;
use super::server::Server;
use super::sessions::{Session, State};
use super::supervisor::{Job, Supervisor};
use super::trial::Accepted;
use super::witness::Witness;
use crate::analysis::analyse;
use crate::audit::RunLog;
use crate::capacity::Held;
use crate::offload;
use crate::outcome::{CodeError, Outcome, Status};
use crate::policy::{Judge, Ruling};
use crate::tools::Toolbox;
use crate::worker::{Afterwards, FirstCode, Lease, NotBegun, Order};

/// Spares can die while they wait. One that never got the code is simply passed over.
const WORKER_ATTEMPTS: usize = 8;

/// A fresh worker, with the request's mounts and files, and with the code if there is any yet.
pub async fn begin_fresh(
    profile: &Profile,
    request: &Request,
    first: Option<FirstCode<'_>>,
    accepted: Option<&Accepted>,
    patience: Duration,
) -> Result<Lease, RunError> {
    let attempts = async {
        let (pool, limits) = (&profile.workers.pool, &profile.limits);
        for _ in 0..WORKER_ATTEMPTS {
            let checked = accepted.and_then(|it| it.mounts.clone());
            let taken = match checked.filter(|mounts| mounts.replaced().is_none()) {
                Some(mounts) => Lease::with_mounts(pool, first, limits, Some(mounts)).await,
                None => {
                    Lease::take(pool, first, limits, given::view(profile, &request.mounts)).await
                }
            };
            let mut worker = taken.map_err(RunError::unavailable)?;
            worker.give(&request.files).await.map_err(RunError::Invalid)?;
            let Some(Accepted { order, .. }) = accepted else { return Ok(worker) };
            match worker.begin(order).await {
                Ok(()) => return Ok(worker),
                Err(NotBegun::Died) => {}
                Err(other) => return Err(RunError::Unavailable(other.to_string())),
            }
        }
        Err(RunError::Unavailable("workers keep dying before they get any code".into()))
    };
    tokio::time::timeout(patience, attempts).await.unwrap_or_else(|_| {
        let seconds = patience.as_secs_f64();
        let message = format!("no worker could be had within the time limit of {seconds} seconds");
        Err(RunError::Unavailable(message))
    })
}

/// Hands the code to a session's worker. If it has died, watching it will tell how.
pub async fn begin_kept(worker: &mut Lease, order: &Order) -> Result<(), CodeError> {
    match worker.begin(order).await {
        Ok(()) | Err(NotBegun::Died) => Ok(()),
        Err(other) => Err(CodeError::new("SessionError", other.to_string())),
    }
}

/// Supervises a worker that has its code, and fills in `outcome`. Returns whether the worker is
/// waiting for more.
pub async fn complete(
    job: Job<'_>,
    worker: &mut Lease,
    afterwards: Afterwards,
    output_folder: Option<PathBuf>,
    outcome: &mut Outcome,
) -> bool {
    let Job { hold, history, place, authority, .. } = job;
    let (bytes, survives) = {
        let job = Job { hold: &mut *hold, history, place, ..job };
        Supervisor::new(job, worker).finish(outcome).await
    };
    // The execution that ends the run returns its files.
    if outcome.status == Status::Paused {
        return false;
    }
    let afterwards = if survives { afterwards } else { Afterwards::Exit };
    let changes = worker.settle(afterwards).await;
    if let Some(limit) = changes.exceeded.clone() {
        (outcome.status, outcome.error) = (Status::LimitExceeded, Some(excess(limit)));
    }
    // Each file is held once as it is, and once in base64.
    let file_bytes = if output_folder.is_some() { 0 } else { changes.bytes() / 3 * 7 };
    hold.resize(bytes + file_bytes).await;
    let screening = authority.outcome_screening();
    if let Some(screening) = &screening {
        screening.ending(outcome).await;
    }
    let patience = Duration::from_secs_f64(authority.profile.limits.timeout_seconds);
    let inspector = screening.map(|it| Box::new(ScreenedFiles::new(it, patience)) as _);
    outcome.files = changes.collect(output_folder, inspector).await;
    authority.found.report(outcome);
    afterwards == Afterwards::Wait
}

/// Opens a session. Its files are put in place at once, so that the caller need not keep them.
pub async fn open_session(server: &Server, request: Request) -> Result<String, RunError> {
    let profile = server.profiles.get(request.profile.as_deref())?;
    let mut worker = None;
    let mut request = Arc::new(request);
    if !(request.files.is_empty() && request.inputs.is_empty() && request.mounts.is_empty()) {
        let who = profile.claimant(request.caller.as_deref());
        let (mut place, _hold) = server.admit(&request, &who)?;
        place.take_turn().await;
        request = check_given(&profile, request).await?;
        if !request.files.is_empty() {
            let patience = Duration::from_secs_f64(profile.limits.timeout_seconds);
            worker = Some(begin_fresh(&profile, &request, None, None, patience).await?);
            profile.workers.pool.refill();
        }
    }
    server.sessions.open(&request, profile, worker, &server.budget)
}

/// Returns a request that opens a session, if its files, inputs and mounts can be given to one.
pub async fn check_given(
    profile: &Arc<Profile>,
    request: Arc<Request>,
) -> Result<Arc<Request>, RunError> {
    let profile = profile.clone();
    let check = move || {
        let toolbox = profile.rulebook.toolbox(&request)?;
        let mounts = given::mounts(&profile, &request.mounts)?;
        given::check(&profile, &toolbox, &request, &mounts).map(|()| request)
    };
    offload::run(check).await
}

/// Lets a closed session's interpreter exit as it does after a script, so that open files are
/// written and `atexit` handlers run. They can call no tool. `None` if it had run nothing.
pub async fn end_session(
    server: &Server,
    session: &Session,
    state: &mut State,
    output_folder: Option<PathBuf>,
) -> Option<Held<Outcome>> {
    let (mut worker, profile) = (state.worker.take()?, &*session.profile);
    let program = Arc::new(analyse("", &[], None).expect("no code is valid code"));
    let (mut outcome, mut hold) = (Outcome::default(), server.budget.hold(&session.owner));
    // If it has died, watching it will tell how.
    let _ = worker.begin_ending(&Order::last(&program)).await;
    // What it prints and writes is filtered as the last call's outcome would be now.
    let now = server.profiles.get(profile.name()).unwrap_or_else(|_| session.profile.clone());
    let (policies, limits) = (now.rulebook.policies.clone(), &profile.limits);
    let judge = Judge { policies, program, context: state.context.clone().unwrap_or_default() };
    let bytes = if judge.policies.policies().any(|it| it.filters) { usize::MAX } else { 0 };
    let (screen, judge) = offload::if_large(bytes, move || (judge.screen(), judge)).await;
    let ruled = Arc::new(Ruled {
        toolbox: Toolbox::new(&[], &[]).expect("no tools are valid tools").into(),
        judge,
        screen,
        ruling: Ruling::default(),
    });
    let (log, profiles) = (&RunLog::default(), &server.profiles);
    let job = Job {
        authority: Authority {
            ruled: &ruled,
            log,
            budgets: &server.budgets,
            host: &NoHost,
            desk: &server.desk,
            witness: &Witness::default(),
            profile,
            profiles,
            is_in_session: true,
            found: &Found::default(),
            pause: None,
        },
        cancel: &CancellationToken::new(),
        timeout: Duration::from_secs_f64(limits.timeout_seconds),
        streaming: false,
        history: None,
        place: None,
        hold: &mut hold,
        held_bytes: 0,
    };
    complete(job, &mut worker, Afterwards::Exit, output_folder, &mut outcome).await;
    Some(Held { value: outcome, hold })
}
