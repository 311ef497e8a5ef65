//! Decides, one look at the files at a time, when there is a new policy set to load.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::edit;
use crate::config::Config;
use crate::digest::sha256;
use crate::policy::PolicySet;
use crate::stamp::Stamp;

/// How long a file written in place must rest before it may take a rule away. Its writer may be
/// a script that appends a piece at a time.
pub(super) const REST_BEFORE_DROPPING: Duration = Duration::from_secs(2);
/// A writer that never closes a file is reported after this long.
const PATIENCE_WITH_WRITER: Duration = Duration::from_secs(2);
const REMEMBERED_VERSIONS: usize = 64;

type Admit = Box<dyn Fn(&Config) -> Result<()> + Send>;

pub(super) struct Watcher {
    /// What the runner was started with, flags included, with the policies now in force.
    running: Config,
    /// Vets a configuration before its policies are loaded.
    pub admit: Admit,
    /// The file as it was at start-up, and as it was last loaded.
    first: Config,
    last: Config,
    /// Digests of the texts that have been in force, and so are known to be whole.
    versions: VecDeque<String>,
    /// The digest of each component in force.
    components: BTreeMap<PathBuf, String>,
    /// The files as last seen. After a failure these are the ones that the failed set names.
    stamps: BTreeMap<PathBuf, Option<Stamp>>,
    /// When they last changed, unless that has been dealt with.
    changed: Option<Instant>,
    written_in_place: bool,
    forced: bool,
    failing: bool,
}

impl Watcher {
    pub(super) fn new(running: Config, current: &PolicySet) -> Self {
        let first = running.as_written();
        let mut watcher = Self {
            admit: Box::new(|_| Ok(())),
            versions: [sha256(&first.text)].into(),
            components: components_of(current),
            stamps: BTreeMap::new(),
            // The files may have changed since `current` was loaded.
            changed: Some(Instant::now()),
            written_in_place: true,
            forced: false,
            failing: false,
            last: first.clone(),
            first,
            running: running.clone(),
        };
        watcher.follow(&running);
        watcher
    }

    pub(super) fn has_files(&self) -> bool {
        !self.stamps.is_empty() || self.changed.is_some()
    }

    /// Returns a set to install, a failure to report, or nothing.
    pub(super) fn poll(&mut self, now: Instant, forced: bool) -> Option<Result<PolicySet>> {
        if self.look(now) && !forced {
            // Only files that two looks in a row find the same are read.
            return None;
        }
        if forced {
            (self.forced, self.changed) = (true, Some(now));
        }
        let rested = now.saturating_duration_since(self.changed?);
        let attempt = match self.stamps.keys().find(|path| edit::is_being_written(path)) {
            Some(path) if rested >= PATIENCE_WITH_WRITER && !self.failing => {
                self.failing = true;
                return Some(Err(anyhow::anyhow!("{} is still open for writing", path.display())));
            }
            Some(_) => return None,
            None => self.attempt(rested),
        };
        // What was read may be part old and part new.
        if self.look(Instant::now().max(now)) || matches!(attempt, Ok(Attempt::TooEarly)) {
            return None;
        }
        (self.changed, self.forced, self.failing) = (None, false, attempt.is_err());
        match attempt {
            Ok(Attempt::Loaded(file, set)) => self.adopt(*file, set).map(Ok),
            Ok(Attempt::TooEarly) => None,
            Err(error) => Some(Err(error)),
        }
    }

    /// Whether any file has changed since the last look.
    fn look(&mut self, now: Instant) -> bool {
        let mut changed = false;
        for (path, seen) in &mut self.stamps {
            let before = std::mem::replace(seen, Stamp::of(path));
            if before != *seen {
                (changed, self.changed) = (true, Some(now));
                if Some(path) == self.running.file.as_ref() {
                    // Only one file put in the place of another is known to have arrived whole.
                    let both = before.zip(*seen);
                    self.written_in_place = both.is_none_or(|(a, b)| a.identity == b.identity);
                }
            }
        }
        changed
    }

    fn follow(&mut self, config: &Config) {
        let components = config.policies.values().filter_map(|policy| policy.component.as_ref());
        let known = std::mem::take(&mut self.stamps);
        let stamp = |path| known.get(path).copied().unwrap_or_else(|| Stamp::of(path));
        self.stamps =
            components.chain(&config.file).map(|path| (path.clone(), stamp(path))).collect();
    }

    fn attempt(&mut self, rested: Duration) -> Result<Attempt> {
        let file = self.read_file()?;
        let mut next = self.running.clone();
        // While the text stands, so do the policies that an embedding program has added to it.
        if file.text != self.last.text {
            next.policies = file.policies.clone();
            if self.written_in_place && !self.forced && edit::drops_a_rule(&self.last, &file) {
                if rested < REST_BEFORE_DROPPING {
                    return Ok(Attempt::TooEarly);
                }
                let whole = self.versions.contains(&sha256(&file.text));
                ensure!(
                    whole || !edit::looks_cut_short(&self.last.text, &file.text),
                    "{} looks cut short, and has lost a policy or a setting; if that is meant, \
                     send SIGHUP, or replace the file by renaming another over it",
                    file.file.unwrap_or_default().display()
                );
            }
        }
        self.follow(&next);
        (self.admit)(&next)?;
        let same = next.policies == self.running.policies && self.components_unchanged();
        if same && !self.forced && !self.failing {
            return Ok(Attempt::Loaded(file.into(), None));
        }
        Ok(Attempt::Loaded(file.into(), Some(PolicySet::load(&next.policies)?)))
    }

    fn read_file(&self) -> Result<Config> {
        let Some(path) = &self.running.file else { return Ok(self.last.clone()) };
        ensure!(path.is_file(), "{} is missing, or not a regular file", path.display());
        Config::load(path)
    }

    fn components_unchanged(&self) -> bool {
        self.components.iter().all(|(path, digest)| {
            path.is_file() && fs::read(path).is_ok_and(|bytes| sha256(bytes) == *digest)
        })
    }

    fn adopt(&mut self, file: Config, set: Option<PolicySet>) -> Option<PolicySet> {
        if file.text != self.last.text {
            let keys = edit::needing_restart(&self.first, &file).join(", ");
            if !keys.is_empty() {
                tracing::warn!(keys, "these changed keys need a restart to take effect");
            }
            self.versions.truncate(REMEMBERED_VERSIONS - 1);
            self.versions.push_front(sha256(&file.text));
            self.running.policies = file.policies.clone();
            self.last = file;
        }
        set.inspect(|set| self.components = components_of(set))
    }
}

enum Attempt {
    TooEarly,
    /// The file, and the new set unless the one in force is the same.
    Loaded(Box<Config>, Option<PolicySet>),
}

fn components_of(set: &PolicySet) -> BTreeMap<PathBuf, String> {
    let on_disk = set
        .policies()
        .filter_map(|policy| Some((policy.component.clone()?, policy.sha256.clone())));
    on_disk.collect()
}
