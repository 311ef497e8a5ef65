//! Runs cases on the production host, and says how the answers differ from those expected.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};

use super::case::{Case, ExpectedFinding, as_json};
use super::case_file::CaseFile;
use super::mutate::{Mutant, mutants};
use crate::analysis::{History, Program, analyse};
use crate::outcome::{Finding, Status};
use crate::policy::{
    Call, CallHistory, Component, Decision, FAULT_RULE, Judge, Judgement, OMITTED_RULE, PolicySet,
    Ruling,
};
use crate::tools::Toolbox;

/// What cases are run against.
pub enum Target {
    /// One policy, with the settings of each case.
    Policy(Component),
    /// A configuration's policies together, with its settings.
    Configured(Arc<PolicySet>),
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

/// A decision, and the findings behind it.
struct Actual {
    verdict: Decision,
    findings: Vec<Finding>,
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
        let run = judgement.ruling.unwrap_or_default();

        let mut history = CallHistory::default();
        for (index, step) in case.calls.iter().enumerate() {
            let arguments = as_json(&step.arguments.clone().into())?;
            toolbox.admit(&step.tool, &arguments).map_err(anyhow::Error::msg)?;
            let call = Call { name: step.tool.clone(), arguments };
            let ruling = judge.call(&run, &call, &history);
            self.decisions += 1;
            let compared = self.compare(step.verdict, &step.rules, &None, &Actual::of(&ruling));
            compared.map_err(|difference| {
                result.printed = ruling.printed;
                let arguments = call.arguments.as_str();
                anyhow!("call {}: {}({arguments})\n{difference}", index + 1, call.name)
            })?;
            let usual = if step.verdict == Decision::Deny { Status::Denied } else { Status::Ok };
            let index = history.push(call);
            history.set_status(index, step.status.unwrap_or(usual));
        }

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

    fn policies_for(&mut self, case: &Case) -> Result<Arc<PolicySet>> {
        let none = toml::Table::new();
        let settings = case.settings.as_ref().unwrap_or(&none);
        let policies = match (&self.latest, &self.target) {
            (Some((latest, policies)), _) if latest == settings => return Ok(policies.clone()),
            (_, Target::Policy(component)) => Arc::new(PolicySet::of(component, settings)?),
            (_, Target::Configured(policies)) if settings.is_empty() => policies.clone(),
            _ => bail!("a case has no `settings` when it tests a configuration"),
        };
        for policy in policies.policies() {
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
        let by_rule = rules.as_ref().map(|rules| Vec::from_iter(rules.iter().map(|r| any_of(r))));
        let lists = || by_rule.iter().chain(findings);
        let found = || actual.findings.iter().filter(|found| found.rule != OMITTED_RULE);
        let agree = |list: &Vec<ExpectedFinding>| {
            list.iter().all(|wanted| found().any(|found| wanted.matches(found)))
                && found().all(|found| list.iter().any(|wanted| wanted.matches(found)))
        };
        if actual.verdict == verdict && actual.fault().is_none() && lists().all(agree) {
            self.fired.extend(found().map(|found| (found.policy.clone(), found.rule.clone())));
            return Ok(());
        }
        let mut text = format!("expected: {}", verdict.as_str());
        for wanted in lists().flatten() {
            _ = write!(text, "\n          {wanted}");
        }
        let outcome = if actual.fault().is_some() { "a fault" } else { actual.verdict.as_str() };
        _ = write!(text, "\nactual:   {outcome}");
        for Finding { rule, line, column, message, .. } in &actual.findings {
            _ = write!(text, "\n          {rule}, line {line}, column {column}: {message}");
        }
        Err(anyhow!(text))
    }
}

fn parse(code: &str, tools: &[&str], session: Option<&History>) -> Result<Arc<Program>> {
    analyse(code, tools, session).map(Arc::new).map_err(|error| {
        let place = error.line.map(|line| format!(" on line {line}")).unwrap_or_default();
        anyhow!("the case's code is not valid{place}: {}: {}", error.kind, error.message)
    })
}

impl Actual {
    fn of(ruling: &Ruling) -> Self {
        let questions = ruling.questions.iter().filter(|_| ruling.decision == Decision::Ask);
        let findings = ruling.findings.iter().chain(questions).cloned().collect();
        Self { verdict: ruling.decision, findings }
    }

    /// A fault denies too, but must never pass for a rule that fired.
    fn fault(&self) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.rule == FAULT_RULE)
    }
}

fn any_of(rule: &str) -> ExpectedFinding {
    ExpectedFinding { rule: rule.into(), line: None, column: None, message: None }
}

impl ExpectedFinding {
    fn matches(&self, found: &Finding) -> bool {
        self.rule == found.rule
            && self.line.is_none_or(|line| line == found.line)
            && self.column.is_none_or(|column| column == found.column)
            && self.message.as_ref().is_none_or(|part| found.message.contains(part))
    }
}

impl std::fmt::Display for ExpectedFinding {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.rule)?;
        self.line.map_or(Ok(()), |line| write!(out, ", line {line}"))?;
        self.column.map_or(Ok(()), |column| write!(out, ", column {column}"))?;
        self.message.as_ref().map_or(Ok(()), |part| write!(out, ": …{part}…"))
    }
}
