//! Backslash escapes, as JSON and Python's `repr` write them.

use memchr::memchr;

use crate::edit::Edit;

/// An escape: where it starts, its length, and what it stands for.
type Escape = (usize, usize, char);

/// The text with one layer of escapes resolved; `None` if it has none.
pub fn resolve(text: &str) -> Option<String> {
    let mut next = Some(find(text, 0)?);
    let (mut plain, mut done) = (String::with_capacity(text.len()), 0);
    while let Some((at, length, character)) = next {
        plain.push_str(&text[done..at]);
        plain.push(character);
        done = at + length;
        next = find(text, done);
    }
    Some(plain + &text[done..])
}

/// Moves edits, which are in order, from the resolved text to their places in `text`.
pub fn place(text: &str, edits: &mut [Edit]) {
    if edits.is_empty() {
        return;
    }
    // How much longer `text` is, up to the next escape.
    let (mut next, mut extra) = (find(text, 0), 0);
    for offset in edits.iter_mut().flat_map(|edit| [&mut edit.range.start, &mut edit.range.end]) {
        while let Some((at, length, character)) = next.filter(|(at, ..)| *at < *offset + extra) {
            extra += length - character.len_utf8();
            next = find(text, at + length);
        }
        *offset += extra;
    }
}

fn find(text: &str, mut from: usize) -> Option<Escape> {
    let bytes = text.as_bytes();
    loop {
        let at = from + memchr(b'\\', &bytes[from..])?;
        match read(&bytes[at..]) {
            Some((length, character)) => return Some((at, length, character)),
            None => from = at + 1,
        }
    }
}

/// The length and meaning of the escape with which `bytes` begins.
fn read(bytes: &[u8]) -> Option<(usize, char)> {
    let number = |from: usize, digits: usize| {
        let add = |sum: u32, digit: &u8| Some(sum << 4 | char::from(*digit).to_digit(16)?);
        bytes.get(from..from + digits)?.iter().try_fold(0, add)
    };
    let (length, code) = match *bytes.get(1)? {
        same @ (b'"' | b'\'' | b'\\' | b'/') => (2, same.into()),
        b'b' => (2, 8),
        b't' => (2, 9),
        b'n' => (2, 10),
        b'f' => (2, 12),
        b'r' => (2, 13),
        b'x' => (4, number(2, 2)?),
        b'U' => (10, number(2, 8)?),
        b'u' => match (number(2, 4)?, bytes[6..].starts_with(b"\\u").then(|| number(8, 4))) {
            (high @ 0xD800..0xDC00, Some(Some(low @ 0xDC00..0xE000))) => {
                (12, 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00))
            }
            (code, _) => (6, code),
        },
        _ => return None,
    };
    Some((length, char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)))
}
