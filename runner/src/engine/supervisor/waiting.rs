//! Holding a worker still while a person decides, with the request open or with the run paused.

use std::pin::pin;

use tokio::time::Instant;

use super::{Job, LOOK_PERIOD, Probe, Supervisor};
use crate::engine::calls::Authority;
use crate::engine::ending::End;
use crate::engine::pause::{Halt, Pausable};
use crate::engine::roster::Stage;
use crate::outcome::Reply;
use crate::policy::Ruling;
use crate::worker::ToWorker;

impl Supervisor<'_> {
    /// Keeps the journal and the code in step, and pauses once the code needs an answer.
    pub(super) async fn follow_pause(&mut self, pause: &Pausable) -> Result<(), End> {
        self.calls.catch_up(pause, &mut self.worker.channel).await.map_err(End::exceeded)?;
        if pause.journal().has_unwritten_answer() {
            pause.write().await?;
        }
        // Code that is too busy to report pauses just before its time is up.
        let is_late = || Instant::now() + 2 * LOOK_PERIOD >= self.deadline;
        if let Some(probe) = self.probe.take_if(|probe| probe.idle.is_some() || is_late()) {
            let has_settled = probe.answers == self.calls.answers || probe.idle.is_none();
            let paused = match has_settled && self.calls.is_stuck() {
                true => self.pause(pause).await,
                false => Ok(()),
            };
            probe.idle.inspect(|idle| self.worker.channel.send(ToWorker::Answer, *idle, "null"));
            paused?;
        }
        if self.probe.is_none() && self.calls.is_stuck() {
            self.worker.channel.send(ToWorker::Probe, 0, "null");
            self.probe = Some(Probe { answers: self.calls.answers, idle: None });
        }
        Ok(())
    }

    /// As [`Self::ask`], but the request ends, and another brings the answers.
    pub(super) async fn pause(&mut self, pause: &Pausable) -> Result<(), End> {
        let Job { cancel, authority: Authority { profile, witness, .. }, .. } = self.job;
        let since = self.stand_still().await;
        self.used.0 += since - self.used.1;
        let process = self.worker.process.clone();
        witness.enter(Stage::AwaitingApproval);
        let halt = Halt {
            filtered: self.job.authority.found.findings(),
            open: self.calls.open_questions(),
            has_changed_the_host: self.worker.has_changed_the_host().await,
            worker: Some(process.ended()),
            seconds: self.used.0.as_secs_f64(),
            profile,
            cancel,
        };
        let has_waited = pause.pause(halt).await?;
        witness.enter(Stage::Running);
        pause.go_on(profile).await?;
        if let Some(place) = &mut self.job.place {
            cancel.run_until_cancelled(place.take_turn()).await;
        }
        self.calls.release(pause);
        self.used.1 = Instant::now();
        if has_waited {
            self.deadline += since.elapsed();
        }
        self.worker.process.pause(false);
        Ok(())
    }

    /// Stops the worker, gives the turn to another run, and passes on what was printed.
    pub(super) async fn stand_still(&mut self) -> Instant {
        let since = Instant::now();
        self.worker.process.pause(true);
        if let Some(place) = &mut self.job.place {
            place.give_turn_back();
        }
        self.read_left().await;
        self.pass_on_left().await;
        since
    }

    /// While a person decides, the worker and the clock stand still, and another run has the turn.
    pub(super) async fn ask(&mut self, ruling: &Ruling) -> Reply {
        let (question, since) = (self.calls.question(ruling), self.stand_still().await);
        let answer = async {
            let reply = self.questioner.ask(question).await;
            if let Some(place) = &mut self.job.place {
                self.job.cancel.run_until_cancelled(place.take_turn()).await;
            }
            reply
        };
        let mut answer = pin!(answer);
        let reply = loop {
            tokio::select! {
                reply = &mut answer => break reply,
                Some(progress) = self.calls.progress() => {
                    self.calls.answer(&mut self.worker.channel, progress);
                }
            }
        };
        self.deadline += since.elapsed();
        self.worker.process.pause(false);
        reply
    }
}
