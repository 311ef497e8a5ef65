//! The rows of snapshots: finding, taking, reading and removing them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;

use super::blobs::Blobs;
use crate::config::Config;
use crate::digest::sha256;
use crate::json::Json;
use crate::store::connection::Value::{Integer, Text};
use crate::store::connection::{Connection, Row};
use crate::store::pool::{Failed, Store};

const LOCK: i64 = i64::from_be_bytes(*b"snapshot");
const SWEPT_AT_ONCE: i64 = 64;
const COLUMNS: &str = "id, profile, python, format, history_bytes, bytes, checksum, left_out";
/// Clones share everything.
#[derive(Clone)]
pub struct Snapshots {
    store: Arc<Store>,
    pub(super) blobs: Blobs,
    pub(super) total_bytes: u64,
    is_in_use: Arc<AtomicBool>,
}

/// A whole snapshot. Its bytes are the runner's history, and then the worker's.
#[derive(Clone)]
pub struct Stored {
    pub id: String,
    pub profile: Option<String>,
    pub python: String,
    pub format: i64,
    pub history_bytes: u64,
    pub bytes: u64,
    checksum: u32,
    pub left_out: Vec<String>,
    /// For a session that this runner has taken, until when no other can.
    taken_until: i64,
}

/// What the store has of a session.
pub enum Taking {
    Absent,
    /// Some runner is saving or restoring it.
    Busy,
    Taken(Stored),
}

/// Why a snapshot was not written or read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Store(#[from] Failed),
    #[error("it would pass {0}")]
    Full(String),
    #[error("it was deleted meanwhile, or is damaged")]
    Gone,
}

impl Snapshots {
    pub fn new(store: Arc<Store>, config: &Config) -> Self {
        let (blobs, total_bytes) =
            (Blobs::new(store.clone(), config), config.store.total_snapshot_bytes);
        Self { store, blobs, total_bytes, is_in_use: Arc::new(config.store.save_sessions.into()) }
    }

    /// Whether this runner has any reason to [sweep](Self::sweep).
    pub fn is_in_use(&self) -> bool {
        self.is_in_use.load(Relaxed)
    }

    /// Another caller's snapshot looks like one that does not exist.
    pub fn find(&self, id: &str, caller: Option<&str>) -> Result<Option<Stored>, Failed> {
        let sql = format!(
            "SELECT {COLUMNS} FROM codeward_snapshots \
             WHERE id = $1 AND caller = $2 AND session = '' AND bytes > 0 AND lapses_at > $3"
        );
        self.change(|connection, now| {
            let values = [Text(key(id)), Text(&digest(caller)), Integer(now)];
            connection.rows(&sql, &values)?.first_mut().map(Stored::read).transpose()
        })
    }

    /// Keeps other runners from a saved session until it is [settled](Self::settle), or for
    /// `patience`.
    pub fn take(
        &self,
        session: &str,
        caller: Option<&str>,
        patience: Duration,
    ) -> Result<Taking, Failed> {
        let sql = format!(
            "SELECT {COLUMNS}, taken_until FROM codeward_snapshots \
             WHERE session = $1 AND caller = $2 AND lapses_at > $3 ORDER BY bytes DESC LIMIT 1"
        );
        self.change(|connection, now| {
            let values = [Text(key(session)), Text(&digest(caller)), Integer(now)];
            let Some(mut row) = connection.rows(&sql, &values)?.pop() else {
                return Ok(Taking::Absent);
            };
            let found = Stored { taken_until: after(now, patience), ..Stored::read(&mut row)? };
            if found.bytes == 0 || row.integer()? >= now {
                return Ok(Taking::Busy);
            }
            let sql = "UPDATE codeward_snapshots SET taken_until = $2 WHERE id = $1";
            connection.query(sql, &[Text(&found.id), Integer(found.taken_until)])?;
            Ok(Taking::Taken(found))
        })
    }

    /// Puts a session back, or uses it up if it `is_restored`. False if it is no longer this
    /// runner's to settle.
    pub fn settle(&self, taken: &Stored, is_restored: bool) -> Result<bool, Failed> {
        let column = if is_restored { "lapses_at" } else { "taken_until" };
        let sql = format!(
            "UPDATE codeward_snapshots SET {column} = 0 \
             WHERE id = $1 AND taken_until = $2 AND lapses_at > 0 RETURNING bytes"
        );
        let values = [Text(&taken.id), Integer(taken.taken_until)];
        self.change(|connection, _| Ok(connection.query(&sql, &values)?.is_some()))
    }

    /// False if the caller has no such snapshot.
    pub fn delete(&self, id: &str, caller: Option<&str>) -> Result<bool, Failed> {
        self.end("session = '' AND id", id, caller)
    }

    /// False if the caller has no such saved session.
    pub fn delete_session(&self, session: &str, caller: Option<&str>) -> Result<bool, Failed> {
        self.end("session", session, caller)
    }

    /// Gives `visit` each part of a snapshot until it says no. The last is held back unless all
    /// are as they were written.
    pub fn read(
        &self,
        stored: &Stored,
        mut visit: impl FnMut(Vec<u8>) -> bool,
    ) -> Result<(), Refusal> {
        let (mut blob, mut checksum) = (self.blobs.blob(&stored.id), crc32fast::Hasher::new());
        let mut left = stored.bytes;
        while left > 0 {
            let part = blob.read()?;
            checksum.update(&part);
            left = left.checked_sub(part.len() as u64).ok_or(Refusal::Gone)?;
            if part.is_empty() || (left == 0 && checksum.clone().finalize() != stored.checksum) {
                return Err(Refusal::Gone);
            }
            if !visit(part) {
                break;
            }
        }
        Ok(())
    }

    /// Removes all that has lapsed or been deleted.
    pub fn sweep(&self) -> Result<(), Failed> {
        let sql = "UPDATE codeward_snapshots SET lapses_at = 0 WHERE id IN \
                   (SELECT id FROM codeward_snapshots WHERE lapses_at <= $1 LIMIT $2) RETURNING id";
        loop {
            let lapsed: Vec<String> = self.change(|connection, now| {
                let mut rows = connection.rows(sql, &[Integer(now), Integer(SWEPT_AT_ONCE)])?;
                rows.iter_mut().map(Row::text).collect()
            })?;
            lapsed.iter().try_for_each(|id| self.remove(id))?;
            if (lapsed.len() as i64) < SWEPT_AT_ONCE {
                return Ok(());
            }
        }
    }

    pub(super) fn remove(&self, id: &str) -> Result<(), Failed> {
        self.blobs.remove(key(id))?;
        let sql = "DELETE FROM codeward_snapshots WHERE id = $1";
        self.store.transact(|connection| connection.query(sql, &[Text(id)])).map(drop)
    }

    fn end(&self, column: &str, id: &str, caller: Option<&str>) -> Result<bool, Failed> {
        let sql = format!(
            "UPDATE codeward_snapshots SET lapses_at = 0 \
             WHERE {column} = $1 AND caller = $2 AND lapses_at > $3 RETURNING bytes"
        );
        let found = self.change(|connection, now| {
            connection.query(&sql, &[Text(key(id)), Text(&digest(caller)), Integer(now)])
        })?;
        self.sweep().map(|()| found.is_some())
    }

    /// One transaction, alone among those on snapshots. `work` also gets the store's time.
    pub(super) fn change<T>(
        &self,
        work: impl FnOnce(&mut dyn Connection, i64) -> Result<T>,
    ) -> Result<T, Failed> {
        self.is_in_use.store(true, Relaxed);
        self.store.transact(|connection| {
            let now = connection.lock(LOCK)?;
            work(connection, now)
        })
    }
}

impl Stored {
    fn read(row: &mut Row) -> Result<Self> {
        Ok(Self {
            id: key(&row.text()?).into(),
            profile: serde_json::from_str(&row.text()?)?,
            python: row.text()?,
            format: row.integer()?,
            history_bytes: row.integer()?.try_into()?,
            bytes: row.integer()?.try_into()?,
            checksum: row.integer()?.try_into()?,
            left_out: serde_json::from_str(&row.text()?)?,
            taken_until: 0,
        })
    }
}

/// An id as the runner makes them, or else a text that names nothing, be it in a query or a path.
fn key(id: &str) -> &str {
    if id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) { id } else { "none" }
}

/// A caller's name may be any text, and may be private.
pub(super) fn digest(caller: Option<&str>) -> String {
    sha256(Json::of(&caller).as_str())
}

pub(super) fn after(now: i64, wait: Duration) -> i64 {
    now + wait.as_millis() as i64
}
