//! The tables, and the steps by which an older store gets them.

use anyhow::{Context, Result, ensure};

use super::connection::{Connection, Value};

/// The statements that lead to each format from the one before. A released one never changes.
/// `<bytes>` and `<in key order>` stand for the dialect's words. A statement after `<if BYTEA>`
/// is only for a database with that type.
const STEPS: [&[&str]; 2] = [BUDGETS, PAUSED_RUNS_AND_SAVED_SESSIONS];
const FORMAT: i64 = STEPS.len() as i64;
/// Keeps replicas that start together from both making the tables.
const LOCK: i64 = i64::from_be_bytes(*b"codeward");

const BUDGETS: &[&str] = &[
    "CREATE TABLE codeward_charges (
        account TEXT NOT NULL,
        slot_ends BIGINT NOT NULL,
        lapses_at BIGINT NOT NULL,
        millionths BIGINT NOT NULL,
        PRIMARY KEY (account, slot_ends)
    ) <in key order>",
    "CREATE INDEX codeward_charges_by_age ON codeward_charges (slot_ends)",
    "CREATE TABLE codeward_format (format BIGINT PRIMARY KEY)",
    "INSERT INTO codeward_format VALUES (1)",
];

const PAUSED_RUNS_AND_SAVED_SESSIONS: &[&str] = &[
    "CREATE TABLE codeward_snapshots (
        id TEXT PRIMARY KEY,
        caller TEXT NOT NULL,
        profile TEXT NOT NULL,
        session TEXT NOT NULL,
        python TEXT NOT NULL,
        format BIGINT NOT NULL,
        history_bytes BIGINT NOT NULL,
        bytes BIGINT NOT NULL,
        checksum BIGINT NOT NULL,
        left_out TEXT NOT NULL,
        taken_until BIGINT NOT NULL,
        lapses_at BIGINT NOT NULL
    )",
    "CREATE INDEX codeward_snapshots_by_session ON codeward_snapshots (session)",
    "CREATE INDEX codeward_snapshots_by_age ON codeward_snapshots (lapses_at)",
    "CREATE TABLE codeward_snapshot_chunks (
        snapshot TEXT NOT NULL REFERENCES codeward_snapshots ON DELETE CASCADE,
        number BIGINT NOT NULL,
        content <bytes> NOT NULL,
        PRIMARY KEY (snapshot, number)
    )",
    // Compressing a table of integers takes five times as long as storing it.
    "<if BYTEA> ALTER TABLE codeward_snapshot_chunks ALTER content SET STORAGE EXTERNAL",
    "CREATE TABLE codeward_paused (
        id TEXT PRIMARY KEY,
        owner TEXT NOT NULL,
        profile TEXT NOT NULL,
        generation BIGINT NOT NULL,
        is_paused BIGINT NOT NULL,
        held_until BIGINT NOT NULL,
        expires_at BIGINT NOT NULL,
        parts BIGINT NOT NULL,
        bytes BIGINT NOT NULL,
        session TEXT NOT NULL
    ) <in key order>",
    "CREATE INDEX codeward_paused_by_owner ON codeward_paused (owner, expires_at, bytes)",
    "CREATE INDEX codeward_paused_by_session ON codeward_paused (session, owner)",
    "CREATE INDEX codeward_paused_by_age ON codeward_paused (expires_at)",
    "CREATE TABLE codeward_journal (
        run TEXT NOT NULL,
        number BIGINT NOT NULL,
        part <bytes> NOT NULL,
        PRIMARY KEY (run, number)
    )",
    "CREATE TABLE codeward_questions (
        id TEXT PRIMARY KEY,
        run TEXT NOT NULL,
        place BIGINT NOT NULL,
        asked_at BIGINT NOT NULL,
        lapses_at BIGINT NOT NULL,
        needs_reviewer BIGINT NOT NULL,
        answer <bytes>,
        subject <bytes> NOT NULL,
        shown <bytes> NOT NULL
    )",
    "CREATE INDEX codeward_questions_by_run ON codeward_questions (run)",
    "CREATE INDEX codeward_questions_for_reviewers ON codeward_questions (asked_at, id)
        WHERE needs_reviewer = 1",
];

/// Brings an empty or older store to this format, and refuses a newer one.
pub fn prepare(connection: &mut dyn Connection) -> Result<()> {
    connection.begin()?;
    connection.lock(LOCK)?;
    let mut found = 0;
    if connection.has_table("codeward_format")? {
        let stored = connection.query("SELECT format FROM codeward_format", &[])?;
        found = stored.context("the table codeward_format is empty")?;
    }
    ensure!(
        (0..=FORMAT).contains(&found),
        "the store has format {found}, and codeward {} reads only up to {FORMAT}; upgrade it",
        env!("CARGO_PKG_VERSION")
    );
    if found < FORMAT {
        migrate(connection, found as usize).context("cannot create the tables")?;
    }
    connection.query("COMMIT", &[]).map(drop)
}

fn migrate(connection: &mut dyn Connection, from: usize) -> Result<()> {
    let dialect = connection.dialect();
    for statement in STEPS[from..].concat() {
        let statement = match statement.strip_prefix("<if BYTEA>") {
            Some(_) if dialect.bytes != "BYTEA" => continue,
            rest => rest.unwrap_or(statement),
        };
        let sql = statement.replace("<bytes>", dialect.bytes);
        connection.query(&sql.replace("<in key order>", dialect.in_key_order), &[])?;
    }
    connection.query("UPDATE codeward_format SET format = $1", &[Value::Integer(FORMAT)]).map(drop)
}
