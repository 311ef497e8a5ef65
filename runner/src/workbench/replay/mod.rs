//! Decides logged runs again under other policies, without executing them.
//!
//! Every decision is taken in the light of what really happened before it: the session's earlier
//! runs and the earlier tool calls are those in the log, whatever the new policies make of them.

mod reader;
mod report;
mod sessions;
mod toolsets;

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use anyhow::Result;

use super::books::Books;
use crate::analysis::{Program, analyse};
use crate::audit::record::{ApprovalRecord, PolicyRecord, RuleRecord, RunRecord};
use crate::json::Json;
use crate::outcome::{Finding, Status};
use crate::policy::{Call, Circumstances, Decision, Judge, Provenance, Ruling};
use crate::reload::PolicySets;
pub use report::{Change, Example, Group, Report};
use sessions::{Past, Sessions};

/// Takes logs, oldest first, and sums up what would be decided differently.
pub struct Replay {
    sets: PolicySets,
    /// Of the policies for the run that is being decided.
    digests: Vec<PolicyRecord>,
    /// For budgets whose totals the log does not give, such as a new one.
    books: Arc<Books>,
    sessions: Sessions,
    report: Report,
}

/// A decision, and the rules behind it.
struct Verdict {
    decision: Decision,
    rules: BTreeSet<RuleRecord>,
}

/// One logged decision and its context.
struct Subject<'a> {
    log: &'a str,
    line: u64,
    run: &'a RunRecord,
    program: &'a Program,
    call: Option<&'a Call>,
    /// Whether the log holds all that the policies saw.
    exact: bool,
}

impl Replay {
    /// Starts with nothing counted. A run whose profile is not in `sets` gets the first set.
    pub fn new(sets: PolicySets) -> Self {
        Self {
            sets,
            digests: Vec::new(),
            books: Arc::default(),
            sessions: Sessions::default(),
            report: Report::default(),
        }
    }

    /// Streams one log. Lines that cannot be read are noted in the report and skipped.
    pub fn read(&mut self, name: &str, log: impl BufRead) -> Result<()> {
        reader::each_run(name, log, |line, record| match record {
            Ok(run) => self.decide_again(name, line, &run),
            Err(problem) => self.report.skip(format!("{name}, line {line}: {problem}")),
        })
    }

    /// What was found.
    pub fn finish(self) -> Report {
        self.report
    }

    fn decide_again(&mut self, log: &str, line: u64, run: &RunRecord) {
        // It has another line once it has ended.
        if run.status == Some(Status::Paused) {
            return;
        }
        self.report.runs += 1;
        let Some(logged) = Verdict::logged(run) else { return };
        let PolicySets(sets) = &self.sets;
        let policies = sets.get(&run.context.profile).or(sets.values().next());
        let policies = policies.expect("there is a top level").clone();
        self.digests = policies.policies().map(PolicyRecord::from).collect();
        let time = humantime::parse_rfc3339(&run.time).unwrap_or(UNIX_EPOCH);
        self.books.set_clock(|_| time.duration_since(UNIX_EPOCH).unwrap_or_default());
        let mut past = self.sessions.take(run);
        let tools: Vec<_> = run.context.tools.iter().map(|tool| tool.name.as_str()).collect();
        match analyse(&run.code, &tools, run.session.is_some().then_some(&past.code)) {
            Ok(program) => {
                let program = Arc::new(program);
                let exact = !run.masked && !past.code_is_inexact;
                let subject = Subject { log, line, run, program: &program, call: None, exact };
                let context = run.context.clone();
                let judge = Judge { policies, program: program.clone(), context };
                let ruling = self.decide_run(&subject, &judge, &logged);
                self.decide_calls(&subject, &judge, ruling.as_ref(), &mut past);
                if run.started && run.session.is_some() {
                    past.add(&program, run);
                }
            }
            Err(_) if run.masked => self.report.undecided += 1,
            Err(error) => self.report.skip(format!("{log}, line {line}: {}", error.kind)),
        }
        self.sessions.put_back(run, past);
    }

    /// Returns the approvers' ruling, unless the run would now be denied.
    fn decide_run(&mut self, subject: &Subject, judge: &Judge, logged: &Verdict) -> Option<Ruling> {
        let judgement = judge.run();
        self.note_monitored(subject, &judgement.findings);
        self.compare(subject, logged, judgement.decision(), &judgement.causes());
        judgement.ruling.filter(|ruling| ruling.decision != Decision::Deny)
    }

    fn decide_calls(
        &mut self,
        subject: &Subject,
        judge: &Judge,
        ruling: Option<&Ruling>,
        past: &mut Past,
    ) {
        // Calls overlap, so each must find the others pending or ended just as it did then.
        let mut endings: BTreeMap<(usize, usize), Status> = BTreeMap::new();
        for (index, record) in subject.run.tool_calls.iter().enumerate() {
            while let Some(ending) = endings.first_entry().filter(|first| first.key().0 <= index) {
                let ((_, place), status) = ending.remove_entry();
                past.calls.set_status(place, status);
            }
            let Some(approval) = &record.approval else { continue };
            let arguments =
                record.arguments.clone().unwrap_or_else(|| Json::of(&serde_json::Map::new()));
            let call = Call { name: record.name.clone(), arguments };
            past.calls_are_inexact |= record.masked;
            if let Some(ruling) = ruling {
                // Answers are not logged, so of origins that were not, only `code` can be found.
                let is_untraced = record.origins.is_none()
                    && judge.policies.needs_origins()
                    && ruling.watches(&call.name);
                let trace = || Provenance::default().trace(&judge.program, &judge.context, &call);
                let origins =
                    record.origins.clone().or_else(|| is_untraced.then(|| trace().into()));
                self.books.defer_to(&approval.totals);
                let (earlier, totals) = (past.calls.clone(), Some(self.books.clone() as _));
                let now = judge.call(ruling, &call, Circumstances { earlier, origins, totals });
                if !matches!(record.status, Status::Denied | Status::NotApproved) {
                    self.books.book(&now.spending.charges);
                }
                let exact = subject.exact && !past.calls_are_inexact && !is_untraced;
                self.compare_ruling(
                    &Subject { call: Some(&call), exact, ..*subject },
                    &approval.into(),
                    &now,
                );
            }
            let place = past.push(call);
            endings.insert((record.ended_before.unwrap_or(usize::MAX), place), record.status);
        }
        for ((_, place), status) in endings {
            past.calls.set_status(place, status);
        }
    }

    fn compare_ruling(&mut self, subject: &Subject, logged: &Verdict, ruling: &Ruling) {
        self.note_monitored(subject, &ruling.findings);
        self.compare(subject, logged, ruling.decision, &ruling.causes().collect::<Vec<_>>());
    }

    fn compare(&mut self, subject: &Subject, logged: &Verdict, now: Decision, why: &[&Finding]) {
        self.report.decisions += 1;
        if now == logged.decision {
            return;
        }
        // A stricter verdict is the doing of the rules that fire now; a milder one, of those that did.
        let stricter = now > logged.decision;
        let mut rules = match stricter {
            true => why.iter().copied().map(RuleRecord::from).collect(),
            false => logged.rules.clone(),
        };
        if !subject.exact {
            // Policies are pure: one that is unchanged differs only by what the log left out.
            let blamed = !rules.is_empty();
            rules.retain(|rule| !self.is_unchanged(&rule.policy, subject.run));
            if (blamed && rules.is_empty()) || self.digests == subject.run.policies {
                self.report.undecided += 1;
                return;
            }
        }
        *if subject.exact { &mut self.report.changed } else { &mut self.report.uncertain } += 1;
        let rules: Vec<_> =
            if rules.is_empty() { vec![None] } else { rules.into_iter().map(Some).collect() };
        let then = subject.run.findings.iter();
        for rule in rules {
            let fits = |finding: &&Finding| rule.as_ref().is_some_and(|rule| is_of(finding, rule));
            let finding =
                if stricter { why.iter().copied().find(fits) } else { then.clone().find(fits) };
            let change = subject.change(rule, logged.decision.as_str(), now.as_str());
            self.report.add(change, || subject.example(finding));
        }
    }

    /// Counts monitored rules that fire now and did not then. They change no verdict.
    fn note_monitored(&mut self, subject: &Subject, findings: &[Finding]) {
        let mut seen = BTreeSet::new();
        for finding in findings.iter().filter(|finding| !finding.enforced) {
            let rule = RuleRecord::from(finding);
            let known = self.is_unchanged(&rule.policy, subject.run)
                || subject.run.findings.iter().any(|then| is_of(then, &rule));
            if !known && seen.insert(rule.clone()) {
                let change = subject.change(Some(rule), "silent", "monitored");
                self.report.add(change, || subject.example(Some(finding)));
            }
        }
    }

    fn is_unchanged(&self, policy: &str, run: &RunRecord) -> bool {
        self.digests.iter().any(|now| now.name == policy && run.policies.contains(now))
    }
}

fn is_of(finding: &Finding, rule: &RuleRecord) -> bool {
    finding.policy == rule.policy && finding.rule == rule.rule
}

impl Verdict {
    /// None if no policy got to judge the run: it did not parse, or it ended before that.
    fn logged(run: &RunRecord) -> Option<Self> {
        let denials = run.findings.iter().filter(|finding| finding.enforced);
        let denied = || Self { decision: Decision::Deny, rules: denials.map(Into::into).collect() };
        let ruled = run.approval.as_ref().map(Self::from);
        ruled.or_else(|| (run.status == Some(Status::Denied)).then(denied))
    }
}

impl From<&ApprovalRecord> for Verdict {
    fn from(approval: &ApprovalRecord) -> Self {
        Self { decision: approval.decision, rules: approval.rules.iter().cloned().collect() }
    }
}

impl Subject<'_> {
    fn change(&self, rule: Option<RuleRecord>, from: &'static str, to: &'static str) -> Change {
        let subject = if self.call.is_some() { "tool call" } else { "run" };
        Change { uncertain: !self.exact, rule, subject, from, to }
    }

    fn example(&self, finding: Option<&Finding>) -> Example {
        let shown = match self.call {
            Some(call) => format!("{}({})", call.name, call.arguments.as_str()),
            None => {
                let place = finding.map_or(0, |finding| finding.line.saturating_sub(1) as usize);
                self.program.source.lines().nth(place).unwrap_or_default().trim().to_owned()
            }
        };
        Example {
            log: self.log.into(),
            line: self.line,
            run: self.run.id.clone(),
            code: report::shortened(&shown),
            message: finding.map(|finding| report::shortened(&finding.message)),
        }
    }
}
