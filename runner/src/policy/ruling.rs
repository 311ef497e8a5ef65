//! The approvers' opinions, combined: the strictest wins.

use std::sync::Arc;

use super::{Decision, Opinion, Spending};
use crate::outcome::Finding;

/// The approvers' joint answer about a run or a call.
#[derive(Clone, Debug, Default)]
pub struct Ruling {
    /// The strictest enforced decision.
    pub decision: Decision,
    /// Why, for the person who is asked or for the code that is refused. Empty if allowed.
    pub reason: String,
    /// Denials, and what monitored policies would have done.
    pub findings: Vec<Finding>,
    /// The enforced rules that ask.
    pub questions: Vec<Finding>,
    /// Whether the question is for a reviewer, so that the caller's own yes does not count.
    pub needs_reviewer: bool,
    /// What the approvers wrote to standard output and error, for their authors.
    pub printed: String,
    /// For a call: the totals that were read, and the charges.
    pub spending: Spending,
    /// For a run that is already under way: its denial, or a question that nobody has answered.
    /// Each of its calls inherits it.
    pub(super) outstanding: Option<Arc<Ruling>>,
    /// For a run: each approver that watches or covers a tool, with those lists sorted.
    interests: Arc<[Opinion]>,
}

impl Ruling {
    pub(super) fn combine(opinions: Vec<Opinion>) -> Self {
        let mut ruling = Self::default();
        let mut interests = Vec::new();
        for mut opinion in opinions {
            let mut findings = std::mem::take(&mut opinion.findings);
            ruling.printed += &std::mem::take(&mut opinion.printed);
            ruling.spending.read.append(&mut opinion.spending.read);
            // A monitored policy keeps its books as if its denials counted.
            if opinion.decision != Decision::Deny {
                ruling.spending.charges.append(&mut opinion.spending.charges);
            }
            match (opinion.enforced, opinion.decision) {
                (true, Decision::Ask) => {
                    ruling.questions.append(&mut findings);
                    ruling.needs_reviewer |= opinion.needs_reviewer;
                }
                (false, Decision::Ask) => {
                    findings.iter_mut().for_each(|note| note.message.insert_str(0, "would ask: "));
                }
                _ => {}
            }
            ruling.findings.append(&mut findings);
            if opinion.enforced {
                ruling.decision = ruling.decision.max(opinion.decision);
            }
            // Only a question that is really put to a person can settle anything.
            if !opinion.enforced || opinion.decision != Decision::Ask {
                opinion.covers.clear();
            }
            if !opinion.watches.is_empty() || !opinion.covers.is_empty() {
                opinion.watches.sort_unstable();
                opinion.covers.sort_unstable();
                interests.push(opinion);
            }
        }
        if ruling.decision == Decision::Deny {
            ruling.spending.charges.clear();
        }
        ruling.give_reason();
        if !interests.is_empty() {
            ruling.interests = interests.into();
        }
        ruling
    }

    /// This ruling on a run that is under way, and that started under `started`.
    pub(super) fn succeeding(self, started: &Self) -> Self {
        let was_asked = |new: &Finding| started.questions.iter().any(|old| old == new);
        let mut covered = self.interests.iter().flat_map(|by| &by.covers);
        let is_settled = match self.decision {
            Decision::Allow => true,
            Decision::Ask => {
                !self.outranks(started)
                    && self.questions.iter().all(was_asked)
                    && covered.all(|tool| started.covers(tool))
            }
            Decision::Deny => false,
        };
        Self { outstanding: (!is_settled).then(|| self.clone().into()), ..self }
    }

    /// Whether this asks a reviewer, where `asked` was content with the caller.
    pub(crate) fn outranks(&self, asked: &Self) -> bool {
        self.decision == Decision::Ask && self.needs_reviewer && !asked.needs_reviewer
    }

    /// Adds the causes of `other`, which is not an allowance.
    pub(crate) fn inherit(&mut self, other: &Self) {
        let is_denial = other.decision == Decision::Deny;
        let causes = if is_denial { &mut self.findings } else { &mut self.questions };
        causes.extend(other.causes().cloned());
        self.decision = self.decision.max(other.decision);
        self.needs_reviewer |= other.needs_reviewer;
        self.give_reason();
    }

    fn give_reason(&mut self) {
        let causes: Vec<_> = self.causes().map(|cause| &*cause.message).collect();
        self.reason = causes.join("; ");
    }

    /// The findings that made it what it is.
    pub fn causes(&self) -> impl Iterator<Item = &Finding> {
        let all = if self.decision == Decision::Deny { &self.findings } else { &self.questions };
        all.iter().filter(|finding| finding.enforced)
    }

    /// What a yes would be a yes to: the rules that ask, the tools that they cover, and whose yes.
    pub fn scope(&self) -> Vec<String> {
        let rules = self.questions.iter().map(|asks| format!("{} {}", asks.policy, asks.rule));
        let tools = self.interests.iter().flat_map(|by| by.covers.clone());
        rules.chain(tools).chain(self.needs_reviewer.then(|| "by a reviewer".into())).collect()
    }

    /// Whether any approver wants to see the calls of `tool`.
    pub fn watches(&self, tool: &str) -> bool {
        self.interests.iter().any(|by| holds(&by.watches, tool))
    }

    /// Whether any approver wants to see this run's calls. If none does, it needs no history.
    pub fn reviews_calls(&self) -> bool {
        self.interests.iter().any(|opinion| !opinion.watches.is_empty())
    }

    pub(super) fn is_watched(&self, tool: &str, policy: &str) -> bool {
        self.interests.iter().any(|by| by.policy == policy && holds(&by.watches, tool))
    }

    pub(super) fn covers(&self, tool: &str) -> bool {
        self.interests.iter().any(|by| holds(&by.covers, tool))
    }
}

fn holds(sorted: &[String], tool: &str) -> bool {
    sorted.binary_search_by(|name| name.as_str().cmp(tool)).is_ok()
}
