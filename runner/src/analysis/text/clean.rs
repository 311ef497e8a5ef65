//! Removes what surrounds code in a chat or a notebook, where there is one clear reading.
//!
//! No line is added or taken away, so each keeps the number that it had as it was sent.

use std::borrow::Cow;
use std::ops::Range;

use super::notebook;
use super::place::syntax_error;
use super::scan::{self, Kind};
use crate::outcome::CodeError;

const OUTSIDE: &str = "there is text outside the Markdown fence; send only the code, as one block";
const MIXED: &str = "the Markdown fences hold different kinds of text; send one block of Python";

/// The text that is checked and run.
pub(in crate::analysis) fn clean(code: &str) -> Result<String, CodeError> {
    let code = plain(code);
    let code = without_inline_marks(&code);
    if is_plain(code) {
        return Ok(code.to_owned());
    }
    let mut cleaner = Cleaner::new(code);
    while cleaner.at < code.len() {
        cleaner.line().map_err(|(offset, message)| syntax_error(code, offset as u32, &message))?;
    }
    Ok(cleaner.finish())
}

/// Without a byte-order mark, and with `\n` for every line end.
pub(in crate::analysis) fn plain(code: &str) -> Cow<'_, str> {
    let code = code.strip_prefix('\u{feff}').unwrap_or(code);
    match code.contains('\r') {
        true => code.replace("\r\n", "\n").replace('\r', "\n").into(),
        false => code.into(),
    }
}

/// Whether there is surely nothing to remove, as with nearly all code.
fn is_plain(code: &str) -> bool {
    let first = code.lines().find(|line| is_code(line)).unwrap_or_default();
    !first.starts_with([' ', '\t', '~'])
        && !code.contains("```")
        && !code.lines().any(|line| line.trim_start().starts_with(['%', '!']))
}

fn is_code(line: &str) -> bool {
    !matches!(line.trim_ascii_start().as_bytes(), [] | [b'#', ..])
}

/// One line between backticks, perhaps after the language's name.
fn without_inline_marks(code: &str) -> &str {
    let line = code.trim();
    if !line.starts_with('`') || !line.ends_with('`') || code.trim_end().contains('\n') {
        return code;
    }
    let inner = line.trim_matches('`');
    inner.strip_prefix("python ").unwrap_or(inner)
}

/// Where the text has no clear reading, and what to send instead.
type Objection = (usize, Cow<'static, str>);

#[derive(Clone, Copy, PartialEq)]
enum Fence {
    NotSeen,
    Open,
    Closed,
}

struct Cleaner<'a> {
    code: &'a str,
    at: usize,
    /// The text so far, without fences and magics.
    kept: String,
    /// Three of the character that fences are made of.
    marks: &'static str,
    fence: Fence,
    /// The language of the open block, and of the first that held code.
    language: &'a str,
    first_language: Option<&'a str>,
    /// Where the first statement starts.
    first_statement: Option<usize>,
    /// The last statement ends with a colon, so a block must follow.
    awaits_block: bool,
    /// The first statement's indent, as long as every later one starts with it too.
    margin: &'a str,
    /// The strings in `kept` that span lines.
    long_strings: Vec<Range<usize>>,
}

impl<'a> Cleaner<'a> {
    fn new(code: &'a str) -> Self {
        // Unlike backticks, `~~~x` is Python too.
        let text = code.trim();
        let has_tildes = text.starts_with("~~~") && text.ends_with("~~~");
        Self {
            code,
            at: 0,
            kept: String::with_capacity(code.len()),
            marks: if has_tildes { "~~~" } else { "```" },
            fence: Fence::NotSeen,
            language: "",
            first_language: None,
            first_statement: None,
            awaits_block: false,
            margin: "",
            long_strings: Vec::new(),
        }
    }

    /// Deals with the next line, and with those that continue it.
    fn line(&mut self) -> Result<(), Objection> {
        let rest = &self.code[self.at..];
        let line = rest.split_inclusive('\n').next().unwrap_or(rest);
        let text = line.trim_ascii();
        let indent = &line[..line.len() - line.trim_start_matches([' ', '\t']).len()];
        let start = self.at + indent.len();
        if text.starts_with(self.marks) {
            self.fence(text.trim_start_matches(&self.marks[..1]).trim())?;
        } else if !is_code(line) {
            self.kept.push_str(line.trim_end_matches('\n'));
        } else if self.fence == Fence::Closed {
            return Err((start, OUTSIDE.into()));
        } else if text.starts_with(['%', '!']) {
            if let Some(objection) = notebook::objection(text) {
                return Err((start, objection.into()));
            }
            if std::mem::take(&mut self.awaits_block) {
                self.kept.extend([indent, "pass"]);
            }
        } else {
            return self.statement(indent);
        }
        self.kept.push_str(if line.ends_with('\n') { "\n" } else { "" });
        self.at += line.len();
        Ok(())
    }

    fn fence(&mut self, label: &'a str) -> Result<(), Objection> {
        self.fence = match (self.fence, self.first_statement) {
            (Fence::NotSeen, Some(before)) if !label.is_empty() => {
                return Err((before, OUTSIDE.into()));
            }
            (Fence::NotSeen | Fence::Open, Some(_)) if label.is_empty() => Fence::Closed,
            // An opening that is repeated keeps its language.
            (Fence::Open, None) if label.is_empty() => Fence::Open,
            _ => {
                let is_python = ["py", "ipy"].iter().any(|it| label.to_lowercase().starts_with(it));
                self.language = if is_python { "python" } else { label };
                Fence::Open
            }
        };
        Ok(())
    }

    fn statement(&mut self, indent: &'a str) -> Result<(), Objection> {
        // Beside a block of Python, another may well be its output.
        if *self.first_language.get_or_insert(self.language) != self.language {
            return Err((self.at + indent.len(), MIXED.into()));
        }
        if self.first_statement.is_none() {
            (self.first_statement, self.margin) = (Some(self.at + indent.len()), indent);
        } else if !indent.starts_with(self.margin) {
            self.margin = "";
        }
        let rest = &self.code[self.at..];
        let (mut open, mut end) = (0_usize, rest.len());
        for scan::Token { kind, range } in scan::tokens(rest) {
            let text = &rest[range.clone()];
            match kind {
                Kind::Newline if open == 0 => end = range.end,
                // A closing fence may follow the code on its line, or an unclosed bracket.
                Kind::Sign if rest[range.start..].starts_with("```") => end = range.start,
                Kind::Open => open += 1,
                Kind::Close => open = open.saturating_sub(1),
                Kind::Text if !self.margin.is_empty() && text.contains('\n') => {
                    self.long_strings
                        .push(self.kept.len() + range.start..self.kept.len() + range.end);
                }
                _ => {}
            }
            if end <= range.end && matches!(kind, Kind::Newline | Kind::Sign) {
                break;
            }
            if kind != Kind::Comment {
                self.awaits_block = text == ":";
            }
        }
        self.kept.push_str(&rest[..end]);
        self.at += end;
        Ok(())
    }

    /// Removes the margin. It is part of the strings unless all their lines have it as well.
    fn finish(self) -> String {
        let Self { kept, margin, long_strings, .. } = self;
        if margin.is_empty() {
            return kept;
        }
        let lines = || {
            kept.split_inclusive('\n').scan(0, |at, line| {
                let start = std::mem::replace(at, *at + line.len());
                let next = long_strings.get(long_strings.partition_point(|it| it.end < start));
                Some((line, next.is_some_and(|string| string.start < start)))
            })
        };
        let has_margin = |line: &str| line.starts_with(margin) || line.trim_ascii().is_empty();
        let strings_have_it = lines().all(|(line, in_string)| !in_string || has_margin(line));
        let dedented = lines().map(|(line, in_string)| match line.strip_prefix(margin) {
            Some(rest) if !in_string || strings_have_it => rest,
            _ => line,
        });
        dedented.collect()
    }
}
