//! What a decision reads of the totals that are kept across runs, and what it adds to them.
//! Policies stay pure: they read and charge here, and whoever called the judge keeps the books.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// One total.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Account {
    /// The policy's name in the configuration, so that none can touch another's totals.
    pub policy: String,
    /// What is counted, such as the id of a rule.
    pub budget: String,
    /// Whose total it is, such as a tenant.
    pub key: String,
    /// How long a charge counts.
    pub window_seconds: u32,
}

/// A total that was read, or a charge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Amount {
    /// Whose it is.
    #[serde(flatten)]
    pub account: Account,
    /// Below 2^63.
    pub millionths: u64,
}

/// Where totals come from: the store, an audit log, or a case.
pub trait Totals: Send + Sync {
    /// The sum of the account's charges within its window, in millionths. It may block. An error
    /// is a fault of the policy that asked, and the code may see its text.
    fn total(&self, account: &Account) -> Result<u64, String>;
}

/// Totals that are known already. Any other account has had no charge.
impl Totals for Vec<Amount> {
    fn total(&self, account: &Account) -> Result<u64, String> {
        Ok(self.iter().find(|known| known.account == *account).map_or(0, |it| it.millionths))
    }
}

/// What the policies read and charged in deciding one call. Each list has an account at most once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spending {
    /// The totals on which the decision rests. Every account that is charged is among them.
    pub read: Vec<Amount>,
    /// To be booked if the call is made. Empty if it is denied.
    pub charges: Vec<Amount>,
}

const MAX_ACCOUNTS: usize = 64;
const MAX_NAME_BYTES: usize = 256;

/// Why an account could not be used.
pub(super) enum Unusable {
    /// The policy named or charged it wrongly.
    Misused(String),
    /// Its total could not be had.
    Unreadable(String),
}

impl Spending {
    pub(super) fn read(
        &mut self,
        account: &Account,
        totals: Option<&Arc<dyn Totals>>,
    ) -> Result<u64, Unusable> {
        if let Some(known) = self.read.iter().find(|known| known.account == *account) {
            return Ok(known.millionths);
        }
        let problem = if account.budget.len().max(account.key.len()) > MAX_NAME_BYTES {
            format!("a budget's name or key is over {MAX_NAME_BYTES} bytes")
        } else if account.window_seconds == 0 {
            "a budget's window is 0 seconds".into()
        } else if self.read.len() == MAX_ACCOUNTS {
            format!("it uses more than {MAX_ACCOUNTS} budgets for one call")
        } else {
            let total =
                totals.map_or(Err("no totals are kept here".into()), |it| it.total(account));
            let millionths = total.map_err(Unusable::Unreadable)?;
            self.read.push(Amount { account: account.clone(), millionths });
            return Ok(millionths);
        };
        Err(Unusable::Misused(problem))
    }

    pub(super) fn charge(&mut self, account: Account, millionths: u64) -> Result<(), Unusable> {
        let earlier = self.charges.iter().position(|known| known.account == account);
        let earlier = earlier.map_or(0, |at| self.charges.swap_remove(at).millionths);
        let millionths = millionths.saturating_add(earlier);
        if i64::try_from(millionths).is_err() {
            return Err(Unusable::Misused("a charge is 2^63 millionths or more".into()));
        }
        self.charges.push(Amount { account, millionths });
        Ok(())
    }
}
