//! Tells code from strings and comments, in text that need not be valid.
//!
//! Ruff's lexer does not say where its tokens stand, and its parser costs too much to ask first.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::analysis) enum Kind {
    /// A name, a keyword or a number's digits. Every character past ASCII counts as a letter.
    Word,
    /// A string's prefix and opening quotes.
    Quote,
    /// What a string holds, between its quotes and fields.
    Text,
    EndQuote,
    /// The end of the line or of the text came first. This is the string's `Quote` once more.
    Unterminated,
    Comment,
    /// A bracket, or the brace of a field in an f-string.
    Open,
    Close,
    /// The end of a line, outside any string's text, that no backslash continues.
    Newline,
    /// Any other character but a space.
    Sign,
}

#[derive(Clone, Debug)]
pub(in crate::analysis) struct Token {
    pub kind: Kind,
    pub range: Range<usize>,
}

#[derive(Clone, Copy)]
struct Quoted {
    /// Where the prefix starts, and where the opening quotes end.
    opening: (u32, u32),
    quotes: u8,
    is_format: bool,
    is_raw: bool,
}

#[derive(Clone, Copy)]
enum Within {
    String(Quoted),
    /// The expression of a field, with so many brackets open.
    Field(Quoted, u32),
    /// What follows a field's colon.
    Format(Quoted),
}

/// Deeper f-strings are read as plain strings. No parser takes them.
const MAX_NESTING: usize = 1000;

pub(in crate::analysis) fn tokens(source: &str) -> impl Iterator<Item = Token> {
    let mut scanner = Scanner { bytes: source.as_bytes(), at: 0, within: Vec::new() };
    std::iter::from_fn(move || match scanner.within.last().copied() {
        Some(Within::String(string)) => Some(scanner.text(string, false)),
        Some(Within::Format(string)) => Some(scanner.text(string, true)),
        _ => scanner.code(),
    })
}

/// `source` with a letter for each byte of its strings and comments.
pub(in crate::analysis) fn blanked(source: &str) -> String {
    let mut bytes = source.as_bytes().to_vec();
    for Token { kind, range } in tokens(source) {
        match kind {
            Kind::Text => bytes[range].fill(b'x'),
            Kind::Comment => bytes[range][1..].fill(b'x'),
            _ => {}
        }
    }
    String::from_utf8(bytes).expect("whole characters were replaced")
}

struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
    within: Vec<Within>,
}

impl<'a> Scanner<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    fn take(&mut self, kind: Kind, length: usize) -> Token {
        self.at += length;
        Token { kind, range: self.at - length..self.at }
    }

    fn code(&mut self) -> Option<Token> {
        loop {
            match self.rest() {
                [b' ' | b'\t' | b'\x0c', ..] => self.at += 1,
                [b'\\', b'\n', ..] => self.at += 2,
                _ => break,
            }
        }
        let rest = self.rest();
        let is_letter = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | 0x80..);
        let word = rest.iter().take_while(is_letter).count();
        if let Some(quote) = self.quote(word) {
            return Some(quote);
        }
        let kind = match (*rest.first()?, self.within.last_mut()) {
            _ if word > 0 => return Some(self.take(Kind::Word, word)),
            (b'#', _) => {
                let length = rest.iter().take_while(|byte| **byte != b'\n').count();
                return Some(self.take(Kind::Comment, length));
            }
            (b'\n', _) => Kind::Newline,
            (b'}', Some(Within::Field(_, 0))) => {
                self.within.pop();
                Kind::Close
            }
            (b':', Some(field @ &mut Within::Field(string, 0))) => {
                *field = Within::Format(string);
                Kind::Sign
            }
            (sign @ (b'(' | b'[' | b'{' | b')' | b']' | b'}'), within) => {
                let opens = matches!(sign, b'(' | b'[' | b'{');
                if let Some(Within::Field(_, open)) = within {
                    *open = open.saturating_add_signed(if opens { 1 } else { -1 });
                }
                if opens { Kind::Open } else { Kind::Close }
            }
            _ => Kind::Sign,
        };
        Some(self.take(kind, 1))
    }

    /// Opens a string, if the next so many bytes are the prefix of one.
    fn quote(&mut self, prefix: usize) -> Option<Token> {
        const PREFIXES: [&str; 12] =
            ["", "r", "u", "b", "f", "t", "br", "rb", "fr", "rf", "tr", "rt"];
        let (letters, rest) = self.rest().split_at(prefix);
        let mark = *rest.first().filter(|mark| matches!(mark, b'"' | b'\''))?;
        let letters = PREFIXES.iter().find(|it| it.as_bytes().eq_ignore_ascii_case(letters))?;
        let quotes = if rest.starts_with(&[mark; 3]) { 3 } else { 1 };
        let token = self.take(Kind::Quote, prefix + usize::from(quotes));
        self.within.push(Within::String(Quoted {
            opening: (token.range.start as u32, token.range.end as u32),
            quotes,
            is_format: letters.contains(['f', 't']) && self.within.len() < MAX_NESTING,
            is_raw: letters.contains('r'),
        }));
        Some(token)
    }

    fn text(&mut self, string: Quoted, in_format: bool) -> Token {
        let opening = string.opening.0 as usize..string.opening.1 as usize;
        let quotes = &self.bytes[opening.end - usize::from(string.quotes)..opening.end];
        let (rest, mut length) = (self.rest(), 0);
        let kind = loop {
            length += match &rest[length..] {
                [] => break Kind::Unterminated,
                [b'\n', ..] if quotes.len() == 1 => break Kind::Unterminated,
                ahead if ahead.starts_with(quotes) => break Kind::EndQuote,
                [b'\\', b'N', b'{', ..] if !string.is_raw => 3,
                [b'\\', b'{' | b'}', ..] => 1,
                [b'\\', _, ..] => 2,
                [b'{', b'{', ..] if !in_format => 2,
                [b'{', ..] if string.is_format => break Kind::Open,
                [b'}', ..] if in_format => break Kind::Close,
                _ => 1,
            };
        };
        if length > 0 {
            return self.take(Kind::Text, length);
        }
        if kind == Kind::Open {
            self.within.push(Within::Field(string, 0));
            return self.take(kind, 1);
        }
        // A string that ends within a format leaves that field unclosed.
        while matches!(self.within.pop(), Some(Within::Format(_))) && kind != Kind::Close {}
        match kind {
            Kind::Unterminated => Token { kind, range: opening },
            Kind::EndQuote => self.take(kind, quotes.len()),
            _ => self.take(kind, 1),
        }
    }
}
