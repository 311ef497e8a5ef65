//! What a replay found, grouped by rule. Its size depends on the rules, not on the log.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Serialize, Serializer};

use crate::audit::record::RuleRecord;
use crate::text::visible;

const EXAMPLES: usize = 3;
const NAMED_SKIPS: usize = 20;
const SHOWN_BYTES: usize = 200;

/// The sum of a replay.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// Runs in the logs.
    pub runs: u64,
    /// Verdicts on runs and tool calls that were taken again.
    pub decisions: u64,
    /// Verdicts that differ.
    pub changed: u64,
    /// Verdicts that differ under a changed policy, on input that the log holds only in part.
    pub uncertain: u64,
    /// Verdicts that differ only because the log holds their input in part. These are no changes.
    pub undecided: u64,
    /// Lines that could not be read.
    pub skipped: u64,
    /// The first of those, each with its place and cause.
    pub skipped_lines: Vec<String>,
    /// The differences. A verdict with two causes counts under each.
    #[serde(serialize_with = "as_list")]
    pub groups: BTreeMap<Change, Group>,
}

/// One way in which verdicts differ.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Change {
    /// Masked or missing input may be the cause.
    pub uncertain: bool,
    /// None where a tool's own `requires_approval` is the cause.
    #[serde(flatten)]
    pub rule: Option<RuleRecord>,
    /// `run` or `tool call`.
    pub subject: &'static str,
    /// `allow`, `ask` or `deny`; `silent` for a monitored rule.
    pub from: &'static str,
    /// `allow`, `ask`, `deny` or `monitored`.
    pub to: &'static str,
}

/// The verdicts that differ in one way.
#[derive(Debug, Default, Serialize)]
pub struct Group {
    /// How many.
    pub count: u64,
    /// The first few.
    pub examples: Vec<Example>,
}

/// One verdict that differs.
#[derive(Debug, Serialize)]
pub struct Example {
    /// The log's name.
    pub log: String,
    /// The line in the log.
    pub line: u64,
    /// The run's id.
    pub run: String,
    /// The line of code, or the call.
    pub code: String,
    /// What the rule says.
    pub message: Option<String>,
}

impl Report {
    /// Whether every verdict is known to stand. That of a skipped line is not.
    pub fn is_unchanged(&self) -> bool {
        self.changed + self.uncertain + self.skipped == 0
    }

    pub(super) fn add(&mut self, change: Change, example: impl FnOnce() -> Example) {
        let group = self.groups.entry(change).or_default();
        group.count += 1;
        if group.examples.len() < EXAMPLES {
            group.examples.push(example());
        }
    }

    pub(super) fn skip(&mut self, why: String) {
        self.skipped += 1;
        if self.skipped_lines.len() < NAMED_SKIPS {
            self.skipped_lines.push(why);
        }
    }
}

fn as_list<S: Serializer>(groups: &BTreeMap<Change, Group>, out: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Entry<'a> {
        #[serde(flatten)]
        change: &'a Change,
        #[serde(flatten)]
        group: &'a Group,
    }
    out.collect_seq(groups.iter().map(|(change, group)| Entry { change, group }))
}

pub(super) fn shortened(text: &str) -> String {
    match text.len() > SHOWN_BYTES {
        true => format!("{}…", &text[..text.floor_char_boundary(SHOWN_BYTES)]),
        false => text.into(),
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Text from the log, kept to one line and unable to steer a terminal.
fn one_line(text: &str) -> String {
    visible(text).replace('\n', "\\n")
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (Change { uncertain, rule, subject, from, to }, group) in &self.groups {
            let rule = rule.as_ref().map(|rule| format!("{}/{}", rule.policy, rule.rule));
            let rule = one_line(rule.as_deref().unwrap_or("requires_approval"));
            let doubt = if *uncertain { " (uncertain: input masked or missing)" } else { "" };
            writeln!(out, "{rule}: {}, {from} -> {to}{doubt}", counted(group.count, subject))?;
            for Example { log, line, code, message, .. } in &group.examples {
                writeln!(out, "  {}:{line}: {}", one_line(log), one_line(code))?;
                if let Some(message) = message {
                    writeln!(out, "      {}", one_line(message))?;
                }
            }
            writeln!(out)?;
        }
        let (runs, decisions) = (counted(self.runs, "run"), counted(self.decisions, "decision"));
        write!(out, "{runs}, {decisions}: {} changed", self.changed)?;
        let others = [(self.uncertain, "uncertain"), (self.undecided, "undecided")];
        for (count, what) in others.into_iter().filter(|(count, _)| *count > 0) {
            write!(out, ", {count} {what}")?;
        }
        if self.skipped > 0 {
            write!(out, "; {} skipped", counted(self.skipped, "line"))?;
        }
        writeln!(out)
    }
}
