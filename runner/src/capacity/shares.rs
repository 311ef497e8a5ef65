//! One rule for dividing anything among callers.

use std::sync::Arc;

use rustc_hash::FxHashMap;

/// A caller may hold this many times what it leaves free. Alone it gets three quarters, and
/// however many others there are, a newcomer finds some.
const GREED: usize = 3;

/// Who wants some.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Claimant {
    /// Without one it is the program that owns the runner, which may take all.
    caller: Option<Arc<str>>,
    caps: Option<Caps>,
}

/// The most that all claimants with this name may hold together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Caps {
    pub name: Arc<str>,
    pub places: usize,
    pub turns: usize,
    pub sessions: usize,
    pub bytes: usize,
}

impl Claimant {
    pub fn new(caller: Option<&str>) -> Self {
        Self { caller: caller.map(Into::into), caps: None }
    }

    pub fn capped(self, caps: Option<Caps>) -> Self {
        Self { caps, ..self }
    }

    pub fn caller(&self) -> Option<&str> {
        self.caller.as_deref()
    }
}

/// How much of one thing each caller holds.
pub struct Shares {
    cap: fn(&Caps) -> usize,
    used: usize,
    by_caller: Tally,
    by_caps: Tally,
}

#[derive(Default)]
struct Tally(FxHashMap<Arc<str>, usize>);

impl Shares {
    /// `cap` picks the cap on this thing.
    pub fn new(cap: fn(&Caps) -> usize) -> Self {
        Self { cap, used: 0, by_caller: Tally::default(), by_caps: Tally::default() }
    }

    /// Whether `who` may have `wanted` more of `total`.
    pub fn admits(&self, who: &Claimant, wanted: usize, total: usize) -> bool {
        let Some(left) = total.checked_sub(self.used + wanted) else { return false };
        let within = |caps: &Caps| self.by_caps.of(Some(&caps.name)) + wanted <= (self.cap)(caps);
        (who.caller.is_none() || self.held_by(who) + wanted <= GREED * (left + 1))
            && who.caps.as_ref().is_none_or(within)
    }

    pub fn add(&mut self, who: &Claimant, amount: usize) {
        self.change(who, |held| held + amount);
    }

    pub fn remove(&mut self, who: &Claimant, amount: usize) {
        self.change(who, |held| held - amount);
    }

    pub fn used(&self) -> usize {
        self.used
    }

    pub fn held_by(&self, who: &Claimant) -> usize {
        self.by_caller.of(who.caller.as_ref())
    }

    fn change(&mut self, who: &Claimant, change: impl Fn(usize) -> usize) {
        self.used = change(self.used);
        self.by_caller.change(who.caller.as_ref(), &change);
        self.by_caps.change(who.caps.as_ref().map(|caps| &caps.name), &change);
    }
}

/// For a thing that has no cap.
impl Default for Shares {
    fn default() -> Self {
        Self::new(|_| usize::MAX)
    }
}

impl Tally {
    fn of(&self, name: Option<&Arc<str>>) -> usize {
        name.and_then(|name| self.0.get(name)).copied().unwrap_or(0)
    }

    fn change(&mut self, name: Option<&Arc<str>>, change: impl Fn(usize) -> usize) {
        let Some(name) = name else { return };
        match change(self.of(Some(name))) {
            0 => self.0.remove(name),
            held => self.0.insert(name.clone(), held),
        };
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
    fn callers_under_one_cap_share_it() {
        let caps = Caps { name: "team".into(), places: 0, turns: 2, sessions: 0, bytes: 0 };
        let mut shares = Shares::new(|caps| caps.turns);
        let [a, b] = [Some("a"), None].map(|it| Claimant::new(it).capped(Some(caps.clone())));
        shares.add(&a, 1);
        assert!(shares.admits(&b, 1, 64) && !shares.admits(&b, 2, 64));
        assert!(shares.admits(&Claimant::new(Some("a")), 9, 64));
    }

    #[test]
    fn a_caller_can_have_the_only_one() {
        assert_eq!(take_all(&mut Shares::default(), Some("a"), 1), 1);
    }
}
