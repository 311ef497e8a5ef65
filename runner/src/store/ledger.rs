//! The totals of budgets. An account is locked from when a policy reads it until the charge is
//! committed, so no two decisions can spend the same room.
//!
//! A window is cut into [`SLOTS`] slots, and the charges in one slot share a row and lapse with the
//! last of them. So a total is a sum of about that many rows, however many calls there were.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};

use super::connection::Value::{Integer, Text};
use super::connection::{Connection, Deadlock};
use super::pool::{Failed, Store, Transaction};
use crate::digest::sha256;
use crate::json::Json;
use crate::policy::{Account, Amount, Ruling, Totals};

pub(super) const SLOTS: i64 = 1000;
/// Lapsed rows are deleted after this many charges, a few for each.
const SWEEP_EVERY: i64 = 64;
const SWEPT_FOR_EACH: i64 = 4;
/// Decisions that read the same accounts in opposite orders can deadlock.
const TRIES: usize = 3;

pub struct Ledger {
    store: Arc<Store>,
    charges_since_sweep: AtomicI64,
}

/// Charges that were booked, by which they can be given back.
#[derive(Default)]
pub struct Receipt(Vec<Entry>);

struct Entry {
    row: Row,
    slot_ends: i64,
    millionths: i64,
}

/// How the tables name an account: by a digest, since a key may be any text, and may be private.
#[derive(Clone)]
struct Row(String);

/// The totals as one decision sees them. Its transaction starts when the first is read.
struct Reader(Mutex<Result<Draft>>);

struct Draft {
    store: Arc<Store>,
    transaction: Option<Transaction>,
    read: Vec<Reading>,
}

struct Reading {
    account: Account,
    row: Row,
    now: i64,
    total: i64,
}

/// For a decision that has to do without the store.
struct Unreadable;

impl Ledger {
    pub fn new(store: Arc<Store>) -> Self {
        // A process that makes a single call must sweep as well.
        Self { store, charges_since_sweep: SWEEP_EVERY.into() }
    }

    /// In one step: gives back `replaced`, has `judge` decide, and books the charges of its ruling.
    /// If that fails, `judge` decides again with no total to be had, so that each policy that
    /// needs one faults. What was being given back or booked may then stay on the books.
    pub fn decide(
        &self,
        replaced: Receipt,
        judge: impl Fn(Arc<dyn Totals>) -> Ruling,
    ) -> (Ruling, Receipt) {
        let mut decided = self.try_to_decide(&replaced, &judge);
        for _ in 1..TRIES {
            if decided.as_ref().is_err_and(|error| error.is::<Deadlock>()) {
                decided = self.try_to_decide(&replaced, &judge);
            }
        }
        decided.unwrap_or_else(|failure| {
            self.store.report(&failure);
            (judge(Arc::new(Unreadable)), Receipt::default())
        })
    }

    pub fn give_back(&self, receipt: Receipt) {
        self.decide(receipt, |_| Ruling::default());
    }

    fn try_to_decide(
        &self,
        replaced: &Receipt,
        judge: &impl Fn(Arc<dyn Totals>) -> Ruling,
    ) -> Result<(Ruling, Receipt)> {
        let fresh = || Draft { store: self.store.clone(), transaction: None, read: Vec::new() };
        let mut draft = fresh();
        replaced.0.iter().try_for_each(|entry| draft.give_back(entry))?;
        let reader = Arc::new(Reader(Mutex::new(Ok(draft))));
        let ruling = judge(reader.clone());
        // A policy's used instance may keep the reader for a while.
        let mut draft = std::mem::replace(&mut *reader.draft(), Ok(fresh()))?;
        let charges = ruling.spending.charges.iter().filter(|charge| charge.millionths > 0);
        let entries: Vec<_> = charges.map(|charge| draft.book(charge)).collect::<Result<_>>()?;
        let booked = entries.len() as i64;
        if booked > 0 && self.charges_since_sweep.fetch_add(booked, Relaxed) >= SWEEP_EVERY {
            draft.sweep(SWEPT_FOR_EACH * self.charges_since_sweep.swap(0, Relaxed))?;
        }
        draft.transaction.map_or(Ok(()), Transaction::commit)?;
        Ok((ruling, Receipt(entries)))
    }
}

impl Receipt {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Row {
    fn of(Account { policy, budget, key, window_seconds }: &Account) -> Self {
        Self(sha256(Json::of(&(policy, budget, key, window_seconds)).as_str()))
    }

    /// Returns the store's time.
    fn lock(&self, connection: &mut dyn Connection) -> Result<i64> {
        connection.lock(i64::from_str_radix(&self.0[..15], 16)?)
    }
}

impl Draft {
    fn connection(&mut self) -> Result<&mut dyn Connection> {
        let transaction = self.transaction.take().map_or_else(|| self.store.begin(), Ok)?;
        Ok(self.transaction.insert(transaction).connection())
    }

    fn read(&mut self, account: &Account) -> Result<&Reading> {
        if let Some(at) = self.read.iter().position(|known| known.account == *account) {
            return Ok(&self.read[at]);
        }
        let (row, connection) = (Row::of(account), self.connection()?);
        let now = row.lock(connection)?;
        let sql = "SELECT CAST(coalesce(sum(millionths), 0) AS BIGINT) FROM codeward_charges \
                   WHERE account = $1 AND slot_ends > $2 AND lapses_at > $2";
        let total = connection.query(sql, &[Text(&row.0), Integer(now)])?.context("no sum")?;
        Ok(self.read.push_mut(Reading { account: account.clone(), row, now, total }))
    }

    fn book(&mut self, Amount { account, millionths }: &Amount) -> Result<Entry> {
        let Reading { row, now, total, .. } = self.read(account)?;
        let fitting = i64::try_from(*millionths).ok().filter(|it| total.checked_add(*it).is_some());
        let millionths = fitting.context("a budget's total would reach 2^63 millionths")?;
        let window = i64::from(account.window_seconds) * 1000;
        let (row, lapses_at, slot) = (row.clone(), now + window, (window / SLOTS).max(1));
        let slot_ends = (lapses_at + slot - 1) / slot * slot;
        // The clock may have been set back since the slot's last charge.
        let sql = "INSERT INTO codeward_charges AS kept VALUES ($1, $2, $3, $4) \
                   ON CONFLICT (account, slot_ends) DO UPDATE SET millionths = kept.millionths + $4, \
                   lapses_at = CASE WHEN kept.lapses_at > $3 THEN kept.lapses_at ELSE $3 END";
        let values = [Text(&row.0), Integer(slot_ends), Integer(lapses_at), Integer(millionths)];
        self.connection()?.query(sql, &values)?;
        Ok(Entry { row, slot_ends, millionths })
    }

    /// The row may have been swept, or deleted by an operator and made again with less in it.
    fn give_back(&mut self, Entry { row, slot_ends, millionths }: &Entry) -> Result<()> {
        let connection = self.connection()?;
        row.lock(connection)?;
        let sql = "UPDATE codeward_charges SET millionths = millionths - $3 \
                   WHERE account = $1 AND slot_ends = $2 AND millionths >= $3";
        connection.query(sql, &[Text(&row.0), Integer(*slot_ends), Integer(*millionths)]).map(drop)
    }

    /// Deletes lapsed rows of any account, since one that is never used again must go too.
    fn sweep(&mut self, most: i64) -> Result<()> {
        let now = self.read.first().map_or(0, |reading| reading.now);
        let connection = self.connection()?;
        let sql = format!(
            "DELETE FROM codeward_charges WHERE (account, slot_ends) IN (SELECT account, slot_ends \
             FROM codeward_charges WHERE slot_ends <= $1 ORDER BY slot_ends LIMIT $2 {})",
            connection.dialect().unless_busy
        );
        connection.query(&sql, &[Integer(now), Integer(most)]).map(drop)
    }
}

impl Reader {
    fn draft(&self) -> MutexGuard<'_, Result<Draft>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Totals for Reader {
    fn total(&self, account: &Account) -> Result<u64, String> {
        let mut draft = self.draft();
        let read = draft.as_mut().map_err(|_| Failed.to_string())?.read(account);
        let total = read.and_then(|it| u64::try_from(it.total).context("a total is negative"));
        total.map_err(|failure| {
            *draft = Err(failure);
            Failed.to_string()
        })
    }
}

impl Totals for Unreadable {
    fn total(&self, _account: &Account) -> Result<u64, String> {
        Err(Failed.to_string())
    }
}
