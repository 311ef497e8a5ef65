//! The calls of a run that may pause. One that needs a person is set aside while the others go on,
//! and one that an earlier execution made is answered from the journal.

use super::{Calls, Waiting};
use crate::engine::charges::Charges;
use crate::engine::examination::Examined;
use crate::engine::pause::{Asked, Decided, Due, Pausable};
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

    /// Sets the next call aside. Until it has its answer it has not happened: it is charged nothing,
    /// and no policy sees it among the earlier calls.
    pub async fn hold(&mut self, pause: &Pausable, ruling: &Ruling) {
        let asked = pause.ask(self.question(ruling), ruling);
        let index = self.waiting[0].index;
        pause.journal().asked(index, asked.clone());
        self.authority.log.take_back(self.logged);
        self.set_aside(Some(asked));
        Charges::returned(self.charges.take()).await;
    }

    /// Puts the calls that need wait no longer at the head of the queue, to be judged anew.
    pub fn release(&mut self, pause: &Pausable) {
        let is_free = |held: &mut Waiting| {
            let Some(asked) = &held.asked else { return true };
            if self.records[held.index].status.is_some() {
                pause.withdraw(asked);
                return true;
            }
            held.reply = pause.reply_to(asked);
            let (witness, tool) = (self.authority.witness, &held.call.name);
            held.reply
                .as_ref()
                .inspect(|it| witness.asking(Some(tool.clone()))(it.as_str()))
                .is_some()
        };
        let freed = Vec::from_iter(self.held.extract_if(.., is_free));
        freed.into_iter().rev().for_each(|call| self.waiting.push_front(call));
    }

    /// Puts what was decided of the next call in the journal.
    pub fn note(&self, pause: &Pausable, examined: &Examined) {
        let index = self.waiting[0].index;
        let mut decided = Decided::default();
        if let Examined::Decided(ruling, refusal) = examined {
            (decided.is_made, decided.is_remembered) = (refusal.is_none(), true);
            decided.findings = ruling.findings.clone();
        }
        decided.record = self.authority.log.call_record(self.logged);
        pause.journal().decided(index, decided);
    }

    /// Sets the next call aside if an earlier execution made it, and says whether so.
    pub fn recall(&mut self, pause: &Pausable) -> bool {
        let asked = pause.journal().take_past(self.waiting[0].index);
        asked.map(|asked| self.set_aside(asked)).is_some()
    }

    /// Repeats the earlier decisions and answers that are due. Once there are no more, the code goes
    /// on. The error names a limit.
    pub async fn catch_up(
        &mut self,
        pause: &Pausable,
        channel: &mut Channel,
    ) -> Result<(), String> {
        while self.is_catching_up {
            let due = pause.journal().next_due();
            match due {
                Some((index, Due::Decision(decided))) => self.decide_again(index, *decided).await?,
                Some((index, Due::Answer(status, answer))) => {
                    self.end(channel, index, status, answer)
                }
                None if pause.journal().is_catching_up() => break,
                None => {
                    self.is_catching_up = false;
                    self.release(pause);
                }
            }
        }
        Ok(())
    }

    async fn decide_again(&mut self, index: usize, decided: Decided) -> Result<(), String> {
        let Some(at) = self.held.iter().position(|held| held.index == index) else { return Ok(()) };
        let waiting = self.held.remove(at);
        let (log, at, call) = (self.authority.log.clone(), self.logged, waiting.call.clone());
        self.waiting.push_front(waiting);
        let bytes = if log.is_kept() { usize::MAX } else { 0 };
        let restore = move || log.call(at, &call).map(|()| log.restore_call(at, decided.record));
        offload::if_large(bytes, restore).await?;
        if decided.is_remembered {
            self.add_to_history(false);
        }
        self.add_findings(&decided.findings);
        self.dequeue();
        if self.records[index].status.is_some() {
            self.settle(index, Status::Cancelled);
        }
        Ok(())
    }

    /// While the code catches up, nothing new is decided, so that a run that diverges calls nothing.
    pub(super) fn may_take_next(&self) -> bool {
        match self.authority.pause.filter(|_| self.is_catching_up) {
            Some(pause) => pause.journal().is_past(self.waiting[0].index),
            None => self.has_room_to_ask() || self.waiting[0].asked.is_some(),
        }
    }

    fn has_room_to_ask(&self) -> bool {
        self.held.len() < MAX_QUESTIONS
    }

    fn set_aside(&mut self, asked: Option<Asked>) {
        let waiting = self.waiting.pop_front().expect("a call was examined");
        self.held.push(Waiting { asked, reply: None, ..waiting });
    }
}
