//! Putting questions to a person: what they are shown, and how long a run may wait for them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::request::{ApprovalRequest, Host};
use super::review::{Desk, Subject};
use super::witness::Witness;
use crate::audit::record::RuleRecord;
use crate::outcome::{Answer, Reply};
use crate::policy::Ruling;

/// How much of a session's code is kept to be shown.
const TRANSCRIPT_BYTES: usize = 1 << 20;

pub fn question(ruling: &Ruling, code: String) -> ApprovalRequest {
    let rules = ruling.causes().map(RuleRecord::from).collect();
    let (reason, needs_reviewer) = (ruling.reason.clone(), ruling.needs_reviewer);
    ApprovalRequest { reason, rules, code, tool: None, arguments: None, needs_reviewer }
}

/// One run's line to whoever approves. Each question may take `patience`, but so may all those
/// that end in no, together. Otherwise code could stay alive for ever by asking again.
pub struct Questioner<'a> {
    host: &'a dyn Host,
    desk: &'a Desk,
    witness: &'a Witness,
    cancel: &'a CancellationToken,
    patience: Duration,
    wasted: Duration,
}

impl<'a> Questioner<'a> {
    pub fn new(
        host: &'a dyn Host,
        desk: &'a Desk,
        witness: &'a Witness,
        cancel: &'a CancellationToken,
        seconds: f64,
    ) -> Self {
        Self {
            host,
            desk,
            witness,
            cancel,
            patience: Duration::from_secs_f64(seconds),
            wasted: Duration::ZERO,
        }
    }

    pub fn can_be_asked(&self) -> bool {
        self.wasted < self.patience
    }

    pub async fn ask(&mut self, question: ApprovalRequest) -> Reply {
        let (since, answered) = (Instant::now(), self.witness.asking(question.tool.clone()));
        let reply = self.cancel.run_until_cancelled(self.put(question)).await;
        let reply = reply.filter(|reply| reply.is_yes() || !self.cancel.is_cancelled());
        let reply = reply.unwrap_or(Reply::Cancelled);
        answered(reply.as_str());
        if !reply.is_yes() {
            self.wasted += since.elapsed();
        }
        reply
    }

    async fn put(&self, question: ApprovalRequest) -> Reply {
        if !question.needs_reviewer {
            let answer = tokio::time::timeout(self.patience, self.host.answer(question)).await;
            return answer.map_or(Reply::Expired, |answer| Reply::Answered(answer.bounded()));
        }
        let Some(run) = self.witness.run() else {
            return Reply::Answered(Answer::no("no reviewer is asked while a session ends"));
        };
        let asking =
            move || Subject::stored(&question, &run.id, &run.request, run.profile.as_deref());
        self.desk.ask(asking, self.patience).await
    }
}

/// The code that a session has run. A later call can set any of it in motion, so a yes to that call
/// counts only if the person has seen it.
#[derive(Default)]
pub struct Transcript {
    kept: VecDeque<Arc<str>>,
    bytes: usize,
    /// Calls that came before those kept.
    dropped: usize,
    /// The last question that was answered yes, and how many calls it had covered.
    approved: Option<(Vec<String>, usize)>,
}

impl Transcript {
    /// Adds a call that goes to the worker, with the ruling that a person approved, if any.
    pub fn add(&mut self, source: &str, approved: Option<&Ruling>) {
        self.bytes += source.len();
        self.kept.push_back(source.into());
        let calls = self.dropped + self.kept.len();
        self.approved = approved.map(|ruling| (ruling.scope(), calls)).or(self.approved.take());
        while let Some(oldest) = self.kept.pop_front_if(|_| self.bytes > TRANSCRIPT_BYTES) {
            (self.bytes, self.dropped) = (self.bytes - oldest.len(), self.dropped + 1);
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// `source`, after the calls that nobody has approved for this question. The error says why
    /// those cannot be shown.
    pub fn to_show(&self, source: &str, ruling: &Ruling) -> Result<String, String> {
        let approved = self.approved.as_ref().filter(|(scope, _)| *scope == ruling.scope());
        let first = approved.map_or(0, |(_, calls)| *calls);
        let Some(seen) = first.checked_sub(self.dropped) else {
            return Err(format!(
                "the session has run more than {TRANSCRIPT_BYTES} bytes of code that nobody has \
                 approved, which is too much to show; make this call in a new session"
            ));
        };
        let mut shown = String::new();
        for (number, earlier) in (first + 1..).zip(self.kept.iter().skip(seen)) {
            let heading = "has run, and this call can use what it defined";
            shown += &format!("# Call {number} of the session {heading}:\n{earlier}\n\n");
        }
        if !shown.is_empty() {
            shown += "# This call:\n";
        }
        Ok(shown + source)
    }
}
