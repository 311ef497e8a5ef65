//! Budgets kept in memory, by a clock of their own, for deciding calls away from the store.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::policy::{Account, Amount, Totals};

/// Accounts that have run out of charges are dropped after this many bookings.
const SWEEP_EVERY: u64 = 1 << 16;

#[derive(Default)]
pub(super) struct Books(Mutex<Pages>);

#[derive(Default)]
struct Pages {
    now: Duration,
    accounts: HashMap<Account, Charges>,
    bookings: u64,
    /// By budget and key, what had been spent when the clock started.
    opening: HashMap<(String, String), u64>,
    /// Totals that a log gives. They take the place of those kept here.
    logged: Vec<Amount>,
}

#[derive(Default)]
struct Charges {
    /// When each stops counting, oldest first.
    each: VecDeque<(Duration, u64)>,
    sum: u128,
}

impl Books {
    pub fn open_with(&self, budget: &str, key: &str, millionths: u64) {
        self.lock().opening.insert((budget.into(), key.into()), millionths);
    }

    pub fn defer_to(&self, logged: &[Amount]) {
        self.lock().logged = logged.into();
    }

    /// The clock never goes back.
    pub fn set_clock(&self, time: impl FnOnce(Duration) -> Duration) {
        let mut pages = self.lock();
        pages.now = pages.now.max(time(pages.now));
    }

    pub fn book(&self, charges: &[Amount]) {
        let Pages { now, accounts, bookings, .. } = &mut *self.lock();
        for Amount { account, millionths } in charges {
            let kept = accounts.entry(account.clone()).or_default();
            kept.each.push_back((now.saturating_add(window(account)), *millionths));
            kept.sum += u128::from(*millionths);
            *bookings += 1;
            if bookings.is_multiple_of(SWEEP_EVERY) {
                accounts.retain(|_, charges| charges.sum_at(*now) > 0);
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Pages> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Totals for Books {
    fn total(&self, account: &Account) -> Result<u64, String> {
        let Pages { now, accounts, opening, logged, .. } = &mut *self.lock();
        if let Some(known) = logged.iter().find(|known| known.account == *account) {
            return Ok(known.millionths);
        }
        let opening = opening.get(&(account.budget.clone(), account.key.clone()));
        let opening = opening.filter(|_| *now < window(account)).map_or(0, |&it| it.into());
        let charged = accounts.get_mut(account).map_or(0, |charges| charges.sum_at(*now));
        Ok((opening + charged).try_into().unwrap_or(u64::MAX))
    }
}

impl Charges {
    fn sum_at(&mut self, now: Duration) -> u128 {
        while let Some((_, lapsed)) = self.each.pop_front_if(|(until, _)| *until <= now) {
            self.sum -= u128::from(lapsed);
        }
        self.sum
    }
}

fn window(account: &Account) -> Duration {
    Duration::from_secs(account.window_seconds.into())
}
