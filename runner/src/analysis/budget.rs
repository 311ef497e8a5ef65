//! How much one analysis may cost.
//!
//! The parser's cost follows from the number of tokens, which is limited. Following values has no
//! such bound, so each step of it is paid for from a [`Budget`]. Nothing is ever paid back, and so
//! the budget limits time as well as memory.

use std::cell::Cell;

use super::fact::{Argument, Fact};
use crate::outcome::CodeError;

/// The most source that is analysed.
pub const MAX_SOURCE_BYTES: usize = 4 << 20;
/// The most names, literals, operators, comments and line ends.
pub(super) const MAX_TOKENS: usize = 250_000;

/// The parser's tree and errors, with the flat tree that is made from them.
const BYTES_PER_TOKEN: usize = 260;
/// Copies of the text: cleaned, blanked, and as the values of its strings.
const BYTES_PER_SOURCE_BYTE: usize = 4;
/// Enough for the shortest code to star-import the largest standard modules.
const BASE_BUDGET: usize = 1 << 20;
const BUDGET_PER_SOURCE_BYTE: usize = 1400;
/// A short call can set off all that the session's earlier functions do.
const BUDGET_PER_HISTORY_BYTE: usize = 8;
const MAX_BUDGET: usize = 64_000_000;
/// The source and the budget of an analysis that takes a fraction of a millisecond.
pub(super) const BRIEF_SOURCE_BYTES: usize = 4 << 10;
pub(super) const BRIEF_BUDGET: usize = 256 << 10;
/// What the allocator adds to a small block.
const BLOCK_OVERHEAD: usize = 32;

/// The most memory that it takes to analyse so much source, or to record it in a
/// [`History`](super::History), or to build its tree. In a session, add the history's own
/// `working_bytes`.
pub fn working_bytes(source_bytes: usize) -> usize {
    let source_bytes = source_bytes.min(MAX_SOURCE_BYTES);
    source_bytes * BYTES_PER_SOURCE_BYTE
        + source_bytes.min(MAX_TOKENS) * BYTES_PER_TOKEN
        + allowance(source_bytes, 0)
}

/// The budget for so much source, after a history of that size.
pub(super) fn allowance(source_bytes: usize, history_bytes: usize) -> usize {
    let for_source = source_bytes.saturating_mul(BUDGET_PER_SOURCE_BYTE).min(MAX_BUDGET);
    (BASE_BUDGET + for_source + history_bytes * BUDGET_PER_HISTORY_BYTE).min(MAX_BUDGET)
}

pub(super) fn exceeded(message: impl Into<String>) -> CodeError {
    CodeError::new("LimitExceeded", message.into())
}

/// The bytes that an analysis may still allocate.
pub(super) struct Budget(Cell<usize>);

impl Budget {
    pub(super) fn new(bytes: usize) -> Self {
        Self(Cell::new(bytes))
    }

    pub(super) fn left(&self) -> usize {
        self.0.get()
    }

    /// Returns whether there was enough. Once there was not, the code must be refused.
    pub(super) fn spend(&self, bytes: usize) -> bool {
        self.0.update(|left| left.saturating_sub(bytes));
        !self.is_spent()
    }

    pub(super) fn is_spent(&self) -> bool {
        self.0.get() == 0
    }
}

/// The cost of one item of a collection that doubles as it grows.
pub(super) const fn slot<T>() -> usize {
    2 * size_of::<T>()
}

pub(super) fn text_bytes(text: &str) -> usize {
    text.len() + BLOCK_OVERHEAD
}

pub(super) fn argument_bytes(arguments: &[Argument]) -> usize {
    let texts = arguments.iter().flat_map(|it| it.keyword.iter().chain(&it.literal));
    size_of_val(arguments) + texts.map(|text| text_bytes(text)).sum::<usize>()
}

/// Sorting the facts takes room for them once more.
pub(super) fn fact_bytes(fact: &Fact) -> usize {
    let via: usize = fact.via.iter().map(|alias| slot::<String>() + text_bytes(alias)).sum();
    3 * size_of::<Fact>() + text_bytes(&fact.name) + via + argument_bytes(&fact.arguments)
}
