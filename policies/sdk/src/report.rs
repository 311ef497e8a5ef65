//! What a policy answers.

use crate::Span;
use crate::glue::types;

/// One more than the runner shows, so that it can tell when some were left out.
const MAX_FINDINGS: usize = 101;

/// Something that a policy can object to.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    /// Stable, since cases, logs and metrics refer to it.
    pub id: &'static str,
    /// One line for people.
    pub summary: &'static str,
    /// What a model should write instead.
    pub help: &'static str,
}

impl Rule {
    /// A finding about one place in the code.
    pub fn at(&self, span: Span, message: impl Into<String>) -> Finding {
        Finding(types::Finding { span: Some(span), ..self.because(message).0 })
    }

    /// A finding about the run or the call as a whole.
    pub fn because(&self, message: impl Into<String>) -> Finding {
        let (rule, help) = (self.id.into(), self.help.into());
        Finding(types::Finding { rule, message: message.into(), help, span: None })
    }

    /// An approver's question for a person.
    pub fn ask(&self, message: impl Into<String>) -> Decision {
        Decision::Ask(self.because(message))
    }

    /// An approver's refusal.
    pub fn deny(&self, message: impl Into<String>) -> Decision {
        Decision::Deny(self.because(message))
    }

    /// A filter's text in place of the one that it saw. The message must not quote what it hides.
    pub fn replace(&self, text: impl Into<String>, message: impl Into<String>) -> Treatment {
        Treatment::Replace(text.into(), self.because(message))
    }

    /// A filter's refusal. The message must not quote what it hides.
    pub fn refuse(&self, message: impl Into<String>) -> Treatment {
        Treatment::Refuse(self.because(message))
    }
}

/// An objection, or the reason for a question. A [`Rule`] makes it.
#[derive(Clone, Debug)]
#[must_use = "a finding counts only once it is added to the report or returned"]
pub struct Finding(types::Finding);

impl Finding {
    /// Replaces the rule's help with advice for this case.
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = help.into();
        self
    }
}

/// A validator's findings.
#[derive(Debug, Default)]
pub struct Report(Vec<types::Finding>);

impl Report {
    /// Adds a finding, which denies the run. Repeats are dropped.
    pub fn add(&mut self, Finding(new): Finding) {
        let place = |finding: &types::Finding| finding.span.map(|span| (span.start, span.end));
        let same = |old: &types::Finding| {
            place(old) == place(&new) && old.rule == new.rule && old.message == new.message
        };
        if !self.is_full() && !self.0.iter().any(same) {
            self.0.push(new);
        }
    }

    /// Whether further findings would be left out, so that a policy may as well stop.
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_FINDINGS
    }

    pub(crate) fn into_findings(self) -> Vec<types::Finding> {
        self.0
    }
}

/// An approver's answer. Among several approvers, the strictest wins.
#[derive(Clone, Debug)]
#[must_use]
pub enum Decision {
    /// No objection.
    Allow,
    /// A person decides. With nobody to ask, the answer is no.
    Ask(Finding),
    /// Refused, and nobody is asked.
    Deny(Finding),
}

impl From<Decision> for types::Decision {
    fn from(decision: Decision) -> Self {
        match decision {
            Decision::Allow => Self::Allow,
            Decision::Ask(finding) => Self::Ask(finding.0),
            Decision::Deny(finding) => Self::Deny(finding.0),
        }
    }
}

/// A filter's answer. Each filter sees what the one before it left.
#[derive(Clone, Debug)]
#[must_use]
pub enum Treatment {
    /// The text goes on as it is.
    Keep,
    /// This text goes on instead. It must be JSON if the first one was.
    Replace(String, Finding),
    /// Nothing of it goes on.
    Refuse(Finding),
}

impl From<Treatment> for types::Treatment {
    fn from(treatment: Treatment) -> Self {
        match treatment {
            Treatment::Keep => Self::Keep,
            Treatment::Replace(text, Finding(finding)) => {
                Self::Replace(types::Replacement { text, finding })
            }
            Treatment::Refuse(finding) => Self::Refuse(finding.0),
        }
    }
}
