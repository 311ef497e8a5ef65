//! Reads the configuration's file and the components anew when they have changed.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::difference::{following, needing_restart};
use super::files::Files;
use super::sets::PolicySets;
use crate::config::Config;
use crate::digest::sha256;

pub struct Watcher {
    files: Files,
    versions: Versions,
}

struct Versions {
    /// What the runner was started with, and what the file alone said then.
    started: Config,
    written: Config,
    /// What was last read.
    last: Config,
    /// The digest of each component that was last loaded.
    components: BTreeMap<PathBuf, String>,
    /// After a failure the next good version is installed even if it is the same, to report that.
    failing: bool,
}

/// A finished change.
pub struct Change {
    /// The file's keys that can be swapped, over what the runner was started with.
    pub config: Config,
    /// `None` if those in force are the same. A failure here does not spoil `config`.
    pub policies: Result<Option<PolicySets>>,
    needing_restart: Vec<String>,
}

impl Watcher {
    pub fn new(started: Config, current: &PolicySets) -> Self {
        let files = Files::new(paths_of(&started), Instant::now());
        let (written, last, components) =
            (started.as_written(), started.clone(), current.components());
        Self { files, versions: Versions { started, written, last, components, failing: false } }
    }

    pub fn needs_polling(&self) -> bool {
        self.files.need_polling()
    }

    /// Returns a change to install, a failure to report, or nothing.
    pub fn poll(&mut self, now: Instant, forced: bool) -> Option<Result<Change>> {
        let read =
            self.files.poll(now, forced, |files, forced| self.versions.read(files, forced))?;
        self.versions.failing = !read.as_ref().is_ok_and(|change| change.policies.is_ok());
        read.map(|change| self.versions.adopt(change)).transpose()
    }

    /// The last change could not be installed.
    pub fn note_failure(&mut self) {
        self.versions.failing = true;
    }
}

impl Versions {
    fn read(&self, files: &mut Files, forced: bool) -> Result<Change> {
        let file = self.read_file()?;
        let config = following(&self.written, &self.started, &file);
        files.follow(paths_of(&config));
        let same = config.policies == self.last.policies
            && config.needs_reviewer == self.last.needs_reviewer
            && config.profiles == self.last.profiles
            && self.components_unchanged();
        let wanted = !same || forced || self.failing;
        let policies = wanted.then(|| PolicySets::load(&config)).transpose();
        Ok(Change { config, policies, needing_restart: needing_restart(&self.written, &file) })
    }

    fn read_file(&self) -> Result<Config> {
        let Some(path) = &self.started.file else { return Ok(self.written.clone()) };
        ensure!(path.is_file(), "{} is missing, or not a regular file", path.display());
        let file = Config::load(path)?;
        self.started.profile.as_ref().map_or(Ok(file.clone()), |name| file.with_profile(name))
    }

    fn components_unchanged(&self) -> bool {
        self.components.iter().all(|(path, digest)| {
            path.is_file() && fs::read(path).is_ok_and(|bytes| sha256(bytes) == *digest)
        })
    }

    /// Nothing if the change makes no difference.
    fn adopt(&mut self, change: Change) -> Option<Change> {
        if change.config.text != self.last.text && !change.needing_restart.is_empty() {
            let keys = change.needing_restart.join(", ");
            tracing::warn!(keys, "these changed keys need a restart to take effect");
        }
        let last = std::mem::replace(&mut self.last, change.config.clone());
        if let Ok(Some(sets)) = &change.policies {
            self.components = sets.components();
        }
        let same = Config { text: change.config.text.clone(), ..last } == change.config;
        Some(change).filter(|change| !same || !matches!(change.policies, Ok(None)))
    }
}

fn paths_of(config: &Config) -> Vec<PathBuf> {
    let profiles = config.all_profiles().unwrap_or_default();
    let policies = profiles.iter().flat_map(|profile| profile.policies.values());
    policies.filter_map(|policy| policy.component.as_ref()).chain(&config.file).cloned().collect()
}
