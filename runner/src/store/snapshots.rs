//! Saved sessions: whose each is, how large, and until when. Nothing here looks inside one.
//!
//! A snapshot's row is written before its bytes and deleted after them. So whatever a crash leaves
//! has a row, which lapses and is swept.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};

use super::blobs::{Blob, Blobs};
use super::connection::Value::{Integer, Text};
use super::connection::{Connection, Row};
use super::pool::{Failed, Store};
use crate::config::{Config, Limits};
use crate::digest::sha256;
use crate::json::Json;

const LOCK: i64 = i64::from_be_bytes(*b"snapshot");
const SWEPT_AT_ONCE: i64 = 64;
const COLUMNS: &str = "id, profile, python, format, history_bytes, bytes, checksum, left_out";
/// The saved idle sessions of one caller and profile that could make room for a newer one.
const SPARE: &str =
    "caller = $1 AND profile = $2 AND session <> '' AND bytes > 0 AND taken_until < $3";

/// Clones share everything.
#[derive(Clone)]
pub struct Snapshots {
    store: Arc<Store>,
    blobs: Blobs,
    total_bytes: u64,
    is_in_use: Arc<AtomicBool>,
}

/// What a snapshot is of.
pub struct Label {
    pub caller: Option<String>,
    pub profile: Option<String>,
    /// The session that its next call restores, once. Otherwise it is opened by its own id.
    pub session: Option<String>,
    pub python: String,
    pub format: i64,
}

/// A snapshot that is being written. Left alone, it lapses.
pub struct Draft {
    snapshots: Snapshots,
    id: String,
    label: Label,
    limits: Arc<Limits>,
    room: Room,
    blob: Blob,
    bytes: u64,
    history_bytes: u64,
    checksum: crc32fast::Hasher,
    pub left_out: Vec<String>,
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

/// How many more snapshots and bytes there may be, and the limit on those bytes.
struct Room {
    count: i64,
    bytes: i64,
    limit: String,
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

    /// Starts a snapshot that must be committed within `patience`.
    pub fn draft(
        &self,
        label: Label,
        limits: Arc<Limits>,
        patience: Duration,
    ) -> Result<Draft, Refusal> {
        let id = crate::random::sure_id();
        let (caller, profile) = (digest(label.caller.as_deref()), Json::of(&label.profile));
        let room = self.change(|connection, now| {
            let room = self.room(connection, now, &id, &label, &limits, true)?;
            if room.count > 0 {
                let sql = "INSERT INTO codeward_snapshots VALUES ($1, $2, $3, $4, $5, $6, 0, 0, 0, '[]', 0, $7)";
                let session = Text(label.session.as_deref().unwrap_or_default());
                let (python, format) = (Text(&label.python), Integer(label.format));
                let until = Integer(after(now, patience));
                let values = [Text(&id), Text(&caller), Text(profile.as_str()), session, python, format, until];
                connection.query(sql, &values)?;
            }
            Ok(room)
        })?;
        room.admit(0, &limits)?;
        let (snapshots, blob, checksum) = (self.clone(), self.blobs.blob(&id), Default::default());
        Ok(Draft {
            snapshots,
            id,
            label,
            limits,
            room,
            blob,
            bytes: 0,
            history_bytes: 0,
            checksum,
            left_out: Vec::new(),
        })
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

    fn remove(&self, id: &str) -> Result<(), Failed> {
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

    /// The room beside all snapshots but `id`. With `if_spared`, as it would be once older idle
    /// sessions had made way for a newer one.
    fn room(
        &self,
        connection: &mut dyn Connection,
        now: i64,
        id: &str,
        label: &Label,
        limits: &Limits,
        if_spared: bool,
    ) -> Result<Room> {
        let spared = if if_spared && label.session.is_some() { SPARE } else { "1 = 0" };
        let sum = |of: &str| format!("CAST(COALESCE(SUM({of}), 0) AS BIGINT)");
        let own = |of: &str| sum(&format!("CASE WHEN caller = $1 AND profile = $2 THEN {of} END"));
        let sql = format!(
            "SELECT {}, {}, {} FROM codeward_snapshots \
             WHERE lapses_at > $3 AND id <> $4 AND NOT ({spared})",
            own("1"),
            own("bytes"),
            sum("bytes"),
        );
        let (caller, profile) = (digest(label.caller.as_deref()), Json::of(&label.profile));
        let values = [Text(&caller), Text(profile.as_str()), Integer(now), Text(id)];
        let mut row = connection.rows(&sql, &values)?.pop().context("a sum has no row")?;
        let count = limits.snapshots as i64 - row.integer()?;
        let own = (limits.snapshot_bytes, "limits.snapshot_bytes", row.integer()?);
        let all = (self.total_bytes, "store.total_snapshot_bytes", row.integer()?);
        let left = |(most, _, used): &(u64, &str, i64)| *most as i64 - used;
        let tighter = std::cmp::min_by_key(own, all, left);
        Ok(Room { count, bytes: left(&tighter), limit: format!("{} ({})", tighter.1, tighter.0) })
    }

    /// One transaction, alone among those on snapshots. `work` also gets the store's time.
    fn change<T>(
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

impl Draft {
    /// Comes first, and once.
    pub fn write_history(&mut self, history: &[u8]) -> Result<(), Refusal> {
        self.history_bytes = history.len() as u64;
        self.write(history)
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.bytes += bytes.len() as u64;
        self.room.admit(self.bytes, &self.limits)?;
        self.checksum.update(bytes);
        Ok(self.blob.write(bytes)?)
    }

    /// Makes it whole, and returns its id. After an error it is discarded.
    pub fn commit(mut self) -> Result<String, Refusal> {
        let finished = self.blob.finish();
        let snapshots = &self.snapshots;
        let committed =
            finished.and_then(|()| snapshots.change(|it, now| self.make_whole(it, now)));
        match committed.unwrap_or(Err(Failed.into())) {
            Ok(()) => Ok(self.id),
            Err(refusal) => {
                self.discard();
                Err(refusal)
            }
        }
    }

    /// If the store fails, it lapses instead.
    pub fn discard(self) {
        drop(self.blob);
        let _ = self.snapshots.remove(&self.id);
    }

    fn make_whole(&self, connection: &mut dyn Connection, now: i64) -> Result<Result<(), Refusal>> {
        let Self { snapshots, id, label, limits, .. } = self;
        let fits = |connection: &mut dyn Connection, if_spared| {
            let room = snapshots.room(connection, now, id, label, limits, if_spared)?;
            anyhow::Ok(room.admit(self.bytes, limits))
        };
        if let Err(full) = fits(connection, true)? {
            return Ok(Err(full));
        }
        let sql = "UPDATE codeward_snapshots \
                   SET history_bytes = $2, bytes = $3, checksum = $4, left_out = $5, lapses_at = $6 \
                   WHERE id = $1 AND lapses_at > 0 RETURNING bytes";
        let sizes = [self.history_bytes, self.bytes, self.checksum.clone().finalize().into()];
        let [history_bytes, bytes, checksum] = sizes.map(|number| Integer(number as i64));
        let until = Integer(after(now, Duration::from_secs_f64(limits.snapshot_seconds)));
        let left_out = Json::of(&self.left_out);
        let values = [Text(id), history_bytes, bytes, checksum, Text(left_out.as_str()), until];
        if connection.query(sql, &values)?.is_none() {
            return Ok(Err(Refusal::Gone));
        }
        let sql = format!(
            "UPDATE codeward_snapshots SET lapses_at = 0 WHERE id = (SELECT id FROM \
             codeward_snapshots WHERE {SPARE} AND lapses_at > $3 AND id <> $4 \
             ORDER BY lapses_at LIMIT 1) RETURNING bytes"
        );
        let (caller, profile) = (digest(label.caller.as_deref()), Json::of(&label.profile));
        while fits(connection, false)?.is_err() {
            let values = [Text(&caller), Text(profile.as_str()), Integer(now), Text(id)];
            connection.query(&sql, &values)?.context("no saved session could make room")?;
            tracing::warn!(caller = label.caller, "the oldest saved session made room for another");
        }
        Ok(Ok(()))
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

impl Room {
    fn admit(&self, bytes: u64, limits: &Limits) -> Result<(), Refusal> {
        if self.count <= 0 {
            return Err(Refusal::Full(format!("limits.snapshots ({})", limits.snapshots)));
        }
        if bytes as i64 > self.bytes.max(0) {
            return Err(Refusal::Full(self.limit.clone()));
        }
        Ok(())
    }
}

/// An id as the runner makes them, or else a text that names nothing, be it in a query or a path.
fn key(id: &str) -> &str {
    if id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) { id } else { "none" }
}

/// A caller's name may be any text, and may be private.
fn digest(caller: Option<&str>) -> String {
    sha256(Json::of(&caller).as_str())
}

fn after(now: i64, wait: Duration) -> i64 {
    now + wait.as_millis() as i64
}
