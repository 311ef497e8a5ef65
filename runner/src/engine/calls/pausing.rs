//! The calls of a run that may pause. One that needs a person is set aside while the others go on,
//! and one that an earlier execution made is answered from the journal.

use super::{Calls, Waiting};
use crate::engine::charges::Charges;
use crate::engine::examination::Examined;
use crate::engine::pause::{Asked, Decided, Pausable, Recalled};
use crate::offload;
use crate::outcome::Status;
use crate::policy::Ruling;
use crate::worker::Channel;

/// The questions of one pause. Further calls wait for the next.
const MAX_QUESTIONS: usize = 256;

impl Calls<'_> {
    /// Whether the code can do nothing more until a question is answered.
    pub fn is_stuck(&self) -> bool {
        match self.waiting.is_empty() {
            _ if self.held.is_empty() || self.is_catching_up => false,
            true => self.awaited.len() == self.held.len(),
            false => !self.has_room_to_ask() && self.under_way.is_empty(),
        }
    }

    pub fn open_questions(&self) -> Vec<String> {
        self.held.iter().filter_map(|held| Some(held.asked.as_ref()?.id.clone())).collect()
    }

    /// Sets the next call aside. It is charged nothing until it has its answer.
    pub async fn hold(&mut self, pause: &Pausable, ruling: &Ruling) {
        let asked = pause.ask(self.question(ruling));
        let index = self.waiting[0].index;
        pause.journal().asked(index, asked.clone());
        self.authority.log.call_ruled(index, ruling, None);
        self.set_aside(Some(asked));
        Charges::returned(self.charges.take()).await;
    }

    /// Puts the calls that need wait no longer at the head of the queue, to be judged anew.
    pub fn release(&mut self, pause: &Pausable) {
        for held in &mut self.held {
            held.reply = held.asked.as_ref().and_then(|asked| pause.reply_to(asked));
            if let Some(reply) = &held.reply {
                self.authority.witness.asking(Some(held.call.name.clone()))(reply.as_str());
            }
        }
        let is_free = |held: &mut Waiting| held.asked.is_none() || held.reply.is_some();
        let mut queue = std::collections::VecDeque::from_iter(self.held.extract_if(.., is_free));
        queue.append(&mut self.waiting);
        self.waiting = queue;
    }

    /// Puts what was decided of the next call in the journal.
    pub fn note(&self, pause: &Pausable, examined: &Examined) {
        let index = self.waiting[0].index;
        let mut decided = Decided::default();
        if let Examined::Decided(ruling, refusal) = examined {
            (decided.is_made, decided.is_remembered) = (refusal.is_none(), true);
            decided.findings = ruling.findings.clone();
        }
        decided.record = self.authority.log.call_record(index);
        pause.journal().decided(index, decided);
    }

    /// Deals with the next call if an earlier execution made it, and says whether so. The error
    /// names a limit.
    pub async fn recall(&mut self, pause: &Pausable) -> Result<bool, String> {
        let Waiting { index, ref call, .. } = self.waiting[0];
        let Some(recalled) = pause.journal().take_past(index) else { return Ok(false) };
        let (log, call) = (self.authority.log.clone(), call.clone());
        let (decided, asked) = match recalled {
            Recalled::Decided(decided) => (Some(*decided), None),
            Recalled::Open(asked) => (None, asked),
        };
        let is_decided = decided.is_some();
        let Decided { is_remembered, findings, record, .. } = decided.unwrap_or_default();
        let bytes = if log.is_kept() { usize::MAX } else { 0 };
        let restore = move || log.call(index, &call).map(|()| log.restore_call(index, record));
        offload::if_large(bytes, restore).await?;
        if is_remembered || asked.is_some() {
            self.add_to_history(!is_decided);
        }
        self.add_findings(&findings);
        let is_abandoned = self.records[index].status.is_some();
        if is_decided || is_abandoned {
            self.dequeue();
        } else {
            self.set_aside(asked);
        }
        if is_abandoned {
            self.settle(index, Status::Cancelled);
        }
        Ok(true)
    }

    /// Gives the code the earlier answers that are due. Once it has had them all, it goes on.
    pub fn catch_up(&mut self, pause: &Pausable, channel: &mut Channel) {
        while self.is_catching_up {
            let next = pause.journal().next_answer();
            let Some((index, status, answer)) = next else { break };
            self.end(channel, index, status, answer);
        }
        if self.is_catching_up && !pause.journal().is_catching_up() {
            self.is_catching_up = false;
            self.release(pause);
        }
    }

    /// While the code catches up, nothing new is decided, so that a run that diverges calls nothing.
    pub(super) fn may_take_next(&self) -> bool {
        match self.authority.pause.filter(|_| self.is_catching_up) {
            Some(pause) => pause.journal().is_past(self.waiting[0].index),
            None => self.has_room_to_ask() || self.waiting[0].reply.is_some(),
        }
    }

    fn has_room_to_ask(&self) -> bool {
        self.held.len() < MAX_QUESTIONS
    }

    fn set_aside(&mut self, asked: Option<Asked>) {
        let waiting = self.waiting.pop_front().expect("a call was examined");
        self.records[waiting.index].is_examined = true;
        self.held.push(Waiting { asked, ..waiting });
    }
}
