//! What the store needs of a database.

use std::time::Duration;

use anyhow::{Result, bail};

/// How long one step may wait: for a connection, a lock or an answer.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// A statement's parameter.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Integer(i64),
    /// PostgreSQL refuses a NUL, so a user's text goes as bytes.
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// A column of a row that was read: a `BIGINT`, `TEXT` or [bytes](Dialect::bytes).
pub enum Cell {
    Null,
    Integer(i64),
    Bytes(Vec<u8>),
}

/// Gives its columns from left to right.
pub struct Row(pub std::vec::IntoIter<Cell>);

impl Row {
    pub fn integer(&mut self) -> Result<i64> {
        let Some(Cell::Integer(number)) = self.0.next() else { bail!("a column is no number") };
        Ok(number)
    }

    /// Empty for `NULL`.
    pub fn bytes(&mut self) -> Result<Vec<u8>> {
        match self.0.next() {
            Some(Cell::Bytes(bytes)) => Ok(bytes),
            Some(Cell::Null) => Ok(Vec::new()),
            _ => bail!("a column holds neither text nor bytes"),
        }
    }

    pub fn text(&mut self) -> Result<String> {
        Ok(String::from_utf8(self.bytes()?)?)
    }
}

/// Words that only one of the databases knows.
#[derive(Clone, Copy)]
pub struct Dialect {
    /// The type of a column of bytes.
    pub bytes: &'static str,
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

    /// Runs one statement, whose parameters are `$1`, `$2` and so on.
    fn rows(&mut self, sql: &str, values: &[Value]) -> Result<Vec<Row>>;

    /// As [`Self::rows`], for the first column of the first row, which must be a `BIGINT`.
    fn query(&mut self, sql: &str, values: &[Value]) -> Result<Option<i64>> {
        self.rows(sql, values)?.first_mut().map(Row::integer).transpose()
    }
}
