//! What a call leaves of its session.

use tokio::time::Instant;

use super::Run;
use crate::capacity::Held;
use crate::engine::execution;
use crate::outcome::{Outcome, Status};

impl Run<'_> {
    /// Closes the session if the call has lost its worker, or was to be its last.
    pub(super) async fn leave_session(&mut self, outcome: &mut Outcome) {
        let Some(session) = &self.session else { return };
        let is_paused = outcome.status == Status::Paused;
        let is_last = (self.request.end_session && !is_paused) || self.is_outdated;
        if is_last {
            self.server.sessions.close(session);
        }
        let mut state = match self.state.take() {
            Some(state) => state,
            None if is_last => session.state().await,
            None => return,
        };
        state.last_used = Instant::now();
        outcome.left_out = std::mem::take(&mut state.left_out);
        // It goes on from the run's checkpoint, and must not also go on here.
        if is_paused {
            state.is_bound = true;
            state.worker = None;
        }
        let is_lost = self.is_outdated || (!is_last && state.is_lost());
        if is_last {
            // The worker is left only if the code never reached it.
            let folder = self.request.output_folder.clone();
            let ending = execution::end_session(self.server, session, &mut state, folder).await;
            if let Some(Held { value: Outcome { stdout, stderr, files, findings, .. }, hold }) =
                ending
            {
                outcome.findings.extend(findings);
                (outcome.stdout, outcome.stderr, outcome.files) = (stdout, stderr, files);
                self.hold = hold;
            }
        }
        if is_lost {
            self.server.sessions.close(session);
            outcome.session_lost = true;
            if let Some(error) = &mut outcome.error {
                error.message += "; the session has ended, and its variables and files are lost";
            }
        } else if matches!(outcome.status, Status::Timeout | Status::Cancelled)
            && let Some(error) = outcome.error.as_mut().filter(|_| !session.closed.is_cancelled())
        {
            let kept = "; the session goes on, with its variables and files";
            error.message += kept;
            error.traceback.insert_str(error.traceback.trim_end().len(), kept);
        }
    }
}
