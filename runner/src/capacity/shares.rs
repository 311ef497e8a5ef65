//! One rule for dividing anything among callers.

use std::sync::Arc;

use rustc_hash::FxHashMap;

/// A caller may hold this many times what it leaves free. Alone it gets three quarters, and
/// however many others there are, a newcomer finds some.
const GREED: usize = 3;

/// Who wants some. Without a name it is the program that owns the runner, which may take all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Claimant(Option<Arc<str>>);

impl Claimant {
    pub fn new(caller: Option<&str>) -> Self {
        Self(caller.map(Into::into))
    }
}

/// How much of one thing each caller holds.
#[derive(Default)]
pub struct Shares {
    used: usize,
    by_caller: FxHashMap<Arc<str>, usize>,
}

impl Shares {
    /// Whether `who` may have `wanted` more of `total`.
    pub fn admits(&self, who: &Claimant, wanted: usize, total: usize) -> bool {
        let Some(left) = total.checked_sub(self.used + wanted) else { return false };
        who.0.is_none() || self.held_by(who) + wanted <= GREED * (left + 1)
    }

    pub fn add(&mut self, who: &Claimant, amount: usize) {
        self.used += amount;
        if let Some(caller) = who.0.as_ref().filter(|_| amount > 0) {
            *self.by_caller.entry(caller.clone()).or_default() += amount;
        }
    }

    pub fn remove(&mut self, who: &Claimant, amount: usize) {
        self.used -= amount;
        if let Some(caller) = &who.0
            && let Some(held) = self.by_caller.get_mut(caller)
        {
            *held -= amount;
            if *held == 0 {
                self.by_caller.remove(caller);
            }
        }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    pub fn held_by(&self, who: &Claimant) -> usize {
        who.0.as_ref().and_then(|caller| self.by_caller.get(caller)).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(shares: &mut Shares, caller: Option<&str>, total: usize) -> usize {
        let who = Claimant::new(caller);
        std::iter::from_fn(|| shares.admits(&who, 1, total).then(|| shares.add(&who, 1))).count()
    }

    #[test]
    fn each_caller_leaves_some_for_the_next_and_the_owner_need_not() {
        let mut shares = Shares::default();
        let taken = [Some("a"), Some("b"), None].map(|caller| take_all(&mut shares, caller, 64));
        assert_eq!(taken, [48, 12, 4]);
    }

    #[test]
    fn a_caller_can_have_the_only_one() {
        assert_eq!(take_all(&mut Shares::default(), Some("a"), 1), 1);
    }
}
