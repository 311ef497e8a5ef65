//! Changes to a text. All that they do not cover stays byte for byte.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// It needs no escaping in any kind of string.
pub const MARK: &str = "[redacted]";

/// What is hidden.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Card,
    Credential,
    #[serde(skip_deserializing)]
    Pattern,
}

pub struct Edit {
    pub range: Range<usize>,
    pub kind: Kind,
    pub with: Cow<'static, str>,
}

impl Edit {
    pub fn hide(range: Range<usize>, kind: Kind) -> Self {
        Self { range, kind, with: MARK.into() }
    }
}

/// Puts edits in order, and makes one of those that overlap.
pub fn merge(edits: &mut Vec<Edit>) {
    edits.sort_by_key(|edit| edit.range.start);
    edits.dedup_by(|next, kept| {
        let overlaps = next.range.start < kept.range.end;
        if overlaps {
            kept.range.end = kept.range.end.max(next.range.end);
        }
        overlaps
    });
}

/// The edits are in order, and none overlaps another.
pub fn apply(text: &str, edits: &[Edit]) -> String {
    let added: usize = edits.iter().map(|edit| edit.with.len()).sum();
    let removed: usize = edits.iter().map(|edit| edit.range.len()).sum();
    let (mut edited, mut done) = (String::with_capacity(text.len() - removed + added), 0);
    for edit in edits {
        edited.push_str(&text[done..edit.range.start]);
        edited.push_str(&edit.with);
        done = edit.range.end;
    }
    edited + &text[done..]
}
