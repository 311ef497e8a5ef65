//! The memory that the runner may spend on requests, output, tool calls and outcomes.
//!
//! Large holds share half of it. When that half is full they wait, and one at a time may go past
//! it, so that one of them always finishes. The rest is there for that one and for small holds,
//! which therefore do not wait for large ones.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;

use super::shares::{Claimant, Shares};

const SMALL_HOLD_BYTES: usize = 1 << 20;
/// What counts as small for work that is over in a moment.
const SMALL_WORK_BYTES: usize = 12 << 20;
/// Holds change in steps of this size, so that most changes take no lock.
const STEP_BYTES: usize = 16 << 10;

/// One runner's memory. Clones share it.
#[derive(Clone)]
pub struct Budget(Arc<Account>);

struct Account {
    total: usize,
    state: Mutex<State>,
    freed: Notify,
}

struct State {
    bytes: Shares,
    is_overdrawn: bool,
}

/// A part of the budget, until it is dropped.
pub struct Hold {
    budget: Budget,
    who: Claimant,
    bytes: usize,
    small_bytes: usize,
    /// This is the one hold that may go past the shared half.
    overdraws: bool,
}

/// A value, with the memory that it and its encoded form take.
pub struct Held<T> {
    pub value: T,
    pub hold: Hold,
}

impl Budget {
    pub fn new(total: usize) -> Self {
        let state = State { bytes: Shares::new(|caps| caps.bytes), is_overdrawn: false };
        Self(Arc::new(Account { total, state: state.into(), freed: Notify::new() }))
    }

    /// An empty hold.
    pub fn hold(&self, who: &Claimant) -> Hold {
        let (budget, who, small_bytes) = (self.clone(), who.clone(), SMALL_HOLD_BYTES);
        Hold { budget, who, bytes: 0, small_bytes, overdraws: false }
    }

    /// Waits for the memory that a piece of computing takes.
    pub async fn for_work(&self, who: &Claimant, bytes: usize) -> Hold {
        let mut hold = self.hold(who);
        hold.small_bytes = SMALL_WORK_BYTES;
        hold.resize(bytes).await;
        hold
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("not poisoned")
    }
}

impl Hold {
    /// Becomes this large if there is room now. Shrinking always succeeds.
    pub fn try_resize(&mut self, bytes: usize) -> bool {
        self.change(bytes, false)
    }

    /// Waits until it is this large. Only work that will end by itself may wait. Safe to cancel.
    pub async fn resize(&mut self, bytes: usize) {
        if self.change(bytes, true) {
            return;
        }
        let budget = self.budget.clone();
        loop {
            let freed = pin!(budget.0.freed.notified());
            if self.change(bytes, true) {
                return;
            }
            freed.await;
        }
    }

    /// For bytes that are in memory already, and will be freed when a client has read them.
    pub fn insist(mut self, value: Vec<u8>) -> Held<Vec<u8>> {
        let bytes = value.len().next_multiple_of(STEP_BYTES);
        if let Some(more) = bytes.checked_sub(self.bytes) {
            self.budget.lock().bytes.add(&self.who, more);
            self.bytes = bytes;
        }
        self.try_resize(bytes);
        Held { value, hold: self }
    }

    fn change(&mut self, bytes: usize, may_overdraw: bool) -> bool {
        let bytes = bytes.next_multiple_of(STEP_BYTES);
        if bytes == self.bytes {
            return true;
        }
        let (account, mut state) = (&self.budget.0, self.budget.lock());
        let room = if bytes <= self.small_bytes { account.total } else { account.total / 2 };
        if let Some(more) = bytes.checked_sub(self.bytes) {
            if !self.overdraws && !state.bytes.admits(&self.who, more, room) {
                // Far past the half, it is unread replies that have to go first.
                let is_backed_up = state.bytes.used() - self.bytes > account.total / 8 * 5;
                if !may_overdraw || state.is_overdrawn || is_backed_up {
                    return false;
                }
                (self.overdraws, state.is_overdrawn) = (true, true);
            }
            state.bytes.add(&self.who, more);
        } else {
            state.bytes.remove(&self.who, self.bytes - bytes);
            if self.overdraws && (bytes == 0 || state.bytes.admits(&self.who, 0, room)) {
                (self.overdraws, state.is_overdrawn) = (false, false);
            }
            account.freed.notify_waiters();
        }
        self.bytes = bytes;
        true
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.try_resize(0);
    }
}

/// So that encoded bytes can carry their hold until the last of them is written.
impl AsRef<[u8]> for Held<Vec<u8>> {
    fn as_ref(&self) -> &[u8] {
        &self.value
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const MIB: usize = 1 << 20;

    fn holds<const N: usize>(budget: &Budget) -> [Hold; N] {
        [(); N].map(|()| budget.hold(&Claimant::default()))
    }

    #[test]
    fn large_holds_share_half_and_never_hold_up_a_small_one() {
        let [mut first, mut second, mut third, mut small] = holds(&Budget::new(100 * MIB));
        assert!(first.try_resize(50 * MIB));
        assert!(!second.try_resize(2 * MIB));
        assert!(second.resize(30 * MIB).now_or_never().is_some());
        let mut waiting = Box::pin(third.resize(30 * MIB));
        assert!((&mut waiting).now_or_never().is_none());
        assert!(small.try_resize(MIB));
        drop(second);
        assert!(waiting.now_or_never().is_some());
    }

    #[test]
    fn one_caller_cannot_take_all_of_the_shared_half() {
        let budget = Budget::new(128 * MIB);
        let [mut flood, mut other] = ["a", "b"].map(|name| budget.hold(&Claimant::new(Some(name))));
        assert!(flood.try_resize(48 * MIB) && !flood.try_resize(49 * MIB));
        assert!(other.try_resize(12 * MIB));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn holds_of_up_to_a_third_stay_within_the_total(steps in prop::collection::vec((0..8usize, 0..32 * MIB), 0..100)) {
            let budget = Budget::new(100 * MIB);
            let mut all: [Hold; 8] = holds(&budget);
            for (which, bytes) in steps {
                let granted = all[which].resize(bytes).now_or_never().is_some();
                prop_assert!(granted || all.iter().any(|hold| hold.overdraws));
                prop_assert!(budget.lock().bytes.used() <= 100 * MIB);
            }
            drop(all);
            let state = budget.lock();
            prop_assert_eq!((state.bytes.used(), state.is_overdrawn), (0, false));
        }
    }
}
