//! Limits on what calls may add up to, across runs.

use crate::glue::types;

const MILLION: f64 = 1e6;

/// A limit on the sum of amounts within a sliding window. The runner keeps the totals.
#[derive(Clone, Copy, Debug)]
pub struct Budget<'a> {
    /// What is counted, such as the id of a rule.
    pub name: &'a str,
    /// Whose total it is, such as a tenant.
    pub key: &'a str,
    /// The most that the amounts may add up to.
    pub limit: f64,
    /// How long an amount counts.
    pub window_seconds: u32,
}

/// Why [`Call::spend`](crate::Call::spend) charged nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overspent {
    /// The amount is negative, not a number, or above [`Budget::MAX`].
    BadAmount,
    /// The amount is more than what is left.
    PastLimit {
        /// What the budget still allows.
        left: f64,
    },
}

impl Budget<'_> {
    /// The largest amount or limit.
    pub const MAX: f64 = 9e12;

    pub(crate) fn spend(&self, host: &types::Request, amount: f64) -> Result<(), Overspent> {
        let amount = millionths(amount, f64::ceil).ok_or(Overspent::BadAmount)?;
        let limit = millionths(self.limit.min(Self::MAX), f64::floor).filter(|_| self.limit >= 0.0);
        let (limit, spent) = (limit.unwrap_or(0), host.spent(&self.account()));
        if spent.saturating_add(amount) > limit {
            return Err(Overspent::PastLimit {
                left: limit.saturating_sub(spent) as f64 / MILLION,
            });
        }
        host.charge(&self.account(), amount);
        Ok(())
    }

    pub(crate) fn charge(&self, host: &types::Request, amount: f64) -> Result<(), Overspent> {
        host.charge(&self.account(), millionths(amount, f64::ceil).ok_or(Overspent::BadAmount)?);
        Ok(())
    }

    fn account(&self) -> types::Account {
        let (budget, key) = (self.name.into(), self.key.into());
        types::Account { budget, key, window_seconds: self.window_seconds }
    }
}

/// Exact for up to six decimals, so that 0.1 and 0.2 make 0.3. `round` settles anything finer.
fn millionths(amount: f64, round: fn(f64) -> f64) -> Option<u64> {
    let nearest = (amount * MILLION).round();
    let whole = if nearest / MILLION == amount { nearest } else { round(amount * MILLION) };
    (0.0..=Budget::MAX).contains(&amount).then_some(whole as u64)
}
