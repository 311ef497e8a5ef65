//! Finding and replacing pieces of text.

use std::borrow::Cow;
use std::ops::Range;

/// Stands for what was left out. It is a Python identifier, so that masked code still parses.
pub const MASKED: &str = "__masked__";

pub(super) type Replacement = (Range<usize>, Cow<'static, str>);

pub(super) fn occurrences(text: &str, secrets: &[String]) -> impl Iterator<Item = Range<usize>> {
    let found = secrets.iter().flat_map(move |secret| text.match_indices(secret));
    found.map(|(start, secret)| start..start + secret.len())
}

pub(super) fn hidden(range: Range<usize>) -> Replacement {
    (range, MASKED.into())
}

/// A range that overlaps an earlier or longer one only widens it.
pub(super) fn replaced(text: &str, all: impl IntoIterator<Item = Replacement>) -> Cow<'_, str> {
    let mut all: Vec<_> = all.into_iter().collect();
    if all.is_empty() {
        return Cow::Borrowed(text);
    }
    all.sort_by_key(|(range, _)| (range.start, usize::MAX - range.end));
    let (mut edited, mut done) = (String::new(), 0);
    for (range, with) in all {
        if range.start >= done {
            edited.extend([&text[done..range.start], &with]);
        }
        done = done.max(range.end);
    }
    Cow::Owned(edited + &text[done..])
}

pub(super) fn without<'a>(text: &'a str, secrets: [&[String]; 2]) -> Cow<'a, str> {
    replaced(text, secrets.into_iter().flat_map(|it| occurrences(text, it)).map(hidden))
}
