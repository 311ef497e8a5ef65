//! One run's record, filled in as the run goes.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Instant, SystemTime};

use anyhow::{Context as _, Result};

use super::file::Preface;
use super::log::Log;
use super::mask::{Mask, Masker};
use super::record::*;
use crate::analysis::{MAX_SOURCE_BYTES, Program};
use crate::config::Config;
use crate::json::{Json, escaped_len, prefix_within};
use crate::outcome::{Outcome, Reply, Status};
use crate::policy::{Amount, Call, Context, Origins, PolicySet, Ruling};

/// Room for a usual record, beside its code and tools. A larger one that then does not fit waits
/// in memory.
pub(super) const ALLOWANCE: u64 = 2048;
/// What a call takes in the two lines that hold it, beside its name, arguments and ruling.
const CALL_BYTES: usize = 320;
/// Of code that is refused for its size, this much is recorded.
const OVERSIZE_CODE_BYTES: usize = 64 << 10;
/// The code chooses the names of unknown tools and of exceptions.
const NAME_BYTES: usize = 128;

/// What is known of a run before any policy sees it.
pub struct Start<'a> {
    /// Its profile's, which says what to keep out.
    pub config: &'a Config,
    /// As it was sent.
    pub code: &'a str,
    /// `None` if it did not parse.
    pub program: Option<&'a Arc<Program>>,
    /// What the policies will be shown.
    pub context: &'a Arc<Context>,
    /// The set that will judge it.
    pub policies: &'a PolicySet,
    /// The session's id, and how many of its runs have [`started`](RunLog::started).
    pub session: Option<(&'a str, usize)>,
}

/// Collects what one run does. Clones share it. Whatever takes as long as its input is large, or
/// touches the file, says that it blocks.
#[derive(Clone, Default)]
pub struct RunLog(Option<Arc<Received>>);

struct Received {
    log: Arc<Log>,
    id: String,
    time: SystemTime,
    began: Instant,
    stage: Mutex<Stage>,
    /// Apart from `stage`, which a cancelled run may leave locked while it writes.
    never_made: Mutex<Vec<(usize, (Call, Status))>>,
    /// The calls of a paused run's earlier executions that this one did not come to.
    unrepeated: Mutex<Vec<CallRecord>>,
}

enum Stage {
    Queued,
    Open(Box<Open>),
    Written,
}

struct Open {
    log: Arc<Log>,
    record: RunRecord,
    /// The `tools` line to which the record refers.
    tools_line: Option<Preface>,
    masker: Masker,
    promised: u64,
    /// What its calls take in the log.
    call_bytes: usize,
    code_on_record: bool,
}

impl RunLog {
    pub(super) fn new(log: Arc<Log>, id: &str) -> Self {
        let (time, began, stage) = (SystemTime::now(), Instant::now(), Stage::Queued.into());
        let (never_made, unrepeated) = Default::default();
        Self(Some(Arc::new(Received {
            log,
            id: id.into(),
            time,
            began,
            stage,
            never_made,
            unrepeated,
        })))
    }

    /// Whether there is an audit log.
    pub fn is_kept(&self) -> bool {
        self.0.is_some()
    }

    /// Sets room aside for the record, unless that has been done. After an error, the run must be
    /// refused. Blocks.
    pub fn begin(&self, start: Start) -> Result<()> {
        let Some(received) = &self.0 else { return Ok(()) };
        let mut stage = lock(&received.stage);
        if matches!(*stage, Stage::Queued) {
            *stage = Stage::Written;
            *stage = Stage::Open(Open::new(received, start)?.into());
        }
        Ok(())
    }

    /// Whether [`Self::begin`] has been called. Blocks.
    pub fn has_begun(&self) -> bool {
        self.0.as_ref().is_some_and(|received| !matches!(*lock(&received.stage), Stage::Queued))
    }

    fn with<T>(&self, act: impl FnOnce(&mut Open) -> T) -> Option<T> {
        match &mut *lock(&self.0.as_ref()?.stage) {
            Stage::Open(run) => Some(act(run)),
            _ => None,
        }
    }

    /// The approvers' ruling on the run, and the answer if somebody was asked.
    pub fn ruled(&self, ruling: &Ruling, reply: Option<&Reply>) {
        self.with(|run| run.record.approval = Some(run.approval(ruling, reply)));
    }

    /// The code goes to a worker, and joins its session's history.
    pub fn started(&self) {
        self.with(|run| run.record.started = true);
    }

    /// The code asks for a call; approvers must see the calls as they stand now. The error names a
    /// limit, past which the call must not be made. Blocks.
    pub fn call(&self, index: usize, call: &Call) -> Result<(), String> {
        self.with(|run| run.add_call(index, call)).unwrap_or(Ok(()))
    }

    /// Other policies judge this call and those after it.
    pub fn policies_swapped(&self, index: usize, set: &PolicySet) {
        let records = || set.policies().map(PolicyRecord::from).collect();
        self.with(|run| run.record.tool_calls[index].policies = Some(records()));
    }

    /// Where a call's arguments came from. Blocks.
    pub fn call_traced(&self, index: usize, origins: &Origins) {
        self.with(|run| {
            let masked =
                origins.iter().map(|(name, of)| (run.masker.text(name).into(), of.clone()));
            let origins: Origins = masked.collect();
            run.call_bytes += Json::of(&origins).as_str().len();
            run.record.tool_calls[index].origins = Some(origins.into());
        });
    }

    /// The approvers' ruling on a call, and the answer if somebody was asked.
    pub fn call_ruled(&self, index: usize, ruling: &Ruling, reply: Option<&Reply>) {
        self.with(|run| {
            let approval = run.approval(ruling, reply);
            run.call_bytes += 2 * Json::of(&approval).as_str().len();
            run.record.tool_calls[index].approval = Some(approval);
        });
    }

    /// What is known of a call so far, for a paused run's journal.
    pub fn call_record(&self, index: usize) -> Option<CallRecord> {
        self.with(|run| run.record.tool_calls[index].clone())
    }

    /// Gives a call that an earlier execution of the run decided the record that it had there.
    pub fn restore_call(&self, index: usize, record: Option<CallRecord>) {
        let Some(record) = record else { return };
        self.with(|run| run.record.tool_calls[index] = CallRecord { ended_before: None, ..record });
    }

    /// Puts a call on record. After an error, the call must not be made. Blocks.
    pub fn before_call(&self, index: usize) -> Result<()> {
        self.with(|run| run.write_ahead(index)).unwrap_or(Ok(()))
    }

    /// How a call ended. One that never does is recorded as cancelled.
    pub fn call_ended(&self, index: usize, status: Status) {
        self.with(|run| {
            let next = run.record.tool_calls.len();
            let call = &mut run.record.tool_calls[index];
            if call.ended_before.is_none() {
                (call.status, call.ended_before) = (status, Some(next));
            }
        });
    }

    /// The calls that were still waiting when the run ended, and the index of the first.
    pub fn never_made(&self, first: usize, calls: Vec<(Call, Status)>) {
        if let Some(received) = &self.0 {
            *lock(&received.never_made) = (first..).zip(calls).collect();
        }
    }

    /// Calls that earlier executions of the run made, and that this one did not come to.
    pub fn made_earlier(&self, calls: Vec<CallRecord>) {
        self.0.as_ref().inspect(|received| *lock(&received.unrepeated) = calls);
    }

    /// Drops the last call, which has this index, since it will be judged anew after a pause.
    pub fn take_back(&self, index: usize) {
        self.with(|run| run.record.tool_calls.truncate(index));
    }

    /// Writes the `run` line. After an error it is kept, and no run begins until it is written.
    /// Blocks.
    pub fn finish(&self, outcome: &Outcome) -> Result<()> {
        let Some(received) = &self.0 else { return Ok(()) };
        let stage = std::mem::replace(&mut *lock(&received.stage), Stage::Written);
        let Stage::Open(mut run) = stage else { return Ok(()) };
        for (index, (call, status)) in std::mem::take(&mut *lock(&received.never_made)) {
            let _ = run.add_call(index, &call);
            run.record.tool_calls[index].status = status;
        }
        let mut unrepeated = lock(&received.unrepeated);
        run.record.started |= !unrepeated.is_empty();
        run.record.tool_calls.append(&mut unrepeated);
        run.record.seconds = received.began.elapsed().as_micros() as f64 / 1e6;
        run.finish(outcome)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Open {
    fn new(Received { log, id, time, .. }: &Received, start: Start) -> Result<Self> {
        let oversize = start.code.len() > MAX_SOURCE_BYTES;
        let code = if oversize { cut(start.code, OVERSIZE_CODE_BYTES) } else { start.code };
        let tools = &start.context.tools;
        let promised = ALLOWANCE + (code.len() + code.len() / 8 + tool_bytes(tools)) as u64;
        log.make_room(promised)?;

        let declared = are_many(tools).then(|| log.declarations.of(tools));
        let (tools_sha256, tools_line) = declared.map(|it| (it.sha256, it.line)).unzip();
        let record = RunRecord {
            id: id.clone(),
            time: stamp(*time),
            code: code.into(),
            masked: oversize,
            context: start.context.clone(),
            tools_sha256,
            session: start
                .session
                .map(|(id, earlier_runs)| SessionRecord { id: id.into(), earlier_runs }),
            policies: start.policies.policies().map(PolicyRecord::from).collect(),
            ..RunRecord::default()
        };
        let masker = Masker::new(Mask::new(start.config).into(), start.program)
            .with_tools(&start.context.tools, start.code);
        log.promised.fetch_add(promised, Relaxed);
        Ok(Self {
            log: log.clone(),
            record,
            tools_line,
            masker,
            promised,
            call_bytes: 0,
            code_on_record: false,
        })
    }

    fn approval(&self, ruling: &Ruling, reply: Option<&Reply>) -> ApprovalRecord {
        let masked = |total: &Amount| {
            let mut total = total.clone();
            total.account.key = self.masker.message(&total.account.key);
            total
        };
        let answer = reply.and_then(Reply::answer);
        let approver = answer.and_then(|answer| answer.approver.as_deref());
        let said = answer.and_then(|answer| answer.reason.as_deref());
        ApprovalRecord {
            totals: ruling.spending.read.iter().map(masked).collect(),
            decision: ruling.decision,
            rules: ruling.causes().map(RuleRecord::from).collect(),
            reason: self.masker.message(&ruling.reason),
            needs_reviewer: ruling.needs_reviewer,
            approved: reply.map(Reply::is_yes),
            approver: approver.map(|name| self.masker.text(name).into()),
            verified: approver.and(answer).map(|answer| answer.verified),
            approver_reason: said.map(|said| self.masker.message(said)),
            expired: reply == Some(&Reply::Expired),
        }
    }

    /// A call past the limit is listed all the same, without its arguments.
    fn add_call(
        &mut self,
        index: usize,
        Call { name, arguments: given }: &Call,
    ) -> Result<(), String> {
        let most = self.log.run_bytes;
        if index == self.record.tool_calls.len() {
            let known = self.record.context.tools.iter().any(|tool| tool.name == *name);
            let name = if known { name.clone() } else { self.name(name) };
            let arguments = self.masker.arguments(given);
            self.call_bytes += CALL_BYTES + 2 * (escaped_len(&name) + arguments.as_str().len());
            let arguments = Some(arguments).filter(|_| self.call_bytes <= most);
            self.record.tool_calls.push(CallRecord {
                name,
                masked: arguments.as_ref() != Some(given),
                arguments,
                origins: None,
                policies: None,
                approval: None,
                status: Status::Cancelled,
                ended_before: None,
            });
        }
        match self.call_bytes <= most {
            true => Ok(()),
            false => Err(format!(
                "the code's tool calls would take more than audit.run_bytes ({most}) of the audit \
                 log, so the last was not made"
            )),
        }
    }

    fn name(&self, chosen_by_code: &str) -> String {
        prefix_within(&self.masker.text(chosen_by_code), NAME_BYTES).into()
    }

    fn write_ahead(&mut self, index: usize) -> Result<()> {
        let run_so_far = (!self.code_on_record).then(|| {
            self.mask_code();
            let tool_calls = std::mem::take(&mut self.record.tool_calls);
            let without_calls = self.record.clone();
            self.record.tool_calls = tool_calls;
            without_calls
        });
        let call = &self.record.tool_calls[index];
        let tools_line = self.tools_line.as_ref().filter(|_| run_so_far.is_some());
        let ahead = CallAhead {
            run: &self.record.id,
            index,
            time: stamp(SystemTime::now()),
            name: &call.name,
            arguments: call.arguments.as_ref().context("the call is past the limit")?,
            approval: call.approval.as_ref(),
            run_so_far,
        };
        let line = line("tool_call", &ahead);
        // This line must not take the room that was set aside for `run` lines.
        self.log.make_room(line.len() as u64)?;
        self.log.with_file(|file| file.append(&line, tools_line))?;
        self.code_on_record = true;
        Ok(())
    }

    fn mask_code(&mut self) {
        let Self { record, masker, .. } = self;
        if let Cow::Owned(masked) = masker.code(&record.code) {
            (record.code, record.masked) = (masked, true);
        }
        if !record.context.labels.is_empty() {
            for label in Arc::make_mut(&mut record.context).labels.values_mut() {
                if let Cow::Owned(masked) = masker.text(label) {
                    (*label, record.masked) = (masked, true);
                }
            }
        }
    }

    fn finish(mut self: Box<Self>, outcome: &Outcome) -> Result<()> {
        self.mask_code();
        self.record.status = Some(outcome.status);
        self.record.findings = outcome.findings.clone();
        for finding in &mut self.record.findings {
            finding.message = self.masker.message(&finding.message);
            finding.help = self.masker.message(&finding.help);
        }
        let files = outcome.files.iter().map(|file| (self.masker.text(&file.path), file.size));
        self.record.files =
            files.map(|(path, size)| FileRecord { path: path.into(), size }).collect();
        let error = outcome.error.as_ref();
        self.record.error =
            error.map(|error| ErrorRecord { kind: self.name(&error.kind), line: error.line });

        let line = line("run", &self.record);
        self.log.promised.fetch_sub(self.promised, Relaxed);
        self.log.with_file(|file| file.append_or_keep(line, self.tools_line.take()))
    }
}

pub(super) fn stamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string()
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
