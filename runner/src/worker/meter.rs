//! Measures what the kernel does not limit: a worker's threads, scratch space and writes to mounts.

use std::sync::Arc;

use super::files::changes::{Changes, Origin};
use super::files::scratch::Scratch;
use super::files::tracker::Tracker;
use super::pool::{Process, holdings};
use crate::config::Limits;

/// Root is exempt from the kernel's own limit on threads.
const MAX_THREADS: u32 = 512;

/// What there is to measure of one worker. Every method blocks.
#[derive(Clone)]
pub struct Meter {
    pub process: Arc<dyn Process>,
    /// Dropped before `scratch`, since Windows cannot remove a folder that this holds open.
    pub tracker: Arc<Tracker>,
    /// Absent with a private root, where a tmpfs holds the code to its limit.
    pub scratch: Option<Arc<Scratch>>,
    pub limits: Arc<Limits>,
}

impl Meter {
    /// Notes the files as they are before a call.
    pub fn mark(&self) {
        let open = || self.process.pid().map(holdings::files_being_written).unwrap_or_default();
        self.tracker.mark(|| open().into_keys().collect());
    }

    /// Names a limit that the running code has passed.
    pub fn overuse(&self) -> Option<String> {
        if self.process.pid().map_or(0, holdings::threads) > MAX_THREADS {
            return Some(format!("the code started more than {MAX_THREADS} threads"));
        }
        self.tracker.overrun().or_else(|| self.scratch_overuse())
    }

    /// Lists a call's files, once the worker has stopped.
    pub fn changes(self) -> Changes {
        let exceeded = self.scratch_overuse();
        let origin = Origin { tracker: self.tracker, limits: self.limits, _scratch: self.scratch };
        Changes::find(origin, exceeded)
    }

    fn scratch_overuse(&self) -> Option<String> {
        if self.scratch.is_none() && !self.tracker.has_mounts() {
            return None;
        }
        let most = self.limits.scratch_bytes;
        let Some(named) = self.scratch.as_deref().map_or(Some(0), Scratch::usage) else {
            return Some("the code's folders are too many, too deep or unreadable".into());
        };
        // A file without a name takes space too, wherever it was made.
        let open = self.process.pid().map(holdings::files_being_written).unwrap_or_default();
        let nameless = open.values().filter(|file| !file.has_name).map(|file| file.size);
        (nameless.fold(named, u64::saturating_add) > most)
            .then(|| format!("the code's files passed scratch_bytes ({most})"))
    }
}
