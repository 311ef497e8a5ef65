//! The runs under way, for an operator to list and cancel.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::request::Request;

/// A run that has no outcome yet.
#[derive(Clone, Debug, Serialize)]
pub struct RunInfo {
    /// As in its outcome and the audit log.
    pub id: String,
    /// Who asked for it.
    pub caller: Option<String>,
    /// `None` at the top level.
    pub profile: Option<String>,
    /// What was attached to it.
    pub labels: BTreeMap<String, String>,
    /// What it is doing.
    pub stage: Stage,
    /// Since it arrived.
    pub seconds: f64,
}

/// What a run is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// It waits for its first turn.
    Queued,
    /// The policies judge its code.
    Checking,
    /// A person has been asked.
    AwaitingApproval,
    /// Its code may run.
    Running,
}

pub struct Entry {
    pub id: String,
    pub request: Arc<Request>,
    pub profile: Option<String>,
    pub began: Instant,
    pub stage: Mutex<Stage>,
}

#[derive(Clone, Default)]
pub struct Roster(Arc<Mutex<FxHashMap<String, Arc<Entry>>>>);

impl Roster {
    pub fn add(&self, entry: Arc<Entry>) {
        self.lock().insert(entry.id.clone(), entry);
    }

    pub fn remove(&self, id: &str) {
        self.lock().remove(id);
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<RunInfo> {
        let mut entries: Vec<_> = self.lock().values().cloned().collect();
        entries.sort_by_key(|entry| entry.began);
        let info = |entry: Arc<Entry>| RunInfo {
            id: entry.id.clone(),
            caller: entry.request.caller.clone(),
            profile: entry.profile.clone(),
            labels: entry.request.labels.clone(),
            stage: *entry.stage.lock().expect("not poisoned"),
            seconds: entry.began.elapsed().as_millis() as f64 / 1000.0,
        };
        entries.into_iter().map(info).collect()
    }

    /// Whether there was such a run.
    pub fn cancel(&self, id: &str) -> bool {
        let entry = self.lock().get(id).cloned();
        entry.inspect(|entry| entry.request.cancel.cancel()).is_some()
    }

    fn lock(&self) -> MutexGuard<'_, FxHashMap<String, Arc<Entry>>> {
        self.0.lock().expect("not poisoned")
    }
}
