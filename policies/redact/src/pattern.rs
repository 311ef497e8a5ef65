//! One regular expression, compiled when the policy loads into a table that matches at a given place.
//!
//! A table that also searched would have to follow every overlapping attempt at once, which for a
//! pattern as plain as `key[a-z]{40}` takes millions of states.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::util::primitives::StateID;
use regex_automata::util::start;
use regex_automata::{Anchored, nfa::thompson};
use serde::{Deserialize, Serialize};

use crate::edit::Kind;

const MAX_BYTES: usize = 1 << 20;
/// An attempt notes its state at every place that is a multiple of this.
const STRIDE: usize = 16;

type Table = dense::DFA<&'static [u32]>;

#[derive(Serialize, Deserialize)]
pub struct Pattern {
    pub is_credential: bool,
    /// How many bytes at the start and at the end of a match stay in sight.
    pub kept: [usize; 2],
    /// The table, [packed](pack). Every instance gets a copy, and few use it.
    #[serde(serialize_with = "as_bytes")]
    pub stored: &'static [u8],
    /// Read only once some text looks as if it could match.
    #[serde(skip)]
    table: OnceCell<Table>,
}

fn as_bytes<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// How far the attempts to match one pattern in one text have got.
#[derive(Clone, Default)]
pub struct Attempts {
    /// The end of the last match.
    pub done: usize,
    /// The state in which an attempt passed each stride. One that arrives in the same state would
    /// fail as that did, so `\w+@` does not read a long word again from each of its letters.
    passed: Vec<StateID>,
}

impl Attempts {
    pub fn reset(&mut self) {
        self.done = 0;
        self.passed.clear();
    }
}

impl Pattern {
    pub fn compile(source: &str, kind: Kind, kept: [usize; 2]) -> Result<Self, String> {
        regex_syntax::parse(source).map_err(locate)?;
        let parsed = regex_syntax::parse(&with_ascii_classes(source)).map_err(locate)?;
        if parsed.properties().minimum_len() == Some(0) {
            return Err("it matches empty text".into());
        }
        let too_large = |cause: String| format!("it is too complex ({cause})");
        let limit = Some(MAX_BYTES);
        let plain = thompson::Config::new().which_captures(thompson::WhichCaptures::None);
        let automaton = thompson::Compiler::new()
            .configure(plain.nfa_size_limit(limit))
            .build_from_hir(&parsed)
            .map_err(|error| too_large(error.to_string()))?;
        let anchored = dense::Config::new().start_kind(StartKind::Anchored).accelerate(false);
        let table = dense::Builder::new()
            .configure(anchored.dfa_size_limit(limit).determinize_size_limit(limit))
            .build_from_nfa(&automaton)
            .map_err(|error| too_large(error.to_string()))?;
        let (bytes, padding) = table.to_bytes_little_endian();
        let (is_credential, stored) = (kind == Kind::Credential, pack(&bytes[padding..]).leak());
        Ok(Self { is_credential, kept, stored, table: OnceCell::new() })
    }

    fn table(&self) -> &Table {
        let read = || dense::DFA::from_bytes(unpack(self.stored)).expect("this policy made it").0;
        self.table.get_or_init(read)
    }

    fn start(&self, before: Option<u8>) -> StateID {
        let place = start::Config::new().anchored(Anchored::Yes).look_behind(before);
        self.table().start_state(&place).expect("it is anchored, and quits on no byte")
    }

    /// The bytes that a match can have at each of its first places, up to the shortest match's end.
    pub fn opening(&self, most: usize) -> Vec<[bool; 256]> {
        let table = self.table();
        let befores = (0..=255).map(Some).chain([None]);
        let mut states: BTreeSet<_> = befores.map(|before| self.start(before)).collect();
        let mut opening = Vec::new();
        while opening.len() < most {
            let mut possible = [false; 256];
            for state in std::mem::take(&mut states) {
                for byte in 0..=255 {
                    // A match shows one step after its end.
                    let next = table.next_state(state, byte);
                    if [next, table.next_eoi_state(state)]
                        .iter()
                        .any(|it| table.is_match_state(*it))
                    {
                        return opening;
                    }
                    if !table.is_dead_state(next) {
                        possible[usize::from(byte)] = true;
                        states.insert(next);
                    }
                }
            }
            opening.push(possible);
        }
        opening
    }

    /// The end of the match that starts at `start`, if one does.
    pub fn match_at(&self, text: &[u8], start: usize, attempts: &mut Attempts) -> Option<usize> {
        let (table, mut end) = (self.table(), None);
        let mut state = self.start(text[..start].last().copied());
        for (at, byte) in (start..).zip(&text[start..]) {
            state = table.next_state(state, *byte);
            if table.is_special_state(state) {
                if table.is_dead_state(state) {
                    return end;
                } else if table.is_match_state(state) {
                    end = Some(at);
                }
            } else if at % STRIDE == 0 && at - start >= STRIDE / 2 {
                let passed = &mut attempts.passed;
                passed.resize(passed.len().max(at / STRIDE + 1), StateID::ZERO);
                if std::mem::replace(&mut passed[at / STRIDE], state) == state {
                    return end;
                }
            }
        }
        if table.is_match_state(table.next_eoi_state(state)) { Some(text.len()) } else { end }
    }
}

/// A table's words as runs of equal ones, which most of it is.
fn pack(table: &[u8]) -> Vec<u8> {
    let runs = table.as_chunks::<4>().0.chunk_by(PartialEq::eq);
    let runs: Vec<_> = runs.map(|run| (run.len(), u32::from_le_bytes(run[0]))).collect();
    postcard::to_allocvec(&runs).expect("numbers can be written")
}

/// The table again, aligned for its words.
fn unpack(packed: &[u8]) -> &'static [u8] {
    let runs: Vec<(usize, u32)> = postcard::from_bytes(packed).expect("this policy made it");
    let words: usize = runs.iter().map(|(count, _)| count).sum();
    let room = vec![0; 4 * words + 3].leak();
    let skipped = room.as_ptr().addr().wrapping_neg() % 4;
    let table = &mut room[skipped..][..4 * words];
    let mut rest = table.as_chunks_mut::<4>().0;
    for (count, word) in runs {
        rest.split_off_mut(..count).expect("it was counted").fill(word.to_le_bytes());
    }
    table
}

fn locate(error: regex_syntax::Error) -> String {
    let (span, cause) = match &error {
        regex_syntax::Error::Parse(error) => (error.span(), error.kind().to_string()),
        regex_syntax::Error::Translate(error) => (error.span(), error.kind().to_string()),
        _ => return "it is not a regular expression".into(),
    };
    format!("column {}: {cause}", span.start.column)
}

/// Makes `\d`, `\s`, `\w` and `\b` ASCII. A Unicode `\w` takes 150 KB of table each time it repeats.
fn with_ascii_classes(source: &str) -> String {
    let (mut rewritten, mut rest) = (String::new(), source.chars());
    while let Some(character) = rest.next() {
        let Some(escaped) = (character == '\\').then(|| rest.next()).flatten() else {
            rewritten.push(character);
            continue;
        };
        let not = if escaped.is_ascii_uppercase() { "^" } else { "" };
        rewritten += &match escaped {
            'd' | 'D' => format!("[[:{not}digit:]]"),
            's' | 'S' => format!("[[:{not}space:]]"),
            'w' | 'W' => format!("[[:{not}word:]]"),
            'b' | 'B' | '<' | '>' => format!(r"(?-u:\{escaped})"),
            _ => format!(r"\{escaped}"),
        };
    }
    rewritten
}
