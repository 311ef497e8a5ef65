//! Findings and failures, for a person.

use std::io::{self, Write};
use std::process::ExitCode;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use codeward::Status;
use codeward::outcome::{CodeError, Finding};
use codeward::text::visible;

use super::source::Source;

pub fn exit_code(status: Status) -> ExitCode {
    ExitCode::from(match status {
        Status::Ok => 0,
        Status::Error | Status::Timeout | Status::LimitExceeded | Status::Cancelled => 1,
        Status::Denied => 3,
        Status::NotApproved | Status::Paused => 4,
    })
}

/// One line of JSON on standard output.
pub fn json(value: &impl serde::Serialize) -> io::Result<()> {
    let line = serde_json::to_string(value)? + "\n";
    io::stdout().write_all(line.as_bytes())
}

/// Shows each finding as rustc would: the line, a caret, the rule and the help.
pub fn findings(source: &Source, findings: &[Finding]) {
    if findings.is_empty() {
        return;
    }
    let checked = codeward::analysis::checked_text(&source.code);
    let mut out = anstream::stderr().lock();
    for finding in findings {
        let _ = writeln!(out, "{}\n", render(&visible(&source.name), &checked, finding));
    }
}

fn render(name: &str, checked: &str, finding: &Finding) -> String {
    let level = if finding.enforced { Level::ERROR } else { Level::WARNING };
    let id = visible(&format!("{}/{}", finding.policy, finding.rule)).into_owned();
    let title = level.primary_title(visible(&finding.message)).id(id);
    // Only the finding's own line, so that many findings in long code stay cheap.
    let span = &finding.span;
    let mut group = match checked.get(..span.start).filter(|_| !span.is_empty()) {
        Some(before) => {
            let start = before.rfind('\n').map_or(0, |at| at + 1);
            let line = checked[start..].lines().next().unwrap_or_default();
            let shown = |end: usize| visible(&line[..line.floor_char_boundary(end - start)]).len();
            let caret = AnnotationKind::Primary.span(shown(span.start)..shown(span.end));
            let snippet = Snippet::source(visible(line)).line_start(finding.line as usize);
            title.element(snippet.path(name).annotation(caret))
        }
        None => title.element(Origin::path(name)),
    };
    if !finding.help.is_empty() {
        group = group.element(Level::HELP.message(visible(&finding.help)));
    }
    if !finding.enforced {
        group = group.element(Level::NOTE.message("not enforced: this policy is in monitor mode"));
    }
    Renderer::styled().render(&[group])
}

pub fn error(error: &CodeError) {
    note(error.traceback.trim_end());
}

/// A line on standard error. If nobody reads that, there is nobody to tell.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", visible(text));
}
