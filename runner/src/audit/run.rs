//! One run's record, filled in as the run goes.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Instant, SystemTime};

use anyhow::{Result, anyhow};
use rustc_hash::FxHashMap;

use super::Log;
use super::mask::Masker;
use super::record::*;
use crate::analysis::{MAX_SOURCE_BYTES, Program};
use crate::json::Json;
use crate::outcome::{Outcome, Status};
use crate::policy::{Context, PolicySet, Ruling};

/// Room for a usual record, beside its code and tools. A larger one that then does not fit waits
/// in memory.
pub(super) const ALLOWANCE: u64 = 2048;
/// As much as approvers can look back on.
const KEPT_ARGUMENT_BYTES: usize = 32 << 20;
/// Of code that is refused for its size, this much is recorded.
const OVERSIZE_CODE_BYTES: usize = 64 << 10;
/// The code chooses the names of unknown tools and of exceptions.
const NAME_BYTES: usize = 256;

/// What is known of a run before any policy sees it.
pub struct Start<'a> {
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

/// Collects what one run does. If it is dropped unfinished, the run is recorded as cancelled.
#[derive(Default)]
pub struct RunLog(Mutex<Option<Box<Open>>>);

struct Open {
    log: Arc<Log>,
    record: RunRecord,
    masker: Masker,
    began: Instant,
    promised: u64,
    argument_bytes: usize,
    /// Arguments that the `run` line has no room for, until their call is on record or has ended.
    overflow: FxHashMap<usize, Json>,
    code_on_record: bool,
}

impl RunLog {
    pub(super) fn begin(log: &Arc<Log>, start: Start) -> Result<Self> {
        let oversize = start.code.len() > MAX_SOURCE_BYTES;
        let code = if oversize { cut(start.code, OVERSIZE_CODE_BYTES) } else { start.code };
        let tools = start.context.tools.iter().map(|tool| {
            let schema = tool.input_schema.as_ref().map_or(0, |schema| schema.as_str().len());
            tool.name.len() + tool.description.as_ref().map_or(0, String::len) + schema + 80
        });
        let promised = ALLOWANCE + (code.len() + code.len() / 8 + tools.sum::<usize>()) as u64;
        log.make_room(promised)?;

        let id = crate::random::id()
            .map_err(|error| anyhow!("no randomness for a run's id: {error}"))?;
        let record = RunRecord {
            id,
            time: now(),
            code: code.into(),
            masked: oversize,
            context: start.context.clone(),
            session: start
                .session
                .map(|(id, earlier_runs)| SessionRecord { id: id.into(), earlier_runs }),
            policies: start.policies.policies().map(PolicyRecord::from).collect(),
            ..RunRecord::default()
        };
        let masker = Masker::new(log.mask.clone(), start.program);
        log.promised.fetch_add(promised, Relaxed);
        Ok(Self(Mutex::new(Some(Box::new(Open {
            log: log.clone(),
            record,
            masker,
            began: Instant::now(),
            promised,
            argument_bytes: 0,
            overflow: FxHashMap::default(),
            code_on_record: false,
        })))))
    }

    fn with<T>(&self, act: impl FnOnce(&mut Open) -> T) -> Option<T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).as_deref_mut().map(act)
    }

    /// The approvers' ruling on the run, and the answer if somebody was asked.
    pub fn ruled(&self, ruling: &Ruling, approved: Option<bool>) {
        self.with(|run| run.record.approval = Some(run.approval(ruling, approved)));
    }

    /// The code goes to a worker, and joins its session's history.
    pub fn started(&self) {
        self.with(|run| run.record.started = true);
    }

    /// The code asks for a call. Returns its index; approvers must see the calls as they stand now.
    pub fn call(&self, name: &str, arguments: &Json) -> usize {
        self.with(|run| run.add_call(name, arguments)).unwrap_or_default()
    }

    /// The approvers' ruling on a call, and the answer if somebody was asked.
    pub fn call_ruled(&self, index: usize, ruling: &Ruling, approved: Option<bool>) {
        self.with(|run| {
            run.record.tool_calls[index].approval = Some(run.approval(ruling, approved))
        });
    }

    /// Puts a call on record. After an error, the call must not be made.
    pub fn before_call(&self, index: usize) -> Result<()> {
        self.with(|run| run.write_ahead(index)).unwrap_or(Ok(()))
    }

    /// How a call ended. One that never does is recorded as cancelled.
    pub fn call_ended(&self, index: usize, status: Status) {
        self.with(|run| {
            run.overflow.remove(&index);
            let next = run.record.tool_calls.len();
            let call = &mut run.record.tool_calls[index];
            if call.ended_before.is_none() {
                (call.status, call.ended_before) = (status, Some(next));
            }
        });
    }

    /// Writes the `run` line. After an error it is kept, and no run begins until it is written.
    pub fn finish(&self, outcome: &Outcome) -> Result<()> {
        let open = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        open.map_or(Ok(()), |run| run.finish(outcome))
    }
}

impl Drop for RunLog {
    fn drop(&mut self) {
        self.finish(&Outcome { status: Status::Cancelled, ..Outcome::default() }).ok();
    }
}

impl Open {
    fn approval(&self, ruling: &Ruling, approved: Option<bool>) -> ApprovalRecord {
        ApprovalRecord {
            decision: ruling.decision,
            rules: ruling.causes().map(RuleRecord::from).collect(),
            reason: self.masker.message(&ruling.reason),
            approved,
        }
    }

    fn add_call(&mut self, name: &str, given: &Json) -> usize {
        let index = self.record.tool_calls.len();
        let arguments = self.masker.arguments(given);
        self.argument_bytes += arguments.as_str().len();
        let kept = self.argument_bytes <= KEPT_ARGUMENT_BYTES;
        let known = self.record.context.tools.iter().any(|tool| tool.name == name);
        self.record.tool_calls.push(CallRecord {
            name: if known { name.into() } else { self.name(name) },
            masked: !kept || arguments != *given,
            arguments: kept.then(|| arguments.clone()),
            approval: None,
            status: Status::Cancelled,
            ended_before: None,
        });
        if !kept {
            self.overflow.insert(index, arguments);
        }
        index
    }

    fn name(&self, chosen_by_code: &str) -> String {
        cut(&self.masker.text(chosen_by_code), NAME_BYTES).into()
    }

    fn write_ahead(&mut self, index: usize) -> Result<()> {
        let run_so_far = (!self.code_on_record).then(|| {
            self.mask_code();
            let tool_calls = std::mem::take(&mut self.record.tool_calls);
            let without_calls = self.record.clone();
            self.record.tool_calls = tool_calls;
            without_calls
        });
        let (call, overflow) = (&self.record.tool_calls[index], self.overflow.remove(&index));
        let arguments = call.arguments.as_ref().or(overflow.as_ref());
        let ahead = CallAhead {
            run: &self.record.id,
            index,
            time: now(),
            name: &call.name,
            arguments: arguments.ok_or_else(|| anyhow!("the call has ended"))?,
            approval: call.approval.as_ref(),
            run_so_far,
        };
        let line = line("tool_call", &ahead);
        // This line must not take the room that was set aside for `run` lines.
        self.log.make_room(line.len() as u64)?;
        self.log.with_file(|file| file.append(&line))?;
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
        self.record.seconds = self.began.elapsed().as_micros() as f64 / 1e6;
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
        self.log.with_file(|file| file.append_or_keep(line))
    }
}

fn now() -> String {
    humantime::format_rfc3339_micros(SystemTime::now()).to_string()
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
