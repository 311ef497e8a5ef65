//! Payment card numbers: 13 to 19 digits that begin as a network's do, and pass Luhn's check.

use std::ops::Range;

use crate::edit::{Edit, Kind};

const FEWEST_DIGITS: usize = 13;
const MOST_DIGITS: usize = 19;
/// In a number that is written in groups, each but the last has at least this many digits.
const GROUP: usize = 4;
/// A word processor or a web page puts the others in place of the first two.
const SEPARATORS: [char; 8] =
    [' ', '-', '\u{a0}', '\u{2009}', '\u{202f}', '\u{2010}', '\u{2011}', '\u{2013}'];

/// Adds an edit for each. They may overlap, since a number can seem to start a group early.
pub fn find(text: &str, edits: &mut Vec<Edit>) {
    let bytes = text.as_bytes();
    // Looking at every fourth byte misses no group.
    let mut at = GROUP - 1;
    while at + FEWEST_DIGITS - GROUP < bytes.len() {
        // Fuel is counted at every branch, so several of those bytes share one.
        if let Some(block) = bytes[at..].first_chunk::<{ 4 * GROUP }>()
            && !block.iter().step_by(GROUP).fold(false, |any, byte| any | byte.is_ascii_digit())
        {
            at += block.len();
            continue;
        }
        if bytes[at].is_ascii_digit() {
            let start = at - bytes[..at].iter().rev().take_while(|it| it.is_ascii_digit()).count();
            at += digits(&bytes[at..]);
            if (GROUP..=MOST_DIGITS).contains(&(at - start))
                && let Some(end) = longest_from(text, start)
                && !is_fraction(bytes, start..end, at)
                && !is_in_identifier(bytes, start..end)
            {
                edits.push(Edit::hide(start..end, Kind::Card));
            }
        }
        at += GROUP;
    }
}

fn digits(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// The end of the longest card number that begins with the group at `start`.
fn longest_from(text: &str, start: usize) -> Option<usize> {
    let bytes = text.as_bytes();
    let fewest = match bytes[start..] {
        [b'4'..=b'6', ..] => FEWEST_DIGITS,
        [b'3', ..] => 14,
        [b'2', b'2'..=b'7', ..] | [b'8', b'1' | b'2', ..] => 16,
        _ => return None,
    };
    let (mut number, mut count, mut at, mut end) = ([0; MOST_DIGITS], 0, start, None);
    loop {
        let group = digits(&bytes[at..]);
        if group == 0 || count + group > MOST_DIGITS {
            return end;
        }
        number[count..count + group].copy_from_slice(&bytes[at..at + group]);
        (count, at) = (count + group, at + group);
        if count >= fewest && passes_luhn(&number[..count]) {
            end = Some(at);
        }
        // Up to three, for columns of text and for " - ".
        let gap = text[at..].chars().take(3).take_while(|next| SEPARATORS.contains(next));
        match gap.map(char::len_utf8).sum() {
            gap @ 1usize.. if group >= GROUP => at += gap,
            _ => return end,
        }
    }
}

fn passes_luhn(number: &[u8]) -> bool {
    let worth = |(place, digit): (usize, &u8)| {
        let product = u32::from(digit - b'0') << (place % 2);
        product / 10 + product % 10
    };
    number.iter().rev().enumerate().map(worth).sum::<u32>() % 10 == 0
}

/// Floats have about 16 decimals, so one in twenty would pass for a card number.
fn is_fraction(bytes: &[u8], number: Range<usize>, first_group_end: usize) -> bool {
    let is_alone = number.end == first_group_end || first_group_end - number.start > GROUP;
    is_alone && matches!(bytes[..number.start], [.., b'0'..=b'9', b'.'])
}

/// Whether the digits are a chance run within a UUID or a hexadecimal digest.
fn is_in_identifier(bytes: &[u8], number: Range<usize>) -> bool {
    let word = |dashes: bool| {
        let is_part = |byte: &&u8| byte.is_ascii_hexdigit() || (dashes && **byte == b'-');
        let before = bytes[..number.start].iter().rev().take(128).take_while(is_part).count();
        let after = bytes[number.end..].iter().take(128).take_while(is_part).count();
        &bytes[number.start - before..number.end + after]
    };
    let (digest, uuid) = (word(false), word(true));
    let is_digest = [32, 40, 64, 128].contains(&digest.len())
        && digest.iter().all(u8::is_ascii_hexdigit)
        && digest.iter().any(u8::is_ascii_alphabetic);
    is_digest || uuid.split(|byte| *byte == b'-').map(<[u8]>::len).eq([8, 4, 4, 4, 12])
}
