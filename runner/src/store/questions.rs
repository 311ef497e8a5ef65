//! The questions of a paused run, and their replies. Whoever calls these has locked the run.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;

use super::connection::Connection;
use super::connection::Value::{Bytes, Integer, Text};
use crate::outcome::{Answer, Reply};

/// By a question's id.
pub type Answers = BTreeMap<String, Reply>;

/// The id of each open question, and what it shows.
pub type Open = Vec<(String, Vec<u8>)>;

/// A new question.
pub struct Asking {
    pub shown: Vec<u8>,
    /// What a reviewer's listing holds of it. Empty if its caller can approve it.
    pub subject: Vec<u8>,
}

pub(super) struct Question {
    pub id: String,
    pub is_open: bool,
    needs_reviewer: bool,
    pub reply: Option<Reply>,
}

impl Asking {
    pub fn bytes(&self) -> usize {
        self.shown.len() + self.subject.len()
    }
}

/// Makes `open` the run's open questions. New ones can be answered `during` this time, and older
/// ones too if it `renews` them.
pub(super) fn ask(
    connection: &mut dyn Connection,
    run: &str,
    open: &[(String, Option<Asking>)],
    during: Range<i64>,
    renews: bool,
) -> Result<()> {
    connection.query("UPDATE codeward_questions SET place = 0 WHERE run = $1", &[Text(run)])?;
    for (place, (id, asking)) in (1..).zip(open) {
        match asking {
            Some(asking) => insert(connection, (run, id, place), asking, during.clone())?,
            None => {
                let sql = "UPDATE codeward_questions SET place = $2 WHERE id = $1";
                connection.query(sql, &[Text(id), Integer(place)])?;
            }
        }
    }
    if renews {
        let sql = "UPDATE codeward_questions SET lapses_at = $2 \
                   WHERE run = $1 AND place > 0 AND lapses_at < $2";
        connection.query(sql, &[Text(run), Integer(during.end)])?;
    }
    Ok(())
}

pub(super) fn insert(
    connection: &mut dyn Connection,
    (run, id, place): (&str, &str, i64),
    Asking { shown, subject }: &Asking,
    during: Range<i64>,
) -> Result<()> {
    let sql = "INSERT INTO codeward_questions VALUES ($1, $2, $3, $4, $5, $6, NULL, $7, $8)";
    let (asked_at, lapses_at) = (Integer(during.start), Integer(during.end));
    let needs_reviewer = Integer((!subject.is_empty()).into());
    let row = [
        Text(id),
        Text(run),
        Integer(place),
        asked_at,
        lapses_at,
        needs_reviewer,
        Bytes(subject),
        Bytes(shown),
    ];
    connection.query(sql, &row).map(drop)
}

pub(super) fn open(connection: &mut dyn Connection, run: &str) -> Result<Open> {
    let sql =
        "SELECT id, shown FROM codeward_questions WHERE run = $1 AND place > 0 ORDER BY place";
    let rows = connection.rows(sql, &[Text(run)])?.into_iter();
    rows.map(|mut row| Ok((row.text()?, row.bytes()?))).collect()
}

/// All of the run's questions, after those that have lapsed have been marked so.
pub(super) fn read(connection: &mut dyn Connection, run: &str, now: i64) -> Result<Vec<Question>> {
    let sql = "UPDATE codeward_questions SET answer = $3 \
               WHERE run = $1 AND place > 0 AND answer IS NULL AND lapses_at <= $2";
    connection
        .query(sql, &[Text(run), Integer(now), Bytes(&serde_json::to_vec(&Reply::Expired)?)])?;
    let sql = "SELECT id, place, needs_reviewer, answer FROM codeward_questions WHERE run = $1";
    let rows = connection.rows(sql, &[Text(run)])?.into_iter();
    let read = rows.map(|mut row| {
        let (id, is_open, needs_reviewer) = (row.text()?, row.integer()? > 0, row.integer()? == 1);
        let reply = Some(row.bytes()?).filter(|reply| !reply.is_empty());
        let reply = reply.map(|reply| serde_json::from_slice(&reply)).transpose()?;
        Ok(Question { id, is_open, needs_reviewer, reply })
    });
    read.collect()
}

/// Records all that the run's caller has `given`, or none and why. A question's first answer stands,
/// and may be repeated. One that comes too late is dropped.
pub(super) fn answer(
    connection: &mut dyn Connection,
    questions: &mut [Question],
    given: &[(String, Answer)],
) -> Result<Option<String>> {
    let mut new = Vec::new();
    for (id, answer) in given {
        let found = questions.iter_mut().find(|it| it.id == *id);
        let Some(question) = found.filter(|it| it.is_open || it.reply.is_some()) else {
            return Ok(Some(format!("this run has no open question {id:.64?}")));
        };
        match &mut question.reply {
            Some(Reply::Answered(first)) if first.approved != answer.approved => {
                return Ok(Some(format!("the question {id:?} has been answered otherwise")));
            }
            Some(_) => {}
            None if answer.approved && question.needs_reviewer => {
                return Ok(Some(format!(
                    "only a reviewer can approve the question {id:?}; refuse it, or leave it \
                     unanswered and resume once a reviewer has answered"
                )));
            }
            empty => {
                new.push((id, serde_json::to_vec(empty.insert(Reply::Answered(answer.clone())))?))
            }
        }
    }
    for (id, reply) in new {
        let sql = "UPDATE codeward_questions SET answer = $2 WHERE id = $1";
        connection.query(sql, &[Text(id), Bytes(&reply)])?;
    }
    Ok(None)
}
