//! Paused runs: each one's journal, its questions, and which runner may go on with it.
//!
//! A run has a generation, which grows when another runner takes it over. Every write names the
//! generation, so a runner that has lost a run can record no further call, and so makes none. The
//! lease only keeps a run from being taken from a runner that is alive.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::connection::Connection;
use super::connection::Value::{Bytes, Integer, Text};
use super::pool::{Failed, Store};
use super::questions::{self, Answers, Asking, Open, open};
use crate::digest::sha256;
use crate::outcome::Answer;

/// How long a runner that has stopped renewing still holds a run.
pub const LEASE: Duration = Duration::from_secs(3);
/// Expired runs that one sweep deletes.
const SWEPT: i64 = 16;

#[derive(Clone)]
pub struct PausedRuns(Arc<Store>);

/// The right to go on with a run.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub run: String,
    generation: i64,
}

/// A run as it pauses.
pub struct Pause {
    pub owner: Owner,
    /// Whether it is the first time.
    pub is_new: bool,
    /// What the journal has gained.
    pub parts: Vec<Vec<u8>>,
    /// The id of each open question, and what it shows if it is new.
    pub questions: Vec<(String, Option<Asking>)>,
    /// How long a new question may take, if not as long as the run lasts.
    pub patience: Option<Duration>,
    /// No other runner can go on with it, so the lease is kept.
    pub stays_held: bool,
    pub lasts: Duration,
}

/// Whose run it is, and how much that caller may keep.
pub struct Owner {
    pub caller: Option<String>,
    pub profile: Option<String>,
    pub session: Option<String>,
    pub most_runs: usize,
    pub most_bytes: u64,
}

/// What became of a write.
#[derive(Debug, PartialEq)]
pub enum Written {
    Done,
    /// The run has been taken over, or has expired.
    Lost,
    /// The caller's paused runs have reached the limit with this name.
    Full(&'static str),
}

/// A wish to go on with a run.
#[derive(Clone)]
pub struct Bid {
    pub run: String,
    pub caller: Option<String>,
    /// If present, the run must have this profile, where `None` is the top level.
    pub profile: Option<Option<String>>,
    pub answers: Vec<(String, Answer)>,
    /// The claim under which this runner still has the run's worker.
    pub kept: Option<Claim>,
}

pub enum Claimed {
    /// With every answer so far, and the size of the journal.
    Granted(Claim, Answers, usize),
    /// None of its open questions has an answer.
    Waiting(Open),
    /// Another runner has it until then, by the store's clock.
    Held {
        until: i64,
        is_paused: bool,
    },
    Expired,
    Unknown,
    /// An answer cannot be taken, for this reason.
    BadAnswer(String),
}

impl Claim {
    /// That of the runner on which the run began.
    pub fn first(run: &str) -> Self {
        Self { run: run.into(), generation: 0 }
    }

    /// Locks the run, and does `work` at the store's time unless the claim is lost.
    fn fenced(
        &self,
        connection: &mut dyn Connection,
        work: impl FnOnce(&mut dyn Connection, i64) -> Result<()>,
    ) -> Result<Written> {
        let now = lock(connection, &self.run)?;
        let sql = "SELECT generation FROM codeward_paused WHERE id = $1";
        match connection.query(sql, &[Text(&self.run)])? == Some(self.generation) {
            true => work(connection, now).map(|()| Written::Done),
            false => Ok(Written::Lost),
        }
    }
}

impl PausedRuns {
    pub fn new(store: Arc<Store>) -> Self {
        Self(store)
    }

    /// Also returns the open questions, if it was written.
    pub fn pause(&self, claim: &Claim, pause: &Pause) -> Result<(Written, Open), Failed> {
        let shown = pause.questions.iter().filter_map(|(_, shown)| shown.as_ref());
        let shown_bytes: usize = shown.map(Asking::bytes).sum();
        let bytes = shown_bytes + pause.parts.iter().map(Vec::len).sum::<usize>();
        self.0.transact(|connection| {
            if let Some(limit) = admit(connection, claim, pause, bytes as u64)? {
                return Ok((Written::Full(limit), Open::new()));
            }
            let written = claim.fenced(connection, |connection, now| {
                append(connection, &claim.run, &pause.parts)?;
                let lapses_at = after(now, pause.patience.unwrap_or(pause.lasts));
                let renews = pause.patience.is_none();
                questions::ask(connection, &claim.run, &pause.questions, now..lapses_at, renews)?;
                let held_until = if pause.stays_held { after(now, LEASE) } else { 0 };
                let sql = "UPDATE codeward_paused SET is_paused = 1, held_until = $2, \
                           expires_at = $3, bytes = bytes + $4 WHERE id = $1";
                let (expires_at, bytes) = (after(now, pause.lasts), shown_bytes as i64);
                let values =
                    [Text(&claim.run), Integer(held_until), Integer(expires_at), Integer(bytes)];
                connection.query(sql, &values).map(drop)
            })?;
            Ok((written, open(connection, &claim.run)?))
        })
    }

    /// Adds to the journal of a run that is going on.
    pub fn append(&self, claim: &Claim, part: Vec<u8>) -> Result<Written, Failed> {
        self.0.transact(|it| claim.fenced(it, |it, _| append(it, &claim.run, &[part])))
    }

    /// Extends the lease, unless it has been given up.
    pub fn renew(&self, claim: &Claim) -> Result<Written, Failed> {
        self.lease(claim, |now| after(now, LEASE))
    }

    /// Leaves the run for the next `resume`.
    pub fn release(&self, claim: &Claim) -> Result<Written, Failed> {
        self.lease(claim, |_| 0)
    }

    /// Deletes all that is stored of a run.
    pub fn end(&self, claim: &Claim) -> Result<Written, Failed> {
        self.0.transact(|it| claim.fenced(it, |it, _| delete(it, &claim.run)))
    }

    /// Deletes the paused run of a session that is being closed. False if it has none.
    pub fn end_in(&self, session: &str, caller: &Option<String>) -> Result<bool, Failed> {
        if !self.0.may_exist() {
            return Ok(false);
        }
        self.0.transact(|connection| {
            let sql = "SELECT id FROM codeward_paused WHERE owner = $1 AND session = $2";
            let runs = connection.rows(sql, &[Text(&name(caller)), Text(&sha256(session))])?;
            let has_any = !runs.is_empty();
            for run in runs.into_iter().map(|mut row| row.text()) {
                let run = run?;
                lock(connection, &run)?;
                delete(connection, &run)?;
            }
            Ok(has_any)
        })
    }

    /// Puts the answers on record, and takes the run if there is anything to go on with.
    pub fn claim(&self, bid: &Bid) -> Result<Claimed, Failed> {
        self.0.transact(|connection| claim(connection, bid))
    }

    /// The parts of a run's journal, oldest first.
    pub fn journal(&self, run: &str) -> Result<Vec<Vec<u8>>, Failed> {
        self.0.transact(|connection| {
            let sql = "SELECT part FROM codeward_journal WHERE run = $1 ORDER BY number";
            connection.rows(sql, &[Text(run)])?.into_iter().map(|mut row| row.bytes()).collect()
        })
    }

    /// Deletes some expired runs, and says whether there may be more.
    pub fn sweep(&self) -> Result<bool, Failed> {
        self.0.transact(|connection| {
            let now = lock(connection, "sweep")?;
            let sql = format!(
                "SELECT id FROM codeward_paused WHERE expires_at <= $1 AND held_until <= $1 \
                 LIMIT $2 {}",
                connection.dialect().unless_busy
            );
            let expired = connection.rows(&sql, &[Integer(now), Integer(SWEPT)])?;
            let is_full = expired.len() as i64 == SWEPT;
            expired.into_iter().try_for_each(|mut row| delete(connection, &row.text()?))?;
            Ok(is_full)
        })
    }

    fn lease(&self, claim: &Claim, until: fn(i64) -> i64) -> Result<Written, Failed> {
        let sql = "UPDATE codeward_paused SET held_until = $2 WHERE id = $1 AND held_until > 0";
        let set = |it: &mut dyn Connection, now| {
            it.query(sql, &[Text(&claim.run), Integer(until(now))]).map(drop)
        };
        self.0.transact(|connection| claim.fenced(connection, set))
    }
}

/// Makes a new run's row, or names the limit that forbids `bytes` more.
fn admit(
    connection: &mut dyn Connection,
    claim: &Claim,
    Pause { owner: of, is_new, .. }: &Pause,
    bytes: u64,
) -> Result<Option<&'static str>> {
    let (owner, profile) = (name(&of.caller), name(&of.profile));
    let now = lock(connection, &owner)?;
    let sql = "SELECT count(*), CAST(coalesce(sum(bytes), 0) AS BIGINT) FROM codeward_paused \
               WHERE owner = $1 AND expires_at > $2";
    for mut kept in connection.rows(sql, &[Text(&owner), Integer(now)])? {
        if kept.integer()? as usize >= of.most_runs && *is_new {
            return Ok(Some("paused_runs"));
        }
        if kept.integer()? as u64 + bytes > of.most_bytes {
            return Ok(Some("total_paused_bytes"));
        }
    }
    if *is_new {
        let sql = "INSERT INTO codeward_paused VALUES ($1, $2, $3, 0, 0, 0, 0, 0, 0, $4)";
        let session = name(&of.session);
        connection.query(sql, &[Text(&claim.run), Text(&owner), Text(&profile), Text(&session)])?;
    }
    Ok(None)
}

fn append(connection: &mut dyn Connection, run: &str, parts: &[Vec<u8>]) -> Result<()> {
    for part in parts {
        let sql = "UPDATE codeward_paused SET parts = parts + 1, bytes = bytes + $2 WHERE id = $1 \
                   RETURNING parts";
        let number = connection.query(sql, &[Text(run), Integer(part.len() as i64)])?;
        let values = [Text(run), Integer(number.unwrap_or_default()), Bytes(part)];
        connection.query("INSERT INTO codeward_journal VALUES ($1, $2, $3)", &values)?;
    }
    Ok(())
}

fn claim(connection: &mut dyn Connection, bid: &Bid) -> Result<Claimed> {
    let (run, now) = (Text(&bid.run), lock(connection, &bid.run)?);
    let sql = "SELECT profile, generation, is_paused, held_until, expires_at, bytes \
               FROM codeward_paused WHERE id = $1 AND owner = $2";
    let Some(mut row) = connection.rows(sql, &[run, Text(&name(&bid.caller))])?.pop() else {
        return Ok(Claimed::Unknown);
    };
    let profile = row.text()?;
    if bid.profile.as_ref().is_some_and(|wanted| name(wanted) != profile) {
        return Ok(Claimed::Unknown);
    }
    let mut claim = Claim { run: bid.run.clone(), generation: row.integer()? };
    let (is_paused, until) = (row.integer()? == 1, row.integer()?);
    let is_ours = is_paused && bid.kept.as_ref() == Some(&claim);
    if until > now && !is_ours {
        return Ok(Claimed::Held { until, is_paused });
    }
    if row.integer()? <= now {
        return Ok(Claimed::Expired);
    }

    let mut questions = questions::read(connection, &bid.run, now)?;
    if let Some(problem) = questions::answer(connection, &mut questions, &bid.answers)? {
        return Ok(Claimed::BadAnswer(problem));
    }
    if is_paused && !questions.iter().any(|it| it.is_open && it.reply.is_some()) {
        return open(connection, &bid.run).map(Claimed::Waiting);
    }
    claim.generation += i64::from(!is_ours);
    let sql = "UPDATE codeward_paused SET generation = $2, is_paused = 0, held_until = $3 \
               WHERE id = $1";
    connection.query(sql, &[run, Integer(claim.generation), Integer(after(now, LEASE))])?;
    let answers = questions.into_iter().filter_map(|it| Some((it.id, it.reply?)));
    Ok(Claimed::Granted(claim, answers.collect(), row.integer()? as usize))
}

fn delete(connection: &mut dyn Connection, run: &str) -> Result<()> {
    let statements = [
        "DELETE FROM codeward_paused WHERE id = $1",
        "DELETE FROM codeward_journal WHERE run = $1",
        "DELETE FROM codeward_questions WHERE run = $1",
    ];
    statements.iter().try_for_each(|sql| connection.query(sql, &[Text(run)]).map(drop))
}

/// Returns the store's time.
pub(super) fn lock(connection: &mut dyn Connection, subject: &str) -> Result<i64> {
    connection.lock(i64::from_str_radix(&sha256(subject)[..15], 16)?)
}

/// A caller or profile as the tables name it, whatever characters it has.
fn name(of: &Option<String>) -> String {
    of.as_ref().map(sha256).unwrap_or_default()
}

pub(super) fn after(now: i64, time: Duration) -> i64 {
    now + time.as_millis() as i64
}
