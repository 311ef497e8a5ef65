//! Finds the files that a call made or changed, and holds it to each mount's write limit.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use cap_std::fs::Dir;

use super::journal::Journal;
use super::mounts::Mounts;
use super::place::{Inode, Place, Stamp};
use super::walk::Found;
use crate::descriptors::patiently;

/// The indices of the private folders. Mounts are numbered from 0.
const PRIVATE: usize = usize::MAX;
const TEMPORARY: usize = usize::MAX - 1;

/// The places that one worker may write to. All but `is_bare` and `needs_marking` may block.
pub struct Tracker {
    private: Place,
    mounts: Arc<[Place]>,
    /// Without one, mounts are walked like the private folder, and show anybody's changes.
    journal: Option<Arc<Mutex<Journal>>>,
    /// The walked files as the call began, by a hash of place and path: paths can be very long.
    before: Mutex<HashMap<u64, Stamp>>,
    /// The mounts whose limit the call has passed, even if only for a while.
    overrun: Mutex<HashSet<usize>>,
}

/// What became of a path.
pub enum Change {
    /// A file of this size is new or changed.
    Written(u64),
    /// There is nothing to return, for this reason.
    Omitted(u64, String),
}

impl Tracker {
    pub fn new(private: Arc<Dir>, mounts: Option<&Mounts>) -> Self {
        Self {
            private: Place::private(private),
            mounts: mounts.iter().flat_map(|mounts| &mounts.all).filter_map(Place::of).collect(),
            journal: None,
            before: Mutex::default(),
            overrun: Mutex::default(),
        }
    }

    /// From now on, relies on the returned journal for what changes in mounts.
    #[cfg(target_os = "linux")]
    pub fn keep_journal(&mut self, backup_room: u64) -> Arc<Mutex<Journal>> {
        let journal = Journal::new(self.mounts.clone(), backup_room);
        self.journal.insert(Arc::new(Mutex::new(journal))).clone()
    }

    pub fn has_mounts(&self) -> bool {
        !self.mounts.is_empty()
    }

    /// Whether the call may have written to a mount that is no overlay.
    pub fn has_changed_the_host(&self) -> bool {
        let mut lasting = self.mounts.iter().enumerate().filter(|(_, place)| place.host.is_some());
        lasting.any(|(index, _)| self.journal.as_deref().is_none_or(|it| lock(it).touches(index)))
    }

    pub fn has_write_limit(&self) -> bool {
        self.mounts.iter().any(|place| place.write_limit.is_some())
    }

    /// Whether there is certainly nothing to look at, which one cheap look can tell. After a
    /// worker's last call, it also makes sure that nothing more is written to a mount.
    pub fn is_bare(&self, is_last: bool) -> bool {
        let untouched = match self.journal.as_ref().map(|journal| journal.try_lock()) {
            Some(Ok(mut journal)) => {
                journal.is_closed |= is_last;
                journal.is_empty()
            }
            Some(Err(_)) => false,
            None => !self.has_mounts(),
        };
        untouched
            && self.private.is_empty()
            && self.private.temporary().is_ok_and(|it| it.is_empty())
    }

    /// Whether [`Self::mark`] has anything to do.
    pub fn needs_marking(&self, is_first_call: bool) -> bool {
        match is_first_call {
            true => self.has_mounts() && self.journal.is_none(),
            false => !self.is_bare(false) || !self.before.try_lock().is_ok_and(|b| b.is_empty()),
        }
    }

    /// Notes the files as they are before a call. `open` gives those that the worker has open.
    pub fn mark(&self, open: impl FnOnce() -> HashSet<Inode>) {
        let mut before = lock(&self.before);
        before.clear();
        for (index, place) in self.places().filter(|(index, _)| self.journal_of(*index).is_none()) {
            place.walk(&mut |path, found| {
                if let Found::File(metadata) = found {
                    let key = before.hasher().hash_one((index, path));
                    before.insert(key, Stamp::of(&metadata));
                }
            });
        }
        if let Some(journal) = &self.journal {
            lock(journal).renew(&open());
        }
    }

    /// Visits each change since the mark: in the working directory, each mount, and `/tmp`.
    pub fn changes(&self, visit: &mut dyn FnMut(&Place, &Path, Change)) {
        for (index, ref place) in self.places() {
            let limit = place.write_limit.filter(|_| lock(&self.overrun).contains(&index));
            let written = |size| match limit {
                Some(most) => {
                    Change::Omitted(size, format!("over the limit write_limit_bytes ({most})"))
                }
                None => Change::Written(size),
            };
            if let Some(journal) = self.journal_of(index).map(lock) {
                journal.changes(index, &mut |path, now| visit(place, path, written(now.size)));
                if journal.incomplete.contains(&index) {
                    let reason = "the code wrote more files here than a run keeps track of";
                    visit(place, Path::new(""), Change::Omitted(0, reason.into()));
                }
                continue;
            }
            self.walk_changes(index, place, &mut |path, found, _| match found {
                Found::File(metadata) => visit(place, path, written(metadata.len())),
                Found::Gap(cause) => {
                    let reason = format!("this folder was not fully searched: {cause}");
                    visit(place, path, Change::Omitted(0, reason));
                }
                Found::Link => {}
            });
        }
    }

    /// Measures each mount that has a write limit, and names one whose limit has been passed.
    pub fn overrun(&self) -> Option<String> {
        let mut first = None;
        for (index, place) in self.mounts.iter().enumerate() {
            let Some(most) = place.write_limit else { continue };
            if self.written(index) > most {
                lock(&self.overrun).insert(index);
            }
            if lock(&self.overrun).contains(&index) {
                let name = place.name(Path::new(""));
                first.get_or_insert(format!(
                    "the code's writes to {name:?} passed write_limit_bytes ({most})"
                ));
            }
        }
        first
    }

    /// Undoes a dead worker's writes to the mounts that it overran, and says how that went. They
    /// have to be listed first.
    pub fn undo(&self) -> String {
        let Some(journal) = self.journal.as_deref().map(lock) else {
            return "the files were left, as nothing here tells them from those of others".into();
        };
        match lock(&self.overrun).iter().map(|index| journal.undo(*index)).sum() {
            0usize => "they were undone".into(),
            left => format!("they were undone, except in {left} files that could not be restored"),
        }
    }

    fn written(&self, index: usize) -> u64 {
        if let Some(journal) = self.journal_of(index).map(lock) {
            let is_known = !journal.incomplete.contains(&index);
            return if is_known { journal.written(index) } else { u64::MAX };
        }
        let mut bytes = 0u64;
        self.walk_changes(index, &self.mounts[index], &mut |_, found, before| {
            if let Found::File(metadata) = found {
                bytes = bytes.saturating_add(metadata.len().saturating_sub(before));
            }
        });
        bytes
    }

    /// Walks a place, passing over unchanged files. `visit` also gets a file's earlier size.
    fn walk_changes(&self, index: usize, place: &Place, visit: &mut dyn FnMut(&Path, Found, u64)) {
        let marked = lock(&self.before);
        place.walk(&mut |path, found| {
            let before = marked.get(&marked.hasher().hash_one((index, path)));
            if !matches!(&found, Found::File(now) if before == Some(&Stamp::of(now))) {
                visit(path, found, before.map_or(0, |before| before.size));
            }
        });
    }

    fn places(&self) -> impl Iterator<Item = (usize, Place)> {
        let temporary = patiently(|| self.private.temporary()).map(|place| (TEMPORARY, place));
        let mounts = self.mounts.iter().cloned().enumerate();
        [(PRIVATE, self.private.clone())].into_iter().chain(mounts).chain(temporary)
    }

    fn journal_of(&self, index: usize) -> Option<&Mutex<Journal>> {
        self.journal.as_deref().filter(|_| index < TEMPORARY)
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("not poisoned")
}
