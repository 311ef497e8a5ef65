//! The policies of every profile.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::config::Config;
use crate::policy::PolicySet;

/// By the profile's name, which is `None` for the top level.
#[derive(Clone)]
pub struct PolicySets(pub BTreeMap<Option<String>, Arc<PolicySet>>);

impl PolicySets {
    /// Profiles with the same policies share a set. Blocks.
    pub fn load(config: &Config) -> Result<Self> {
        let (configs, mut sets) = (config.all_profiles()?, Self(BTreeMap::new()));
        for (index, config) in configs.iter().enumerate() {
            let twin = configs[..index].iter().find(|other| other.policies == config.policies);
            let set = match (twin, &config.profile) {
                (Some(twin), _) => sets.of(twin).clone(),
                (None, None) => PolicySet::load(&config.policies)?.into(),
                (None, Some(name)) => {
                    let loaded = PolicySet::load(&config.policies);
                    loaded.with_context(|| format!("the profile {name:?}"))?.into()
                }
            };
            sets.0.insert(config.profile.clone(), set);
        }
        Ok(sets)
    }

    /// # Panics
    /// If `config` is not a profile of the configuration that these were loaded for.
    pub fn of(&self, config: &Config) -> &Arc<PolicySet> {
        &self.0[&config.profile]
    }

    /// The digest of each component that was read from a file.
    pub(super) fn components(&self) -> BTreeMap<PathBuf, String> {
        let all = self.0.values().flat_map(|set| set.policies());
        all.filter_map(|policy| Some((policy.component.clone()?, policy.sha256.clone()))).collect()
    }
}
