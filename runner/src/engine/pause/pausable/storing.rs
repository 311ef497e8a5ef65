//! A pausable run's dealings with the store: writing, pausing, holding its lease, and ending.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::OptionFuture;
use tokio::sync::oneshot;

use super::{Halt, Pausable, Stop};
use crate::config::Access;
use crate::engine::pause::journal::{Entry, Journal, Standing};
use crate::engine::pause::kept::{Kept, Wake};
use crate::engine::pause::origin::{Checkpoint, Origin};
use crate::engine::pause::relay::Ended;
use crate::engine::pause::report;
use crate::engine::profile::Profile;
use crate::engine::request::{Request, RunError};
use crate::offload;
use crate::outcome::{Answer, CodeError, Reply, Status};
use crate::store::{Asking, LEASE, Owner, Pause, PausedRuns, Written};
use crate::worker::GivenFile;

/// How long a paused run keeps a worker that it could do without.
const WORKER_TIME: Duration = Duration::from_secs(10);
/// After a question has expired, a late caller can still learn what the run did.
const GRACE: Duration = Duration::from_secs(60);

impl Pausable {
    /// Reads the journal, and returns the request with which the run began, and its session then.
    pub async fn load(&self, bytes: usize) -> Result<(Request, Option<Checkpoint>), RunError> {
        let run = self.claim.run.clone();
        let read = self.pauses.with_store(move |store| {
            let mut parts = store.journal(&run)?.into_iter();
            let (origin, request, checkpoint) = Origin::read(&mut parts)?;
            let mut journal = Journal::default();
            for part in parts {
                let entries: Vec<Entry> = serde_json::from_slice(&part)?;
                journal.recall(entries, part.len()).context("its journal is not in order")?;
            }
            anyhow::Ok((origin.check_files().err(), origin.seed, request, checkpoint, journal))
        });
        let (stale, seed, mut request, mut checkpoint, journal) =
            read.await.map_err(report::unreadable)?;
        let why = stale.map(|why| why.to_string()).or(journal.standing.unrepeatable.clone());
        let obstacle = match journal.in_doubt()[..] {
            [] => why.as_deref().map(report::lost),
            ref tools => Some(report::in_doubt(tools)),
        };
        if obstacle.is_some() {
            (request.session, checkpoint) = (None, None);
        }
        self.relay.skip(journal.standing.streamed);
        let saved = checkpoint.as_ref().map_or(0, |it| it.data.len());
        let stored_bytes = bytes.saturating_sub(journal.size() + saved);
        *self.journal() = journal;
        let mut state = self.state();
        (state.seed, state.obstacle, state.stored_bytes) = (seed, obstacle, stored_bytes);
        Ok((request, checkpoint))
    }

    /// The request's files as they were stored. Those on the host may have gone since.
    pub async fn stored_files(&self) -> Result<Vec<GivenFile>, RunError> {
        let run = self.claim.run.clone();
        let read = move |store: &PausedRuns| Origin::read(&mut store.journal(&run)?.into_iter());
        Ok(self.pauses.with_store(read).await.map_err(report::unreadable)?.1.files)
    }

    /// The code is about to run on. If it can write to the host, a crash would leave that unknown.
    pub async fn go_on(&self, profile: &Profile) -> Result<(), Stop> {
        let request = self.state().request.clone();
        let mut mounts = profile.rulebook.config.mounts.iter().chain(&request.mounts);
        if self.is_stored() && mounts.any(|mount| mount.access == Access::ReadWrite) {
            self.stand(Some("it may have written to a read-write mount".into()), 0.0);
        }
        self.write().await
    }

    /// Puts what has happened on the disk, once the run is in the store.
    pub async fn write(&self) -> Result<(), Stop> {
        if !self.is_stored() || self.journal().is_written() {
            return Ok(());
        }
        let unrepeatable = self.journal().standing.unrepeatable.clone();
        self.stand(unrepeatable, 0.0);
        let (claim, entries) = (self.claim.clone(), self.journal().take_unwritten());
        let append = self.pauses.with_store(move |store| store.append(&claim, encode(&entries)));
        match append.await {
            Ok(Written::Done) => Ok(()),
            Ok(_) => Err(self.leave(Status::Error, report::taken_over())),
            Err(failure) => Err(self.leave(Status::Error, report::unstored(failure))),
        }
    }

    /// Ends the request with the open questions, and returns once any of them has an answer. A run
    /// that cannot be paused gets a no to each, and false.
    pub async fn pause(&self, halt: Halt<'_>) -> Result<bool, Stop> {
        let Halt { open, profile, cancel, worker, .. } = halt;
        let written = halt.has_changed_the_host.then(|| "it wrote to a read-write mount".into());
        self.journal().note_filtered(halt.filtered);
        let is_repeatable = self.stand(written, halt.seconds);
        let (request, limits) = (self.state().request.clone(), &profile.limits);
        let (who, (wake, mut woken)) =
            (profile.claimant(request.caller.as_deref()), oneshot::channel());
        let (claim, hold) = (self.claim.clone(), self.pauses.budget.hold(&who));
        let seconds = match request.session {
            _ if request.questions_expire => limits.approval_timeout_seconds + GRACE.as_secs_f64(),
            _ if !is_repeatable => limits.paused_seconds,
            Some(_) => limits.paused_seconds.min(limits.session_idle_seconds),
            None => limits.paused_seconds.min(WORKER_TIME.as_secs_f64()),
        };
        // Before the store knows, so that whoever resumes at once finds it.
        let has_state = worker.is_some() || request.session.is_some();
        let kept = Kept { claim, who, request, is_repeatable, cancel: cancel.clone(), wake };
        let is_kept = has_state.then_some(kept).is_some_and(|kept| self.pauses.keep(kept));
        let full = self.state().full.or((!is_kept && !is_repeatable).then_some("sessions"));
        let stored = match full {
            None => self.store(&open, profile, is_repeatable).await,
            Some(limit) => Ok(Err(limit)),
        };
        let Ok(Ok(shown)) = stored else {
            self.pauses.take(&self.claim);
            let limit = stored?.expect_err("it was not stored");
            let no =
                Answer::no(format!("nobody was asked, since pausing would pass limits.{limit}"));
            let mut state = self.state();
            state.answers.extend(open.into_iter().map(|id| (id, Reply::Answered(no.clone()))));
            (state.full, state.unshown) = (Some(limit), HashMap::new());
            return Ok(false);
        };
        let (id, text_chars) = (self.claim.run.clone(), limits.text_chars);
        self.relay.reply(offload::run(move || report::paused(&id, shown, text_chars, hold)).await);

        let mut wake = tokio::select! {
            biased;
            wake = &mut woken => Some(wake),
            () = cancel.cancelled() => None,
            () = self.pauses.closing.cancelled() => None,
            () = tokio::time::sleep(Duration::from_secs_f64(seconds)) => None,
            Some(()) = OptionFuture::from(worker) => None,
        };
        if wake.is_none() && self.pauses.take(&self.claim).is_none() {
            wake = Some(woken.await);
        }
        if let Some(Ok(Wake { listener, answers })) = wake {
            self.relay.attach(listener);
            let mut state = self.state();
            state.answers.extend(answers);
            state.is_held = true;
            return Ok(true);
        }
        // If it has gone on elsewhere, what this worker holds is out of date, and must not be used.
        let claim = self.claim.clone();
        let end = self.pauses.with_store(move |store| store.end(&claim));
        if cancel.is_cancelled() && matches!(end.await, Ok(Written::Done)) {
            self.state().is_stored = false;
            return Ok(true);
        }
        Err(self.leave(Status::Paused, CodeError::new("Paused", "")))
    }

    /// Renews the lease whenever this runner has it, and stops a run that it has lost. Never returns.
    pub async fn keep_claim<T>(&self) -> T {
        loop {
            let is_lost = tokio::select! {
                () = self.relay.deserted.cancelled(), if !self.cancel.is_cancelled() => true,
                () = tokio::time::sleep(LEASE / 3) => self.state().is_held && {
                    let claim = self.claim.clone();
                    matches!(self.pauses.with_store(move |it| it.renew(&claim)).await, Ok(Written::Lost))
                },
            };
            if is_lost {
                self.state().is_left = true;
                self.cancel.cancel();
            }
        }
    }

    /// Deletes the run from the store, unless a later `resume` is to find it, and answers the request.
    pub async fn finish(&self, ended: Ended) {
        let (is_stored, is_held, is_left) = {
            let state = self.state();
            (state.is_stored, state.is_held, state.is_left)
        };
        let stays = match &ended {
            Ok(outcome) if outcome.value.status == Status::Cancelled => {
                is_left || self.pauses.closing.is_cancelled()
            }
            Ok(_) => is_left,
            Err(_) => true,
        };
        if is_stored && (is_held || !stays) {
            let claim = self.claim.clone();
            // After a failure, the lease lapses or the run expires.
            let last =
                move |it: &PausedRuns| if stays { it.release(&claim) } else { it.end(&claim) };
            let _ = self.pauses.with_store(last).await;
        }
        self.relay.reply(ended);
    }

    /// Writes the run with these open questions, and returns what each shows. The inner error names
    /// a limit that this would pass.
    pub(super) async fn store(
        &self,
        open: &[String],
        profile: &Profile,
        is_repeatable: bool,
    ) -> Result<Result<Vec<(String, Vec<u8>)>, &'static str>, Stop> {
        let limits = profile.limits.clone();
        let expire = self.state().request.questions_expire;
        let patience = expire.then(|| Duration::from_secs_f64(limits.approval_timeout_seconds));
        let (questions, first, stored_bytes) = {
            let mut state = self.state();
            let mut unshown = std::mem::take(&mut state.unshown);
            let questions = Vec::from_iter(open.iter().map(|id| (id.clone(), unshown.remove(id))));
            let checkpoint = state.checkpoint.take();
            let first =
                || (state.request.clone(), state.seed.clone(), checkpoint, state.versions.clone());
            (questions, (!state.is_stored).then(first), state.stored_bytes)
        };
        let (claim, name) = (self.claim.clone(), profile.name().map(String::from));
        let request = self.state().request.clone();
        let owner = Owner {
            caller: request.caller.clone(),
            profile: name.clone(),
            session: request.session.clone(),
            most_runs: limits.paused_runs,
            most_bytes: limits.total_paused_bytes,
        };
        let entries = self.journal().take_unwritten();
        let write = self.pauses.with_store(move |store| {
            let shown = questions.iter().filter_map(|(_, shown)| shown.as_ref());
            let mut bytes = stored_bytes + shown.map(Asking::bytes).sum::<usize>();
            let (mut parts, is_new) = (Vec::new(), first.is_some());
            if let Some((request, seed, checkpoint, versions)) = first {
                let saved = checkpoint.as_ref().map_or(0, |it| it.data.len());
                let room = limits.paused_bytes.saturating_sub(bytes + request.bytes());
                parts = Origin::parts(&request, name, seed, checkpoint, &versions, room)?;
                bytes += parts.iter().map(Vec::len).sum::<usize>() - saved;
            }
            if bytes > limits.paused_bytes {
                return Ok((Written::Full("paused_bytes"), Vec::new(), bytes, entries));
            }
            parts.push(encode(&entries));
            let lasts =
                patience.map_or(Duration::from_secs_f64(limits.paused_seconds), |it| it + GRACE);
            let stays_held = !is_repeatable;
            let pause = Pause { owner, is_new, parts, questions, patience, stays_held, lasts };
            let (written, shown) = store.pause(&claim, &pause)?;
            anyhow::Ok((written, shown, bytes, entries))
        });
        // After a failure it may have been stored all the same, so this execution must not go on.
        match write.await.map_err(|cause| self.leave(Status::Error, report::unstored(cause)))? {
            (Written::Done, shown, bytes, _) => {
                let mut state = self.state();
                (state.is_stored, state.is_held, state.stored_bytes) =
                    (true, !is_repeatable, bytes);
                Ok(Ok(shown))
            }
            (Written::Full(limit), .., entries) => {
                self.journal().put_back(entries);
                if !self.is_stored() && self.state().request.session.is_some() {
                    self.cannot_be_repeated("its session was not stored");
                }
                Ok(Err(limit))
            }
            (Written::Lost, ..) => Err(self.leave(Status::Error, report::taken_over())),
        }
    }

    /// Notes how far the run has come, and says whether its code could be run again.
    pub(super) fn stand(&self, unrepeatable: Option<String>, seconds: f64) -> bool {
        let (flaw, mut journal) = (self.state().flaw.clone(), self.journal());
        let too_large = || "its tools' answers are larger than limits.paused_bytes".into();
        let unrepeatable = unrepeatable.or(flaw).or(journal.lacks_answers().then(too_large));
        let (is_repeatable, last) = (unrepeatable.is_none(), journal.standing.clone());
        let (streamed, seconds) = (self.relay.streamed(), seconds.max(last.seconds));
        journal.stand(Standing { streamed, seconds, unrepeatable, ..last });
        is_repeatable
    }

    pub(super) fn leave(&self, status: Status, error: CodeError) -> Stop {
        self.state().is_left = true;
        (status, error)
    }
}

fn encode(entries: &[Entry]) -> Vec<u8> {
    serde_json::to_vec(entries).expect("entries have a JSON form")
}
