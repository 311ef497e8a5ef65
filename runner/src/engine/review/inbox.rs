//! The questions that one reviewer may read and answer.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::approver::Approver;
use super::subject::Subject;
use crate::json::Json;
use crate::outcome::{Answer, ApprovalRequest, Reply};
use crate::store::{Failed, ReviewEntry, Reviews, Store};

/// Questions in one listing, and in one reading of the store.
const PAGE: usize = 100;

/// A question that waits for a reviewer.
#[derive(Clone, Debug)]
pub struct Review {
    /// As in a paused outcome's `pending`.
    pub id: String,
    /// When it was put.
    pub asked: SystemTime,
    /// When it can no longer be answered.
    pub expires: SystemTime,
    /// What it is about.
    pub subject: Subject,
    /// As in an [`ApprovalRequest`]. A listing leaves it out.
    pub code: Option<String>,
    /// The same.
    pub arguments: Option<Json>,
}

/// Why a reviewer cannot see or answer a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReviewError {
    /// Nothing tells a question outside the reviewer's remit from one that never was.
    #[error("no such question is waiting for you: it may have expired, or its run may have ended")]
    Unknown,
    /// The reviewer is the run's caller.
    #[error("this run is your own, so somebody else must review it")]
    OwnRun,
    /// The first answer stands.
    #[error("this question has been answered already")]
    Answered,
    /// The place from which to list.
    #[error("`after` must be the `next` of an earlier listing")]
    BadPlace,
    /// It may work later.
    #[error("{}", Failed)]
    Unavailable,
}

/// From [`Runner::inbox`](crate::Runner::inbox). Its methods block.
pub struct Inbox {
    store: Reviews,
    approver: Approver,
}

impl Inbox {
    pub(in crate::engine) fn new(store: Arc<Store>, approver: Approver) -> Self {
        Self { store: Reviews::new(store), approver }
    }

    /// A page of unanswered questions, oldest first, and where any further one starts.
    pub fn list(&self, after: Option<&str>) -> Result<(Vec<Review>, Option<String>), ReviewError> {
        let mut place =
            after.map_or(Some((0, String::new())), place_in).ok_or(ReviewError::BadPlace)?;
        let mut page = Vec::new();
        loop {
            let entries = self.store.list((place.0, &place.1), PAGE)?;
            for entry in &entries {
                place = (entry.asked_at, entry.id.clone());
                page.extend(self.admit(entry).ok());
                if page.len() == PAGE {
                    return Ok((page, Some(format!("{}-{}", place.0, place.1))));
                }
            }
            if entries.len() < PAGE {
                return Ok((page, None));
            }
        }
    }

    /// A question, with its code and arguments.
    pub fn show(&self, id: &str) -> Result<Review, ReviewError> {
        let (entry, review) = self.find(id)?;
        let shown = self.store.shown(&entry)?.ok_or(ReviewError::Unknown)?;
        let ApprovalRequest { code, arguments, .. } =
            serde_json::from_slice(&shown).or(Err(ReviewError::Unknown))?;
        Ok(Review { code: Some(code), arguments, ..review })
    }

    /// Answers in the reviewer's name, which counts as verified.
    pub fn answer(
        &self,
        id: &str,
        approved: bool,
        reason: Option<String>,
    ) -> Result<(), ReviewError> {
        let (entry, Review { subject, .. }) = self.find(id)?;
        let approver = &self.approver.name;
        let answer = Answer { approved, approver: Some(approver.clone()), reason, verified: true };
        if !self.store.answer(&entry, &Reply::Answered(answer.bounded()))? {
            return Err(self.find(id).err().unwrap_or(ReviewError::Answered));
        }
        // The audit log has it only once the run goes on, which may be never.
        tracing::info!(run = subject.run, question = id, approver, approved, "a reviewer answered");
        Ok(())
    }

    fn find(&self, id: &str) -> Result<(ReviewEntry, Review), ReviewError> {
        let found = if is_id(id) { self.store.find(id)? } else { None };
        let entry = found.ok_or(ReviewError::Unknown)?;
        self.admit(&entry).map(|review| (entry, review))
    }

    /// Whatever a reviewer sees or does passes here.
    fn admit(&self, entry: &ReviewEntry) -> Result<Review, ReviewError> {
        let subject = serde_json::from_slice::<Subject>(&entry.subject).ok();
        let subject = subject.filter(|it| self.approver.reviews(it.profile.as_deref(), &it.labels));
        let subject = subject.ok_or(ReviewError::Unknown)?;
        if subject.caller.as_ref() == Some(&self.approver.name) {
            return Err(ReviewError::OwnRun);
        }
        let time = |millis: i64| UNIX_EPOCH + Duration::from_millis(millis.max(0) as u64);
        let (asked, expires) = (time(entry.asked_at), time(entry.lapses_at));
        Ok(Review { id: entry.id.clone(), asked, expires, subject, code: None, arguments: None })
    }
}

impl From<Failed> for ReviewError {
    fn from(_: Failed) -> Self {
        Self::Unavailable
    }
}

fn place_in(after: &str) -> Option<(i64, String)> {
    let (time, id) = after.split_once('-').filter(|(_, id)| is_id(id))?;
    Some((time.parse().ok()?, id.into()))
}

fn is_id(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}
