//! The requests that see a pausable run through. The run is a task of its own, since it outlives them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::pause::{self, Checkpoint, Ended, Listener, Pausable, Wake};
use super::request::{Host, Request, Resumption, RunError};
use super::run::Run;
use super::server::Server;
use super::snapshots::reopen;
use crate::capacity::Claimant;
use crate::offload;
use crate::store::{Answers, Bid, Claim, Claimed};
use crate::tools::ToolSpec;

/// While it is not known whether the runner that holds a run is alive.
const BETWEEN_BIDS: Duration = Duration::from_millis(100);
/// A journal is held as bytes, as entries and as a request.
const LOADING_FACTOR: usize = 3;

/// Brings a session back from the store, if `save_sessions` has put it there.
pub type WakeSession =
    Box<dyn FnOnce(Request) -> BoxFuture<'static, Result<bool, RunError>> + Send>;

pub async fn execute(server: &Arc<Server>, request: Request, host: Arc<dyn Host>) -> Ended {
    let (reply, ended) = oneshot::channel();
    let run =
        Pausable::new(server.pauses.clone(), Listener { host, stream: request.stream, reply });
    let (server, asked, cancel) = (server.clone(), request.cancel.clone(), run.cancel.clone());
    let work = server.work.clone();
    let mut task = async move { drive(&server, &run, async { Ok(request) }).await }.boxed();
    // It takes its place in the queue now, so that a session's calls stay in order.
    if (&mut task).now_or_never().is_none() {
        work.spawn(task);
    }
    wait(ended, &asked, cancel).await
}

pub async fn resume(
    server: &Arc<Server>,
    wish: Resumption,
    host: Arc<dyn Host>,
    wake_session: WakeSession,
) -> Ended {
    if !server.scheduler.is_open() {
        return Err(RunError::draining());
    }
    let (reply, ended) = oneshot::channel();
    let (listener, cancel) =
        (Listener { host, stream: wish.stream, reply }, CancellationToken::new());
    let asked = wish.cancel.clone();
    let wish = Resumption { cancel: cancel.clone(), ..wish };
    server.work.spawn(take_up(server.clone(), wish, listener, wake_session));
    wait(ended, &asked, cancel).await
}

/// Cancels the run if the request is cancelled or dropped first.
async fn wait(
    mut ended: oneshot::Receiver<Ended>,
    asked: &CancellationToken,
    run: CancellationToken,
) -> Ended {
    let guard = run.drop_guard();
    let ended = match asked.run_until_cancelled(&mut ended).await {
        Some(ended) => (ended, guard.disarm()).0,
        None => {
            drop(guard);
            ended.await
        }
    };
    ended.unwrap_or_else(|_| Err(RunError::Unavailable("the runner failed; see its log".into())))
}

async fn drive(
    server: &Server,
    run: &Pausable,
    request: impl Future<Output = Result<Request, RunError>>,
) {
    let execution = async {
        let request = Request { cancel: run.cancel.clone(), ..request.await? };
        Run::admit(server, request, &run.relay, Some(run))?.execute().await
    };
    let ended = tokio::select! {
        biased;
        ended = execution => ended,
        never = run.keep_claim() => never,
    };
    run.finish(ended).await;
}

/// Claims the run, and wakes its worker or else runs its code again.
async fn take_up(
    server: Arc<Server>,
    wish: Resumption,
    listener: Listener,
    wake_session: WakeSession,
) {
    let (claim, answers, bytes, stale) = match bid(&server, &wish).await {
        Ok(Won { claim, answers, bytes, kept }) => (claim, answers, bytes, kept),
        Err(ended) => return drop(listener.reply.send(*ended)),
    };
    let mut wake = Wake { listener, answers };
    // A worker that is not woken is let go.
    let kept = stale.and_then(|stale| server.pauses.take(&stale));
    if let Some(kept) = kept.filter(|kept| kept.claim == claim && kept.serves(&wish)) {
        // The request's token lives only until the run pauses again or ends.
        let (cancel, (reply, ended)) = (kept.cancel, oneshot::channel());
        let caller = std::mem::replace(&mut wake.listener.reply, reply);
        match kept.wake.send(wake) {
            Ok(()) => return drop(caller.send(wait(ended, &wish.cancel, cancel).await)),
            Err(unheard) => wake = unheard,
        }
        wake.listener.reply = caller;
    }
    let (reply, ended) = oneshot::channel();
    let caller = std::mem::replace(&mut wake.listener.reply, reply);
    let run = Pausable::claimed(server.pauses.clone(), claim, wake);
    let Resumption { tools, caller: who, traceparent, cancel, .. } = wish;
    let request = async {
        let claimant = Claimant::new(who.as_deref());
        let loading = server.budget.for_work(&claimant, LOADING_FACTOR * bytes).await;
        let (request, checkpoint) = run.load(bytes).await?;
        drop(loading);
        check_tools(&request, tools.as_deref())?;
        let mut request = Request { caller: who, traceparent, ..request };
        if let Some(checkpoint) = checkpoint {
            let (session, caller) = (request.session.clone(), request.caller.clone());
            let profile = request.profile.clone();
            wake_session(Request { session, caller, profile, ..Request::default() }).await?;
            return_to_session(&server, &run, checkpoint, &mut request).await?;
        }
        if tools.is_some() {
            (request.tools, request.toolset) = (Vec::new(), tools);
        }
        Ok(request)
    };
    let answer = async { drop(caller.send(wait(ended, &cancel, run.cancel.clone()).await)) };
    tokio::join!(drive(&server, &run, request), answer);
}

/// Refuses tools without one that the run may need, so that the slip does not use up its approval.
fn check_tools(request: &Request, given: Option<&[ToolSpec]>) -> Result<(), RunError> {
    let Some(given) = given else { return Ok(()) };
    let names = HashSet::<_>::from_iter(given.iter().map(|tool| &tool.name));
    let is_needed = |name: &&String| given.is_empty() || request.code.contains(*name);
    let own = request.own_tools().iter().map(|tool| &tool.name);
    match own.filter(|name| !names.contains(name)).find(is_needed) {
        Some(name) => Err(RunError::Invalid(format!(
            "`tools` lacks {name:.100?}, which the run began with; it stays paused"
        ))),
        None => Ok(()),
    }
}

/// Sees that the run's session is open here, as it was before the run.
async fn return_to_session(
    server: &Server,
    run: &Pausable,
    checkpoint: Checkpoint,
    request: &mut Request,
) -> Result<(), RunError> {
    let id = request.session.clone().unwrap_or_default();
    if let Ok(session) = server.sessions.find(&id, request.caller.as_deref()) {
        match server.pauses.past(&id, false, server.sessions.turn(&session)).await {
            Ok(state) if state.runs == checkpoint.runs => return Ok(()),
            Ok(_) => {
                request.session = None;
                run.obstruct(pause::lost("its session has run other code since"));
                return Ok(());
            }
            Err(RunError::UnknownSession(_)) => {}
            Err(busy) => return Err(busy),
        }
    }
    let profile = server.profiles.get(request.profile.as_deref())?;
    let profile = profile.with_hash_seed(run.hash_seed(profile.workers.hash_seed)).await;
    reopen(server, checkpoint, profile.map_err(RunError::unavailable)?, request).await
}

struct Won {
    claim: Claim,
    answers: Answers,
    bytes: usize,
    /// The claim under which this runner has kept a worker of the run.
    kept: Option<Claim>,
}

/// The error is the request's whole answer.
async fn bid(server: &Server, wish: &Resumption) -> Result<Won, Box<Ended>> {
    let refused = |error| Box::new(Err(error));
    let profile = server.profiles.get(wish.profile.as_deref()).map_err(refused)?;
    let is_bound = wish.caller.is_some() || wish.profile.is_some();
    let answers = wish.answers.iter().map(|(id, answer)| (id.clone(), answer.clone().bounded()));
    let mut bid = Bid {
        run: wish.paused.clone(),
        caller: wish.caller.clone(),
        profile: is_bound.then(|| profile.name().map(Into::into)),
        answers: answers.collect(),
        kept: None,
    };
    let id = format!("{:.64?}", wish.paused);
    let refuse =
        |why: &str| Err(refused(RunError::NotPaused(format!("the paused run {id} {why}"))));
    let mut first_seen = None;
    loop {
        let (claim, request) = server.pauses.find(&bid.run).unzip();
        if let Some(request) = request.filter(|it| it.caller == wish.caller) {
            check_tools(&request, wish.tools.as_deref()).map_err(refused)?;
        }
        bid.kept = claim;
        let made = bid.clone();
        let claimed = match bid.run.contains('\0') {
            true => Ok(Claimed::Unknown),
            false => server.pauses.with_store(move |store| store.claim(&made)).await,
        };
        return match claimed.map_err(|failure| refused(RunError::unavailable(failure.into())))? {
            Claimed::Granted(claim, answers, bytes) => {
                Ok(Won { claim, answers, bytes, kept: bid.kept })
            }
            Claimed::Waiting(open) => {
                let hold = server.budget.hold(&profile.claimant(wish.caller.as_deref()));
                let text_chars = profile.limits.text_chars;
                Err(offload::run(move || pause::paused(&bid.run, open, text_chars, hold))
                    .await
                    .into())
            }
            // A runner that has died renews nothing, and its lease soon lapses.
            Claimed::Held { until, .. } if *first_seen.get_or_insert(until) == until => {
                tokio::time::sleep(BETWEEN_BIDS).await;
                continue;
            }
            Claimed::Held { is_paused: false, .. } => refuse("is being resumed by another request"),
            Claimed::Held { is_paused: true, .. } => refuse(
                "cannot be run again, so only the runner that has its worker can resume it; that \
                 runner is alive",
            ),
            Claimed::Expired => refuse("has expired (limits.paused_seconds)"),
            Claimed::Unknown => {
                refuse("is unknown: it has ended or expired, or is of another caller or profile")
            }
            Claimed::BadAnswer(problem) => Err(refused(RunError::Invalid(problem))),
        };
    }
}
