//! Arguments read in place, through an index of eight bytes for each key and value. A tree would
//! take up to forty times the size of the text.

use std::any::Any;
use std::borrow::Cow;

use serde_json::Number;

use super::meter::Meter;
use crate::json::{Json, Kind, MAX_DEPTH, Token, tokens};

pub struct Document<'a> {
    text: &'a str,
    entries: Vec<Entry>,
    pub meter: Meter,
    /// The steps for each byte of a key, which the schema may match against patterns.
    pub key_steps: u64,
    /// State for our own keywords, to which the validator hands nothing but a value.
    pub notes: Option<Box<dyn Any>>,
}

/// A key or a value, in the order of the text.
#[derive(Clone, Copy)]
struct Entry {
    start: u32,
    /// Where a scalar's text ends. For a container, the entry after all that it holds.
    end: u32,
}

impl<'a> Document<'a> {
    /// None if the text nests too deeply, or is too long to index.
    pub fn new(json: &'a Json, meter: Meter, key_steps: u64) -> Option<Self> {
        let text = json.as_str();
        u32::try_from(text.len()).ok()?;
        let entry = |start: usize, end: usize| Entry { start: start as u32, end: end as u32 };
        // The scanner passes over `true`, `false` and `null`. None holds another's first letter.
        let words = |from: usize, to: usize| {
            let starts = (from..to).filter(|at| matches!(text.as_bytes()[*at], b't' | b'f' | b'n'));
            starts.map(move |at| entry(at, at + 1))
        };
        // Enough for any text, so that growing never copies. Pages that stay unused cost nothing.
        let mut entries = Vec::with_capacity(text.len() / 2 + 1);
        let (mut open, mut read) = (Vec::new(), 0);
        for token in tokens(text) {
            entries.extend(words(read, token.start));
            read = token.range().end;
            match token.kind {
                Kind::Open if open.len() == MAX_DEPTH => return None,
                Kind::Open => open.push(entries.len()),
                Kind::Close => {
                    entries[open.pop()?].end = entries.len() as u32;
                    continue;
                }
                Kind::Key | Kind::Text | Kind::Number => {}
            }
            entries.push(entry(token.start, read));
        }
        entries.extend(words(read, text.len()));
        Some(Self { text, entries, meter, key_steps, notes: None })
    }

    pub fn root(&self) -> Place<'_> {
        Place { document: self, index: 0 }
    }
}

/// One key or value. Every look at it is metered, and once the meter is spent every value seems to
/// be null and every container empty, which brings any walk to a quick end.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub document: &'a Document<'a>,
    pub index: u32,
}

impl<'a> Place<'a> {
    fn entry(self) -> Entry {
        self.document.entries[self.index as usize]
    }

    fn first_byte(self) -> u8 {
        self.document.text.as_bytes()[self.entry().start as usize]
    }

    /// The first byte, which tells the type.
    pub fn look(self) -> u8 {
        if self.document.meter.spend(1) { self.first_byte() } else { b'n' }
    }

    pub fn is_container(self) -> bool {
        matches!(self.first_byte(), b'{' | b'[')
    }

    /// The entry after this value and all that it holds.
    fn after(self) -> u32 {
        if self.is_container() { self.entry().end } else { self.index + 1 }
    }

    /// How many keys and values it holds, at any depth.
    pub fn descendants(self) -> u32 {
        self.after() - self.index - 1
    }

    /// The length of its text, with the punctuation that follows.
    pub fn bytes(self) -> usize {
        let next = self.document.entries.get(self.after() as usize);
        next.map_or(self.document.text.len(), |next| next.start as usize)
            - self.entry().start as usize
    }

    /// An array's items, or an object's keys and values in turn.
    pub fn children(self) -> Children<'a> {
        Children { next: Self { index: self.index + 1, ..self }, end: self.after() }
    }

    fn raw(self) -> &'a str {
        &self.document.text[self.entry().start as usize..self.entry().end as usize]
    }

    /// The value of a string or a key.
    pub fn text(self) -> Cow<'a, str> {
        let raw = self.raw();
        match self.document.meter.spend(1 + raw.len() as u64 / 8) {
            true => Token { kind: Kind::Text, raw, start: 0 }.text(),
            false => "".into(),
        }
    }

    /// A large integer is read as a float, and one too large even for that as the largest float.
    /// The tool still gets the exact text.
    pub fn number(self) -> Number {
        let raw = self.raw();
        self.document.meter.spend(2 + raw.len() as u64 / 4);
        raw.parse().unwrap_or_else(|_| {
            let largest = if raw.starts_with('-') { f64::MIN } else { f64::MAX };
            Number::from_f64(largest).expect("it is finite")
        })
    }
}

pub struct Children<'a> {
    next: Place<'a>,
    end: u32,
}

impl<'a> Children<'a> {
    /// The next key and its value.
    pub fn member(&mut self) -> Option<(Place<'a>, Place<'a>)> {
        self.next().zip(self.next())
    }
}

impl<'a> Iterator for Children<'a> {
    type Item = Place<'a>;

    fn next(&mut self) -> Option<Place<'a>> {
        let child = self.next;
        (child.index < self.end && child.document.meter.spend(1)).then(|| {
            self.next.index = child.after();
            child
        })
    }
}
