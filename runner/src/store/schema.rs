//! The tables, and the number of their format.

use anyhow::{Context, Result, ensure};

use super::connection::{Connection, Value};

const FORMAT: i64 = 1;
/// Keeps replicas that start together from both making the tables.
const LOCK: i64 = i64::from_be_bytes(*b"codeward");

/// Makes the tables in a database that has none, and refuses one of another format.
pub fn prepare(connection: &mut dyn Connection) -> Result<()> {
    connection.begin()?;
    connection.lock(LOCK)?;
    if !connection.has_table("codeward_format")? {
        create(connection).context("cannot create the tables")?;
    }
    let found = connection.query("SELECT format FROM codeward_format", &[])?;
    let found = found.context("the table codeward_format is empty")?;
    ensure!(
        found == FORMAT,
        "the store has format {found}, and codeward {} reads only format {FORMAT}; upgrade it",
        env!("CARGO_PKG_VERSION")
    );
    connection.query("COMMIT", &[]).map(drop)
}

fn create(connection: &mut dyn Connection) -> Result<()> {
    let charges = format!(
        "CREATE TABLE codeward_charges (
            account TEXT NOT NULL,
            slot_ends BIGINT NOT NULL,
            lapses_at BIGINT NOT NULL,
            millionths BIGINT NOT NULL,
            PRIMARY KEY (account, slot_ends)
        ) {}",
        connection.dialect().in_key_order
    );
    connection.query(&charges, &[])?;
    connection
        .query("CREATE INDEX codeward_charges_by_age ON codeward_charges (slot_ends)", &[])?;
    connection.query("CREATE TABLE codeward_format (format BIGINT PRIMARY KEY)", &[])?;
    connection.query("INSERT INTO codeward_format VALUES ($1)", &[Value::Integer(FORMAT)]).map(drop)
}
