//! The tool calls that approvers can look back on.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::call::Call;
use super::origins::Provenance;
use crate::json::Json;
use crate::outcome::Status;

/// Arguments are kept up to this total. An approver that asks for later ones faults.
pub(super) const KEPT_BYTES: usize = 32 << 20;

/// The calls of a run or a session so far. A clone costs nothing and is a snapshot: it does not
/// see later calls or statuses.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Saved", into = "Saved")]
pub struct CallHistory {
    log: Arc<Mutex<Log>>,
    /// How many of the log's changes this value has seen.
    version: u64,
    /// Absent until something is traced.
    provenance: Option<Provenance>,
}

#[derive(Clone, Debug, Default)]
struct Log {
    version: u64,
    entries: Vec<Entry>,
    by_tool: FxHashMap<Arc<str>, Vec<usize>>,
    kept_bytes: usize,
}

#[derive(Clone, Debug)]
struct Entry {
    tool: Arc<str>,
    arguments: Option<Json>,
    pushed_at: u64,
    settled: Option<(u64, Status)>,
}

/// As a saved session keeps it.
#[derive(Serialize, Deserialize)]
struct Saved {
    calls: Vec<(String, Option<Json>, Option<Status>)>,
    provenance: Option<Provenance>,
}

/// A call as one snapshot sees it.
pub(super) struct Earlier<'a> {
    pub tool: &'a str,
    /// `None` past [`KEPT_BYTES`].
    pub arguments: Option<&'a Json>,
    /// `None` while the call is under way.
    pub status: Option<Status>,
}

impl CallHistory {
    /// Adds a call that is under way, and returns its index.
    pub fn push(&mut self, call: Call) -> usize {
        self.change(|log| log.push(&call.name, Some(call.arguments)))
    }

    /// As [`Self::push`], where nobody is expected to ask for the arguments.
    pub fn push_name(&mut self, tool: &str) -> usize {
        self.change(|log| log.push(tool, None))
    }

    /// What the code has been given. Unlike the calls, it is shared with later clones.
    pub fn provenance(&mut self) -> &Provenance {
        self.provenance.get_or_insert_default()
    }

    /// Records how a call ended. Only the first status of a call counts.
    pub fn set_status(&mut self, index: usize, status: Status) {
        self.change(|log| {
            if let Some(entry) = log.entries.get_mut(index) {
                entry.settled.get_or_insert((log.version, status));
            }
        });
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        let log = self.lock();
        let traced = self.provenance.as_ref().map_or(0, Provenance::bytes);
        traced + log.kept_bytes + log.entries.len() * 2 * size_of::<Entry>()
    }

    /// Frees all arguments, and what is known of answers. An approver that asks for the former then
    /// faults, and values from the latter count as computed.
    pub fn forget_arguments(&mut self) {
        self.provenance = None;
        self.change(|log| {
            log.entries.iter_mut().for_each(|entry| entry.arguments = None);
            log.kept_bytes = 0;
        });
    }

    /// The number of calls of one tool, or of all.
    pub fn count(&self, tool: Option<&str>) -> usize {
        let log = self.lock();
        let all = log.entries.partition_point(|entry| entry.pushed_at <= self.version);
        match tool {
            None => all,
            Some(tool) => log.indices(tool).partition_point(|&index| index < all),
        }
    }

    /// The tools of the calls that were not refused, oldest first; with `distinct`, each once.
    pub(super) fn called(&self, distinct: bool) -> Vec<String> {
        let all = self.count(None);
        let log = self.lock();
        let was_made = |index: &usize| {
            let settled = log.entries[*index].settled.filter(|(at, _)| *at <= self.version);
            !matches!(settled, Some((_, Status::Denied | Status::NotApproved)))
        };
        let first = |of: &Vec<usize>| of.iter().copied().take_while(|&at| at < all).find(was_made);
        let mut indices: Vec<usize> = match distinct {
            true => log.by_tool.values().filter_map(first).collect(),
            false => (0..all).filter(was_made).collect(),
        };
        indices.sort_unstable();
        indices.into_iter().map(|index| log.entries[index].tool.to_string()).collect()
    }

    /// Maps the calls of one tool, or of all, oldest first.
    pub(super) fn map<T, C: FromIterator<T>>(
        &self,
        tool: Option<&str>,
        mut convert: impl FnMut(Earlier) -> T,
    ) -> C {
        let count = self.count(tool);
        let log = self.lock();
        let indices = tool.map(|tool| log.indices(tool));
        let entries = (0..count).map(|nth| &log.entries[indices.map_or(nth, |all| all[nth])]);
        entries
            .map(|entry| {
                let status = entry.settled.filter(|(at, _)| *at <= self.version);
                convert(Earlier {
                    tool: &entry.tool,
                    arguments: entry.arguments.as_ref(),
                    status: status.map(|(_, status)| status),
                })
            })
            .collect()
    }

    fn change<T>(&mut self, apply: impl FnOnce(&mut Log) -> T) -> T {
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        if log.version != self.version {
            // A snapshot is being changed, so it parts from the log that has moved on.
            let own = log.as_of(self.version);
            drop(log);
            self.log = Arc::new(Mutex::new(own));
            return self.change(apply);
        }
        log.version += 1;
        self.version = log.version;
        apply(&mut log)
    }

    fn lock(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl From<CallHistory> for Saved {
    fn from(history: CallHistory) -> Self {
        let calls = history.map(None, |it| (it.tool.into(), it.arguments.cloned(), it.status));
        Self { calls, provenance: history.provenance }
    }
}

impl From<Saved> for CallHistory {
    fn from(Saved { calls, provenance }: Saved) -> Self {
        let mut history = Self { provenance, ..Self::default() };
        for (tool, arguments, status) in calls {
            let index = history.change(|log| log.push(&tool, arguments));
            status.inspect(|status| history.set_status(index, *status));
        }
        history
    }
}

impl Log {
    fn push(&mut self, name: &str, arguments: Option<Json>) -> usize {
        let size = |json: &Json| json.as_str().len();
        let arguments = arguments.filter(|json| self.kept_bytes + size(json) <= KEPT_BYTES);
        self.kept_bytes += arguments.as_ref().map_or(0, size);
        let known = self.by_tool.get_key_value(name);
        let tool = known.map_or_else(|| name.into(), |(tool, _)| Arc::clone(tool));
        let index = self.entries.len();
        self.by_tool.entry(tool.clone()).or_default().push(index);
        self.entries.push(Entry { tool, arguments, pushed_at: self.version, settled: None });
        index
    }

    fn indices(&self, tool: &str) -> &[usize] {
        self.by_tool.get(tool).map_or(&[], Vec::as_slice)
    }

    fn as_of(&self, version: u64) -> Self {
        let mut past = Self { version, ..Self::default() };
        for entry in self.entries.iter().take_while(|entry| entry.pushed_at <= version) {
            let index = past.push(&entry.tool, entry.arguments.clone());
            past.entries[index].settled = entry.settled.filter(|(at, _)| *at <= version);
        }
        past
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Plain = Vec<(String, Option<Status>)>;

    fn plain(history: &CallHistory, tool: Option<&str>) -> Plain {
        history.map(tool, |call| (call.tool.to_owned(), call.status))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn clones_behave_as_copies(steps in prop::collection::vec((0..3, 0..8usize, 0..4usize), 0..40)) {
            let mut all = vec![(CallHistory::default(), Plain::new())];
            for (action, which, detail) in steps {
                let which = which % all.len();
                let (history, model) = &mut all[which];
                match action {
                    0 => {
                        let name = detail.to_string();
                        model.push((name.clone(), None));
                        let index = history.push(Call { name, arguments: Json::of(&0) });
                        prop_assert_eq!(index + 1, model.len());
                    }
                    1 if detail < model.len() => {
                        history.set_status(detail, Status::Ok);
                        model[detail].1 = Some(Status::Ok);
                    }
                    _ => all.push(all[which].clone()),
                }
            }
            for (history, mut model) in all {
                prop_assert_eq!(&plain(&history, None), &model);
                model.retain(|(tool, _)| tool == "1");
                prop_assert_eq!(history.count(Some("1")), model.len());
                prop_assert_eq!(plain(&history, Some("1")), model);
            }
        }
    }

    #[test]
    fn arguments_past_the_limit_are_not_kept_but_their_calls_are() {
        let arguments = Json::of(&"x".repeat(KEPT_BYTES / 2));
        let mut history = CallHistory::default();
        for _ in 0..2 {
            history.push(Call { name: "upload".into(), arguments: arguments.clone() });
        }
        let kept: Vec<bool> = history.map(None, |call| call.arguments.is_some());
        assert_eq!(kept, [true, false]);
    }
}
