//! A run's tool calls. Each passes the schema, the approvers and the audit log in the order in
//! which it was made, so that every decision sees all earlier calls; then they run side by side.

mod judging;
mod pausing;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use rustc_hash::FxHashMap;
use tokio_util::sync::CancellationToken;

use crate::audit::RunLog;
use crate::engine::case::Ruled;
use crate::engine::charges::{Budgets, Charges};
use crate::engine::ending::End;
use crate::engine::pause::{Asked, Pausable, diverged};
use crate::engine::profile::Profile;
use crate::engine::profiles::Profiles;
use crate::engine::request::{Host, until};
use crate::engine::review::Desk;
use crate::engine::screening::{Found, Screened, Screening};
use crate::engine::witness::{self, Witness};
use crate::json::{self, Json};
use crate::outcome::{Finding, Outcome, Reply, Status, ToolCall};
use crate::policy::{Call, CallHistory};
use crate::telemetry::Span;
use crate::tools::configured::WITHDRAWN;
use crate::tools::{failure, undelivered};
use crate::worker::{Channel, ToWorker};

/// Of the arguments of calls that wait for their turn.
const WAITING_BYTES: usize = 64 << 20;
const ERROR_BYTES: usize = 64 << 10;
/// The code chooses the name of a tool that does not exist.
const UNKNOWN_NAME_BYTES: usize = 64;
/// What the lists of calls, here and in the outcome, take for each.
const RECORD_BYTES: usize = 256;

type Answer = Result<Json, String>;

/// What calls are judged by, and who makes them.
#[derive(Clone, Copy)]
pub struct Authority<'a> {
    pub ruled: &'a Arc<Ruled>,
    pub log: &'a RunLog,
    pub budgets: &'a Budgets,
    pub host: &'a dyn Host,
    pub desk: &'a Desk,
    pub witness: &'a Witness,
    /// The run's own, and all that are now in force.
    pub profile: &'a Profile,
    pub profiles: &'a Profiles,
    pub is_in_session: bool,
    pub found: &'a Found,
    /// Present if the run may pause.
    pub pause: Option<&'a Pausable>,
}

impl Authority<'_> {
    /// The filters that see the outcome, which are those under which the run started.
    pub fn outcome_screening(&self) -> Option<Screening> {
        let screen = self.ruled.screen.as_ref().filter(|screen| screen.sees_outcome())?;
        Some(self.found.by(screen))
    }
}

pub struct Calls<'a> {
    authority: Authority<'a>,
    /// The run, as the policies that were last in force rule on it.
    in_force: Arc<Ruled>,
    /// Absent if there are no tools.
    history: Option<&'a mut CallHistory>,
    /// Those of the call under examination.
    charges: Option<Arc<Charges>>,
    records: Vec<Record>,
    findings: Vec<Finding>,
    /// The first of them may be under examination.
    waiting: VecDeque<Waiting>,
    /// Set aside until a person has answered, or until the code has caught up.
    held: Vec<Waiting>,
    /// Whether the code is being run again, and has not come as far as before.
    is_catching_up: bool,
    waiting_bytes: usize,
    sent_bytes: usize,
    /// How many the code has been given.
    pub answers: usize,
    /// How many the audit log has, and what it keeps of them.
    logged: usize,
    logged_bytes: usize,
    /// What the history took at the start, which its session holds.
    inherited_bytes: usize,
    /// By the worker's number for it, each call that the code still waits for.
    awaited: FxHashMap<u32, usize>,
    /// Each counts until the tool has ended, even if nobody waits for it any more.
    under_way: FuturesUnordered<BoxFuture<'static, Progress>>,
}

struct Waiting {
    index: usize,
    call: Call,
    /// The history as it was before this call, if it has joined that and may be judged again.
    earlier: Option<CallHistory>,
    /// The question that a pause puts about it, and the answer.
    asked: Option<Asked>,
    reply: Option<Reply>,
}

struct Record {
    name: String,
    number: u32,
    bytes: usize,
    /// Its place in the audit log, which lists calls as they are decided.
    in_log: Option<usize>,
    status: Option<Status>,
    in_history: Option<usize>,
    withdrawn: Option<CancellationToken>,
    span: Span,
}

/// News of the call with this index.
pub enum Progress {
    Ended(usize, Answer),
    Late(usize, Duration, BoxFuture<'static, Answer>),
    /// It has ended so, and the code is told this instead.
    Withheld(usize, Status, String),
}

impl<'a> Calls<'a> {
    pub fn new(authority: Authority<'a>, history: Option<&'a mut CallHistory>) -> Self {
        Self {
            authority,
            in_force: authority.ruled.clone(),
            inherited_bytes: history.as_ref().map_or(0, |history| history.bytes()),
            history,
            charges: None,
            records: Vec::new(),
            findings: Vec::new(),
            waiting: VecDeque::new(),
            held: Vec::new(),
            is_catching_up: authority.pause.is_some_and(|it| it.journal().is_catching_up()),
            waiting_bytes: 0,
            sent_bytes: 0,
            answers: 0,
            logged: 0,
            logged_bytes: 0,
            awaited: FxHashMap::default(),
            under_way: FuturesUnordered::new(),
        }
    }

    /// Queues a call. The error ends the run.
    pub fn receive(&mut self, number: u32, call: Call) -> Result<(), End> {
        let most = self.authority.profile.limits.tool_calls;
        if self.records.len() >= most {
            return Err(End::exceeded(format!(
                "the code made more than tool_calls ({most}) calls"
            )));
        }
        let bytes = call.name.len() + call.arguments.as_str().len();
        if self.waiting_bytes > WAITING_BYTES {
            let limit = format!("the calls that wait hold more than {WAITING_BYTES} bytes");
            return Err(End::exceeded(limit));
        }
        if self.authority.pause.is_some_and(|pause| !pause.journal().called(&call)) {
            let how = format!("called {:.64?} in a way that it had not before", call.name);
            return Err(End::Stopped(Status::Error, diverged(&how)));
        }
        self.waiting_bytes += bytes;
        self.awaited.insert(number, self.records.len());
        let Authority { witness, ruled, .. } = self.authority;
        let span = witness.calling(self.records.len(), &call, &ruled.toolbox);
        let short = json::prefix_within(&call.name, UNKNOWN_NAME_BYTES);
        let exists = || ruled.toolbox.has(&call.name);
        let name = if short != call.name && exists() { call.name.clone() } else { short.into() };
        let (status, in_history, withdrawn) = (None, None, None);
        let (index, in_log) = (self.records.len(), None);
        let record = Record { name, number, bytes, in_log, status, in_history, withdrawn, span };
        self.records.push(record);
        self.waiting.push_back(Waiting { index, call, earlier: None, asked: None, reply: None });
        Ok(())
    }

    /// Whether the code has made a call yet.
    pub fn any(&self) -> bool {
        !self.records.is_empty()
    }

    /// The memory that the calls take. Arguments that were sent may have a copy on their way out.
    pub fn bytes(&self) -> usize {
        let lists = self.records.len() * RECORD_BYTES;
        let history = self.history.as_ref().map_or(0, |history| history.bytes());
        let remembered = history.saturating_sub(self.inherited_bytes) + self.logged_bytes;
        let journal = self.authority.pause.map_or(0, Pausable::bytes);
        lists + self.waiting_bytes + 2 * self.sent_bytes + remembered + journal
    }

    /// The code has stopped waiting, as `asyncio.wait_for` makes it.
    pub fn abandon(&mut self, number: u32) {
        let Some(index) = self.awaited.remove(&number) else { return };
        if self.authority.pause.is_some_and(|pause| !pause.journal().abandoned(index)) {
            return;
        }
        if self.records[index].in_log.is_some() {
            return self.settle(index, Status::Cancelled);
        }
        self.records[index].status = Some(Status::Cancelled);
        if let Some(pause) = self.authority.pause.filter(|_| !self.is_catching_up) {
            self.release(pause);
        }
    }

    /// Ends every call that the code waits for.
    pub fn refuse_all(&mut self, channel: &mut Channel) {
        for number in Vec::from_iter(self.awaited.keys().copied()) {
            self.abandon(number);
            channel.send_json(ToWorker::Refusal, number, Json::of(&"the run is being stopped"));
        }
    }

    /// Whether a call waits and there is room for it. Answers that the worker has not read count.
    pub fn can_start(&self, channel: &Channel) -> bool {
        let limits = &self.authority.profile.limits;
        !self.waiting.is_empty()
            && self.may_take_next()
            && self.under_way.len() < limits.tool_calls_in_flight
            && channel.backlog() <= limits.result_bytes
    }

    fn dequeue(&mut self) -> (usize, Call) {
        let Waiting { index, call, .. } = self.waiting.pop_front().expect("a call was examined");
        let record = &mut self.records[index];
        record.in_log = Some(self.logged);
        self.logged += 1;
        self.waiting_bytes -= record.bytes;
        if self.authority.log.is_kept() {
            self.logged_bytes += 2 * record.bytes;
        }
        (index, call)
    }

    /// Makes the next call, unless its ending is `known`.
    pub fn start(&mut self, channel: &mut Channel, known: Option<(Status, Answer)>) {
        let Authority { ruled, host, witness, profile, profiles, .. } = self.authority;
        let (index, Call { name, arguments }) = self.dequeue();
        let record = &mut self.records[index];
        let charges = self.charges.take();
        if let Some((status, answer)) = known {
            return self.end(channel, index, status, answer);
        }
        self.sent_bytes += record.bytes;
        let withdrawn = record.withdrawn.insert(CancellationToken::new()).clone();
        let tool = ruled.toolbox.tool(&name);
        let screen = self.in_force.screen.as_ref().filter(|screen| screen.sees_tool(&name));
        let call = || Call { name: name.clone(), arguments: arguments.clone() };
        let screening = screen.map(|screen| (self.authority.found.by(screen), call()));
        let is_offered = |now: Arc<Profile>| now.rulebook.config.offers(&name);
        let is_gone = tool.configured
            && !(profiles.get(profile.name()).is_ok_and(is_offered)
                && profile.rulebook.configured.can_call(&name));
        if !is_gone && let Some(charges) = &charges {
            charges.keep();
        }
        let mut answer = match tool.configured {
            true if is_gone => Charges::returned(charges).map(|()| Err(WITHDRAWN.into())).boxed(),
            true => until(
                withdrawn,
                profile.rulebook.configured.call(&name, arguments, witness.identity(&record.span)),
            ),
            false => host.start_tool(&name, arguments, withdrawn),
        };
        let progress = match tool.timeout {
            None => answer.map(move |answer| Progress::Ended(index, answer)).boxed(),
            Some(limit) => Box::pin(async move {
                match tokio::time::timeout(limit, &mut answer).await {
                    Ok(answer) => Progress::Ended(index, answer),
                    Err(_) => Progress::Late(index, limit, answer),
                }
            }),
        };
        self.under_way.push(match screening {
            Some((screening, call)) => screened(progress, screening, call).boxed(),
            None => progress,
        });
    }

    /// Waits for news of a call under way; `None` at once if there is none. Safe to cancel.
    pub async fn progress(&mut self) -> Option<Progress> {
        self.under_way.next().await
    }

    /// Hands a call's answer to the code, if that still waits for it.
    pub fn answer(&mut self, channel: &mut Channel, progress: Progress) {
        let limit = self.authority.profile.limits.result_bytes;
        let (index, answer) = match progress {
            Progress::Ended(index, answer) => {
                self.tool_ended(index);
                (index, answer)
            }
            Progress::Withheld(index, status, why) => {
                self.tool_ended(index);
                if self.records[index].status.is_none() {
                    self.end(channel, index, status, Err(why));
                }
                return;
            }
            Progress::Late(index, limit, rest) => {
                self.under_way.push(rest.map(move |answer| Progress::Ended(index, answer)).boxed());
                (index, Err(crate::tools::late(limit)))
            }
        };
        let Record { name, status: None, .. } = &self.records[index] else { return };
        let answer = answer.and_then(|value| match value.as_str().len() > limit {
            true => Err(undelivered(format!("its answer is too large: result_bytes is {limit}"))),
            false => Ok(value),
        });
        let status = if answer.is_ok() { Status::Ok } else { Status::Error };
        let failed = |why: String| failure(name, json::prefix_within(&why, ERROR_BYTES));
        let answer = answer.map_err(failed);
        self.end(channel, index, status, answer);
    }

    /// Abandons what is left, and reports every call.
    pub fn conclude(mut self, outcome: &mut Outcome) {
        self.under_way.clear();
        let is_paused = outcome.status == Status::Paused;
        let unanswered = if is_paused { Status::Paused } else { Status::NotApproved };
        let held = self.held.drain(..).map(|it| (it, unanswered));
        let left = self.waiting.drain(..).map(|it| (it, Status::Cancelled)).chain(held);
        let left = left
            .map(|(it, status)| (it.call, *self.records[it.index].status.get_or_insert(status)));
        // Otherwise the journal lists them.
        if !self.is_catching_up {
            self.authority.log.never_made(self.logged, left.collect());
        }
        for record in &self.records {
            if let (Some(history), Some(at)) = (&mut self.history, record.in_history) {
                history.set_status(at, Status::Cancelled);
            }
        }
        let report = |Record { name, status, span, .. }| {
            let status = status.unwrap_or(Status::Cancelled);
            witness::conclude(&mut { span }, status);
            ToolCall { name, status }
        };
        outcome.tool_calls = self.records.into_iter().map(report).collect();
        // The execution that ends the run counts them all.
        if !is_paused {
            self.authority.witness.called(&outcome.tool_calls, &self.authority.ruled.toolbox);
        }
        outcome.findings.append(&mut self.findings);
    }

    fn tool_ended(&mut self, index: usize) {
        self.sent_bytes -= self.records[index].bytes;
        self.records[index].withdrawn = None;
    }

    fn next_index(&self) -> usize {
        self.waiting[0].index
    }

    fn end(&mut self, channel: &mut Channel, index: usize, status: Status, answer: Answer) {
        self.settle(index, status);
        let number = self.records[index].number;
        if self.awaited.remove(&number).is_some() {
            self.answers += 1;
            self.authority.pause.inspect(|pause| pause.journal().ended(index, status, &answer));
            match answer {
                Ok(value) => {
                    if let Some(provenance) = self.provenance() {
                        provenance.add_answer(&self.records[index].name, &value);
                    }
                    channel.send_json(ToWorker::Answer, number, value)
                }
                Err(why) => channel.send_json(ToWorker::Refusal, number, Json::of(&why)),
            }
        }
    }

    fn settle(&mut self, index: usize, status: Status) {
        let record = &mut self.records[index];
        record.status = Some(status);
        witness::conclude(&mut std::mem::take(&mut record.span), status);
        record.withdrawn.take().inspect(CancellationToken::cancel);
        record.in_log.inspect(|at| self.authority.log.call_ended(*at, status));
        if let Some((history, at)) = self.history.as_mut().zip(record.in_history.take()) {
            history.set_status(at, status);
        }
    }
}

/// The filters' time is not the tool's. An answer that comes late never reaches the code.
async fn screened(progress: BoxFuture<'_, Progress>, screening: Screening, call: Call) -> Progress {
    match progress.await {
        Progress::Ended(index, answer) => match screening.answer(call, answer).await {
            Screened::Passed(answer) => Progress::Ended(index, answer),
            Screened::Withheld(status, why) => Progress::Withheld(index, status, why),
        },
        other => other,
    }
}
