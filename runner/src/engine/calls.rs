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
use super::charges::{Budgets, Charges};
use super::examination::{Examination, Examined};
use super::profile::Profile;
use super::profiles::Profiles;
use super::request::{ApprovalRequest, Host, until};
use super::screening::{Found, Screened, Screening};
use super::witness::{self, Witness};
use crate::audit::RunLog;
use crate::json::{self, Json};
use crate::offload;
use crate::outcome::{Finding, Outcome, Reply, Status, ToolCall};
use crate::policy::{Call, CallHistory, Decision, Provenance, Ruling};
use crate::telemetry::Span;
use crate::tools::configured::WITHDRAWN;
use crate::tools::{failure, undelivered};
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
    pub budgets: &'a Budgets,
    pub host: &'a dyn Host,
    pub witness: &'a Witness,
    /// The run's own, and all that are now in force.
    pub profile: &'a Profile,
    pub profiles: &'a Profiles,
    pub is_in_session: bool,
    pub found: &'a Found,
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
    /// The history as it was before the call that a person is asked about.
    before_question: Option<CallHistory>,
    /// Those of the call under examination.
    charges: Option<Arc<Charges>>,
    records: Vec<Record>,
    findings: Vec<Finding>,
    /// The last calls of `records`. The first of them may be under examination.
    waiting: VecDeque<Call>,
    waiting_bytes: usize,
    sent_bytes: usize,
    /// What the audit log keeps.
    logged_bytes: usize,
    /// What the history took at the start, which its session holds.
    inherited_bytes: usize,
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
            before_question: None,
            charges: None,
            records: Vec::new(),
            findings: Vec::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            sent_bytes: 0,
            logged_bytes: 0,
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
        let Authority { witness, ruled, .. } = self.authority;
        let span = witness.calling(self.records.len(), &call, &ruled.toolbox);
        let short = json::prefix_within(&call.name, UNKNOWN_NAME_BYTES);
        let exists = || ruled.toolbox.has(&call.name);
        let name = if short != call.name && exists() { call.name.clone() } else { short.into() };
        let (status, in_history, withdrawn) = (None, None, None);
        self.records.push(Record { name, number, bytes, status, in_history, withdrawn, span });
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
        let history = self.history.as_ref().map_or(0, |history| history.bytes());
        let remembered = history.saturating_sub(self.inherited_bytes) + self.logged_bytes;
        lists + self.waiting_bytes + 2 * self.sent_bytes + remembered
    }

    /// The code has stopped waiting, as `asyncio.wait_for` makes it.
    pub fn abandon(&mut self, number: u32) {
        match self.awaited.remove(&number) {
            Some(index) if index < self.next_index() => self.settle(index, Status::Cancelled),
            Some(index) => self.records[index].status = Some(Status::Cancelled),
            None => {}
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
            && self.under_way.len() < limits.tool_calls_in_flight
            && channel.backlog() <= limits.result_bytes
    }

    /// The memory that [`Self::examine`] takes while it works.
    pub fn working_bytes(&self) -> usize {
        let (Ruled { toolbox, judge, .. }, call) = (&*self.in_force, &self.waiting[0]);
        let is_traced = judge.policies.needs_origins();
        let tracing = if is_traced { Provenance::working_bytes(&judge.program, call) } else { 0 };
        toolbox.working_bytes(&call.name, &call.arguments).max(tracing)
    }

    /// Takes the next call to its schema, the approvers and the audit log.
    pub async fn examine(&mut self) -> Examined {
        let is_abandoned = self.records[self.next_index()].status.is_some();
        let room = self.authority.profile.limits.stub_bytes;
        let examination = self.examination().await;
        let examined = match examination.is_quick() {
            true => examination.examine(is_abandoned, room),
            false => offload::run(move || examination.examine(is_abandoned, room)).await,
        };
        let Call { name, arguments } = &self.waiting[0];
        if matches!(examined, Examined::Open(_))
            && self.in_force.toolbox.tool(name).checks_arguments
            && let Err(why) = self.authority.host.check_call(name, arguments.clone()).await
        {
            let why = json::prefix_within(&why, ERROR_BYTES);
            let problem = format!("the arguments of {name} are not valid: {why}");
            Charges::returned(self.charges.take()).await;
            return Examined::Unfit(Status::Error, problem);
        }
        examined
    }

    async fn examination(&mut self) -> Examination {
        let is_swapped = self.follow_policies().await;
        let earlier = self.before_question.take().or_else(|| self.history.as_deref().cloned());
        if self.in_force.ruling.watches(&self.waiting[0].name) {
            self.charges.get_or_insert_with(|| self.authority.budgets.for_call());
        }
        Examination {
            ruled: self.in_force.clone(),
            is_swapped,
            log: self.authority.log.clone(),
            index: self.next_index(),
            call: self.waiting[0].clone(),
            earlier: earlier.unwrap_or_default(),
            provenance: self.provenance(),
            charges: self.charges.clone(),
        }
    }

    /// Has the run ruled on again if other policies have come into force, and says whether so.
    async fn follow_policies(&mut self) -> bool {
        let Authority { ruled, profile, profiles, .. } = self.authority;
        let Ok(now) = profiles.get(profile.name()) else { return false };
        if Arc::ptr_eq(&now.rulebook.policies, &self.in_force.judge.policies) {
            return false;
        }
        let (started, policies) = (ruled.clone(), now.rulebook.policies.clone());
        self.in_force = offload::run(move || started.under(policies)).await.into();
        true
    }

    /// What the code has been given, if a policy wants to know where arguments came from.
    fn provenance(&mut self) -> Option<Provenance> {
        let is_wanted = self.in_force.judge.policies.needs_origins();
        self.history.as_mut().filter(|_| is_wanted).map(|history| history.provenance().clone())
    }

    /// Makes the instances that will decide the next call, while this one is under way.
    pub fn prepare_for_next(&self) {
        if self.in_force.ruling.reviews_calls() || self.in_force.screen.is_some() {
            self.in_force.judge.policies.replenish();
        }
    }

    /// What to ask a person about the next call.
    pub fn question(&self, ruling: &Ruling) -> ApprovalRequest {
        let Call { name, arguments } = self.waiting[0].clone();
        let code = self.authority.ruled.judge.program.source.clone();
        ApprovalRequest { tool: Some(name), arguments: Some(arguments), ..question(ruling, code) }
    }

    /// Puts the answer on record. It is `None` if nobody was asked.
    pub async fn answered(&mut self, ruling: Ruling, reply: Option<Reply>) -> Examined {
        let examination = self.examination().await;
        offload::run(move || examination.answered(ruling, reply)).await
    }

    /// Takes the next call off the queue, as one that the approvers will see from now on.
    pub fn remember(&mut self, ruling: &Ruling) {
        let (index, call) = (self.next_index(), self.waiting[0].clone());
        if let Some(history) = &mut self.history {
            self.before_question = (ruling.decision == Decision::Ask).then(|| history.clone());
            // A later run of a session may have tools that an approver watches.
            let may_be_read = self.authority.is_in_session || self.in_force.ruling.reviews_calls();
            let at = if may_be_read { history.push(call) } else { history.push_name(&call.name) };
            self.records[index].in_history = Some(at);
        }
        let room = MAX_FINDINGS.saturating_sub(self.findings.len());
        self.findings.extend(ruling.findings.iter().take(room).cloned());
    }

    /// Makes the next call, unless its ending is `known`.
    pub fn start(&mut self, channel: &mut Channel, known: Option<(Status, Answer)>) {
        let Authority { ruled, log, host, witness, profile, profiles, .. } = self.authority;
        let index = self.next_index();
        let Call { name, arguments } = self.waiting.pop_front().expect("a call was examined");
        let record = &mut self.records[index];
        self.waiting_bytes -= record.bytes;
        if log.is_kept() {
            self.logged_bytes += 2 * record.bytes;
        }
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
                self.release(index);
                (index, answer)
            }
            Progress::Withheld(index, status, why) => {
                self.release(index);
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
        self.authority.log.never_made(self.next_index(), self.waiting.into());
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
        self.authority.witness.called(&outcome.tool_calls, &self.authority.ruled.toolbox);
        outcome.findings.append(&mut self.findings);
    }

    /// The tool has ended.
    fn release(&mut self, index: usize) {
        self.sent_bytes -= self.records[index].bytes;
        self.records[index].withdrawn = None;
    }

    fn next_index(&self) -> usize {
        self.records.len() - self.waiting.len()
    }

    fn end(&mut self, channel: &mut Channel, index: usize, status: Status, answer: Answer) {
        self.settle(index, status);
        let number = self.records[index].number;
        if self.awaited.remove(&number).is_some() {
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
        self.authority.log.call_ended(index, status);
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
