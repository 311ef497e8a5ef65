//! The library's sessions: opening, saving, restoring and ending them.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::{Inner, Runner};
use crate::capacity::Held;
use crate::engine::execution::{end_session, open_session};
use crate::engine::request::{Request, RunError};
use crate::engine::server::Server;
use crate::engine::sessions::Session;
use crate::engine::snapshots::{self, Occasion, Saved};
use crate::offload;
use crate::outcome::Outcome;
use crate::store::Snapshots;

impl Runner {
    /// A session keeps variables and files from one run to the next. Returns its id.
    pub fn open_session(&self, caller: Option<&str>) -> Result<String, RunError> {
        let request = Request { caller: caller.map(Into::into), ..Request::default() };
        let server = self.make_room_for_a_session()?;
        server.sessions.open(&request, server.profiles.get(None)?, None, &server.budget)
    }

    /// As [`Self::open_session`], with the caller, profile, files, inputs and mounts of `request`.
    pub async fn open_session_with(&self, request: Request) -> Result<String, RunError> {
        let _working = self.0.server.work.token();
        open_session(self.make_room_for_a_session()?, request).await
    }

    /// Saves a session as it is once its earlier calls have ended. The session goes on, also if
    /// the future is dropped.
    pub async fn save_session(&self, id: &str, caller: Option<&str>) -> Result<Saved, RunError> {
        let (session, caller) = (Some(id.into()), caller.map(Into::into));
        let (request, inner) = (Request { session, caller, ..Request::default() }, self.0.clone());
        self.wake_session(&request).await?;
        self.to_its_end(async move { snapshots::save(&inner.server, &request).await }).await
    }

    /// As [`Self::open_session_with`], from a snapshot of the caller's, whose profile it gets. Files
    /// and inputs are added to those saved. Mounts, if there are any, replace those saved.
    pub async fn open_snapshot(&self, id: &str, request: Request) -> Result<String, RunError> {
        let _working = self.0.server.work.token();
        snapshots::open(self.make_room_for_a_session()?, id, request).await
    }

    /// False if the caller has no such snapshot. Sessions that were opened from it go on.
    pub async fn delete_snapshot(&self, id: &str, caller: Option<&str>) -> Result<bool, RunError> {
        snapshots::delete(&self.0.server, id, caller, Snapshots::delete).await
    }

    /// With `save_sessions`, restores the session of `request` if it is in the store, and says
    /// whether it was. Running, checking and saving do this by themselves; describing does not.
    pub async fn wake_session(&self, request: &Request) -> Result<bool, RunError> {
        let Inner { server, gates, .. } = &*self.0;
        let Some(id) = request.session.as_ref().filter(|_| server.config.store.save_sessions)
        else {
            return Ok(false);
        };
        if !gates.is_waking(id) && server.sessions.find(id, request.caller.as_deref()).is_ok() {
            return Ok(false);
        }
        let (id, caller, profile) = (id.clone(), request.caller.clone(), request.profile.clone());
        let who = server.profiles.get(profile.as_deref())?.claimant(caller.as_deref());
        let (place, _hold) = self.make_room_for_a_session()?.admit(request, &who)?;
        let (gate, inner) = (gates.pass(&id).await, self.0.clone());
        let request = Request { caller, profile, ..Request::default() };
        let woken =
            async move { (snapshots::wake(&inner.server, &id, request, place).await, gate) };
        self.to_its_end(Box::pin(woken)).await.0
    }

    /// Closes a session, and cancels its run if one is under way. Otherwise its interpreter exits
    /// as it does after a script. The outcome says what that printed and wrote, if anything.
    pub async fn end_session(
        &self,
        id: &str,
        caller: Option<&str>,
    ) -> Result<Option<Outcome>, RunError> {
        match self.close_held(id, caller) {
            Ok(ending) => Ok(ending.await.map(|ending| ending.value)),
            Err(unknown) => self.close_saved(id, caller, unknown).await.map(|()| None),
        }
    }

    /// As [`Self::end_session`], without waiting for the interpreter, and so only for a session
    /// that is not in the store.
    pub fn close_session(&self, id: &str, caller: Option<&str>) -> Result<(), RunError> {
        self.close_held(id, caller).map(drop)
    }

    pub(crate) fn close_held(
        &self,
        id: &str,
        caller: Option<&str>,
    ) -> Result<impl Future<Output = Option<Held<Outcome>>> + use<>, RunError> {
        Ok(self.close(self.0.server.sessions.find(id, caller)?))
    }

    /// For a session that is `unknown` here, and that a pause or `save_sessions` may have put in
    /// the store.
    pub(crate) async fn close_saved(
        &self,
        id: &str,
        caller: Option<&str>,
        unknown: RunError,
    ) -> Result<(), RunError> {
        let server = &self.0.server;
        let was_paused = server.pauses.cancel_stored(id, caller).await?;
        let delete = snapshots::delete(server, id, caller, Snapshots::delete_session);
        let was_saved = server.config.store.save_sessions && delete.await?;
        (was_paused || was_saved).then_some(()).ok_or(unknown)
    }

    /// The profile that a session was opened with, and a token that is cancelled when it closes.
    pub(crate) fn session(
        &self,
        id: &str,
        caller: Option<&str>,
    ) -> Result<(Option<String>, CancellationToken), RunError> {
        let session = self.0.server.sessions.find(id, caller)?;
        Ok((session.profile.name().map(Into::into), session.closed.child_token()))
    }

    /// The ending goes on whether or not the future is awaited.
    pub(super) fn close(
        &self,
        session: Arc<Session>,
    ) -> impl Future<Output = Option<Held<Outcome>>> + use<> {
        self.0.server.sessions.close(&session);
        let inner = self.0.clone();
        let ending = async move {
            let (server, mut state) = (&inner.server, session.state().await);
            let Held { value: mut outcome, hold } =
                end_session(server, &session, &mut state, None).await?;
            outcome.id = session.id.clone();
            let text_chars = session.profile.limits.text_chars;
            let bytes = Some(outcome.bytes()).filter(|bytes| *bytes > 0)?;
            let word = move || {
                outcome.text = outcome.worded(text_chars);
                Held { value: outcome, hold }
            };
            Some(offload::if_large(bytes, word).await)
        };
        self.to_its_end(ending)
    }

    pub(super) fn make_room_for_a_session(&self) -> Result<&Server, RunError> {
        self.expire_sessions();
        Some(&*self.0.server).filter(|it| it.scheduler.is_open()).ok_or_else(RunError::draining)
    }

    pub(super) fn expire_sessions(&self) {
        for idle in self.0.server.sessions.expired() {
            if !self.config().store.save_sessions {
                drop(self.close(idle));
            } else if let Some(state) = idle.state_if_idle() {
                drop(self.put_away(idle, Occasion::Idle(state)));
            }
        }
    }

    pub(super) async fn save_all_sessions(&self) {
        if self.config().store.save_sessions {
            let all = self.0.server.sessions.all().into_iter();
            join_all(all.map(|session| self.put_away(session, Occasion::Drain))).await;
        }
    }

    pub(super) fn put_away(
        &self,
        session: Arc<Session>,
        occasion: Occasion,
    ) -> impl Future + use<> {
        let inner = self.0.clone();
        self.to_its_end(async move {
            snapshots::put_away(&inner.server, &inner.gates, session, occasion).await
        })
    }

    /// The work goes on whether or not the future is awaited.
    pub(super) fn to_its_end<F: Future<Output: Send> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let task = self.0.server.work.spawn_on(work, &self.0.runtime);
        async { offload::joined(task.await).await }
    }
}
