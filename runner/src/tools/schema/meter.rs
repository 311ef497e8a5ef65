//! Counts the work and the memory of one check, so that it can be stopped.

use std::cell::Cell;

const BASE_STEPS: u64 = 20_000_000;
const STEPS_PER_BYTE: u64 = 20;
/// About 50 microseconds.
const QUICK_STEPS: u64 = 3000;
const LITERAL_STEPS: u64 = 10_000;

/// What is left of a check's allowance. Once either part is spent, it stays so.
pub struct Meter {
    steps: Cell<u64>,
    bytes: Cell<usize>,
}

impl Meter {
    /// The allowance for arguments of `length` bytes. A step is about one look at a value.
    pub fn for_length(length: usize) -> Self {
        let steps = BASE_STEPS + STEPS_PER_BYTE * length as u64;
        Self { steps: steps.into(), bytes: Self::bytes_for(length).into() }
    }

    /// An allowance so small that spending it delays nobody.
    pub fn quick() -> Self {
        Self { steps: QUICK_STEPS.into(), bytes: Self::bytes_for(0).into() }
    }

    /// For a literal of `length` bytes in the code, which may hold very many.
    pub fn for_literal(length: usize) -> Self {
        let steps = LITERAL_STEPS + STEPS_PER_BYTE * length as u64;
        Self { steps: steps.into(), bytes: Self::bytes_for(length).into() }
    }

    /// The memory for remembered results and for errors.
    pub fn bytes_for(length: usize) -> usize {
        length.saturating_mul(512).saturating_add(256 << 10).min(28 << 20)
    }

    /// Returns whether the work may be done.
    pub fn spend(&self, steps: u64) -> bool {
        self.steps.set(self.steps.get().saturating_sub(steps));
        !self.is_spent()
    }

    pub fn hold(&self, bytes: usize) {
        match self.bytes.get().checked_sub(bytes) {
            Some(left) => self.bytes.set(left),
            None => self.stop(),
        }
    }

    /// Does work that has freed all its memory when it returns.
    pub fn briefly<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = self.bytes.get();
        let done = work();
        self.bytes.set(before);
        done
    }

    pub fn stop(&self) {
        self.steps.set(0);
    }

    pub fn is_spent(&self) -> bool {
        self.steps.get() == 0
    }

    pub fn steps_left(&self) -> u64 {
        self.steps.get()
    }
}
