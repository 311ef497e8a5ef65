//! The question about a run as a whole, and what lets the run pause for it or for a later one.

use std::sync::Arc;

use super::{Approval, Run};
use crate::engine::approval::{Questioner, question};
use crate::engine::case::Ruled;
use crate::engine::pause::{Halt, Pausable};
use crate::engine::profile::Profile;
use crate::engine::request::RunError;
use crate::engine::roster::Stage;
use crate::engine::sessions::Ran;
use crate::engine::snapshots::checkpoint;
use crate::outcome::{CodeError, Status};
use crate::policy::Decision;

impl Run<'_> {
    /// Takes up the policies and the files that a run has after a pause.
    pub(super) async fn refresh(&mut self) -> Result<(), RunError> {
        self.profile = self.server.profiles.get(self.profile.name())?;
        if let Some(pause) =
            self.pause.filter(|it| it.is_stored() && !self.request.files.is_empty())
        {
            Arc::make_mut(&mut self.request).files = pause.stored_files().await?;
        }
        Ok(())
    }

    /// Captures the session if this call might pause, so that another runner could run it again.
    pub(super) async fn checkpoint(&mut self, ruled: &Ruled) {
        let (Some(pause), Some(session), Some(state)) =
            (self.pause, &self.session, &mut self.state)
        else {
            return;
        };
        if pause.is_stored() {
            return;
        }
        // Only a function can call a tool for later code that does not name it.
        let has_tools = |code: &[Ran]| {
            code.iter().any(|ran| !ran.tools.is_empty()) && code.iter().any(Ran::may_define)
        };
        let may_call = ruled.judge.program.calls_tools() || state.code().is_none_or(has_tools);
        if ruled.ruling.decision != Decision::Ask && !(may_call && ruled.may_ask_about_calls()) {
            return pause.cannot_be_repeated("its question could not be foreseen");
        }
        let taken = checkpoint(self.server, session, state, self.profile.limits.paused_bytes).await;
        let whole = |(checkpoint, left_out): (_, Vec<String>)| match state
            .first_used(&left_out, &ruled.judge.program.source)
        {
            Some(name) => Err(format!("its session's variable {name:?} cannot be saved")),
            None => Ok(checkpoint),
        };
        pause.set_checkpoint(taken.map_err(|refusal| refusal.to_string()).and_then(whole));
    }

    /// Asks a person if the ruling calls for that. The error ends the run.
    pub(super) async fn get_approval(
        &mut self,
        profile: &Profile,
        ruled: &Ruled,
    ) -> Result<Approval, (Status, CodeError)> {
        let (ruling, source) = (&ruled.ruling, &ruled.judge.program.source);
        self.log.ruled(ruling, None);
        let refused = |reason: String| {
            let message = format!("the run was not approved: {reason}");
            (Status::NotApproved, CodeError::new("NotApproved", message))
        };
        if let Some((reason, no)) = self.pause.and_then(Pausable::refusal_of_run) {
            self.log.ruled(ruling, Some(&no));
            return Err(refused(no.explain(&reason)));
        }
        if ruling.decision != Decision::Ask {
            return Ok(Approval::Given);
        }
        let shown = match &self.state {
            Some(state) => state.transcript.to_show(source, ruling).map_err(refused)?,
            None => source.clone(),
        };
        // A person may take minutes, in which other runs can go ahead.
        self.place.give_turn_back();
        let (question, cancel) = (question(ruling, shown), &self.cancel);
        let reply = match self.pause.map(|pause| (pause, pause.ask_of_run(&question, ruled))) {
            Some((_, Ok(reply))) => reply,
            Some((pause, Err(id))) => {
                self.witness.enter(Stage::AwaitingApproval);
                let (worker, has_changed_the_host, seconds) = (None, false, 0.0);
                let open = vec![id];
                pause
                    .pause(Halt {
                        filtered: Vec::new(),
                        open,
                        profile,
                        cancel,
                        worker,
                        has_changed_the_host,
                        seconds,
                    })
                    .await?;
                cancel.run_until_cancelled(self.place.take_turn()).await;
                return Ok(Approval::Resumed);
            }
            None => {
                let patience = profile.limits.approval_timeout_seconds;
                Questioner::new(self.host, &self.server.desk, &self.witness, cancel, patience)
                    .ask(question)
                    .await
            }
        };
        self.log.ruled(ruling, Some(&reply));
        if !reply.is_yes() {
            return Err(refused(reply.explain(&ruling.reason)));
        }
        cancel.run_until_cancelled(self.place.take_turn()).await;
        Ok(Approval::Given)
    }
}
