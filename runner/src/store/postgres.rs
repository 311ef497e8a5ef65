//! The store in PostgreSQL. A connection keeps no state between transactions.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::runtime::Runtime;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, NoTls, Socket};

use super::connection::{Cell, Connection, Deadlock, Dialect, PATIENCE, Row, Value};
use super::tls;
use crate::config::Server;

/// Together these are [`PATIENCE`]: finding that a connection is dead, and making another.
const BEGIN_PATIENCE: Duration = Duration::from_secs(2);
const CONNECT_PATIENCE: Duration = Duration::from_secs(3);

/// A replica that freezes or is cut off loses its locks before those who wait for them give up.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; \
    SET LOCAL idle_in_transaction_session_timeout = '3s'; SET LOCAL statement_timeout = '5s'";

pub struct Postgres {
    client: Client,
    driver: Driver,
}

/// Does one connection's I/O on the thread that waits for it, and so not on the one that serves runs.
struct Driver(Option<Runtime>);

impl Postgres {
    pub fn open(server: &Server) -> Result<Self> {
        let opened = match server.settings.get_ssl_mode() {
            SslMode::Disable => Self::connect(server, NoTls),
            _ => Self::connect(server, tls::connector(server.roots.as_deref())?),
        };
        opened.context("cannot connect to PostgreSQL")
    }

    fn connect(
        server: &Server,
        tls: impl MakeTlsConnect<Socket, Stream: Send + 'static>,
    ) -> Result<Self> {
        let driver =
            Driver(tokio::runtime::Builder::new_current_thread().enable_all().build()?.into());
        let client = driver.wait(CONNECT_PATIENCE, async {
            let (client, connection) = server.settings.connect(tls).await?;
            tokio::spawn(connection);
            Ok(client)
        })?;
        Ok(Self { client, driver })
    }
}

impl Connection for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect { bytes: "BYTEA", in_key_order: "", unless_busy: "FOR UPDATE SKIP LOCKED" }
    }

    fn begin(&mut self) -> Result<()> {
        self.driver.wait(BEGIN_PATIENCE, self.client.batch_execute(BEGIN))
    }

    fn lock(&mut self, number: i64) -> Result<i64> {
        let sql = "SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT) \
                   FROM pg_advisory_xact_lock($1)";
        self.query(sql, &[Value::Integer(number)])?.context("PostgreSQL gave no lock")
    }

    fn has_table(&mut self, name: &str) -> Result<bool> {
        let sql = "SELECT CAST(1 AS BIGINT) FROM pg_class \
                   WHERE relname = CAST($1 AS name) AND pg_table_is_visible(oid)";
        Ok(self.query(sql, &[Value::Text(name)])?.is_some())
    }

    fn rows(&mut self, sql: &str, values: &[Value]) -> Result<Vec<Row>> {
        let typed = Vec::from_iter(values.iter().map(|value| match value {
            Value::Integer(number) => (number as &(dyn ToSql + Sync), Type::INT8),
            Value::Text(text) => (text as _, Type::TEXT),
            Value::Bytes(bytes) => (bytes as _, Type::BYTEA),
        }));
        let rows = self.driver.wait(PATIENCE, self.client.query_typed(sql, &typed))?;
        let cells = |row: &tokio_postgres::Row| {
            (0..row.len()).map(|column| cell(row, column)).collect::<Result<Vec<_>>>()
        };
        rows.iter().map(|row| Ok(Row(cells(row)?.into_iter()))).collect()
    }
}

fn cell(row: &tokio_postgres::Row, column: usize) -> Result<Cell> {
    let cell = match *row.columns()[column].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(column)?.map(Cell::Integer),
        Type::TEXT => row.try_get::<_, Option<String>>(column)?.map(|it| Cell::Bytes(it.into())),
        _ => row.try_get::<_, Option<Vec<u8>>>(column)?.map(Cell::Bytes),
    };
    Ok(cell.unwrap_or(Cell::Null))
}

impl Driver {
    fn wait<T>(
        &self,
        patience: Duration,
        step: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let runtime = self.0.as_ref().expect("taken only by the drop");
        match runtime.block_on(async { tokio::time::timeout(patience, step).await }) {
            Ok(Err(error)) if error.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED) => {
                Err(Deadlock.into())
            }
            Ok(done) => Ok(done?),
            Err(_) => Err(anyhow!("PostgreSQL did not answer within {patience:?}")),
        }
    }
}

impl Drop for Driver {
    /// A plain drop would wait for a name lookup that hangs, and panic inside another runtime.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
