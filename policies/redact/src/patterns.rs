//! Finds the matches of many patterns in one pass. Each pattern matches as if it were the only one,
//! so a short match of one never leaves the rest of another's in sight.

use serde::{Deserialize, Serialize};

use crate::edit::{Edit, Kind};
use crate::pattern::{Attempts, Pattern};

/// Patterns take turns in this many groups, one for each bit of a byte.
const GROUPS: usize = 8;
/// How many bytes of text decide whether a group's patterns are tried at a place.
const WINDOW: usize = 8;
/// Fuel is counted at every branch, so this many bytes are passed over with one.
const BLOCK: usize = 16;

#[derive(Default, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
pub struct Patterns {
    all: Vec<Pattern>,
    /// For each byte: bit `8 * n + g` is set if no match of group `g` can have it at place `n`.
    barred: Vec<u64>,
    /// The same bits, set for the places that a match need not reach.
    optional: u64,
    /// No match is shorter.
    shortest: usize,
}

impl Patterns {
    pub fn add(&mut self, pattern: Pattern) {
        let opening = pattern.opening(WINDOW);
        self.barred.resize(256, u64::MAX);
        for place in 0..WINDOW {
            let bit = 1 << (GROUPS * place + self.all.len() % GROUPS);
            self.optional |= if place < opening.len() { 0 } else { bit };
            for (byte, barred) in self.barred.iter_mut().enumerate() {
                *barred &= !if opening.get(place).is_none_or(|it| it[byte]) { bit } else { 0 };
            }
        }
        let others = if self.all.is_empty() { WINDOW } else { self.shortest };
        self.shortest = opening.len().min(others);
        self.all.push(pattern);
    }

    pub fn bytes(&self) -> usize {
        self.all.iter().map(|pattern| pattern.stored.len()).sum()
    }

    /// What [`Self::find`] works in.
    pub fn attempts(&self) -> Vec<Attempts> {
        vec![Attempts::default(); self.all.len()]
    }

    /// Adds an edit for each match. Those of different patterns may overlap.
    pub fn find(&self, text: &str, attempts: &mut [Attempts], edits: &mut Vec<Edit>) {
        let Ok(barred) = <&[u64; 256]>::try_from(&self.barred[..]) else { return };
        if text.len() < self.shortest {
            return;
        }
        let mut has_tried = false;
        let mut try_at = |start: usize, groups: u8| {
            if !std::mem::replace(&mut has_tried, true) {
                attempts.iter_mut().for_each(Attempts::reset);
            }
            self.try_at(text, start, groups, attempts, edits);
        };
        let (mut dead, mut at) = (u64::MAX, 0);
        while at < text.len() {
            (dead, at) = skip_blocks(text.as_bytes(), barred, dead, at);
            for byte in text.as_bytes()[at..].iter().take(BLOCK) {
                (dead, at) = (step(dead, barred[usize::from(*byte)]), at + 1);
                if whole(dead) != 0 {
                    try_at(at - WINDOW, whole(dead));
                }
            }
        }
        for at in text.len()..text.len() + WINDOW - self.shortest {
            dead = step(dead, !self.optional);
            if whole(dead) != 0 {
                try_at(at + 1 - WINDOW, whole(dead));
            }
        }
    }

    #[inline(never)]
    fn try_at(
        &self,
        text: &str,
        start: usize,
        mut groups: u8,
        attempts: &mut [Attempts],
        edits: &mut Vec<Edit>,
    ) {
        while groups != 0 {
            for index in (groups.trailing_zeros() as usize..self.all.len()).step_by(GROUPS) {
                let (pattern, attempts) = (&self.all[index], &mut attempts[index]);
                if start >= attempts.done
                    && let Some(end) = pattern.match_at(text.as_bytes(), start, attempts)
                {
                    attempts.done = end;
                    let kind = if pattern.is_credential { Kind::Credential } else { Kind::Pattern };
                    edits.push(Edit::hide(start + pattern.kept[0]..end - pattern.kept[1], kind));
                }
            }
            groups &= groups - 1;
        }
    }
}

/// The shift-or method: byte `n` of `dead` has the groups that do not fit the last `n + 1` bytes.
fn step(dead: u64, barred: u64) -> u64 {
    dead << GROUPS | barred
}

/// The groups that fit a whole window.
fn whole(dead: u64) -> u8 {
    (!dead >> (GROUPS * (WINDOW - 1))) as u8
}

/// Steps on to the start of the first block in which a window fits, or of an incomplete one.
#[inline(never)]
fn skip_blocks(text: &[u8], barred: &[u64; 256], mut dead: u64, mut at: usize) -> (u64, usize) {
    for block in text[at..].as_chunks::<BLOCK>().0 {
        let (mut next, mut always) = (dead, u64::MAX);
        for byte in block {
            next = step(next, barred[usize::from(*byte)]);
            always &= next;
        }
        if whole(always) != 0 {
            break;
        }
        (dead, at) = (next, at + BLOCK);
    }
    (dead, at)
}
