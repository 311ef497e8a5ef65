//! Writing a snapshot, within the limits on their number and size.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::blobs::Blob;
use super::catalogue::{Refusal, Snapshots, after, digest};
use crate::config::Limits;
use crate::json::Json;
use crate::store::connection::Connection;
use crate::store::connection::Value::{Integer, Text};
use crate::store::pool::Failed;

/// The saved idle sessions of one caller and profile that could make room for a newer one.
const SPARE: &str =
    "caller = $1 AND profile = $2 AND session <> '' AND bytes > 0 AND taken_until < $3";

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

/// How many more snapshots and bytes there may be, and the limit on those bytes.
struct Room {
    count: i64,
    bytes: i64,
    limit: String,
}

impl Snapshots {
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
