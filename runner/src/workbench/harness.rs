//! Runs cases on the production host, and says how the answers differ from those expected.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::case::{Case, ExpectedFinding, Spent, as_json};
use super::case_file::CaseFile;
use super::expectation::Actual;
use super::mutate::{Mutant, mutants};
use super::rehearsal::Rehearsal;
use crate::analysis::{History, Program, analyse};
use crate::outcome::Status;
use crate::policy::{
    Call, Component, Decision, FAULT_RULE, Judge, Judgement, PolicyInfo, PolicySet, Treated,
};
use crate::reload::PolicySets;
use crate::tools::Toolbox;

/// What cases are run against.
pub enum Target {
    /// One policy, with the settings of each case.
    Policy(Box<Component>),
    /// A configuration's policies together, with its settings.
    Configured(PolicySets),
}

/// Runs case files, and keeps count across them.
pub struct Harness {
    /// Only cases whose name holds this are run.
    pub filter: String,
    /// Whether to try rewrites of each denied case.
    pub mutate: bool,
    target: Target,
    /// The policy under the settings of the last case, which the next one often shares.
    latest: Option<(toml::Table, Arc<PolicySet>)>,
    declared: BTreeSet<(String, String)>,
    fired: BTreeSet<(String, String)>,
    decisions: u64,
}

/// How one case went.
#[derive(Debug, Default)]
pub struct CaseResult {
    /// The case's name.
    pub name: String,
    /// Its code.
    pub code: String,
    /// Expected against actual, or why the case could not be run.
    pub failure: Option<String>,
    /// How many rewrites were tried.
    pub rewrites: usize,
    /// The rewrites that were not denied.
    pub slipped: Vec<Mutant>,
    /// What the policy printed.
    pub printed: String,
    /// How long it took.
    pub elapsed: Duration,
}

impl CaseResult {
    /// Whether all was as expected, and no rewrite slipped through.
    pub fn passed(&self) -> bool {
        self.failure.is_none() && self.slipped.is_empty()
    }

    /// All that went wrong, in several lines.
    pub fn account(&self) -> String {
        let mut text = self.failure.clone().map(|failure| failure + "\n").unwrap_or_default();
        let mut quote = |title: &str, code: &str| {
            _ = writeln!(text, "{title}");
            for (index, line) in code.lines().enumerate() {
                _ = writeln!(text, "{:>4} | {line}", index + 1);
            }
        };
        if self.failure.is_some() && !self.code.is_empty() {
            quote("code:", &self.code);
        }
        for mutant in &self.slipped {
            quote(&format!("slips through when rewritten with {}:", mutant.form), &mutant.code);
        }
        if !self.printed.is_empty() {
            quote("the policy printed:", &self.printed);
        }
        text
    }
}

impl Harness {
    /// A harness that runs every case, and tries no rewrites.
    pub fn new(target: Target) -> Self {
        let (declared, fired) = Default::default();
        let filter = String::new();
        Self { filter, mutate: false, target, latest: None, declared, fired, decisions: 0 }
    }

    /// Runs a file's cases, and hands each result to `report`. Fails if it is not a case file.
    pub fn run_file(
        &mut self,
        path: &Path,
        mut report: impl FnMut(CaseResult) -> Result<()>,
    ) -> Result<()> {
        let mut file = CaseFile::open(path)?;
        while let Some(case) = file.next_case()? {
            if case.name.contains(&self.filter) {
                report(self.run(case))?;
            }
        }
        Ok(())
    }

    /// The policies and rules that were declared, but that no passing expectation has fired.
    pub fn unfired(&self) -> impl Iterator<Item = &(String, String)> {
        self.declared.difference(&self.fired)
    }

    /// How many programs and calls were decided.
    pub fn decisions(&self) -> u64 {
        self.decisions
    }

    fn run(&mut self, case: Case) -> CaseResult {
        let start = Instant::now();
        let mut result = CaseResult::default();
        result.failure = self.judge(&case, &mut result).err().map(|error| format!("{error:#}"));
        CaseResult { name: case.name, code: case.code, elapsed: start.elapsed(), ..result }
    }

    fn judge(&mut self, case: &Case, result: &mut CaseResult) -> Result<()> {
        let policies = match (self.policies_for(case), &case.settings_error) {
            (policies, None) => policies?,
            (Ok(_), Some(part)) => bail!("expected: {part:?}\nactual:   the settings are accepted"),
            (Err(error), Some(part)) => {
                let error = format!("{error:#}");
                let refused = error.contains("rejected its settings") && error.contains(part);
                ensure!(refused, "expected: {part:?}\nactual:   {error}");
                return Ok(());
            }
        };
        let context = Arc::new(case.context()?);
        let toolbox = Toolbox::new(&[], &context.tools).map_err(anyhow::Error::msg)?;
        let tools: Vec<&str> = toolbox.functions.iter().map(String::as_str).collect();
        let mut session = None::<History>;
        for code in &case.earlier {
            let earlier = parse(code, &tools, session.as_ref())?;
            let history = session.get_or_insert_default();
            history.record(&earlier);
            history.finished();
        }
        let program = parse(&case.code, &tools, session.as_ref())?;

        let judge = Judge { policies, program: program.clone(), context };
        let (actual, judgement) = self.decide(&judge);
        let verdict = case.verdict.unwrap_or_default();
        let compared = self.compare(verdict, &case.rules, &case.findings, &actual);
        compared.inspect_err(|_| {
            let opinions = judgement.validators.iter().chain(&judgement.approvers);
            result.printed = opinions.map(|opinion| &*opinion.printed).collect();
        })?;
        let rehearsal = Rehearsal::new(judge.clone(), judgement.ruling.unwrap_or_default());
        self.rehearse(case, rehearsal, &toolbox, result)?;

        if self.mutate && verdict == Decision::Deny && case.mutate != Some(false) {
            for mutant in mutants(&program, &actual.findings) {
                let Ok(program) = parse(&mutant.code, &tools, session.as_ref()) else { continue };
                let (actual, _) = self.decide(&Judge { program, ..judge.clone() });
                result.rewrites += 1;
                if let Some(fault) = actual.fault() {
                    bail!("{}, on this rewrite:\n{}", fault.message, mutant.code);
                } else if actual.verdict != Decision::Deny {
                    result.slipped.push(mutant);
                }
            }
        }
        Ok(())
    }

    fn rehearse(
        &mut self,
        case: &Case,
        mut rehearsal: Rehearsal,
        toolbox: &Toolbox,
        result: &mut CaseResult,
    ) -> Result<()> {
        for value in case.inputs.values() {
            rehearsal.add_input(&as_json(value)?);
        }
        for Spent { budget, key, amount } in &case.spent {
            rehearsal.books.open_with(budget, key, (amount * 1e6).round() as u64);
        }
        for (step, number) in case.calls.iter().zip(1..) {
            let arguments = as_json(&step.arguments.clone().into())?;
            toolbox.admit(&step.tool, &arguments).map_err(anyhow::Error::msg)?;
            let call = Call { name: step.tool.clone(), arguments };
            let mut origins = rehearsal.origins(&call);
            origins.extend(step.origins.clone());
            rehearsal
                .books
                .set_clock(|now| now.saturating_add(Duration::from_secs(step.after_seconds)));
            let ruling = rehearsal.decide(&call, origins);
            self.decisions += 1;
            let part = step.message.as_deref().unwrap_or_default();
            let compared = self.compare(step.verdict, &step.rules, &None, &Actual::of(&ruling));
            let compared = compared.and_then(|()| match &ruling.reason {
                reason if reason.contains(part) => Ok(()),
                reason => bail!("expected: …{part}…\nactual:   {reason}"),
            });
            if let Err(difference) = compared {
                result.printed = ruling.printed;
                bail!("call {number}: {}({})\n{difference}", call.name, call.arguments.as_str());
            }
            let usual = if step.verdict == Decision::Deny { Status::Denied } else { Status::Ok };
            let answer = step.answer.as_ref().map(as_json).transpose()?;
            let treated = rehearsal.end(call, &ruling, step.status.unwrap_or(usual), answer);
            let mut findings = treated.iter().flat_map(Treated::findings);
            if let Some(fault) = findings.find(|finding| finding.rule == FAULT_RULE) {
                bail!("call {number}: {}", fault.message);
            }
        }
        for (text, number) in case.texts.iter().zip(1..) {
            let treated =
                rehearsal.treat(text.content().with_context(|| format!("text {number}"))?);
            self.decisions += 1;
            if let Err(difference) = text.compare(&treated) {
                result.printed = treated.opinions.iter().map(|it| &*it.printed).collect();
                bail!("text {number}\n{difference}");
            }
            self.fired.extend(treated.findings().map(|it| (it.policy.clone(), it.rule.clone())));
        }
        Ok(())
    }

    fn policies_for(&mut self, case: &Case) -> Result<Arc<PolicySet>> {
        let none = toml::Table::new();
        let settings = case.settings.as_ref().unwrap_or(&none);
        let policies = match (&self.latest, &self.target) {
            (Some((latest, policies)), Target::Policy(_)) if latest == settings => {
                return Ok(policies.clone());
            }
            (_, Target::Policy(component)) => Arc::new(PolicySet::of(component, settings)?),
            (_, Target::Configured(PolicySets(sets))) if settings.is_empty() => {
                let first = sets.values().next().filter(|_| case.profile.is_none());
                let chosen = first.or_else(|| sets.get(&case.profile));
                chosen.ok_or_else(|| anyhow!("the configuration has no such `profile`"))?.clone()
            }
            _ => bail!("a case has no `settings` when it tests a configuration"),
        };
        // The rules that come with codeward are not a configuration's to cover.
        let is_own = |policy: &&PolicyInfo| {
            matches!(self.target, Target::Policy(_))
                || policy.component.is_some()
                || policy.name == "rules"
        };
        for policy in policies.policies().filter(is_own) {
            let rules = policy.rules.iter().map(|rule| (policy.name.clone(), rule.id.clone()));
            self.declared.extend(rules);
        }
        Ok(self.latest.insert((settings.clone(), policies)).1.clone())
    }

    fn decide(&mut self, judge: &Judge) -> (Actual, Judgement) {
        self.decisions += 1;
        let judgement = judge.run();
        let questions = judgement.ruling.iter().flat_map(|ruling| &ruling.questions);
        let findings = questions.chain(&judgement.findings).cloned().collect();
        (Actual { verdict: judgement.decision(), findings }, judgement)
    }

    fn compare(
        &mut self,
        verdict: Decision,
        rules: &Option<Vec<String>>,
        findings: &Option<Vec<ExpectedFinding>>,
        actual: &Actual,
    ) -> Result<()> {
        actual.compare(verdict, rules, findings)?;
        let fired = actual.findings.iter().map(|found| (found.policy.clone(), found.rule.clone()));
        self.fired.extend(fired);
        Ok(())
    }
}

fn parse(code: &str, tools: &[&str], session: Option<&History>) -> Result<Arc<Program>> {
    analyse(code, tools, session).map(Arc::new).map_err(|error| {
        let place = error.line.map(|line| format!(" on line {line}")).unwrap_or_default();
        anyhow!("the case's code is not valid{place}: {}: {}", error.kind, error.message)
    })
}
