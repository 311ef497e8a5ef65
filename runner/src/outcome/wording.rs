//! An outcome as one short text. Every door gives a model this, and none words its own.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write;

use super::question::Question;
use super::report::{Finding, Outcome, ReturnedFile, Status};

const ADVICE: &str = "Some of this was cut to fit. Print or return less, such as a summary or a \
    slice, or save the whole to a file.";

impl Outcome {
    /// All that a model should read, in at most `most` characters. Takes as long as the outcome
    /// is large.
    pub fn worded(&self, most: usize) -> String {
        let sections = self.sections();
        let mut text = format!("status: {}", self.status.as_str());
        if sections.is_empty() && self.status == Status::Ok {
            text += "\nThe code printed nothing and has no result.";
        }
        let sizes: Vec<_> = sections.iter().map(|(_, body)| body.chars().count()).collect();
        let frame = text.len() + sections.iter().map(|(title, _)| title.len() + 3).sum::<usize>();
        let is_cut = frame + sizes.iter().sum::<usize>() > most;
        let room = most.saturating_sub(frame + if is_cut { ADVICE.len() + 1 } else { 0 });
        let each = fair_size(sizes, room);
        for (title, body) in &sections {
            let body = shorten(body, each);
            let gap = if body.contains('\n') { '\n' } else { ' ' };
            _ = write!(text, "\n{title}:{gap}{body}");
        }
        if is_cut {
            text.extend(["\n", ADVICE]);
        }
        text
    }

    fn sections(&self) -> Vec<(&'static str, Cow<'_, str>)> {
        let lines = |lines: Vec<String>| Cow::Owned(lines.join("\n"));
        let enforced = self.findings.iter().filter(|finding| finding.enforced);
        let lost = "It has ended, and its variables and files are gone. Start a new one.";
        let mut sections = vec![
            ("stdout", self.stdout.trim_end_matches('\n').into()),
            ("stderr", self.stderr.trim_end_matches('\n').into()),
            ("result", self.result.as_ref().map_or("", |result| result.as_str()).into()),
            ("error", self.error.as_ref().map_or("", |error| error.traceback.trim_end()).into()),
            ("waiting for a person to approve", lines(self.pending.iter().map(question).collect())),
            ("findings", lines(enforced.map(finding).collect())),
            ("tool calls before the run stopped", lines(self.calls_before_failure())),
            ("files", lines(self.files.iter().map(file).collect())),
            ("lost when the session was saved and restored", self.left_out.join(", ").into()),
            ("session", if self.session_lost { lost } else { "" }.into()),
        ];
        sections.retain(|(_, body)| !body.is_empty());
        sections
    }

    /// A model that tries again must know what has been done already.
    fn calls_before_failure(&self) -> Vec<String> {
        let mut counts = BTreeMap::<_, usize>::new();
        for call in self.tool_calls.iter().filter(|_| self.status != Status::Ok) {
            let ending = match call.status {
                Status::Cancelled => "unfinished, and may have acted",
                other => other.as_str(),
            };
            *counts.entry((&call.name, ending)).or_default() += 1;
        }
        counts.iter().map(|((name, ending), count)| format!("{name}: {count} {ending}")).collect()
    }
}

fn question(Question { request, .. }: &Question) -> String {
    format!("{}: {}", request.tool.as_deref().unwrap_or("the code"), request.reason)
}

fn finding(Finding { line, message, help, policy, rule, .. }: &Finding) -> String {
    format!("line {line}: {message} [{policy}/{rule}] {help}").trim_end().into()
}

fn file(ReturnedFile { path, size, omitted, .. }: &ReturnedFile) -> String {
    match omitted {
        Some(reason) => format!("{path} ({size} bytes; not returned: {reason})"),
        None => format!("{path} ({size} bytes)"),
    }
}

/// The size to cut each section to, so that short ones stay whole and long ones share the rest.
fn fair_size(mut sizes: Vec<usize>, mut room: usize) -> usize {
    sizes.sort_unstable();
    for (done, size) in sizes.iter().enumerate() {
        let each = room / (sizes.len() - done);
        if *size > each {
            return each;
        }
        room -= size;
    }
    usize::MAX
}

/// At most `most` characters: both ends of `text`, and between them how much is missing.
pub fn shorten(text: &str, most: usize) -> Cow<'_, str> {
    let size = if text.len() <= most { 0 } else { text.chars().count() };
    if size <= most {
        return text.into();
    }
    let mark = |cut: usize| format!("\n[... {cut} characters cut ...]\n");
    let Some(kept) = most.checked_sub(mark(size).len()) else {
        return text.chars().take(most).collect();
    };
    let head: String = text.chars().take(kept / 2).collect();
    let tail = text.char_indices().rev().take(kept - kept / 2).last();
    (head + &mark(size - kept) + tail.map_or("", |(at, _)| &text[at..])).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::json::Json;
    use crate::outcome::CodeError;

    #[test]
    fn a_small_outcome_is_all_there() {
        let result = Some(Json::of(&[1]));
        let stdout = "a\nb\n".into();
        let outcome = Outcome { status: Status::Ok, stdout, result, ..Outcome::default() };
        assert_eq!(outcome.worded(1000), "status: ok\nstdout:\na\nb\nresult: [1]");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_text_fits_and_keeps_both_ends_of_each_part(sizes in [0..3000usize, 0..3000, 0..3000], most in 500..4000usize) {
            let part = |at: usize| format!("<{at}{}{at}>", "é".repeat(sizes[at]));
            let error = Some(CodeError::new("E", part(2)));
            let outcome = Outcome { stdout: part(0), stderr: part(1), error, ..Outcome::default() };
            let text = outcome.worded(most);
            prop_assert!(text.chars().count() <= most);
            for at in 0..3 {
                let (start, end) = (format!("<{at}"), format!("{at}>"));
                prop_assert!(text.contains(&start) && text.contains(&end));
            }
            let marks = text.lines().filter_map(|line| line.strip_prefix("[... ")?.split(' ').next());
            let cut: usize = marks.map(|count| count.parse::<usize>().unwrap()).sum();
            prop_assert_eq!(text.matches('é').count() + cut, sizes.iter().sum::<usize>());
            prop_assert_eq!(text.ends_with(ADVICE), cut > 0);
        }
    }
}
