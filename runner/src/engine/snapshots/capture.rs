//! From a session to a snapshot.

use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use tokio::sync::mpsc;

use super::history::{CHUNKS_BYTES, CHUNKS_IN_FLIGHT, FORMAT, SavedHistory, python_of};
use crate::engine::request::{Request, RunError};
use crate::engine::server::Server;
use crate::engine::sessions::{Session, State};
use crate::offload;
use crate::store::{Draft, Failed, Label, Refusal, Snapshots};
use crate::worker::Transfer;

/// A session as it was at one moment.
#[derive(Clone, Debug, Serialize)]
pub struct Saved {
    /// The id that opens it.
    pub snapshot: String,
    /// The variables that could not be kept. Anything else that could not is in parentheses.
    pub left_out: Vec<String>,
}

/// Saves a session once its earlier calls have ended. It goes on afterwards.
pub async fn save(server: &Server, request: &Request) -> Result<Saved, RunError> {
    let (session, profile) = server.find(request)?;
    let session = session.expect("the request names one");
    let (mut place, _hold) = server.admit(request, &profile.claimant(request.caller.as_deref()))?;
    let mut state = server.pauses.past(&session.id, false, server.sessions.turn(&session)).await?;
    place.take_turn().await;
    let draft = begin(server, &session, None).await?;
    let captured = capture(server, &session, &mut state, draft).await;
    state.last_used = tokio::time::Instant::now();
    let draft = captured?;
    let left_out = draft.left_out.clone();
    drop(state);
    Ok(Saved { snapshot: commit(server, draft).await?, left_out })
}

/// Reserves a snapshot of `session`. With an id, that session's next call will restore it.
pub async fn begin(
    server: &Server,
    session: &Session,
    restores: Option<String>,
) -> Result<Draft, RunError> {
    let now = server.profiles.get(session.profile.name())?;
    let label = Label {
        caller: session.owner.caller().map(Into::into),
        profile: session.profile.name().map(Into::into),
        session: restores,
        python: python_of(&session.profile),
        format: FORMAT,
    };
    // Time for a call that is under way, with a question, and then for the saving.
    let seconds = 2.0 * now.limits.timeout_seconds + now.limits.approval_timeout_seconds + 60.0;
    let (snapshots, limits) = (server.snapshots.clone(), now.limits.clone());
    let draft = move || snapshots.draft(label, limits, Duration::from_secs_f64(seconds));
    offload::run(draft).await.map_err(refused)
}

/// Writes a session's history and worker to `draft`, which is then to be committed or discarded.
/// If the worker is lost, the session is closed.
pub async fn capture(
    server: &Server,
    session: &Session,
    state: &mut State,
    draft: Draft,
) -> Result<Draft, RunError> {
    let (mut draft, written) = write_to(server, session, state, draft).await;
    match written {
        Ok(left_out) => draft.left_out = left_out,
        Err(failure) => return Err(discard(draft, failure).await),
    }
    Ok(draft)
}

/// Where a session is written. Its methods block.
pub(super) trait Sink: Send + 'static {
    /// Comes first, and once.
    fn write_history(&mut self, history: &[u8]) -> Result<(), Refusal>;
    fn write(&mut self, bytes: &[u8]) -> Result<(), Refusal>;
}

impl Sink for Draft {
    fn write_history(&mut self, history: &[u8]) -> Result<(), Refusal> {
        self.write_history(history)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.write(bytes)
    }
}

/// Returns `draft`, and what was left out of it.
pub(super) async fn write_to<S: Sink>(
    server: &Server,
    session: &Session,
    state: &mut State,
    mut draft: S,
) -> (S, Result<Vec<String>, RunError>) {
    let history = match SavedHistory::of(session, state) {
        Ok(history) => history,
        Err(why) => return (draft, Err(not_saved(&why))),
    };
    let _working = server.budget.for_work(&session.owner, CHUNKS_BYTES + 2 * history.bytes()).await;
    let (sink, mut chunks) = mpsc::channel::<Bytes>(CHUNKS_IN_FLIGHT);
    let writing = offload::run(move || {
        let mut write = || {
            draft.write_history(&serde_json::to_vec(&history).expect("it has a JSON form"))?;
            std::iter::from_fn(|| chunks.blocking_recv()).try_for_each(|it| draft.write(&it))
        };
        (write(), draft)
    });
    let patience = Duration::from_secs_f64(session.profile.limits.timeout_seconds);
    let transferring = async {
        let Some(mut worker) = state.worker.take() else {
            drop(sink);
            return Ok(Vec::new());
        };
        let transferred = worker.transfer(Transfer::Save(sink), patience).await;
        if transferred.as_ref().err().is_none_or(|broken| broken.survives) {
            state.worker = Some(worker);
        }
        transferred
    };
    let ((written, draft), transferred) = tokio::join!(writing, transferring);
    let failure = match (written, transferred) {
        (_, Err(broken)) if !broken.survives => {
            server.sessions.close(session);
            let lost = "the session has ended, and its variables and files are lost";
            RunError::UnknownSession(format!("the session was not saved: {}; {lost}", broken.cause))
        }
        (Err(refusal), _) => refused(refusal),
        (_, Err(broken)) => not_saved(&broken.cause),
        (Ok(()), Ok(mut left_out)) => {
            // What an earlier restore left out, if no call has been told since.
            left_out.extend(state.left_out.iter().cloned());
            left_out.sort_unstable();
            left_out.dedup();
            return (draft, Ok(left_out));
        }
    };
    (draft, Err(failure))
}

/// Returns the snapshot's id.
pub async fn commit(server: &Server, draft: Draft) -> Result<String, RunError> {
    let id = offload::run(|| draft.commit()).await.map_err(refused)?;
    sweep(server);
    Ok(id)
}

/// Returns `cause`.
pub async fn discard<T>(draft: Draft, cause: T) -> T {
    offload::run(|| draft.discard()).await;
    cause
}

/// Deletes one of the caller's snapshots, `by` its own id or its session's. False if there is none.
pub async fn delete(
    server: &Server,
    id: &str,
    caller: Option<&str>,
    by: fn(&Snapshots, &str, Option<&str>) -> Result<bool, Failed>,
) -> Result<bool, RunError> {
    let (snapshots, id, caller) =
        (server.snapshots.clone(), id.to_owned(), caller.map(str::to_owned));
    let deleted = offload::run(move || by(&snapshots, &id, caller.as_deref())).await;
    deleted.map_err(|failed| RunError::Unavailable(failed.to_string()))
}

/// Removes the snapshots that have lapsed or been used up, while nobody waits for it.
pub fn sweep(server: &Server) {
    let snapshots = server.snapshots.clone();
    server.work.spawn_blocking(move || snapshots.sweep());
}

fn refused(refusal: Refusal) -> RunError {
    match refusal {
        Refusal::Store(failed) => {
            RunError::Unavailable(format!("the session was not saved: {failed}"))
        }
        other => not_saved(&other.to_string()),
    }
}

fn not_saved(why: &str) -> RunError {
    RunError::Invalid(format!("the session was not saved: {why}"))
}
