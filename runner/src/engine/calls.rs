//! A run's tool calls. Each passes the schema, the approvers and the audit log in the order in
//! which it was made, so that every decision sees all earlier calls; then they run side by side.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use rustc_hash::FxHashMap;
use tokio_util::sync::CancellationToken;

use super::approval::question;
use super::case::Ruled;
use super::profile::Profile;
use super::profiles::Profiles;
use super::request::{ApprovalRequest, Host, until};
use crate::audit::RunLog;
use crate::json::{self, Json};
use crate::offload;
use crate::outcome::{Finding, Outcome, Status, ToolCall};
use crate::policy::{Call, CallHistory, Decision, Ruling};
use crate::tools::configured::WITHDRAWN;
use crate::tools::{FIND_TOOLS, Query};
use crate::worker::{Channel, ToWorker};

/// Of the arguments of calls that wait for their turn.
const WAITING_BYTES: usize = 64 << 20;
const MAX_FINDINGS: usize = 1000;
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
    pub host: &'a dyn Host,
    /// The run's own, and all that are now in force.
    pub profile: &'a Profile,
    pub profiles: &'a Profiles,
}

pub struct Calls<'a> {
    authority: Authority<'a>,
    /// Absent if no approver will ever look at it.
    history: Option<&'a mut CallHistory>,
    records: Vec<Record>,
    findings: Vec<Finding>,
    /// The last calls of `records`. The first of them may be under examination.
    waiting: VecDeque<Call>,
    waiting_bytes: usize,
    sent_bytes: usize,
    /// What the history and the audit log keep.
    remembered_bytes: usize,
    /// By the worker's number for it, each call that the code still waits for.
    awaited: FxHashMap<u32, usize>,
    /// Each counts until the tool has ended, even if nobody waits for it any more.
    under_way: FuturesUnordered<BoxFuture<'static, Progress>>,
}

struct Record {
    name: String,
    number: u32,
    bytes: usize,
    status: Option<Status>,
    in_history: Option<usize>,
    withdrawn: Option<CancellationToken>,
}

/// News of the call with this index.
pub enum Progress {
    Ended(usize, Answer),
    Late(usize, Duration, BoxFuture<'static, Answer>),
}

/// What was found of the next call.
pub enum Examined {
    /// It never reached the approvers.
    Unfit(Status, String),
    /// It asks `find_tools`, which acts on nothing, and this is the answer.
    Found(Json),
    /// A person decides.
    Open(Ruling),
    /// It is on record, and is to be made unless there is a refusal.
    Decided(Ruling, Option<(Status, String)>),
    /// The audit log will take no more of this run.
    PastLimit(String),
}

impl<'a> Calls<'a> {
    pub fn new(authority: Authority<'a>, history: Option<&'a mut CallHistory>) -> Self {
        Self {
            authority,
            history,
            records: Vec::new(),
            findings: Vec::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            sent_bytes: 0,
            remembered_bytes: 0,
            awaited: FxHashMap::default(),
            under_way: FuturesUnordered::new(),
        }
    }

    /// Queues a call. The error names a limit that ends the run.
    pub fn receive(&mut self, number: u32, call: Call) -> Result<(), String> {
        let most = self.authority.profile.limits.tool_calls;
        if self.records.len() >= most {
            return Err(format!("the code made more than tool_calls ({most}) calls"));
        }
        let bytes = call.name.len() + call.arguments.as_str().len();
        if self.waiting_bytes > WAITING_BYTES {
            return Err(format!("the calls that wait hold more than {WAITING_BYTES} bytes"));
        }
        self.waiting_bytes += bytes;
        self.awaited.insert(number, self.records.len());
        let short = json::prefix_within(&call.name, UNKNOWN_NAME_BYTES);
        let exists = || self.authority.ruled.toolbox.specs.iter().any(|it| it.name == call.name);
        let name = if short != call.name && exists() { call.name.clone() } else { short.into() };
        let (status, in_history, withdrawn) = (None, None, None);
        self.records.push(Record { name, number, bytes, status, in_history, withdrawn });
        self.waiting.push_back(call);
        Ok(())
    }

    /// Whether the code has made a call yet.
    pub fn any(&self) -> bool {
        !self.records.is_empty()
    }

    /// The memory that the calls take. Arguments that were sent may have a copy on their way out.
    pub fn bytes(&self) -> usize {
        let lists = self.records.len() * RECORD_BYTES;
        lists + self.waiting_bytes + 2 * self.sent_bytes + self.remembered_bytes
    }

    /// The code has stopped waiting, as `asyncio.wait_for` makes it.
    pub fn abandon(&mut self, number: u32) {
        match self.awaited.remove(&number) {
            Some(index) if index < self.next_index() => self.settle(index, Status::Cancelled),
            Some(index) => self.records[index].status = Some(Status::Cancelled),
            None => {}
        }
    }

    /// Whether a call waits and there is room for it. Answers that the worker has not read count.
    pub fn can_start(&self, channel: &Channel) -> bool {
        let limits = &self.authority.profile.limits;
        !self.waiting.is_empty()
            && self.under_way.len() < limits.tool_calls_in_flight
            && channel.backlog() <= limits.result_bytes
    }

    /// The memory that [`Self::examine`] takes while it works.
    pub fn working_bytes(&self) -> usize {
        let Call { name, arguments } = &self.waiting[0];
        self.authority.ruled.toolbox.working_bytes(name, arguments)
    }

    /// Takes the next call to its schema, the approvers and the audit log.
    pub async fn examine(&mut self) -> Examined {
        let (index, call) = (self.next_index(), self.waiting[0].clone());
        let is_abandoned = self.records[index].status.is_some();
        let earlier = self.history.as_deref().cloned();
        let (ruled, log) = (self.authority.ruled.clone(), self.authority.log.clone());
        let is_quick = !log.is_kept()
            && !ruled.ruling.watches(&call.name)
            && ruled.toolbox.admits_quickly(&call.name, &call.arguments);
        let room = self.authority.profile.limits.stub_bytes;
        let examine = move || {
            if let Err(limit) = log.call(index, &call) {
                return Examined::PastLimit(limit);
            }
            if is_abandoned {
                return Examined::Unfit(Status::Cancelled, String::new());
            }
            if call.name == FIND_TOOLS && ruled.toolbox.get(FIND_TOOLS).is_none() {
                return match call.arguments.to::<Query>() {
                    Ok(Query { query }) => {
                        Examined::Found(Json::of(&ruled.toolbox.find(&query, room)))
                    }
                    Err(_) => Examined::Unfit(Status::Error, Query::MISUSED.into()),
                };
            }
            if let Err(problem) = ruled.toolbox.admit(&call.name, &call.arguments) {
                return Examined::Unfit(Status::Error, problem);
            }
            match ruled.judge.call(&ruled.ruling, &call, &earlier.unwrap_or_default()) {
                ruling if ruling.decision == Decision::Ask => Examined::Open(ruling),
                ruling => decide(&log, index, &call.name, ruling, None),
            }
        };
        if is_quick { examine() } else { offload::run(examine).await }
    }

    /// What to ask a person about the next call.
    pub fn question(&self, ruling: &Ruling) -> ApprovalRequest {
        let Call { name, arguments } = self.waiting[0].clone();
        let code = self.authority.ruled.judge.program.source.clone();
        ApprovalRequest { tool: Some(name), arguments: Some(arguments), ..question(ruling, code) }
    }

    /// Puts the answer on record. It is `None` if nobody was asked.
    pub async fn answered(&mut self, ruling: Ruling, approved: Option<bool>) -> Examined {
        let (index, name) = (self.next_index(), self.waiting[0].name.clone());
        let log = self.authority.log.clone();
        offload::run(move || decide(&log, index, &name, ruling, approved)).await
    }

    /// Takes the next call off the queue, as one that the approvers will see from now on.
    pub fn remember(&mut self, ruling: &Ruling) {
        let (index, call) = (self.next_index(), self.waiting[0].clone());
        if let Some(history) = &mut self.history {
            let before = history.bytes();
            self.records[index].in_history = Some(history.push(call));
            self.remembered_bytes += history.bytes() - before;
        }
        let room = MAX_FINDINGS.saturating_sub(self.findings.len());
        self.findings.extend(ruling.findings.iter().take(room).cloned());
    }

    /// Makes the next call, unless its ending is `known`.
    pub fn start(&mut self, channel: &mut Channel, known: Option<(Status, Answer)>) {
        let Authority { ruled, log, host, profile, profiles } = self.authority;
        let index = self.next_index();
        let Call { name, arguments } = self.waiting.pop_front().expect("a call was examined");
        let record = &mut self.records[index];
        self.waiting_bytes -= record.bytes;
        if log.is_kept() {
            self.remembered_bytes += 2 * record.bytes;
        }
        if let Some((status, answer)) = known {
            return self.end(channel, index, status, answer);
        }
        self.sent_bytes += record.bytes;
        let withdrawn = record.withdrawn.insert(CancellationToken::new()).clone();
        let tool = ruled.toolbox.tool(&name);
        let mut answer = match tool.configured {
            true if !profiles
                .get(profile.name())
                .is_ok_and(|now| now.rulebook.config.offers(&name)) =>
            {
                std::future::ready(Err(WITHDRAWN.into())).boxed()
            }
            true => until(withdrawn, profile.rulebook.configured.call(&name, arguments)),
            false => host.start_tool(&name, arguments, withdrawn),
        };
        self.under_way.push(match tool.timeout {
            None => answer.map(move |answer| Progress::Ended(index, answer)).boxed(),
            Some(limit) => Box::pin(async move {
                match tokio::time::timeout(limit, &mut answer).await {
                    Ok(answer) => Progress::Ended(index, answer),
                    Err(_) => Progress::Late(index, limit, answer),
                }
            }),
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
                self.sent_bytes -= self.records[index].bytes;
                self.records[index].withdrawn = None;
                (index, answer)
            }
            Progress::Late(index, limit, rest) => {
                self.under_way.push(rest.map(move |answer| Progress::Ended(index, answer)).boxed());
                (index, Err(crate::tools::late(limit)))
            }
        };
        let Record { name, status: None, .. } = &self.records[index] else { return };
        let answer = answer.and_then(|value| match value.as_str().len() > limit {
            true => Err(format!("its answer is too large: result_bytes is {limit}")),
            false => Ok(value),
        });
        let status = if answer.is_ok() { Status::Ok } else { Status::Error };
        let failed =
            |why: String| format!("{name} failed: {}", json::prefix_within(&why, ERROR_BYTES));
        let answer = answer.map_err(failed);
        self.end(channel, index, status, answer);
    }

    /// Abandons what is left, and reports every call.
    pub fn conclude(mut self, outcome: &mut Outcome) {
        self.under_way.clear();
        self.authority.log.never_made(self.next_index(), self.waiting.into());
        for record in &self.records {
            if let (Some(history), Some(at)) = (&mut self.history, record.in_history) {
                history.set_status(at, Status::Cancelled);
            }
        }
        let report = |Record { name, status, .. }| ToolCall {
            name,
            status: status.unwrap_or(Status::Cancelled),
        };
        outcome.tool_calls = self.records.into_iter().map(report).collect();
        outcome.findings.append(&mut self.findings);
    }

    fn next_index(&self) -> usize {
        self.records.len() - self.waiting.len()
    }

    fn end(&mut self, channel: &mut Channel, index: usize, status: Status, answer: Answer) {
        self.settle(index, status);
        let number = self.records[index].number;
        if self.awaited.remove(&number).is_some() {
            match answer {
                Ok(value) => channel.send_json(ToWorker::Answer, number, value),
                Err(why) => channel.send_json(ToWorker::Refusal, number, Json::of(&why)),
            }
        }
    }

    fn settle(&mut self, index: usize, status: Status) {
        let record = &mut self.records[index];
        record.status = Some(status);
        record.withdrawn.take().inspect(CancellationToken::cancel);
        self.authority.log.call_ended(index, status);
        if let Some((history, at)) = self.history.as_mut().zip(record.in_history.take()) {
            history.set_status(at, status);
        }
    }
}

/// Records a ruling and any answer to it, and then the call if it is to be made. Blocks.
fn decide(
    log: &RunLog,
    index: usize,
    name: &str,
    ruling: Ruling,
    approved: Option<bool>,
) -> Examined {
    log.call_ruled(index, &ruling, approved);
    let refused =
        |status, how: &str| (status, format!("the call of {name} {how}: {}", ruling.reason));
    let refusal = match (ruling.decision, approved) {
        (Decision::Deny, _) => Some(refused(Status::Denied, "was denied")),
        (Decision::Ask, Some(false)) => Some(refused(Status::NotApproved, "was not approved")),
        (Decision::Ask, None) => Some(refused(
            Status::NotApproved,
            "was not approved, and nobody was asked, since this run has used up \
             approval_timeout_seconds on questions that were not approved",
        )),
        _ => log.before_call(index).err().map(|_| {
            (Status::Error, format!("{name} was not called: the audit log cannot be written"))
        }),
    };
    Examined::Decided(ruling, refusal)
}
