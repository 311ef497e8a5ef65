//! Works out the edits for a text or for JSON, through every layer of escapes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use codeward_sdk::serde_json;
use memchr::memchr2;
use serde::de::IgnoredAny;

use crate::edit::{self, Edit, Kind, MARK};
use crate::pattern::Attempts;
use crate::patterns::Patterns;
use crate::{cards, escapes};

/// Each layer of escapes takes one more pass.
pub const MAX_DEPTH: usize = 16;

/// There are more layers than [`MAX_DEPTH`].
pub struct TooDeep;

/// In order, and without overlaps.
type Edits = Result<Vec<Edit>, TooDeep>;

pub struct Search<'a> {
    wants_cards: bool,
    patterns: &'a Patterns,
    attempts: Vec<Attempts>,
}

/// A key of an object that is still open.
struct Key {
    /// Between its quotes.
    range: Range<usize>,
    /// What it becomes and why, if it is edited.
    edited: Option<(String, Kind)>,
}

impl<'a> Search<'a> {
    pub fn new(wants_cards: bool, patterns: &'a Patterns) -> Self {
        Self { wants_cards, patterns, attempts: patterns.attempts() }
    }

    /// For any text, which lies under `depth` layers of escapes. If it is JSON, or lines of JSON, it
    /// stays so, unless a match reaches past one value.
    pub fn text(&mut self, text: &str, depth: usize) -> Edits {
        let as_text = self.layers(text, depth)?;
        if as_text.is_empty() || !is_json(text) {
            return Ok(as_text);
        }
        let as_json = self.json(text, depth)?;
        let is_covered = |found: &Edit| {
            let next = as_json.partition_point(|edit| edit.range.end < found.range.end);
            as_json.get(next).is_some_and(|edit| edit.range.start <= found.range.start)
        };
        Ok(if as_text.iter().all(is_covered) { as_json } else { as_text })
    }

    /// For valid JSON: each key, string and number is searched by itself.
    pub fn json(&mut self, json: &str, depth: usize) -> Edits {
        let (bytes, mut edits, mut at) = (json.as_bytes(), Vec::new(), 0);
        // The keys of the objects that are open, and where each object's begin.
        let (mut keys, mut firsts) = (Vec::<Key>::new(), Vec::new());
        while let Some(byte) = bytes.get(at) {
            let start = at;
            at += 1;
            match byte {
                b'"' => {
                    let (end, has_escapes) = string_end(bytes, at);
                    let (range, string) = (at..end, &json[at..end]);
                    let found = self.string(string, has_escapes, depth)?;
                    at = end + 1;
                    if bytes[at..].trim_ascii_start().first() == Some(&b':') {
                        let edited = found.first().map(|it| (edit::apply(string, &found), it.kind));
                        keys.push(Key { range, edited });
                    }
                    edits.extend(found.into_iter().map(|edit| {
                        let range = start + 1 + edit.range.start..start + 1 + edit.range.end;
                        Edit { range, ..edit }
                    }));
                }
                b'-' | b'0'..=b'9' => {
                    let is_part =
                        |byte: &&u8| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
                    at += bytes[at..].iter().take_while(is_part).count();
                    if let Some(found) = self.plain(&json[start..at]).first() {
                        let with = format!("\"{MARK}\"").into();
                        edits.push(Edit { range: start..at, kind: found.kind, with });
                    }
                }
                b'{' => firsts.push(keys.len()),
                b'}' => {
                    let first = firsts.pop().unwrap_or_default();
                    if keys[first..].iter().any(|key| key.edited.is_some()) {
                        tell_apart(json, &keys[first..], &mut edits);
                    }
                    keys.truncate(first);
                }
                _ => {}
            }
        }
        edit::merge(&mut edits);
        Ok(edits)
    }

    /// For what stands between the quotes of a JSON string.
    fn string(&mut self, string: &str, has_escapes: bool, depth: usize) -> Edits {
        let mut edits = match has_escapes.then(|| escapes::resolve(string)).flatten() {
            Some(resolved) => {
                let mut edits = self.text(&resolved, deeper(depth)?)?;
                escapes::place(string, &mut edits);
                edits
            }
            // Even so it may be JSON, such as a list of numbers.
            None if string.starts_with('[') => self.text(string, depth)?,
            None => return Ok(self.plain(string)),
        };
        for edit in edits.iter_mut().filter(|edit| edit.with.contains('"')) {
            edit.with = edit.with.replace('\\', r"\\").replace('"', "\\\"").into();
        }
        Ok(edits)
    }

    /// For the text as it stands, and as it reads with each layer of escapes resolved.
    fn layers(&mut self, text: &str, depth: usize) -> Edits {
        let mut edits = self.plain(text);
        if let Some(resolved) = escapes::resolve(text) {
            let mut below = self.layers(&resolved, deeper(depth)?)?;
            escapes::place(text, &mut below);
            edits.append(&mut below);
            edit::merge(&mut edits);
        }
        Ok(edits)
    }

    fn plain(&mut self, text: &str) -> Vec<Edit> {
        let mut edits = Vec::new();
        if self.wants_cards {
            cards::find(text, &mut edits);
        }
        self.patterns.find(text, &mut self.attempts, &mut edits);
        if edits.len() > 1 {
            edit::merge(&mut edits);
        }
        edits
    }
}

fn deeper(depth: usize) -> Result<usize, TooDeep> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(TooDeep) }
}

fn is_json(text: &str) -> bool {
    let text = text.trim_start_matches('\u{feff}').trim_ascii_start();
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    text.starts_with(['{', '[', '"']) && values.all(|value| value.is_ok())
}

/// The place of the quote that ends a string, and whether an escape comes before it.
fn string_end(json: &[u8], mut at: usize) -> (usize, bool) {
    let mut has_escapes = false;
    loop {
        at += memchr2(b'"', b'\\', &json[at..]).expect("the JSON is valid");
        if json[at] == b'"' {
            return (at, has_escapes);
        }
        (at, has_escapes) = (at + 2, true);
    }
}

/// Numbers the edited keys of one object that would equal another, so that no entry is lost.
fn tell_apart(json: &str, keys: &[Key], edits: &mut Vec<Edit>) {
    let read = |key: &str| escapes::resolve(key).unwrap_or_else(|| key.into());
    let unedited = keys.iter().filter(|key| key.edited.is_none());
    let mut taken: BTreeSet<_> = unedited.map(|key| read(&json[key.range.clone()])).collect();
    let mut last_numbers = BTreeMap::new();
    for Key { range, edited } in keys {
        let Some((edited, kind)) = edited else { continue };
        let name = read(edited);
        if !taken.insert(name.clone()) {
            let number = last_numbers.entry(name.clone()).or_insert(2usize);
            while !taken.insert(format!("{name} ({number})")) {
                *number += 1;
            }
            let with = format!(" ({number})").into();
            edits.push(Edit { range: range.end..range.end, kind: *kind, with });
        }
    }
}
