//! Loads the policies anew from the configuration's file and the components.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::difference::{needing_restart, with_overrides};
use super::files::Files;
use crate::config::Config;
use crate::digest::sha256;
use crate::policy::PolicySet;

type Admit = Box<dyn Fn(&Config) -> Result<()> + Send>;

pub struct Watcher {
    files: Files,
    policies: Policies,
}

struct Policies {
    /// Vets a configuration before its policies are loaded.
    admit: Admit,
    /// What the runner was started with, and what the file alone said then.
    started: Config,
    written: Config,
    /// The file's text when it was last loaded, with the policies in force.
    running: Config,
    /// The digest of each component in force.
    components: BTreeMap<PathBuf, String>,
    /// After a failure the next good set is installed even if it is the same, to report that.
    failing: bool,
}

struct Loaded {
    next: Config,
    needing_restart: Vec<String>,
    /// Absent if the set in force is the same.
    set: Option<PolicySet>,
}

impl Watcher {
    pub fn new(started: Config, current: &PolicySet, admit: Admit) -> Self {
        let files = Files::new(paths_of(&started), Instant::now());
        let (written, running) = (started.as_written(), started.clone());
        let components = components_of(current);
        let policies = Policies { admit, started, written, running, components, failing: false };
        Self { files, policies }
    }

    pub fn needs_polling(&self) -> bool {
        self.files.need_polling()
    }

    /// Returns a set to install, a failure to report, or nothing.
    pub fn poll(&mut self, now: Instant, forced: bool) -> Option<Result<PolicySet>> {
        let loaded =
            self.files.poll(now, forced, |files, forced| self.policies.load(files, forced))?;
        self.policies.failing = loaded.is_err();
        loaded.map(|loaded| self.policies.adopt(loaded)).transpose()
    }
}

impl Policies {
    fn load(&self, files: &mut Files, forced: bool) -> Result<Loaded> {
        let file = self.read_file()?;
        let policies = with_overrides(&self.written, &self.started, &file);
        let next = Config { policies, text: file.text.clone(), ..self.started.clone() };
        files.follow(paths_of(&next));
        (self.admit)(&next)?;
        let same = next.policies == self.running.policies && self.components_unchanged();
        let wanted = !same || forced || self.failing;
        let set = wanted.then(|| PolicySet::load(&next.policies)).transpose()?;
        Ok(Loaded { next, needing_restart: needing_restart(&self.written, &file), set })
    }

    fn read_file(&self) -> Result<Config> {
        let Some(path) = &self.started.file else { return Ok(self.written.clone()) };
        ensure!(path.is_file(), "{} is missing, or not a regular file", path.display());
        Config::load(path)
    }

    fn components_unchanged(&self) -> bool {
        self.components.iter().all(|(path, digest)| {
            path.is_file() && fs::read(path).is_ok_and(|bytes| sha256(bytes) == *digest)
        })
    }

    fn adopt(&mut self, Loaded { next, needing_restart, set }: Loaded) -> Option<PolicySet> {
        if next.text != self.running.text && !needing_restart.is_empty() {
            let keys = needing_restart.join(", ");
            tracing::warn!(keys, "these changed keys need a restart to take effect");
        }
        self.running = next;
        set.inspect(|set| self.components = components_of(set))
    }
}

fn paths_of(config: &Config) -> impl Iterator<Item = PathBuf> {
    let components = config.policies.values().filter_map(|policy| policy.component.as_ref());
    components.chain(&config.file).cloned()
}

fn components_of(set: &PolicySet) -> BTreeMap<PathBuf, String> {
    let on_disk = set
        .policies()
        .filter_map(|policy| Some((policy.component.clone()?, policy.sha256.clone())));
    on_disk.collect()
}
