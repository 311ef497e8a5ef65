//! What the store needs of a database.

use std::time::Duration;

use anyhow::Result;

/// How long one step may wait: for a connection, a lock or an answer.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// A statement's parameter.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Integer(i64),
    Text(&'a str),
}

/// Words that only one of the databases knows. Each is empty for the other.
#[derive(Clone, Copy)]
pub struct Dialect {
    /// After `CREATE TABLE (…)`: keeps rows in the order of their key.
    pub in_key_order: &'static str,
    /// After a `SELECT`: takes only rows that no other transaction is changing.
    pub unless_busy: &'static str,
}

/// Two transactions waited for each other, and this one was undone. It may be tried again.
#[derive(Debug, thiserror::Error)]
#[error("two transactions waited for each other")]
pub struct Deadlock;

pub trait Connection: Send {
    fn dialect(&self) -> Dialect;

    /// Starts a transaction in which each statement sees all that was committed before it.
    fn begin(&mut self) -> Result<()>;

    /// Waits until no other transaction holds this lock, and holds it until this one ends. Returns
    /// the database's time once it is held, in milliseconds since 1970.
    fn lock(&mut self, number: i64) -> Result<i64>;

    fn has_table(&mut self, name: &str) -> Result<bool>;

    /// Runs one statement, whose parameters are `$1`, `$2` and so on. Returns the first column of
    /// its first row, which must be a `BIGINT`.
    fn query(&mut self, sql: &str, values: &[Value]) -> Result<Option<i64>>;
}
