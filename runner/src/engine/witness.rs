//! Makes one run visible from outside: on the roster, in traces, in the metrics, and to its tools.

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::request::{Request, RunError};
use super::roster::{Entry, Roster, Stage};
use crate::outcome::{Outcome, Status, ToolCall, Verdict};
use crate::policy::Call;
use crate::telemetry::{Span, Tracer, metrics};
use crate::tools::Toolbox;
use crate::tools::configured::Identity;

/// So that one run cannot fill the queue of spans, and push out those of others.
const TRACED_CALLS: usize = 1000;

/// The default one is for work that is no run: a check, or a session's ending.
#[derive(Default)]
pub struct Witness {
    listed: Option<(Roster, Arc<Entry>)>,
    span: Span,
}

impl Witness {
    pub fn new(
        id: &str,
        request: &Arc<Request>,
        profile: Option<&str>,
        roster: &Roster,
        tracer: &Tracer,
    ) -> Self {
        let mut span = tracer.request("codeward.run", request.traceparent.as_deref());
        if span.is_recording() {
            span.set("codeward.run.id", id);
            request.caller.iter().for_each(|caller| span.set("codeward.caller", caller));
            profile.iter().for_each(|profile| span.set("codeward.profile", profile));
            span.set_content("codeward.code", &request.code);
        }
        let entry = Arc::new(Entry {
            id: id.into(),
            request: request.clone(),
            profile: profile.map(Into::into),
            began: Instant::now(),
            stage: Stage::Queued.into(),
        });
        roster.add(entry.clone());
        Self { listed: Some((roster.clone(), entry)), span }
    }

    pub fn enter(&self, stage: Stage) {
        self.entry().inspect(|entry| *entry.stage.lock().expect("not poisoned") = stage);
    }

    /// The policies begin on the code. The function takes their verdict.
    pub fn checking(&self) -> impl FnOnce(&Verdict) + Send + use<> {
        self.enter(Stage::Checking);
        let mut span = self.span.child("codeward.policies");
        move |verdict| {
            if span.is_recording() && !verdict.findings.is_empty() {
                let rules = verdict.findings.iter().map(|it| format!("{}/{}", it.policy, it.rule));
                let rules: std::collections::BTreeSet<_> = rules.collect();
                span.set("codeward.rules", &Vec::from_iter(rules).join(" "));
            }
            conclude(&mut span, verdict.status);
        }
    }

    /// A person is asked about the run, or a call of `tool`. The function takes their answer.
    pub fn asking(&self, tool: Option<String>) -> impl FnOnce(&'static str) + Send {
        self.enter(Stage::AwaitingApproval);
        let mut span = self.span.child("codeward.approval");
        move |answer| {
            self.enter(Stage::Running);
            tool.iter().for_each(|tool| span.set("gen_ai.tool.name", tool));
            span.set("codeward.answer", answer);
            metrics().approval_asked(self.profile(), tool.as_deref(), answer);
        }
    }

    /// The span of the run's call with this index, which is for [`conclude`] to end.
    pub fn calling(&self, index: usize, call: &Call, toolbox: &Toolbox) -> Span {
        if !self.span.is_recording() || index >= TRACED_CALLS {
            return Span::default();
        }
        // A name that is no tool's is the code's own text.
        let tool = Some(&call.name).filter(|name| toolbox.has(name));
        let name = tool.map_or("execute_tool".into(), |name| format!("execute_tool {name}"));
        let mut span = self.span.child(name);
        span.set("gen_ai.operation.name", "execute_tool");
        tool.iter().for_each(|name| span.set("gen_ai.tool.name", name));
        span.set_content("gen_ai.tool.call.arguments", call.arguments.as_str());
        span
    }

    /// What a configured tool is told with the call that has this span.
    pub fn identity(&self, call: &Span) -> Identity {
        let Some(Entry { id, request, profile, .. }) = self.entry() else {
            return Identity::default();
        };
        let traceparent = call.traceparent().or_else(|| self.span.traceparent());
        let (caller, profile) = (request.caller.as_deref(), profile.as_deref());
        Identity::new(id, caller, profile, &request.labels, traceparent)
    }

    pub fn called(&self, calls: &[ToolCall], toolbox: &Toolbox) {
        let mut counts = FxHashMap::<_, (Status, u64)>::default();
        for ToolCall { name, status } in calls {
            let tool = Some(name.as_str()).filter(|name| toolbox.has(name));
            counts.entry((tool, status.as_str())).or_insert((*status, 0)).1 += 1;
        }
        for ((tool, _), (status, count)) in counts {
            metrics().tool_called(self.profile(), tool, status, count);
        }
    }

    pub fn finished(&mut self, outcome: &Outcome) {
        if let Some(entry) = self.entry() {
            metrics().run_finished(self.profile(), outcome, entry.began.elapsed());
        }
        self.span.set_count("codeward.tool_calls", outcome.tool_calls.len());
        conclude(&mut self.span, outcome.status);
    }

    pub fn refused(&mut self, refusal: &RunError) {
        self.span.fail(refusal.reason());
    }

    /// The run, unless this is the witness of other work.
    pub fn run(&self) -> Option<Arc<Entry>> {
        self.listed.as_ref().map(|(_, entry)| entry.clone())
    }

    fn entry(&self) -> Option<&Entry> {
        self.listed.as_ref().map(|(_, entry)| &**entry)
    }

    fn profile(&self) -> Option<&str> {
        self.entry()?.profile.as_deref()
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let Some((roster, entry)) = &self.listed else { return };
        roster.remove(&entry.id);
        // Last, since a span has room for only so many attributes.
        if self.span.is_recording() {
            for (name, value) in &entry.request.labels {
                self.span.set(format!("codeward.label.{name:.128}"), value);
            }
        }
    }
}

/// Says how a span's work ended. An error's message and type are the code's text, and stay out.
pub fn conclude(span: &mut Span, status: Status) {
    span.set("codeward.status", status.as_str());
    if status != Status::Ok {
        span.fail(status.as_str());
    }
}
