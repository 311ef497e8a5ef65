//! Tells when a set of files has a finished change, whatever the files mean.
//!
//! A change is finished once no program has any of the files open for writing, and none has changed
//! for half a second. Files are polled by what their names lead to, which treats a write in place,
//! a rename and a swapped link alike, and works on network file systems too.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

#[cfg(target_os = "linux")]
use super::writers::Writers;
use crate::stamp::Stamp;

pub const QUIET: Duration = Duration::from_millis(500);
/// A writer that never closes a file is reported after this long.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Files {
    stamps: BTreeMap<PathBuf, Option<Stamp>>,
    writers: Writers,
    unread: Option<Change>,
}

struct Change {
    /// When a file last changed.
    at: Instant,
    /// Someone has asked for the files to be read.
    forced: bool,
    /// They asked after the last change, so the quiet is not waited for.
    vouched: bool,
    writer_reported: bool,
}

impl Files {
    /// Counts as changed, since the files may have been read some time ago.
    pub fn new(paths: impl IntoIterator<Item = PathBuf>, now: Instant) -> Self {
        let mut files = Self { stamps: BTreeMap::new(), writers: Default::default(), unread: None };
        files.follow(paths);
        files.note_change(now);
        files
    }

    /// Replaces the set. A reader calls this before it reads a file that another has named.
    pub fn follow(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        let known = std::mem::take(&mut self.stamps);
        for path in paths {
            self.writers.follow(&path);
            let stamp = known.get(&path).copied().unwrap_or_else(|| Stamp::of(&path));
            self.stamps.insert(path, stamp);
        }
    }

    pub fn need_polling(&self) -> bool {
        !self.stamps.is_empty() || self.unread.is_some()
    }

    /// Looks at the files once, and calls `read` if they have a finished change, or if `forced`.
    /// What `read` gives is dropped if a file changed meanwhile, so it must put nothing in force.
    /// It is told whether the change was forced, and its panic becomes an error.
    pub fn poll<T>(
        &mut self,
        now: Instant,
        forced: bool,
        read: impl FnOnce(&mut Self, bool) -> Result<T>,
    ) -> Option<Result<T>> {
        if self.have_changed() || forced {
            let change = self.note_change(now);
            (change.forced, change.vouched) = (change.forced || forced, forced);
        }
        let Change { at, forced, vouched, .. } = *self.unread.as_ref()?;
        let quiet = now.saturating_duration_since(at);
        if quiet < QUIET && !vouched {
            return None;
        }
        if let Some(path) = self.being_written() {
            let complaint = anyhow!("{} is still open for writing", path.display());
            let reported = &mut self.unread.as_mut()?.writer_reported;
            return (quiet >= PATIENCE && !std::mem::replace(reported, true))
                .then_some(Err(complaint));
        }
        let read = catching(|| read(self, forced));
        if self.have_changed() || self.being_written().is_some() {
            self.note_change(Instant::now().max(now));
            return None;
        }
        self.unread = None;
        Some(read)
    }

    fn note_change(&mut self, now: Instant) -> &mut Change {
        let fresh = Change { at: now, forced: false, vouched: false, writer_reported: false };
        let change = self.unread.get_or_insert(fresh);
        (change.at, change.vouched) = (now, false);
        change
    }

    /// Since the last look.
    fn have_changed(&mut self) -> bool {
        let mut changed = false;
        for (path, seen) in &mut self.stamps {
            if std::mem::replace(seen, Stamp::of(path)) != *seen {
                self.writers.follow(path);
                changed = true;
            }
        }
        self.writers.catch_up();
        changed
    }

    fn being_written(&self) -> Option<&PathBuf> {
        self.stamps.keys().find(|path| self.writers.is_open(path))
    }
}

/// Turns a panic into an error.
pub fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        Err(anyhow!("panicked: {}", text.or(panic.downcast_ref().copied()).unwrap_or("?")))
    })
}

/// Other systems do not tell, so only the quiet counts there.
#[cfg(not(target_os = "linux"))]
#[derive(Default)]
struct Writers;

#[cfg(not(target_os = "linux"))]
impl Writers {
    fn follow(&mut self, _: &std::path::Path) {}

    fn catch_up(&mut self) {}

    fn is_open(&self, _: &std::path::Path) -> bool {
        false
    }
}
