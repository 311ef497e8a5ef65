//! One policy's answer to one question. Nothing that a policy says is trusted until it is checked.

use std::time::Duration;

use super::fault::Fault;
use super::wasm::{Answer, Question, Subject, types};
use super::{Decision, PolicyInfo, Spending};
use crate::config::Mode;
use crate::outcome::Finding;

/// The rule of a finding that is the policy's fault, not the code's.
pub const FAULT_RULE: &str = "policy-fault";
/// The rule of the finding that stands for those past a policy's first hundred.
pub const OMITTED_RULE: &str = "findings-omitted";

const MAX_FINDINGS: usize = 100;
const MAX_TEXT_BYTES: usize = 2000;

/// What one policy made of a program, a run or a call.
#[derive(Clone, Debug, Default)]
pub struct Opinion {
    /// The policy's name in the configuration.
    pub policy: String,
    /// What it decided; a validator or a filter allows or denies.
    pub decision: Decision,
    /// False under `mode = "monitor"`.
    pub enforced: bool,
    /// Whether only a reviewer can say yes, if it asks.
    pub(super) needs_reviewer: bool,
    /// Why it denies, asks or replaces.
    pub findings: Vec<Finding>,
    /// The start of what it wrote to standard output and error.
    pub printed: String,
    /// How long it took.
    pub elapsed: Duration,
    /// A filter's text in place of the one that it saw, until it has been checked.
    pub(super) replacement: Option<String>,
    /// The tools whose calls an approver decides, or whose answers a filter sees.
    pub watches: Vec<String>,
    /// Whether a filter sees the outcome.
    pub sees_outcome: bool,
    pub(super) covers: Vec<String>,
    pub(super) spending: Spending,
}

impl Opinion {
    pub(super) fn new(
        info: &PolicyInfo,
        subject: &Subject,
        answer: Result<Answer, Fault>,
        mut printed: String,
        elapsed: Duration,
    ) -> Self {
        let checked = answer.and_then(|answer| check(info, &subject.program.source, answer));
        let mut answer = checked.unwrap_or_else(|fault| match subject.question {
            // A panic or an exception may quote the text. Only the filter's author is shown it.
            Question::Content(_) => {
                printed += &format!("policy `{}` {fault}\n", info.name);
                blame(info, &fault.unquoted(), "")
            }
            _ => blame(info, &fault, &printed),
        });
        if answer.findings.len() > MAX_FINDINGS {
            answer.findings.truncate(MAX_FINDINGS + 1);
            let first_left_out = &mut answer.findings[MAX_FINDINGS];
            first_left_out.rule = OMITTED_RULE.into();
            first_left_out.message = format!(
                "policy `{}` reported more than {MAX_FINDINGS} findings; the rest are left out",
                info.name
            );
            first_left_out.help = "Fix those shown, and check again.".into();
        }
        let enforced = info.mode == Mode::Enforce;
        let located = answer.findings.into_iter().map(|found| {
            let span = found.span.map(|span| span.start..span.end);
            let mut span = span.or_else(|| subject.place_of_call()).unwrap_or_default();
            let mut message = shortened(found.message);
            if let Some((file, line, import)) = subject.program.within_helper(span.start) {
                (span, message) =
                    (import.start..import.end, format!("in {file}, line {line}: {message}"));
            }
            let (line, column) = subject.program.position(span.start);
            Finding {
                policy: info.name.clone(),
                rule: found.rule,
                message,
                help: shortened(found.help),
                line,
                column,
                enforced,
                span: span.start as usize..span.end as usize,
            }
        });
        Self {
            policy: info.name.clone(),
            decision: answer.decision,
            needs_reviewer: info.needs_reviewer,
            enforced,
            findings: located.collect(),
            printed,
            elapsed,
            watches: answer.watches,
            covers: answer.covers,
            replacement: answer.replacement,
            sees_outcome: answer.sees_outcome,
            spending: answer.spending,
        }
    }
}

fn check(info: &PolicyInfo, source: &str, answer: Answer) -> Result<Answer, Fault> {
    for finding in &answer.findings {
        if !info.rules.iter().any(|rule| rule.id == finding.rule) {
            let rule = &finding.rule;
            return Err(Fault::BadAnswer(format!("it does not declare the rule {rule:?}")));
        }
        if let Some(types::Span { start, end }) = finding.span
            && source.get(start as usize..end as usize).is_none()
        {
            return Err(Fault::BadAnswer(format!(
                "the span {start}..{end} is out of range or splits a character; \
                 the code has {} bytes",
                source.len()
            )));
        }
    }
    Ok(answer)
}

/// A denial that says whose fault it is.
fn blame(info: &PolicyInfo, fault: &Fault, printed: &str) -> Answer {
    let finding = types::Finding {
        rule: FAULT_RULE.into(),
        message: format!("policy `{}` {}", info.name, account(fault, printed)),
        help: "This is a fault in the policy, not in the code. Tell whoever operates codeward."
            .into(),
        span: None,
    };
    Answer { decision: Decision::Deny, findings: vec![finding], ..Answer::default() }
}

/// A fault, with the panic message or traceback that a trap leaves behind.
pub(super) fn account(fault: &Fault, printed: &str) -> String {
    let lines = printed.lines().map(str::trim);
    let lines: Vec<_> =
        lines.filter(|line| !line.is_empty() && !line.contains("RUST_BACKTRACE")).collect();
    match fault {
        Fault::Trap(_) if !lines.is_empty() => {
            format!("{fault}, after printing: {}", lines[lines.len().saturating_sub(8)..].join(" "))
        }
        _ => fault.to_string(),
    }
}

pub(super) fn shortened(text: String) -> String {
    match text.len() > MAX_TEXT_BYTES {
        true => format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]),
        false => text,
    }
}
