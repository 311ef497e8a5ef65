//! TOML that people wrote, with errors that name the file, the line and the nearest key.
//!
//! No error quotes the line itself: it may hold a secret, and errors reach logs.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use super::validate::{Invalid, Step};
use crate::text::visible;

const MAX_BYTES: u64 = 16 << 20;
/// A longer value in the wrong place may be a credential.
const SHOWN_VALUE_BYTES: usize = 15;

/// The text of a TOML file, and the name by which errors call it.
pub struct Document<'a> {
    path: &'a Path,
    pub(super) text: String,
}

impl<'a> Document<'a> {
    /// Reads a file, or a pipe to its end.
    pub fn read(path: &'a Path) -> Result<Self> {
        let mut text = String::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
            .with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(text.len() as u64 <= MAX_BYTES, "{} is larger than 16 MiB", path.display());
        Ok(Self::new(path, &text))
    }

    /// Takes text that is already in memory.
    pub fn new(path: &'a Path, text: &str) -> Self {
        // Otherwise a string of several lines would depend on how the file was saved.
        Self { path, text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n") }
    }

    /// Parses the whole document.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error: toml::de::Error| {
            let offset = error.span().map(|span| span.start);
            let stray = offset.and_then(|offset| self.lookalike_near(offset)).unwrap_or_default();
            self.error(offset, &(hint(error.message()) + stray))
        })
    }

    /// Text pasted from a page or a word processor looks right, so the cause must be named.
    fn lookalike_near(&self, offset: usize) -> Option<&'static str> {
        let start = self.text.get(..offset)?.rfind('\n').map_or(0, |newline| newline + 1);
        self.text[start..].lines().next()?.chars().find_map(|c| match c {
            '\u{a0}' | '\u{202f}' => Some(" (this line has a no-break space)"),
            '\u{200b}' | '\u{feff}' => Some(" (this line has an invisible character)"),
            '‘' | '’' | '“' | '”' => Some(" (this line has a curly quote)"),
            '`' if self.text[start..].starts_with("```") => Some(" (remove the Markdown fence)"),
            _ => None,
        })
    }

    /// Places a bad value on its line.
    pub(super) fn blame(&self, invalid: &Invalid) -> anyhow::Error {
        self.error(self.offset_of(&invalid.key.0), &invalid.to_string())
    }

    /// Where the value at `key` starts, or the closest table around it.
    fn offset_of(&self, key: &[Step]) -> Option<usize> {
        let root = DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner());
        let (mut value, mut offset) = (&root, None);
        for step in key {
            let inner = match step {
                Step::Name(name) => value.get(name.as_str()),
                Step::Index(index) => value.get(*index),
            };
            let Some(inner) = inner else { break };
            (value, offset) = (inner.get_ref(), Some(inner.span().start));
        }
        offset
    }

    fn error(&self, offset: Option<usize>, message: &str) -> anyhow::Error {
        let (path, message) = (self.path.display(), visible(message));
        let Some(before) = offset.and_then(|offset| self.text.get(..offset)) else {
            return anyhow!("{path}: {message}");
        };
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        anyhow!("{path}, line {line}, column {column}: {message}")
    }
}

/// Adds the nearest name to serde's "unknown field `a`, expected one of `b`, `c`".
fn hint(message: &str) -> String {
    let unknown = [("unknown field `", "key"), ("unknown variant `", "value")];
    let parts = unknown.iter().find_map(|(prefix, what)| {
        Some((what, message.strip_prefix(prefix)?.rsplit_once("`, expected ")?))
    });
    let Some((what, (given, expected))) = parts else {
        return plain_types(message);
    };
    let known = expected.split('`').skip(1).step_by(2);
    match nearest(given, known) {
        Some(name) => format!("unknown {what} `{given}`; did you mean `{name}`?"),
        None if *what == "value" && given.len() > SHOWN_VALUE_BYTES => {
            format!("unknown value; expected {expected}")
        }
        None => format!("unknown {what} `{given}`; expected {expected}"),
    }
}

/// Rewords serde's "invalid type: string "a", expected u64" for people who know no Rust.
fn plain_types(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else { return message.into() };
    let found = match found.split_once(" \"") {
        Some((kind, value)) if value.len() > SHOWN_VALUE_BYTES => kind,
        _ => found,
    };
    let expected = match expected {
        "u32" | "u64" | "usize" => "a whole number, 0 or more",
        "f64" => "a number",
        "a sequence" => "a list",
        _ if expected == "a map" || expected.starts_with("struct ") => "a table",
        _ => expected,
    };
    format!("{found}, expected {expected}")
}

/// The known name that `given` is most likely a slip for, if any is close.
pub fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given: String = given.chars().take(100).collect::<String>().to_lowercase();
    let likeness = |name: &str| {
        let spelling = strsim::normalized_damerau_levenshtein(&given, name);
        // `timeout` for `timeout_seconds` is far in edits, yet plainly meant.
        let part = given.len() > 2 && (name.contains(&given) || given.contains(name));
        if part { 0.5 + spelling / 2.0 } else { spelling }
    };
    let scored = known.into_iter().map(|name| (likeness(name), name));
    scored.filter(|(score, _)| *score >= 0.5).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}
