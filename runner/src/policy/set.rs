//! The policies that were loaded together.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result};

use super::builtin::NEED_SETTINGS;
use super::loaded::Policy;
use super::{BUILTIN_NAMES, Component, PolicyInfo};
use crate::config::{Mode, PolicyConfig};
use crate::text::matches;
use crate::tools::ToolSpec;

/// Policies that were loaded together. A [`Judge`](super::Judge) asks them.
pub struct PolicySet {
    policies: Vec<Policy>,
}

impl PolicySet {
    /// Loads the built-in policies, as changed by `configured`, and then the others in it.
    /// Blocks while it compiles whatever is not in the cache.
    pub fn load(configured: &BTreeMap<String, PolicyConfig>) -> Result<Self> {
        let default = PolicyConfig::default();
        let builtins = BUILTIN_NAMES.map(|name| (name, configured.get(name).unwrap_or(&default)));
        let others = configured.iter().map(|(name, config)| (name.as_str(), config));
        let others = others.filter(|(name, _)| !BUILTIN_NAMES.contains(name));
        let wanted =
            builtins.into_iter().chain(others).filter(|(name, config)| is_wanted(name, config));
        let loaded = wanted.map(|(name, config)| {
            let component = Component::load(name, config);
            let policy = component.and_then(|found| Policy::configure(&found, &config.settings));
            policy.with_context(|| format!("policy `{name}`"))
        });
        Ok(Self { policies: loaded.collect::<Result<_>>()? })
    }

    /// One policy on its own, as its cases test it.
    pub fn of(component: &Component, settings: &toml::Table) -> Result<Self> {
        let policy = Policy::configure(component, settings);
        let policy = policy.with_context(|| format!("policy `{}`", component.info.name))?;
        Ok(Self { policies: vec![policy] })
    }

    /// The policies, in the order asked.
    pub fn policies(&self) -> impl Iterator<Item = &PolicyInfo> {
        self.policies.iter().map(|policy| &policy.info)
    }

    /// Whether any policy reads the origins of arguments. If none does, they need no tracing.
    pub fn needs_origins(&self) -> bool {
        self.policies().any(|policy| policy.needs_origins)
    }

    /// Whether a [brief judgement](super::Judge::run_briefly) is worth trying.
    pub(crate) fn may_be_brief(&self) -> bool {
        self.policies.iter().all(|policy| policy.starts_briefly && !policy.info.filters)
    }

    /// A sentence for each tool that a policy's settings name, and that is not among `tools`.
    pub fn unmatched_tools(&self, tools: &[ToolSpec]) -> BTreeSet<String> {
        let of_policy = |policy: &PolicyInfo| {
            let is_unmatched = |name: &&String| !tools.iter().any(|tool| matches(name, &tool.name));
            let names = policy.mentioned_tools.iter().filter(is_unmatched);
            let policy = &policy.name;
            Vec::from_iter(names.map(|name| {
                format!(
                    "policy `{policy}` names the tool {name:?}, which matches no configured tool; \
                     unless a caller supplies it, check its spelling"
                )
            }))
        };
        self.policies().flat_map(of_policy).collect()
    }

    /// Drops used instances and prepares fresh ones. Call it when nobody waits for an answer.
    pub fn replenish(&self) {
        self.policies.iter().for_each(|policy| policy.replenish());
    }

    pub(super) fn loaded(&self) -> impl Iterator<Item = &Policy> {
        self.policies.iter()
    }
}

fn is_wanted(name: &str, config: &PolicyConfig) -> bool {
    let is_idle =
        NEED_SETTINGS.contains(&name) && config.component.is_none() && config.settings.is_empty();
    config.mode != Mode::Off && !is_idle
}

impl std::fmt::Debug for PolicySet {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_list().entries(self.policies()).finish()
    }
}
