//! From a snapshot to a session.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::history::{CHUNKS_BYTES, CHUNKS_IN_FLIGHT, FORMAT, SavedHistory, python_of};
use crate::engine::execution::{begin_fresh, check_given};
use crate::engine::profile::Profile;
use crate::engine::request::{Request, RunError};
use crate::engine::server::Server;
use crate::engine::sessions::Beginning;
use crate::offload;
use crate::store::{Refusal, Stored};
use crate::worker::{FirstCode, Transfer};

/// Opens a new session from a snapshot, and returns its id.
pub async fn open(server: &Server, snapshot: &str, request: Request) -> Result<String, RunError> {
    let who = server.profiles.get(request.profile.as_deref())?.claimant(request.caller.as_deref());
    let (mut place, _hold) = server.admit(&request, &who)?;
    let (snapshots, id, caller) =
        (server.snapshots.clone(), snapshot.to_owned(), request.caller.clone());
    let found = offload::run(move || snapshots.find(&id, caller.as_deref())).await;
    let stored = found.map_err(|failed| refused(failed.into()))?.ok_or_else(|| {
        RunError::UnknownSession(format!(
            "unknown or expired snapshot {:.66}: a snapshot lasts until it is deleted, or for \
             limits.snapshot_seconds",
            format!("{snapshot:?}")
        ))
    })?;
    let profile = server.profiles.get(stored.profile.as_deref())?;
    place.take_turn().await;
    let caller = request.caller.clone();
    let beginning = restore(server, &stored, &profile, request).await?;
    server.sessions.open_from(None, caller.as_deref(), profile, beginning, &server.budget)
}

/// Makes a worker of `profile` and a history from a snapshot. The files and inputs of `request` are
/// added to those saved, and its mounts, if it has any, take the place of those saved.
pub async fn restore(
    server: &Server,
    stored: &Stored,
    profile: &Arc<Profile>,
    request: Request,
) -> Result<Beginning, RunError> {
    let Stored { profile: of, python, format, history_bytes, bytes, left_out, .. } = stored.clone();
    let header = Header { profile: of, python, format, history_bytes, bytes, left_out };
    let (snapshots, stored) = (server.snapshots.clone(), stored.clone());
    revive(server, &header, move |visit| snapshots.read(&stored, visit), profile, request).await
}

/// What is known of a snapshot without reading it.
#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub profile: Option<String>,
    pub python: String,
    pub format: i64,
    pub history_bytes: u64,
    pub bytes: u64,
    pub left_out: Vec<String>,
}

/// Takes each part of a snapshot, until it says no.
type Visit<'a> = &'a mut dyn FnMut(Vec<u8>) -> bool;

/// As [`restore`], from any `source`, which may block.
pub(super) async fn revive(
    server: &Server,
    stored: &Header,
    source: impl FnOnce(Visit) -> Result<(), Refusal> + Send + 'static,
    profile: &Arc<Profile>,
    mut request: Request,
) -> Result<Beginning, RunError> {
    check(stored, profile, &request).map_err(|why| not_restored(&why))?;
    let held = CHUNKS_BYTES + 3 * stored.history_bytes as usize;
    let mut hold = server.budget.for_work(&profile.claimant(request.caller.as_deref()), held).await;
    let (history_sender, history) = oneshot::channel();
    let (sender, chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
    let history_bytes = stored.history_bytes as usize;
    let reading = offload::run(move || read(source, history_bytes, history_sender, &sender));
    let restoring = async {
        let history: SavedHistory = history.await.or(Err(refused(Refusal::Gone)))?;
        let (mut beginning, program) =
            history.revive(&mut hold, held).await.map_err(|it| not_restored(&it))?;
        hold.resize(held).await;
        let saved_mounts = std::mem::take(&mut beginning.inventory.mounts);
        if request.mounts.is_empty() {
            request.mounts = saved_mounts;
        }
        let request = check_given(profile, request.into()).await?;
        beginning.inventory = beginning.inventory.with(&request);
        Arc::make_mut(&mut beginning.inputs).extend(request.inputs.clone());
        beginning.left_out.clone_from(&stored.left_out);
        let size = stored.bytes - stored.history_bytes;
        if size == 0 && request.files.is_empty() {
            return Ok(beginning);
        }
        let patience = Duration::from_secs_f64(profile.limits.timeout_seconds);
        let bare = Request { mounts: request.mounts.clone(), ..Request::default() };
        let first = Some(FirstCode { program: &program, is_alone: false, gives_way: false })
            .filter(|_| size > 0);
        let mut worker = begin_fresh(profile, &bare, first, None, patience).await?;
        if size > 0 {
            let left_out = worker.transfer(Transfer::Restore { chunks, size }, patience).await;
            beginning.left_out.extend(left_out.map_err(|broken| not_restored(&broken.cause))?);
        }
        worker.give(&request.files).await.map_err(RunError::Invalid)?;
        Ok(Beginning { worker: Some(worker), ..beginning })
    };
    let (read, restored) = tokio::join!(reading, restoring);
    profile.workers.pool.refill();
    read.map_err(refused).and(restored)
}

fn check(stored: &Header, profile: &Profile, request: &Request) -> Result<(), String> {
    let python = python_of(profile);
    if request.profile.is_some() && request.profile != stored.profile {
        Err("it was saved under another profile, which it keeps".into())
    } else if stored.format != FORMAT {
        let version = env!("CARGO_PKG_VERSION");
        Err(format!("it has format {}, and codeward {version} reads only {FORMAT}", stored.format))
    } else if stored.python != python {
        Err(format!("it was saved under Python {}, and this is Python {python}", stored.python))
    } else {
        Ok(())
    }
}

/// Hands on the history, which has this `size`, and then the worker's bytes. Blocks.
fn read(
    source: impl FnOnce(Visit) -> Result<(), Refusal>,
    size: usize,
    history: oneshot::Sender<SavedHistory>,
    chunks: &mpsc::Sender<Bytes>,
) -> Result<(), Refusal> {
    let (mut text, mut history) = (Vec::new(), Some(history));
    source(&mut |part| {
        let mut part = Bytes::from(part);
        if history.is_some() {
            text.extend_from_slice(&part.split_to(part.len().min(size - text.len())));
        }
        if let Some(history) = history.take_if(|_| text.len() == size) {
            let Ok(parsed) = serde_json::from_slice(&std::mem::take(&mut text)) else {
                return false;
            };
            let _ = history.send(parsed);
        }
        part.is_empty() || chunks.blocking_send(part).is_ok()
    })
}

pub fn refused(refusal: Refusal) -> RunError {
    let message = format!("the session was not restored: {refusal}");
    match refusal {
        Refusal::Store(_) => RunError::Unavailable(message),
        _ => RunError::UnknownSession(message),
    }
}

fn not_restored(why: &str) -> RunError {
    RunError::Invalid(format!("the session was not restored: {why}"))
}
