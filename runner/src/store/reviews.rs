//! The questions that need a reviewer. They are rows among those of paused runs.
//!
//! A run that waits without pausing has no row of its own. Its question hangs on its runner's *desk*:
//! a row among the paused runs that no caller owns, and that expires soon after the runner's death.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::connection::Value::{Bytes, Integer, Text};
use super::connection::{Connection, Row};
use super::paused::{PausedRuns, after, lock};
use super::pool::{Failed, Store};
use super::questions::{self, Asking};
use crate::outcome::Reply;

const DESK_LEASE: Duration = Duration::from_secs(20);
/// A caller's name is stored as its digest, which is never this.
const DESK_OWNER: &str = "desk";

const COLUMNS: &str = "q.id, q.run, q.asked_at, q.lapses_at, q.subject";
/// The questions for a reviewer that are open at the time `$1`, answered or not.
const OPEN: &str = "FROM codeward_questions q JOIN codeward_paused p ON p.id = q.run \
    WHERE q.needs_reviewer = 1 AND q.place > 0 AND q.lapses_at > $1 AND p.expires_at > $1";

#[derive(Clone)]
pub struct Reviews(Arc<Store>);

/// A question without what it shows. Times are in milliseconds since 1970.
pub struct ReviewEntry {
    pub id: String,
    /// Its paused run, or its desk.
    holder: String,
    pub asked_at: i64,
    pub lapses_at: i64,
    pub subject: Vec<u8>,
}

impl Reviews {
    pub fn new(store: Arc<Store>) -> Self {
        Self(store)
    }

    /// Up to `most` unanswered questions, from after the one with this time and id.
    pub fn list(&self, (time, id): (i64, &str), most: usize) -> Result<Vec<ReviewEntry>, Failed> {
        let sql = format!(
            "SELECT {COLUMNS} {OPEN} AND q.answer IS NULL AND (q.asked_at, q.id) > ($2, $3) \
             ORDER BY q.asked_at, q.id LIMIT $4"
        );
        self.0.transact(|connection| {
            let now = lock(connection, "reviews")?;
            let values = [Integer(now), Integer(time), Text(id), Integer(most as i64)];
            connection.rows(&sql, &values)?.into_iter().map(entry).collect()
        })
    }

    pub fn find(&self, id: &str) -> Result<Option<ReviewEntry>, Failed> {
        self.0.transact(|connection| {
            let now = lock(connection, id)?;
            let sql = format!("SELECT {COLUMNS} {OPEN} AND q.id = $2");
            connection.rows(&sql, &[Integer(now), Text(id)])?.pop().map(entry).transpose()
        })
    }

    /// What it shows, unless it has gone since it was found.
    pub fn shown(&self, ReviewEntry { id, .. }: &ReviewEntry) -> Result<Option<Vec<u8>>, Failed> {
        self.0.transact(|connection| {
            let sql = "SELECT shown FROM codeward_questions WHERE id = $1";
            connection.rows(sql, &[Text(id)])?.first_mut().map(Row::bytes).transpose()
        })
    }

    /// False if it has an answer, or is no longer open.
    pub fn answer(
        &self,
        ReviewEntry { id, holder, .. }: &ReviewEntry,
        reply: &Reply,
    ) -> Result<bool, Failed> {
        self.0.transact(|connection| {
            let now = lock(connection, holder)?;
            let sql = format!(
                "UPDATE codeward_questions SET answer = $3 \
                 WHERE id = (SELECT q.id {OPEN} AND q.id = $2 AND q.answer IS NULL) RETURNING place"
            );
            let values = [Integer(now), Text(id), Bytes(&serde_json::to_vec(reply)?)];
            Ok(connection.query(&sql, &values)?.is_some())
        })
    }

    /// Puts a question on a desk, for this long. It also clears away the desks of dead runners.
    pub fn post(
        &self,
        desk: &str,
        id: &str,
        asking: &Asking,
        lasts: Duration,
    ) -> Result<(), Failed> {
        PausedRuns::new(self.0.clone()).sweep()?;
        self.0.transact(|connection| {
            let now = keep_desk(connection, desk)?;
            questions::insert(connection, (desk, id, 1), asking, now..after(now, lasts))
        })
    }

    /// Renews a desk, and returns the replies that lie on it, each with its question's id.
    pub fn replies(&self, desk: &str) -> Result<Vec<(String, Reply)>, Failed> {
        let sql = "SELECT id, answer FROM codeward_questions WHERE run = $1 AND answer IS NOT NULL";
        let read = |mut row: Row| Ok((row.text()?, serde_json::from_slice(&row.bytes()?)?));
        self.0.transact(|connection| {
            keep_desk(connection, desk)?;
            connection.rows(sql, &[Text(desk)])?.into_iter().map(read).collect()
        })
    }

    /// Takes a question off its desk, with any reply that it has.
    pub fn withdraw(&self, id: &str) -> Result<Option<Reply>, Failed> {
        self.0.transact(|connection| {
            let sql = "DELETE FROM codeward_questions WHERE id = $1 RETURNING answer";
            let reply =
                connection.rows(sql, &[Text(id)])?.first_mut().map(Row::bytes).transpose()?;
            let reply = reply.filter(|reply| !reply.is_empty());
            Ok(reply.map(|reply| serde_json::from_slice(&reply)).transpose()?)
        })
    }
}

/// Returns the store's time.
fn keep_desk(connection: &mut dyn Connection, desk: &str) -> Result<i64> {
    let now = lock(connection, desk)?;
    let sql = "INSERT INTO codeward_paused VALUES ($1, $2, '', 0, 0, 0, $3, 0, 0, '') \
               ON CONFLICT (id) DO UPDATE SET expires_at = $3";
    connection.query(sql, &[Text(desk), Text(DESK_OWNER), Integer(after(now, DESK_LEASE))])?;
    Ok(now)
}

fn entry(mut row: Row) -> Result<ReviewEntry> {
    let (id, holder) = (row.text()?, row.text()?);
    Ok(ReviewEntry {
        id,
        holder,
        asked_at: row.integer()?,
        lapses_at: row.integer()?,
        subject: row.bytes()?,
    })
}
