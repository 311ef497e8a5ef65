//! The store in a file, which any number of processes on one machine may share.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rusqlite::types::{Assign, ToSql, ValueRef};
use rusqlite::{ErrorCode, OpenFlags, params_from_iter};

use super::connection::{Cell, Connection, Dialect, PATIENCE, Row, Value};
use super::files;

/// SQLite's own waits grow to 100 ms, so a busy process would starve the others.
const BETWEEN_TRIES: Duration = Duration::from_millis(1);

pub struct Sqlite(rusqlite::Connection);

impl Sqlite {
    pub fn open(file: &Path) -> Result<Self> {
        let open = || {
            let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let opened = rusqlite::Connection::open_with_flags(files::make_private(file)?, flags)?;
            opened.busy_timeout(Duration::ZERO)?;
            // A charge is on the disk before its call is made, so a power cut loses none. What is
            // deleted may be tools' answers, so it is overwritten.
            let settings =
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON";
            patiently(|| opened.execute_batch(settings))?;
            anyhow::Ok(Self(opened))
        };
        open().with_context(|| format!("cannot open {file:?}"))
    }
}

impl Connection for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect { bytes: "BLOB", in_key_order: "WITHOUT ROWID", unless_busy: "" }
    }

    fn begin(&mut self) -> Result<()> {
        patiently(|| self.0.execute_batch("BEGIN IMMEDIATE"))
    }

    /// A transaction holds the whole file from its start.
    fn lock(&mut self, _number: i64) -> Result<i64> {
        let now = self.query("SELECT CAST(round(unixepoch('subsec') * 1000) AS BIGINT)", &[])?;
        now.context("SQLite has no clock")
    }

    fn has_table(&mut self, name: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM sqlite_schema WHERE name = $1";
        Ok(self.query(sql, &[Value::Text(name)])?.is_some())
    }

    fn rows(&mut self, sql: &str, values: &[Value]) -> Result<Vec<Row>> {
        // SQLite would number `$2` by where it first stands.
        let mut statement = self.0.prepare(&sql.replace('$', "?"))?;
        let columns = statement.column_count();
        let rows = statement.query_map(params_from_iter(values), |row| {
            let cells = (0..columns).map(|column| row.get_ref(column).map(cell));
            Ok(Row(cells.collect::<rusqlite::Result<Vec<_>>>()?.into_iter()))
        })?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }
}

fn cell(value: ValueRef) -> Cell {
    match value {
        ValueRef::Integer(number) => Cell::Integer(number),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Cell::Bytes(bytes.into()),
        ValueRef::Null | ValueRef::Real(_) => Cell::Null,
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Value::Integer(number) => number.to_sql(parameter),
            Value::Text(text) => text.to_sql(parameter),
            Value::Bytes(bytes) => bytes.to_sql(parameter),
        }
    }
}

/// Repeats a step for as long as another process has the file.
fn patiently(step: impl Fn() -> rusqlite::Result<()>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match step() {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                anyhow::ensure!(Instant::now() < deadline, "another process keeps the file locked");
                std::thread::sleep(BETWEEN_TRIES);
            }
            done => return Ok(done?),
        }
    }
}
