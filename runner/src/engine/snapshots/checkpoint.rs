//! A session as it was before a call that may pause. It stays in memory, and goes to the store only
//! as part of that call's journal.

use std::sync::Arc;

use super::capture::{Sink, write_to};
use super::history::{FORMAT, python_of};
use super::restore::{Header, revive};
use crate::engine::pause::Checkpoint;
use crate::engine::profile::Profile;
use crate::engine::request::{Request, RunError};
use crate::engine::server::Server;
use crate::engine::sessions::{Session, State};
use crate::json::Json;
use crate::store::Refusal;

const PART_BYTES: usize = 1 << 20;

struct Memory {
    data: Vec<u8>,
    history_bytes: u64,
    most: usize,
}

impl Sink for Memory {
    fn write_history(&mut self, history: &[u8]) -> Result<(), Refusal> {
        self.history_bytes = history.len() as u64;
        self.write(history)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        if self.data.len() + bytes.len() > self.most {
            return Err(Refusal::Full("limits.paused_bytes".into()));
        }
        self.data.extend_from_slice(bytes);
        Ok(())
    }
}

/// Captures a session in at most `most` bytes, and says what it left out.
pub async fn checkpoint(
    server: &Server,
    session: &Session,
    state: &mut State,
    most: usize,
) -> Result<(Checkpoint, Vec<String>), RunError> {
    let memory = Memory { data: Vec::new(), history_bytes: 0, most };
    let (Memory { data, history_bytes, .. }, left_out) =
        write_to(server, session, state, memory).await;
    let left_out = left_out?;
    let header = Json::of(&Header {
        profile: session.profile.name().map(Into::into),
        python: python_of(&session.profile),
        format: FORMAT,
        history_bytes,
        bytes: data.len() as u64,
        left_out: left_out.clone(),
    });
    Ok((Checkpoint { runs: state.runs, header, data }, left_out))
}

/// Opens the session that `request` names, as it was at its checkpoint.
pub async fn reopen(
    server: &Server,
    checkpoint: Checkpoint,
    profile: Arc<Profile>,
    request: &Request,
) -> Result<(), RunError> {
    let header = checkpoint.header.to().map_err(|cause| RunError::unavailable(cause.into()))?;
    let (caller, bare) = (
        request.caller.as_deref(),
        Request { caller: request.caller.clone(), ..Request::default() },
    );
    let (mut place, _hold) = server.admit(&bare, &profile.claimant(caller))?;
    place.take_turn().await;
    let read = move |visit: &mut dyn FnMut(Vec<u8>) -> bool| {
        checkpoint.data.chunks(PART_BYTES).all(|part| visit(part.into()));
        Ok(())
    };
    let beginning = revive(server, &header, read, &profile, bare).await?;
    let id = request.session.clone();
    server.sessions.open_from(id, caller, profile, beginning, &server.budget).map(drop)
}
