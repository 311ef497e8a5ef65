//! Compares a decision with what a case expects.

use std::fmt::Write;

use anyhow::{Result, anyhow};

use super::case::ExpectedFinding;
use crate::outcome::Finding;
use crate::policy::{Decision, FAULT_RULE, OMITTED_RULE, Ruling};

/// A decision, and the findings behind it.
pub(super) struct Actual {
    pub verdict: Decision,
    pub findings: Vec<Finding>,
}

impl Actual {
    pub fn of(ruling: &Ruling) -> Self {
        let questions = ruling.questions.iter().filter(|_| ruling.decision == Decision::Ask);
        let findings = ruling.findings.iter().chain(questions).cloned().collect();
        Self { verdict: ruling.decision, findings }
    }

    /// The error shows expected against actual.
    pub fn compare(
        &self,
        verdict: Decision,
        rules: &Option<Vec<String>>,
        findings: &Option<Vec<ExpectedFinding>>,
    ) -> Result<()> {
        let by_rule = rules.as_ref().map(|rules| Vec::from_iter(rules.iter().map(|r| any_of(r))));
        let lists = || by_rule.iter().chain(findings);
        let found = || self.findings.iter().filter(|found| found.rule != OMITTED_RULE);
        let agree = |list: &Vec<ExpectedFinding>| {
            list.iter().all(|wanted| found().any(|found| wanted.matches(found)))
                && found().all(|found| list.iter().any(|wanted| wanted.matches(found)))
        };
        if self.verdict == verdict && self.fault().is_none() && lists().all(agree) {
            return Ok(());
        }
        let mut text = format!("expected: {}", verdict.as_str());
        for wanted in lists().flatten() {
            _ = write!(text, "\n          {wanted}");
        }
        let outcome = if self.fault().is_some() { "a fault" } else { self.verdict.as_str() };
        _ = write!(text, "\nactual:   {outcome}");
        for Finding { rule, line, column, message, .. } in &self.findings {
            _ = write!(text, "\n          {rule}, line {line}, column {column}: {message}");
        }
        Err(anyhow!(text))
    }

    /// A fault denies too, but must never pass for a rule that fired.
    pub fn fault(&self) -> Option<&Finding> {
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
