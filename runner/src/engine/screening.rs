//! Takes tools' answers and the parts of an outcome through a run's filters, and keeps what they
//! found. Files are in [`screened_files`](super::screened_files).

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::output::{Parts, Printed};
use super::request::Stream;
use crate::json::Json;
use crate::offload;
use crate::outcome::{CodeError, Finding, Outcome, Status};
use crate::policy::{Body, Call, Content, ContentKind, OMITTED_RULE, Screen};

/// Stands for a part of an error, or a file's name, that was refused.
pub const WITHHELD: &str = "[withheld]";

/// A filter cannot know a secret of which a cut has left only a part. So after filtering, this much
/// is dropped on each side of a cut in a stream.
const CUT_MARGIN: usize = 16 << 10;
/// Kept beyond a stream's limit, so that those margins come out of what would be cut anyway.
const SPARE_BYTES: usize = 16 * CUT_MARGIN;
/// The shim puts this in the very middle of an error that it clips, and leaves at least
/// `CLIPPED_CHARACTERS` on each side.
const CLIP_MARK: &str = " [...] ";
const CLIPPED_CHARACTERS: usize = 5000;
const CLIP_MARGIN: usize = 4 << 10;
const MAX_FINDINGS: usize = 100;

/// What the filters of one run have found. Clones share it.
#[derive(Clone, Default)]
pub struct Found(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    findings: Vec<Finding>,
    /// Why a stream or the result was withheld, if one was.
    loss: Option<String>,
}

/// A run's filters at work. Cheap to clone.
#[derive(Clone)]
pub struct Screening {
    pub screen: Screen,
    found: Found,
}

/// What the code gets of a tool's answer or error.
pub enum Screened {
    Passed(Result<Json, String>),
    /// How the call really ended, and what the code is told instead.
    Withheld(Status, String),
}

impl Found {
    /// Sets filters to work, whose findings come here.
    pub fn by(&self, screen: &Screen) -> Screening {
        Screening { screen: screen.clone(), found: self.clone() }
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.notes().findings.clone()
    }

    /// Adds the findings to the outcome, which is not `ok` if a stream or its result is missing.
    pub fn report(&self, outcome: &mut Outcome) {
        let Notes { mut findings, loss } = std::mem::take(&mut *self.notes());
        outcome.findings.append(&mut findings);
        if let Some(why) = loss.filter(|_| outcome.status == Status::Ok) {
            let message = format!("the code ran to its end, but a filter {why}");
            outcome.status = Status::Error;
            outcome.error = Some(CodeError::new("OutputWithheld", message));
        }
    }

    pub fn add(&self, new: &Finding) {
        let findings = &mut self.notes().findings;
        // Past the limit there is still room for a first word from each rule.
        let same_rule = |rule: &str| {
            let is_same = |old: &Finding| old.policy == new.policy && old.rule == rule;
            findings.iter().any(is_same)
        };
        if findings.contains(new) {
            return;
        }
        if findings.len() < MAX_FINDINGS || !same_rule(&new.rule) {
            findings.push(new.clone());
        } else if !same_rule(OMITTED_RULE) {
            let message = format!("it acted on more texts than the {MAX_FINDINGS} that are listed");
            findings.push(Finding { rule: OMITTED_RULE.into(), message, ..new.clone() });
        }
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Screening {
    pub async fn answer(self, call: Call, answer: Result<Json, String>) -> Screened {
        let (kind, status, body) = match answer {
            Ok(value) => (ContentKind::Answer, Status::Ok, Body::Json(value)),
            Err(why) => (ContentKind::ToolError, Status::Error, Body::Text(why.into())),
        };
        let Call { name, arguments } = call;
        let (seen, arguments) = (body.clone(), Some(arguments));
        let content = Content { kind, name: Some(name.clone()), arguments, body };
        match offload::run(move || self.treat(content)).await.map(|new| new.unwrap_or(seen)) {
            Ok(Body::Json(value)) => Screened::Passed(Ok(value)),
            Ok(Body::Text(why)) => Screened::Passed(Err(why.to_string())),
            Err(why) => {
                Screened::Withheld(status, format!("{name} was called, but a filter {why}"))
            }
        }
    }

    /// How much of a stream to keep, for one with this limit that is held back for the filters.
    pub fn room_for(limit: usize) -> usize {
        limit.saturating_add(SPARE_BYTES)
    }

    /// What goes on of a stream that was held back, as if that had been printed under `limit`.
    pub async fn stream(&self, held: &mut Printed, limit: usize) {
        let (this, stream, parts) = (self.clone(), held.stream(), held.take_parts());
        *held = match parts.start.is_empty() {
            true => Printed::new(stream, limit),
            false => offload::run(move || this.reprint(stream, parts, limit)).await,
        };
    }

    fn reprint(&self, stream: Stream, Parts { start, cut }: Parts, limit: usize) -> Printed {
        let kind = match stream {
            Stream::Stdout => ContentKind::Stdout,
            Stream::Stderr => ContentKind::Stderr,
        };
        let mut printed = Printed::new(stream, limit);
        let print = || {
            let start = self.text(kind, start)?;
            let Some((dropped, end)) = cut else {
                printed.add(&start);
                return Ok(());
            };
            let end = self.text(kind, end)?;
            let (before, after) = without_margins(&start, &end, CUT_MARGIN);
            printed.add(before);
            printed.skip(dropped + start.len() + end.len() - before.len() - after.len());
            printed.add(after);
            Ok(())
        };
        self.note_loss({ print }());
        printed
    }

    /// Filters the result and the error. Streams that were not held back are only shown to the
    /// filters, none of which is then enforced.
    pub async fn ending(&self, outcome: &mut Outcome) {
        let mut shown = Vec::new();
        if !self.screen.guards_outcome() {
            shown.push((ContentKind::Stdout, outcome.stdout.clone()));
            shown.push((ContentKind::Stderr, outcome.stderr.clone()));
        }
        let (this, result, error) = (self.clone(), outcome.result.take(), outcome.error.take());
        let filter = move || {
            shown.into_iter().for_each(|(kind, text)| drop(this.text(kind, text)));
            (result.and_then(|it| this.result(it)), error.map(|it| this.error(it)))
        };
        (outcome.result, outcome.error) = offload::run(filter).await;
    }

    fn result(&self, result: Json) -> Option<Json> {
        let body = Body::Json(result.clone());
        let content = Content { kind: ContentKind::Result, name: None, arguments: None, body };
        match self.note_loss(self.treat(content))? {
            Some(Body::Json(replacement)) => Some(replacement.readable()),
            _ => Some(result),
        }
    }

    fn error(&self, CodeError { kind, message, line, traceback }: CodeError) -> CodeError {
        let filter = |text: &str| self.text(ContentKind::Error, text.into());
        let part = |text: String| {
            let filtered = match clipped_halves(&text).filter(|_| self.screen.guards_outcome()) {
                None => filter(&text),
                Some((start, end)) => filter(start).and_then(|start| {
                    let end = filter(end)?;
                    let (before, after) = without_margins(&start, &end, CLIP_MARGIN);
                    Ok([before, CLIP_MARK, after].concat())
                }),
            };
            filtered.unwrap_or_else(|_| WITHHELD.into())
        };
        CodeError { kind: part(kind), message: part(message), line, traceback: part(traceback) }
    }

    /// The text as the filters leave it. Empty text is not shown to them. Blocks.
    pub fn text(&self, kind: ContentKind, text: String) -> Result<String, String> {
        if text.is_empty() {
            return Ok(text);
        }
        let body = Body::Text(text.as_str().into());
        let new = self.treat(Content { kind, name: None, arguments: None, body })?;
        Ok(new.map_or(text, |new| new.as_str().into()))
    }

    /// The replacement, if there is one. The error reads on from "a filter". Blocks.
    pub fn treat(&self, content: Content) -> Result<Option<Body>, String> {
        let treated = self.screen.treat(content);
        treated.findings().for_each(|finding| self.found.add(finding));
        match treated.refusal() {
            Some(refusal) => Err(refusal.message.clone()),
            None => Ok(treated.body.filter(|_| treated.is_replaced)),
        }
    }

    fn note_loss<T>(&self, kept: Result<T, String>) -> Option<T> {
        kept.map_err(|why| self.found.notes().loss = Some(why)).ok()
    }
}

fn without_margins<'a>(start: &'a str, end: &'a str, margin: usize) -> (&'a str, &'a str) {
    let kept = start.floor_char_boundary(start.len().saturating_sub(margin));
    (&start[..kept], &end[end.ceil_char_boundary(margin)..])
}

/// What stands on each side of the place where the shim has clipped an error, if it has.
fn clipped_halves(text: &str) -> Option<(&str, &str)> {
    let half = text.chars().count().checked_sub(CLIP_MARK.len())? / 2;
    let (start, rest) = text.split_at(text.char_indices().nth(half)?.0);
    Some((start, rest.strip_prefix(CLIP_MARK)?)).filter(|_| half >= CLIPPED_CHARACTERS)
}
