//! Profiles: tables that are laid over the top level, key by key.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result};
use serde::Deserialize;
use toml::{Table, Value};

use super::{Config, Env, Isolation, Limits, Mount, PolicyConfig, nearest};
use crate::text::matches;

/// The keys of a profile, and their types. A profile is kept as it was written, since only that
/// says which keys it sets; this is read beside it, for errors that have a line.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Keys {
    python: Option<PathBuf>,
    preload: Vec<String>,
    isolation: Isolation,
    working_directory: Option<String>,
    needs_reviewer: bool,
    env: Env,
    limits: Limits,
    mounts: Vec<Mount>,
    policies: BTreeMap<String, PolicyConfig>,
    tools: Option<Vec<String>>,
}

/// The same for a whole file.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ProfileKeys {
    profiles: BTreeMap<String, Keys>,
}

impl Config {
    /// The configuration that runs of this profile get. It has no profiles of its own.
    pub fn with_profile(&self, name: &str) -> Result<Self> {
        let mut laid = self.profiles.get(name).with_context(|| self.no_such_profile(name))?.clone();
        let keys: Keys =
            laid.clone().try_into().with_context(|| format!("the profile {name:?}"))?;
        laid.remove("tools");
        let mut merged = Table::try_from(Self { profiles: BTreeMap::new(), ..self.clone() })?;
        lay_over(&mut merged, laid);
        let mut config = Self {
            file: self.file.clone(),
            text: self.text.clone(),
            profile: Some(name.into()),
            offered_tools: keys.tools,
            ..merged.try_into()?
        };
        let folder = self.file.as_deref().and_then(Path::parent).unwrap_or(Path::new("."));
        config.settle_paths(&absolute(folder)?);
        Ok(config)
    }

    /// This configuration, and then that of each of its profiles.
    pub fn all_profiles(&self) -> Result<Vec<Self>> {
        let named = self.profiles.keys().map(|name| self.with_profile(name));
        [Ok(self.clone())].into_iter().chain(named).collect()
    }

    /// Whether runs get the configured tool of this name. In a pattern, `*` stands for any text.
    pub fn offers(&self, tool: &str) -> bool {
        self.offered_tools.as_ref().is_none_or(|all| all.iter().any(|it| matches(it, tool)))
    }

    /// What to say to someone who names a profile that is not there.
    pub fn no_such_profile(&self, name: &str) -> String {
        let near = nearest(name, self.profiles.keys().map(String::as_str));
        let hint = near.map(|near| format!("; did you mean {near:?}?")).unwrap_or_default();
        format!("no profile is named {:?}{hint}", name.chars().take(100).collect::<String>())
    }
}

/// Tables are merged. Anything else, a list too, takes the place of what was there.
fn lay_over(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(over)) => lay_over(inner, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
