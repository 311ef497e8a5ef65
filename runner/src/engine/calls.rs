//! A run's tool calls. Each passes the schema, the approvers and the audit log in the order in
//! which it was made, so that every decision sees all earlier calls; then they run side by side.

use std::collections::VecDeque;

use futures_util::future::{AbortHandle, BoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use rustc_hash::FxHashMap;

use super::execution::Job;
use super::request::ApprovalRequest;
use super::run::question;
use crate::json::Json;
use crate::outcome::{Finding, Outcome, Status, ToolCall};
use crate::policy::{Call, CallHistory, Decision, Ruling};
use crate::worker::{ToWorker, Worker};

/// Of the arguments of calls that wait for their turn.
const WAITING_BYTES: usize = 64 << 20;
/// Larger arguments are checked off the thread that serves other runs.
const INLINE_ARGUMENT_BYTES: usize = 256 << 10;
const MAX_FINDINGS: usize = 1000;
const ERROR_BYTES: usize = 64 << 10;

/// See the module.
pub struct Calls<'a> {
    job: &'a Job<'a>,
    /// Absent if no approver will ever look at it.
    history: Option<&'a mut CallHistory>,
    records: Vec<Record>,
    findings: Vec<Finding>,
    waiting: VecDeque<Call>,
    waiting_bytes: usize,
    /// By the worker's number for it, each call that the code still waits for.
    awaited: FxHashMap<u32, usize>,
    under_way: FuturesUnordered<BoxFuture<'static, Finished>>,
}

struct Record {
    name: String,
    number: u32,
    status: Option<Status>,
    in_history: Option<usize>,
    abort: Option<AbortHandle>,
}

/// A call's index, and its answer unless it was abandoned.
pub type Finished = (usize, Option<Result<Json, String>>);

/// A call that the approvers have ruled on.
pub struct Ruled {
    index: usize,
    call: Call,
    ruling: Ruling,
}

impl<'a> Calls<'a> {
    pub fn new(job: &'a Job<'a>, history: Option<&'a mut CallHistory>) -> Self {
        Self {
            job,
            history,
            records: Vec::new(),
            findings: Vec::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            awaited: FxHashMap::default(),
            under_way: FuturesUnordered::new(),
        }
    }

    /// Queues a call. The error names a limit that ends the run.
    pub fn receive(&mut self, number: u32, call: Call) -> Result<(), String> {
        let limits = &self.job.shared.checker.config.limits;
        if self.records.len() >= limits.tool_calls {
            return Err(format!(
                "the code made more than tool_calls ({}) calls",
                limits.tool_calls
            ));
        }
        if self.waiting_bytes > WAITING_BYTES {
            return Err(format!("the calls that wait hold more than {WAITING_BYTES} bytes"));
        }
        self.waiting_bytes += call.arguments.as_str().len();
        self.awaited.insert(number, self.records.len());
        let name = call.name.clone();
        self.records.push(Record { name, number, status: None, in_history: None, abort: None });
        self.waiting.push_back(call);
        Ok(())
    }

    /// Whether the code has made a call yet.
    pub fn any(&self) -> bool {
        !self.records.is_empty()
    }

    /// The code has stopped waiting, as `asyncio.wait_for` makes it.
    pub fn abandon(&mut self, number: u32) {
        if let Some(index) = self.awaited.remove(&number) {
            match &self.records[index].abort {
                Some(abort) => abort.abort(),
                None => self.records[index].status = Some(Status::Cancelled),
            }
        }
    }

    /// Whether a call waits and there is room for it. Answers that the worker has not read count.
    pub fn can_start(&self, worker: &Worker) -> bool {
        let limits = &self.job.shared.checker.config.limits;
        !self.waiting.is_empty()
            && self.under_way.len() < limits.tool_calls_in_flight
            && worker.channel.backlog() <= limits.result_bytes
    }

    /// Takes the next call to the approvers, unless it fails before that.
    pub async fn rule(&mut self, worker: &mut Worker) -> Option<Ruled> {
        let (index, call) = self.next_waiting()?;
        if self.records[index].status.is_some() {
            self.job.log.call_ended(index, Status::Cancelled);
            return None;
        }
        if let Err(problem) = self.admit(&call).await {
            self.end(worker, index, Status::Error, Err(problem));
            return None;
        }
        let Job { case, program, ruling: run, .. } = self.job;
        let before = self.history.as_deref().cloned().unwrap_or_default();
        self.records[index].in_history = self.history.as_mut().map(|all| all.push(call.clone()));
        let ruling = case.judge_of(program).call(run, &call, &before);
        let room = MAX_FINDINGS.saturating_sub(self.findings.len());
        self.findings.extend(ruling.findings.iter().take(room).cloned());
        Some(Ruled { index, call, ruling })
    }

    /// What to ask a person about the call, if anything.
    pub fn question(&self, ruled: &Ruled) -> Option<ApprovalRequest> {
        (ruled.ruling.decision == Decision::Ask).then(|| ApprovalRequest {
            tool: Some(ruled.call.name.clone()),
            arguments: Some(ruled.call.arguments.clone()),
            ..question(&ruled.ruling, self.job.program)
        })
    }

    /// Makes the call, or refuses it. `approved` is the answer to its [`question`](Self::question).
    pub fn start(&mut self, worker: &mut Worker, ruled: Ruled, approved: Option<bool>) {
        let Ruled { index, call: Call { name, arguments }, ruling } = ruled;
        let Job { shared, host, case, log, cancel, .. } = self.job;
        log.call_ruled(index, &ruling, approved);
        let reason = &ruling.reason;
        let refusal = match (ruling.decision, approved) {
            _ if cancel.is_cancelled() => Some((Status::Cancelled, "the run was cancelled".into())),
            (Decision::Deny, _) => {
                Some((Status::Denied, format!("the call of {name} was denied: {reason}")))
            }
            (Decision::Ask, None | Some(false)) => Some((
                Status::NotApproved,
                format!("the call of {name} was not approved: {reason}"),
            )),
            _ => log.before_call(index).err().map(|_| {
                (Status::Error, format!("{name} was not called: the audit log cannot be written"))
            }),
        };
        if let Some((status, message)) = refusal {
            return self.end(worker, index, status, Err(message));
        }
        let tool = case.toolbox.tool(&name);
        let mut answer = match tool.configured {
            true => shared.checker.configured.call(&name, arguments),
            false => host.call_tool(&name, arguments),
        };
        if let Some(limit) = tool.timeout {
            let late = format!("timed out: no answer within {} seconds", limit.as_secs_f64());
            answer =
                tokio::time::timeout(limit, answer).map(|got| got.unwrap_or(Err(late))).boxed();
        }
        let (answer, abort) = abortable(answer);
        self.records[index].abort = Some(abort);
        self.under_way.push(answer.map(move |answer| (index, answer.ok())).boxed());
    }

    /// Waits for a call under way; `None` at once if there is none. Safe to cancel.
    pub async fn finished(&mut self) -> Option<Finished> {
        self.under_way.next().await
    }

    /// Hands a finished call's answer to the code.
    pub fn answer(&mut self, worker: &mut Worker, (index, answer): Finished) {
        let limit = self.job.shared.checker.config.limits.result_bytes;
        let answer = match answer {
            None => return self.settle(index, Status::Cancelled),
            Some(Ok(value)) if value.as_str().len() > limit => {
                Err(format!("its answer is too large: result_bytes is {limit}"))
            }
            Some(answer) => answer,
        };
        let status = if answer.is_ok() { Status::Ok } else { Status::Error };
        let name = &self.records[index].name;
        let answer = answer.map_err(|why| {
            format!("{name} failed: {}", &why[..why.floor_char_boundary(ERROR_BYTES)])
        });
        self.end(worker, index, status, answer);
    }

    /// Abandons what is left, and reports every call.
    pub fn conclude(mut self, outcome: &mut Outcome) {
        self.under_way.clear();
        while self.next_waiting().is_some() {}
        for index in 0..self.records.len() {
            if self.records[index].status.is_none() {
                self.settle(index, Status::Cancelled);
            }
        }
        let report = |record: Record| ToolCall {
            name: record.name,
            status: record.status.unwrap_or_default(),
        };
        outcome.tool_calls = self.records.into_iter().map(report).collect();
        outcome.findings.append(&mut self.findings);
    }

    fn next_waiting(&mut self) -> Option<(usize, Call)> {
        let index = self.records.len() - self.waiting.len();
        let call = self.waiting.pop_front()?;
        self.waiting_bytes -= call.arguments.as_str().len();
        self.job.log.call(&call.name, &call.arguments);
        Some((index, call))
    }

    async fn admit(&mut self, call: &Call) -> Result<(), String> {
        let toolbox = &self.job.case.toolbox;
        if call.arguments.as_str().len() <= INLINE_ARGUMENT_BYTES {
            return toolbox.admit(&call.name, &call.arguments).map(drop);
        }
        let (toolbox, call) = (toolbox.clone(), call.clone());
        let checked = tokio::task::spawn_blocking(move || {
            toolbox.admit(&call.name, &call.arguments).map(drop)
        });
        checked
            .await
            .unwrap_or_else(|fault| Err(format!("the arguments could not be checked: {fault}")))
    }

    fn end(
        &mut self,
        worker: &mut Worker,
        index: usize,
        status: Status,
        answer: Result<Json, String>,
    ) {
        self.settle(index, status);
        let number = self.records[index].number;
        self.awaited.remove(&number);
        match answer {
            Ok(value) => worker.channel.send(ToWorker::Answer, number, value.as_str()),
            Err(why) => worker.channel.send(ToWorker::Refusal, number, Json::of(&why).as_str()),
        }
    }

    fn settle(&mut self, index: usize, status: Status) {
        let record = &mut self.records[index];
        (record.status, record.abort) = (Some(status), None);
        self.job.log.call_ended(index, status);
        if let Some((history, at)) = self.history.as_mut().zip(record.in_history) {
            history.set_status(at, status);
        }
    }
}
